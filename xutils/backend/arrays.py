"""Converting arrays, and asking where and what they are."""

import copy
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from xutils._util import InputError

Array: TypeAlias = Any
"""An array of any backend. The frameworks share no static type."""

DTypeKind: TypeAlias = Literal["bool", "integer", "float", "other"]


class Arrays:
    """Operations on one library's arrays. `xp` is its array API namespace.

    Wherever a method takes `like`, it is an array whose device to use, or None for the default.
    """

    def __init__(self, xp: Any) -> None:
        self.xp = xp
        self.has_float32_state = False

    def asarray(self, value: Any, like: Array = None) -> Array:
        """This library's array on the device of `like`, from its own, NumPy's or a Python value."""
        value = in_numpy(value) if isinstance(value, np.ndarray) else value
        if isinstance(value, np.ndarray) and value.dtype == np.float64:
            return self.xp.asarray(value, dtype=self.widest_float(like), device=self.device(like))
        return self.xp.asarray(value, device=self.device(like))

    def dense(self, array: Array) -> Array:
        """The plain values of an array that is stored in another way, such as a sparse one."""
        return array

    def copy(self, array: Array) -> Array:
        return self.xp.asarray(array, copy=True)

    def buffer_for(self, array: Array, count: int) -> Array:
        """Room for `count` arrays like this one, to assign them to."""
        return self.xp.empty((count, *array.shape), dtype=array.dtype, device=self.device(array))

    def are_in_place(self, values: Iterable[Any], like: Array) -> bool:
        """True if it is quickly seen that all are plain arrays on the one device of `like`."""
        return False

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        """The values on the host. May share memory with `array`."""
        return np.from_dlpack(self.xp.asarray(array, device=self._info().default_device()))

    def device(self, like: Array) -> Any:
        """The `device=` with which new arrays can be combined with `like`."""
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
        """`array` as float32, unless it is float64."""
        if array.dtype == self.xp.float32 or array.dtype == self.xp.float64:
            return array
        return self.xp.astype(array, self.xp.float32)

    def widest_float(self, like: Array) -> Any:
        """float64 where the device of `like` has it, else float32."""
        has_float64 = "float64" in self._info().dtypes(device=self.device(like))
        return self.xp.float64 if has_float64 else self.xp.float32

    def keeps_float64(self, like: Array) -> bool:
        """Whether what is measured beside `like` goes into a state of float64."""
        return not self.has_float32_state and self.widest_float(like) == self.xp.float64

    def for_state_of(self, other: "Arrays", like: Array) -> Self:
        """These operations, to measure a batch for a state that `other` holds beside `like`."""
        own = copy.copy(self)
        own.has_float32_state = not other.keeps_float64(like)
        return own

    def index_dtype(self, like: Array) -> Any:
        return self._info().default_dtypes(device=self.device(like))["indexing"]

    def arange(self, stop: int, like: Array) -> Array:
        return self.xp.arange(stop, dtype=self.index_dtype(like), device=self.device(like))

    def last_axis_index(self, array: Array) -> Array:
        """0, 1, ... along the last axis of `array`, with as many axes as that has."""
        return with_ndim(self.arange(array.shape[-1], array), array.ndim)

    def detach(self, array: Array) -> Array:
        """The same values, through which no gradient flows."""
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

    def quiet(self) -> AbstractContextManager[Any]:
        """A context in which infinite and NaN results raise no warning."""
        return np.errstate(divide="ignore", invalid="ignore", over="ignore")


def with_ndim(array: Array, ndim: int) -> Array:
    """`array` after leading axes of length 1, which JAX's strict rank promotion would not add."""
    return array[(*[None] * (ndim - array.ndim), ...)]


def has_masked_values(value: Any) -> bool:
    """Whether `value` is a masked array of NumPy's in which something is masked."""
    is_subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_subclass and bool(np.ma.is_masked(value))


def reject_masked_values(value: Any) -> None:
    if isinstance(value, (list, tuple)):
        for item in value:
            if not isinstance(item, (int, float)):
                reject_masked_values(item)
    elif has_masked_values(value):
        raise InputError(
            "got a masked array, whose hidden values would count: pass its .data, and to a metric "
            "also mask=~np.ma.getmaskarray(array)"
        )


def in_numpy(value: Any) -> np.ndarray[Any, Any]:
    """`np.asarray`, which must not uncover what a masked array hides."""
    if type(value) is np.ndarray:
        return value
    reject_masked_values(value)
    if hasattr(value, "todense"):
        raise InputError(f"got a sparse {type(value).__name__}: pass its .todense()")
    return np.asarray(value)


def numeric_array(value: Any) -> np.ndarray[Any, Any]:
    """`value` as a NumPy array that a framework can take."""
    array = in_numpy(value)
    if array.dtype.kind in "OSUT":
        raise ValueError(
            f"got an array of dtype {array.dtype}, but only numbers can go to a device: replace "
            "names by their indices, and hide missing values with a mask"
        )
    return array
