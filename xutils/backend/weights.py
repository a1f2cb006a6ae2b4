"""A model as named arrays and the layers that own them, to be read or filled."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from xutils.backend.arrays import Array
from xutils.backend.layers import Layer
from xutils.backend.storage import Unread


class Weights:
    """One model's weights. Nothing changes before `memory` or `put` is called."""

    library: str | None = None
    """Models of one library keep a layer of one class in one way. A plain tree has none."""

    def __init__(self, arrays: dict[str, Array], layers: dict[str, Layer]) -> None:
        self.arrays = arrays
        """By dotted name. A tied weight comes once under each name."""
        self.layers = layers
        """By dotted path, as far as they can be told."""

    def tie(self, name: str) -> object:
        """A hashable value that the names of one weight share."""
        return (id(self), name)

    def has_no_use_for(self, name: str) -> bool:
        """Whether the model makes this tensor itself, though some files have it."""
        return False

    def is_never_saved(self, name: str) -> bool:
        """Whether the model computes this weight, and leaves it out of its own files."""
        return False

    def modernized(self, tensors: dict[str, Unread]) -> dict[str, Unread]:
        """The tensors, with those of an earlier form of the model's layers in today's form.

        One that only gets a new name stays the same object.
        """
        return tensors

    def dtype_of(self, name: str) -> str | None:
        """None for what is no dense array."""
        return str(self.arrays[name].dtype).removeprefix("torch.")

    def shape_of(self, name: str) -> tuple[int, ...] | None:
        """None for what has no shape, or none yet."""
        return tuple(self.arrays[name].shape)

    def shape_for(self, name: str, offered: tuple[int, ...]) -> tuple[int, ...]:
        """The shape that the weight needs. Some layers take on what they are offered."""
        return tuple(self.arrays[name].shape)

    def check_fillable(self) -> None:
        """Raise a `ValueError` if the model can take no weights."""

    def as_saved(self) -> "Weights | None":
        """The same model under the names that `save` gives it, where they are others."""
        return None

    def memory(self, name: str) -> np.ndarray[Any, Any] | None:
        """The weight's own memory, if it can be written in place of a call of `put`."""
        return None

    def copy(self, out: np.ndarray[Any, Any], values: np.ndarray[Any, Any]) -> None:
        """Write `values` into `out`, cast to its dtype. Several threads call this."""
        np.copyto(out, values, casting="unsafe")

    def put(self, name: str, values: np.ndarray[Any, Any]) -> None:
        """Set a weight to `values`, which have its dtype, and whose memory it may keep."""
        raise NotImplementedError

    def filled(self) -> Any:
        """The model with all that was put."""
        raise NotImplementedError


class TreeWeights(Weights):
    """The leaves of an immutable tree, which `rebuild` makes anew from those that were put."""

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
    """For the weights among Linen's variables or in a `TrainState`, their names in the model."""
    split = {name: name.partition(".") for name in names}
    tops = {top for top, dot, _ in split.values()}
    if not any(top == "params" and dot for top, dot, _ in split.values()):
        return {name: name for name in split}
    inner = {name: rest for name, (top, _, rest) in split.items() if top in _WEIGHT_COLLECTIONS}
    if tops & {"opt_state", "step"}:  # whose `params` may be all the variables
        innermost = without_collections(inner.values())
        return {name: innermost[rest] for name, rest in inner.items() if rest in innermost}
    kept = [name for name, (top, _, _) in split.items() if top not in _SCRATCH_COLLECTIONS]
    return {name: inner.get(name, name) for name in kept}


def dotted(keys: Iterable[Any]) -> str:
    """The name of the weight at the end of these keys."""
    return ".".join([str(key) for key in keys if key != ""]).replace("/", ".")


def path_of(name: str) -> str:
    """The path of the layer that has the weight of this name."""
    return name.rpartition(".")[0]


def leaf_of(name: str) -> str:
    return name.rpartition(".")[2]
