"""Converting arrays, and querying their device and dtype."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from xutils._util import InputError

Array: TypeAlias = Any
"""An array of any backend. The frameworks share no static type."""

DTypeKind: TypeAlias = Literal["bool", "integer", "float", "other"]


class Arrays:
    """Operations on one library's arrays. `xp` is its array API namespace.

    A `like` argument is an array whose device to use, or None for the default device.
    """

    most_to_buffer = 100_000
    """The size of an array up to which copying it costs less than measuring it by itself."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp
        self.has_float32_state = False

    def asarray(self, value: Any, like: Array = None) -> Array:
        """Convert an own array, a NumPy array or a Python value, on the device of `like`."""
        value = in_numpy(value) if isinstance(value, np.ndarray) else value
        if isinstance(value, np.ndarray) and value.dtype == np.float64:
            return self.xp.asarray(value, dtype=self.widest_float(like), device=self.device(like))
        return self.xp.asarray(value, device=self.device(like))

    def dense(self, array: Array) -> Array:
        """Convert an array with a special layout, such as a sparse array, to a dense array."""
        return array

    def copy(self, array: Array) -> Array:
        return self.xp.asarray(array, copy=True)

    def to_buffer(self, arrays: Sequence[Array], indices: Iterable[int]) -> list[Array]:
        """Pick the arrays at `indices` within a step. Copy them, if `put_batch` does not."""
        return [arrays[index] for index in indices]

    def buffer_for(self, count: int, shape: tuple[int, ...], dtype: Any, like: Array) -> Any:
        """Allocate `count` places to assign arrays to. It is one array, or a list."""
        return self.xp.empty((count, *shape), dtype=dtype, device=self.device(like))

    def put_batch(self, buffer: list[Any], index: int, arrays: list[Array]) -> None:
        """Write each result of `to_buffer` at `index` of its own result of `buffer_for`."""
        for column, array in zip(buffer, arrays, strict=True):
            column[index] = array

    def layout(self, value: Any) -> Any:
        """The shape, dtype and device of a plain array of this library, or None for anything else.

        Arrays with equal layouts differ only in their values. It runs for every input of an update.
        """
        return None

    def zeros_on_host(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray[Any, Any]:
        """Make NumPy zeros of one of this library's dtypes."""
        return np.zeros(shape, dtype)

    def are_in_place(self, values: Iterable[Any], like: Array) -> bool:
        """True if a cheap check shows that all values are plain arrays on the device of `like`."""
        return False

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        """Convert to NumPy. The result may share memory with `array`."""
        return np.from_dlpack(self.xp.asarray(array, device=self._info().default_device()))

    def device(self, like: Array) -> Any:
        """The `device=` argument that makes new arrays compatible with `like`."""
        return None if like is None else like.device

    def on_host(self, array: Array) -> bool:
        return True

    def kind(self, array: Array) -> DTypeKind:
        if self.xp.isdtype(array.dtype, "real floating"):
            return "float"
        if self.xp.isdtype(array.dtype, "integral"):
            return "integer"
        return "bool" if array.dtype == self.xp.bool else "other"

    def floating(self, array: Array) -> Array:
        """Cast `array` to float32, unless it is float64."""
        if array.dtype == self.xp.float32 or array.dtype == self.xp.float64:
            return array
        return self.xp.astype(array, self.xp.float32)

    def widest_float(self, like: Array) -> Any:
        """Return float64 if the device of `like` supports it, and float32 otherwise."""
        has_float64 = "float64" in self._info().dtypes(device=self.device(like))
        return self.xp.float64 if has_float64 else self.xp.float32

    def keeps_float64(self, like: Array) -> bool:
        """Whether a metric's state for the device of `like` is held in float64."""
        return not self.has_float32_state and self.widest_float(like) == self.xp.float64

    def for_state_of(self, other: "Arrays", like: Array) -> Self:
        """A copy of these operations, to measure a batch for a state that another backend holds.

        The copy's `keeps_float64` tells the precision that `other` has on the device of `like`.
        """
        own = copy.copy(self)
        own.has_float32_state = not other.keeps_float64(like)
        return own

    def index_dtype(self, like: Array) -> Any:
        return self._info().default_dtypes(device=self.device(like))["indexing"]

    def arange(self, stop: int, like: Array) -> Array:
        return self.xp.arange(stop, dtype=self.index_dtype(like), device=self.device(like))

    def last_axis_index(self, array: Array) -> Array:
        """The indices 0, 1, ... along the last axis of `array`, shaped to broadcast against it."""
        return with_ndim(self.arange(array.shape[-1], array), array.ndim)

    def detach(self, array: Array) -> Array:
        """Return the same values with the gradient stopped."""
        return array

    def _info(self) -> Any:
        return self.xp.__array_namespace_info__()

    def is_traced(self, array: Array) -> bool:
        """Whether the values of `array` cannot be read now, as inside a compiled function."""
        return False

    def is_sharded(self, array: Array) -> bool:
        """Whether `array` spans several devices."""
        return False

    def wait(self, tree: Any = None) -> None:
        """Block until the arrays in `tree` are computed, or with None, all pending work."""

    def ignore_float_errors(self) -> AbstractContextManager[Any]:
        """A context in which infinite, NaN and tiny results raise no warning."""
        return np.errstate(divide="ignore", invalid="ignore", over="ignore", under="ignore")


def with_ndim(array: Array, ndim: int) -> Array:
    """Prepend axes of length 1, which JAX does not do itself under strict rank promotion."""
    return array[(*[None] * (ndim - array.ndim), ...)]


def has_masked_values(value: Any) -> bool:
    """Whether `value` is a NumPy masked array with at least one masked entry."""
    is_subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_subclass and bool(np.ma.is_masked(value))


def reject_masked_values(value: Any) -> None:
    if isinstance(value, (list, tuple)):
        for item in value:
            if not isinstance(item, (int, float)):
                reject_masked_values(item)
    elif has_masked_values(value):
        raise InputError(
            "got a masked array, whose masked entries would be counted: pass its .data, and for a "
            "metric also pass mask=~np.ma.getmaskarray(array)"
        )


def in_numpy(value: Any) -> np.ndarray[Any, Any]:
    """Like `np.asarray`, but reject sparse arrays and arrays with masked entries."""
    if type(value) is np.ndarray:
        return value
    reject_masked_values(value)
    if hasattr(value, "todense"):
        raise InputError(f"got a sparse {type(value).__name__}: pass its .todense()")
    return np.asarray(value)


def numeric_array(value: Any) -> np.ndarray[Any, Any]:
    """Convert `value` to a NumPy array, and reject strings and objects."""
    array = in_numpy(value)
    if array.dtype.kind in "OSUT":
        raise ValueError(
            f"got an array of dtype {array.dtype}, but only numbers can go to a device: replace "
            "names by their indices, and hide missing values with a mask"
        )
    return array
