"""The state of NumPy's generators, and its scalars and dtypes."""

from typing import Any

import numpy as np

from xutils.backend import Array, ArraySpec, Composite, Holder, Node, Placeholder, Storage
from xutils_numpy.kernels import KERNELS


class GeneratorHolder(Holder):
    def state(self) -> Any:
        return self.owner.bit_generator.state

    def load(self, state: Any) -> None:
        self.owner.bit_generator.state = state


class NumpyStorage(Storage):
    def holder(self, value: Any) -> Holder | None:
        return GeneratorHolder(value) if isinstance(value, np.random.Generator) else None

    def node(self, value: Any) -> Node | None:
        if type(value) is not np.ndarray or value.dtype.kind not in "SUT":
            return None
        dtype = "T" if value.dtype.kind == "T" else value.dtype.str
        content = {"dtype": dtype, "shape": list(value.shape), "items": value.ravel().tolist()}
        return Node(content, _strings, fixed=False, kind="numpy.strings")

    def assemble(self, composite: Composite) -> Any:
        return _strings(composite.content) if composite.kind == "numpy.strings" else None

    def placeholder(self, value: Any) -> Placeholder | None:
        if isinstance(value, np.dtype) and value.name in np.sctypeDict:
            return Placeholder("numpy.dtype", value.name)
        if isinstance(value, type) and issubclass(value, np.generic):
            return Placeholder("numpy.type", np.dtype(value).name)
        return None

    def fill(self, placeholder: Placeholder) -> Any:
        if placeholder.kind == "numpy.dtype":
            return np.dtype(np.sctypeDict[placeholder.detail])
        return np.sctypeDict[placeholder.detail] if placeholder.kind == "numpy.type" else None

    def spec(self, array: Array) -> ArraySpec:
        if isinstance(array, np.ma.MaskedArray) or not isinstance(array, (np.ndarray, np.generic)):
            raise TypeError(f"it is a {type(array).__name__}; convert it to a plain array")
        traits = {"scalar": True} if isinstance(array, np.generic) else {}
        return ArraySpec(array.dtype.name, array.shape, traits)

    def host_copy(self, array: Array) -> Array:
        return array.copy()

    def place(self, values: Array, traits: dict[str, Any], like: Array) -> Array:
        return values[()] if traits.get("scalar") else values


def _strings(content: dict[str, Any]) -> Array:
    return np.array(content["items"], content["dtype"]).reshape(content["shape"])


STORAGE = NumpyStorage(KERNELS)
