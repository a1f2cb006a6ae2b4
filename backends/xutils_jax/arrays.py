"""JAX arrays."""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import xutils_numpy.arrays
from xutils._tree import has_text
from xutils.backend.arrays import Array, Arrays, DTypeKind, Function, Parts, of_numbers
from xutils_jax import cpu
from xutils_jax.compiling import Reusable
from xutils_jax.meshes import JaxMeshArrays, from_host


class JaxArrays(JaxMeshArrays):
    compiles_by_default = True

    def asarray(self, value: Any, like: Array = None) -> Array:
        if isinstance(value, jax.Array):
            return jax.device_put(value, like.device) if self._is_astray(value, like) else value
        if isinstance(value, (list, tuple)) and not has_text(value):
            return jnp.asarray(value, device=self.device(like))
        # JAX may read host memory in place and later, when the caller has reused it: so copy.
        array = np.array(of_numbers(value))
        return from_host(array.astype(_dtype_to_hold(array), copy=False), self.device(like))

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(array)

    def device(self, like: Array) -> Any:
        if like is None or self.is_traced(like) or not like.committed:
            return None
        if isinstance(like.sharding, NamedSharding):
            return NamedSharding(like.sharding.mesh, PartitionSpec())
        return None if self.is_sharded(like) else like.device

    def on_host(self, array: Array) -> bool:
        if self.is_traced(array):
            return jax.default_backend() == "cpu"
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

    def compile(self, function: Function) -> Function:
        return cast(Function, jax.jit(function))

    def compile_for_reuse(self, function: Function) -> Callable[[], Function]:
        return cast(Callable[[], Function], Reusable(function).renewed)

    def fuse(self, function: Function) -> Function:
        return cast(Function, _fused(function))

    def instead_of_compiling(self, like: Array) -> Arrays | None:
        # Without jit, JAX compiles every single operation, which takes longer still.
        shares_host_memory = self.on_host(like) and not self.is_sharded(like)
        return xutils_numpy.arrays.ARRAYS if shares_host_memory else None

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def is_sharded(self, array: Array) -> bool:
        return not self.is_traced(array) and len(array.sharding.device_set) > 1

    def quiet(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def wait(self, tree: Any = None) -> None:
        if tree is None:
            tree = [array for array in jax.live_arrays() if not array.is_deleted()]
        jax.block_until_ready(tree)

    def count_true(self, flags: Array) -> Array:
        if flags.ndim == 1 and len(flags) > 2 * cpu.BLOCK and self._works_in_blocks(flags):
            return cpu.count_true(flags)
        return super().count_true(flags)

    def fold(self, combine: Callable[[Parts, Parts], Parts], parts: Parts) -> Parts:
        # On a CPU, lax.reduce compiles quickly but runs one element at a time; halving vectorises.
        if self.on_host(parts[0]):
            parts = self._halve(combine, parts, down_to=2**14)
        zeros = tuple(np.zeros((), part.dtype) for part in parts)
        return tuple(jax.lax.reduce(tuple(parts), zeros, combine, (0,)))

    def segment_sum(self, values: Array, index: Array, size: int) -> Array:
        return jax.ops.segment_sum(values, index, size, mode="promise_in_bounds")

    def segment_max(self, values: Array, index: Array, size: int) -> Array:
        return jax.ops.segment_max(values, index, size, mode="promise_in_bounds")

    def segment_count(self, index: Array, size: int) -> Array:
        if len(index) > 2 * cpu.BLOCK and size <= 2**16 and self._works_in_blocks(index):
            return cpu.histogram(index, size)
        return super().segment_count(index, size)

    def put_rows(self, buffer: Array, index: Array, rows: Array) -> Array:
        return buffer.at[index].set(rows, mode="drop")

    def _behind(self, scores: Array, own: Array, index: Array) -> Array:
        if scores.size > 2 * cpu.BLOCK and self._works_in_blocks(scores):
            return cpu.as_bytes(super()._behind, scores, own, index)
        return super()._behind(scores, own, index)

    def squared_distance(self, first: Array, second: Array = None) -> Array:
        if second is None or not self._is_worth_slicing(first):
            return super().squared_distance(first, second)
        return cpu.energy_and_error(first, second)[1]  # the compiler drops the other

    def energy_and_error(self, signal: Array, estimate: Array) -> tuple[Array, Array]:
        if not self._is_worth_slicing(signal):
            return super().energy_and_error(signal, estimate)
        energy, error = cpu.energy_and_error(signal, estimate)
        return energy, error

    def separable_filter(self, planes: Array, taps: Sequence[float]) -> Array:
        if self._works_in_blocks(planes):
            return cpu.separable_filter(planes, tuple(taps))
        kernel = jnp.asarray(taps, planes.dtype)
        # With the channel axis last, XLA's CPU convolution is 70 times slower.
        filtered = planes.reshape(-1, 1, *planes.shape[-2:])
        for shape in ((1, 1, -1, 1), (1, 1, 1, -1)):
            filtered = jax.lax.conv(filtered, kernel.reshape(shape), (1, 1), "VALID", "highest")
        return filtered.reshape(*planes.shape[:-2], *filtered.shape[-2:])

    def map_rows(self, function: Callable[..., Any], *arrays: Array) -> Any:
        return jax.vmap(function)(*arrays)

    def map_blocks(self, function: Callable[..., Any], arrays: Parts, *options: Hashable) -> Any:
        if not self._works_in_blocks(arrays[0]):
            return function(self, *arrays, *options)
        return cpu.row_by_row(self, function, options, arrays)

    def _is_astray(self, array: Array, like: Array) -> bool:
        """Whether `array` is tied to one device, and `like` is on another."""
        if like is None or self.is_traced(array) or self.is_traced(like) or not array.committed:
            return False
        devices = array.sharding.device_set, like.sharding.device_set
        return bool(devices[0] != devices[1] and len(devices[0]) == len(devices[1]) == 1)

    def _is_worth_slicing(self, rows: Array) -> bool:
        is_large = rows.size >= 2**18 and rows.shape[-1] >= 64 * cpu.SLICES
        return is_large and self._works_in_blocks(rows)

    def _works_in_blocks(self, array: Array) -> bool:
        """An accelerator wants all rows at once, and a loop would gather those of a mesh."""
        return self.on_host(array) and bool(jax.typeof(array).sharding.mesh.empty)


@functools.cache
def _fused(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=0)


def _dtype_to_hold(array: np.ndarray[Any, Any]) -> Any:
    """JAX's dtype for `array`; without x64, floats where 32-bit integers would wrap around."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype.kind in "iu" and dtype != array.dtype and array.size:
        limits = np.iinfo(dtype)
        if array.min() < limits.min or array.max() > limits.max:
            return np.float32
    return dtype


ARRAYS = JaxArrays(jnp)
