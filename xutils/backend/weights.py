"""A model as named arrays and the layers that own them, to be read or filled."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from xutils.backend.arrays import Array
from xutils.backend.layers import Layer
from xutils.backend.storage import Unread


class Weights:
    """One model's weights. The model is unchanged until `memory` or `put` is called."""

    library: str | None = None
    """The model's library, which decides how its layers lay out weights. None for a plain tree."""

    def __init__(self, arrays: dict[str, Array], layers: dict[str, Layer]) -> None:
        self.arrays = arrays
        """The weights by dotted name. A tied weight is listed once under each of its names."""
        self.layers = layers
        """The layers by dotted path, as far as they are known."""

    def tie(self, name: str) -> object:
        """A hashable value that is equal for all names of a tied weight."""
        return (id(self), name)

    def has_no_use_for(self, name: str) -> bool:
        """Whether the model ignores this tensor in a file, because it creates the tensor itself."""
        return False

    def is_never_saved(self, name: str) -> bool:
        """Whether the model computes this weight, and leaves it out of its own files."""
        return False

    def modernized(self, tensors: dict[str, Unread]) -> dict[str, Unread]:
        """Convert tensors that were saved from an older form of the layers to the current form.

        A tensor that is only renamed stays the same object.
        """
        return tensors

    def dtype_of(self, name: str) -> str | None:
        """The name of the weight's dtype, or None if the weight is not a dense array."""
        return str(self.arrays[name].dtype).removeprefix("torch.")

    def shape_of(self, name: str) -> tuple[int, ...] | None:
        """The weight's shape, or None if it has no shape, as in a lazy layer."""
        return tuple(self.arrays[name].shape)

    def shape_for(self, name: str, offered: tuple[int, ...]) -> tuple[int, ...]:
        """The shape that the weight needs. Some layers resize themselves to the `offered` shape."""
        return tuple(self.arrays[name].shape)

    def check_fillable(self) -> None:
        """Raise a `ValueError` if weights cannot be loaded into the model."""

    def as_saved(self) -> "Weights | None":
        """The weights under the names that `save` gives them, or None if the names are equal."""
        return None

    def memory(self, name: str) -> np.ndarray[Any, Any] | None:
        """A writable view of the weight, if writing into it can replace a call of `put`."""
        return None

    def copy(self, out: np.ndarray[Any, Any], values: np.ndarray[Any, Any]) -> None:
        """Write `values` into `out`, cast to its dtype. Several threads call this."""
        np.copyto(out, values, casting="unsafe")

    def put(self, name: str, values: np.ndarray[Any, Any]) -> None:
        """Set a weight to `values` of the same dtype. The model may keep their memory."""
        raise NotImplementedError

    def filled(self) -> Any:
        """Return the model with the new weights."""
        raise NotImplementedError


class TreeWeights(Weights):
    """The leaves of an immutable tree. `rebuild` makes a new tree with the replaced leaves."""

    def __init__(
        self,
        arrays: dict[str, Array],
        layers: dict[str, Layer],
        place: Callable[[np.ndarray[Any, Any], Array], Array],
        rebuild: Callable[[dict[str, Array]], Any],
    ) -> None:
        super().__init__(arrays, layers)
        self._place, self._rebuild = place, rebuild
        self._new: dict[str, Array] = {}

    def put(self, name: str, values: np.ndarray[Any, Any]) -> None:
        self._new[name] = self._place(values, self.arrays[name])

    def filled(self) -> Any:
        return self._rebuild(self._new)


_WEIGHT_COLLECTIONS = ("params", "batch_stats")
_SCRATCH_COLLECTIONS = ("cache", "intermediates", "perturbations")


def without_collections(names: Iterable[str]) -> dict[str, str]:
    """Map the weights of Linen variables or a `TrainState` to names without the collection."""
    split = {name: name.partition(".") for name in names}
    tops = {top for top, dot, _ in split.values()}
    if not any(top == "params" and dot for top, dot, _ in split.values()):
        return {name: name for name in split}
    inner = {name: rest for name, (top, _, rest) in split.items() if top in _WEIGHT_COLLECTIONS}
    if tops & {"opt_state", "step"}:  # a TrainState, whose `params` may hold all collections
        innermost = without_collections(inner.values())
        return {name: innermost[rest] for name, rest in inner.items() if rest in innermost}
    kept = [name for name, (top, _, _) in split.items() if top not in _SCRATCH_COLLECTIONS]
    return {name: inner.get(name, name) for name in kept}


def dotted(keys: Iterable[Any]) -> str:
    """Join the keys of a path into a dotted name."""
    return ".".join([str(key) for key in keys if key != ""]).replace("/", ".")


def path_of(name: str) -> str:
    """The dotted path of the layer that owns the weight `name`."""
    return name.rpartition(".")[0]


def leaf_of(name: str) -> str:
    return name.rpartition(".")[2]
