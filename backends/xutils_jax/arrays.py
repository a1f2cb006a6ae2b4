"""JAX arrays."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from xutils._util import is_array, tree_leaves
from xutils.backend import Array, Arrays, DTypeKind, numeric_array, reject_masked_values
from xutils_jax.meshes import from_host, is_sharded


class JaxArrays(Arrays):
    most_to_buffer = 2**13  # on a CPU, NumPy is slower than a compiled step from about here

    def asarray(self, value: Any, like: Array = None) -> Array:
        if isinstance(value, jax.Array):
            return jax.device_put(value, like.device) if self._needs_moving(value, like) else value
        if isinstance(value, (list, tuple)) and any(map(is_array, tree_leaves(value))):
            reject_masked_values(value)
            return jnp.asarray(value, device=self.device(like))
        # Copy, because JAX may read the host memory later, after the caller has reused it.
        array = np.array(numeric_array(value))
        return from_host(array.astype(_dtype_to_hold(array), copy=False), self.device(like))

    def buffer_for(self, count: int, shape: tuple[int, ...], dtype: Any, like: Array) -> Any:
        return [None] * count

    def to_buffer(self, arrays: Sequence[Array], indices: Iterable[int]) -> list[Array]:
        return [self.copy(arrays[index]) for index in indices]  # the caller may donate its own

    def layout(self, value: Any) -> Any:
        if type(value).__name__ != "ArrayImpl":  # `isinstance` is slow, and the class is private
            return None
        return value.aval, value.committed and value.sharding  # JAX moves the others as it needs

    def are_in_place(self, values: Iterable[Any], like: Array) -> bool:
        if self.is_traced(like):
            return False
        kind, sharding, committed = type(like), like.sharding, like.committed
        for value in values:
            if (
                type(value) is not kind
                or value.committed != committed
                or value.sharding != sharding
            ):
                return False
        return True

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(array)

    def device(self, like: Array) -> Any:
        if like is None or self.is_traced(like) or not like.committed:
            return None
        if isinstance(like.sharding, NamedSharding):
            return NamedSharding(like.sharding.mesh, PartitionSpec())
        return None if self.is_sharded(like) else like.device

    def on_host(self, array: Array) -> bool:
        if self.is_traced(array):  # a tracer may be compiled for any platform
            return False
        return bool(next(iter(array.sharding.device_set)).platform == "cpu")

    def kind(self, array: Array) -> DTypeKind:
        if jnp.issubdtype(array.dtype, jnp.floating):
            return "float"
        if jnp.issubdtype(array.dtype, jnp.integer):
            return "integer"
        return "bool" if array.dtype == jnp.bool else "other"

    def widest_float(self, like: Array) -> Any:
        return jax.dtypes.canonicalize_dtype(np.float64)

    def index_dtype(self, like: Array) -> Any:
        return jax.dtypes.canonicalize_dtype(np.int64)

    def detach(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array) if self.is_traced(array) else array

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def is_sharded(self, array: Array) -> bool:
        return is_sharded(array)

    def ignore_float_errors(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def wait(self, tree: Any = None) -> None:
        if tree is None:
            tree = [array for array in jax.live_arrays() if not array.is_deleted()]
        jax.block_until_ready(tree)

    def _needs_moving(self, array: Array, like: Array) -> bool:
        """Whether `array` is committed to one device, and `like` is on another."""
        if like is None or self.is_traced(array) or self.is_traced(like) or not array.committed:
            return False
        devices = array.sharding.device_set, like.sharding.device_set
        return bool(devices[0] != devices[1] and len(devices[0]) == len(devices[1]) == 1)


def _dtype_to_hold(array: np.ndarray[Any, Any]) -> Any:
    """JAX's dtype for `array`. Without x64, integers that would overflow 32 bits become float32."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype.kind in "iu" and dtype != array.dtype and array.size:
        limits = np.iinfo(dtype)
        if array.min() < limits.min or array.max() > limits.max:
            return np.float32
    return dtype
