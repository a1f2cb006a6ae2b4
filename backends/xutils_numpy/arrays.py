"""NumPy arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from xutils.backend import Array, Arrays, DTypeKind, in_numpy

_KINDS: dict[str, DTypeKind] = {"b": "bool", "i": "integer", "u": "integer", "f": "float"}


class NumpyArrays(Arrays):
    def asarray(self, value: Any, like: Array = None) -> Array:
        return in_numpy(value)

    def layout(self, value: Any) -> Any:
        is_plain = type(value) is np.ndarray and self.kind(value) != "other"
        return (value.shape, value.dtype) if is_plain else None

    def are_in_place(self, values: Iterable[Any], like: Array) -> bool:
        return all(type(value) is np.ndarray and value.dtype.kind in "biuf" for value in values)

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        return in_numpy(array)

    def device(self, like: Array) -> Any:
        return None

    def kind(self, array: Array) -> DTypeKind:
        if array.dtype.kind in _KINDS:
            return _KINDS[array.dtype.kind]
        # NumPy does not know that the types of ml_dtypes, such as bfloat16, are floats.
        return "float" if "float" in array.dtype.name else "other"

    def floating(self, array: Array) -> Array:
        is_wide = array.dtype.kind == "f" and array.dtype.itemsize >= 8  # in any byte order
        return array.astype(np.float64 if is_wide else np.float32, copy=False)

    def widest_float(self, like: Array) -> Any:
        return np.float64

    def index_dtype(self, like: Array) -> Any:
        return np.int64
