"""JAX's primitives."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from xutils.backend import Array, Function, Kernels, Parts
from xutils_jax import cpu
from xutils_jax.arrays import JaxArrays
from xutils_jax.compiler import COMPILER


class JaxKernels(JaxArrays, Kernels):
    compiler = COMPILER

    def fuse(self, function: Function) -> Function:
        return cast(Function, _fused(function))

    def quick_or_careful(
        self, quick: Callable[[], Parts], careful: Callable[[], Array], like: Array
    ) -> Array:
        if jax.debug_nans.value:  # the quick form may overflow
            return careful()
        if not (self.is_traced(like) and self._works_in_blocks(like)):
            return super().quick_or_careful(quick, careful, like)
        values, are_right = quick()
        return jax.lax.cond(are_right.all(), lambda: values, careful)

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

    def _is_worth_slicing(self, rows: Array) -> bool:
        is_large = rows.size >= 2**18 and rows.shape[-1] >= 64 * cpu.SLICES
        return is_large and self._works_in_blocks(rows)

    def _works_in_blocks(self, array: Array) -> bool:
        """An accelerator wants all rows at once, and a loop would gather those of a mesh."""
        return self.on_host(array) and bool(jax.typeof(array).sharding.mesh.empty)


@functools.cache
def _fused(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=0)


KERNELS = JaxKernels(jnp)
