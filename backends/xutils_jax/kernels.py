"""JAX's primitives."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from xutils._util import is_listed_text, tree_leaves
from xutils.backend import Array, Function, Kernels, Parts, best_matching, rows_in_cache
from xutils_jax import barrier, cpu, gradients
from xutils_jax.arrays import JaxArrays
from xutils_jax.compiler import COMPILER
from xutils_jax.networks import JaxNetworks

_FEW_BINS, _LANES = 16, 128


class JaxKernels(JaxArrays, JaxNetworks, Kernels):
    compiler = COMPILER

    def fuse(self, function: Function, options: int = 0) -> Function:
        return cast(Function, _fused(function, options))

    def materialize(self, array: Array) -> Array:
        return barrier.materialize(array) if self.is_traced(array) else array

    def broadcast_materialized(self, *arrays: Array) -> Sequence[Array]:
        views = super().broadcast_materialized(*arrays)
        barrier.EXEMPT.update({id(view): view for view in views if self.is_traced(view)})
        return views

    def depending_on(self, value: Array, sources: Any, refusal: str | None = None) -> Array:
        return gradients.depending_on(value, tree_leaves(sources, is_listed_text), refusal)

    def with_fast_path(
        self, fast: Callable[[], Parts], exact: Callable[[], Array], like: Array
    ) -> Array:
        if jax.debug_nans.value:  # the fast path may overflow
            return exact()
        if not self.is_traced(like):
            return super().with_fast_path(fast, exact, like)

        def fast_first() -> Array:
            values, is_valid = fast()
            return jax.lax.cond(is_valid.all(), lambda: values, exact)

        exact = jax.jit(exact)  # so that it is traced once for both of its uses
        return self._by_platform(fast_first, exact, like)

    def count_true(self, flags: Array, ndim: int = 1) -> Array:
        plain = functools.partial(super().count_true, ndim=ndim)
        if flags.ndim > ndim or flags.size <= 2 * cpu.BLOCK:
            return plain(flags)
        return self._by_platform(lambda: cpu.count_true(flags.ravel()), lambda: plain(flags), flags)

    def max_or_nan(self, values: Array, axis: Any, keepdims: bool = False) -> Array:
        has_nan = jnp.isnan(values).any(axis, keepdims=keepdims)  # JAX 0.10's CPU max drops NaN
        return jnp.where(has_nan, jnp.nan, values.max(axis, keepdims=keepdims))

    def fold(self, combine: Callable[[Parts, Parts], Parts], parts: Parts, ndim: int = 1) -> Parts:
        def reduced(parts: Parts, ndim: int) -> Parts:
            zeros = tuple(np.zeros((), part.dtype) for part in parts)
            return tuple(jax.lax.reduce(tuple(parts), zeros, combine, tuple(range(ndim))))

        # On a CPU, lax.reduce compiles quickly but runs one element at a time; halving vectorises.
        def halved_first() -> Parts:
            rows = tuple(self.flatten_leading(part, ndim) for part in parts)
            return reduced(self._halve(combine, rows, down_to=cpu.SHORT_FOLD), 1)

        if parts[0].size <= cpu.SHORT_FOLD:
            return reduced(parts, ndim)
        return cast(Parts, self._by_platform(halved_first, lambda: reduced(parts, ndim), parts[0]))

    def weighted_sums(self, weights: Array, rows: Array) -> Array:
        return jnp.matmul(weights, rows, precision="highest")

    def solve(self, matrices: Array, vectors: Array) -> Array:
        if vectors.shape[-1] < 2:  # for 1x1 systems, XLA gives a nearby FFT an invalid layout
            return vectors / matrices.sum(-1)

        # Batched LAPACK calls wait for XLA's threads, and deadlock if they occupy all the threads.
        def one_at_a_time() -> Array:
            systems = [self.flatten_leading(x, vectors.ndim - 1) for x in (matrices, vectors)]
            return jax.lax.map(lambda own: _by_cholesky(*own), systems).reshape(vectors.shape)

        return jax.lax.platform_dependent(
            cpu=one_at_a_time, default=lambda: _by_cholesky(matrices, vectors)
        )

    def in_float64(
        self, function: Callable[..., Array], arrays: Parts, *options: Hashable
    ) -> Array:
        arrays = jax.lax.stop_gradient(arrays)
        return jax.lax.platform_dependent(
            tpu=lambda: Kernels.in_float64(self, function, arrays, *options),  # no float64 FFT
            default=lambda: _with_x64(self, function, options)(*arrays),
        )

    def repeat(self, step: Callable[..., Parts], times: int, arrays: Parts) -> Parts:
        return cast(Parts, jax.lax.fori_loop(0, times, lambda _, held: step(self, *held), arrays))

    def bitcast_to_int32(self, floats: Array) -> Array:
        return jax.lax.bitcast_convert_type(floats, jnp.int32)

    def segment_sum(self, values: Array, index: Array, size: int) -> Array:
        return jax.ops.segment_sum(values, index, size, mode="promise_in_bounds")

    def segment_max(self, values: Array, index: Array, size: int) -> Array:
        return jax.ops.segment_max(values, index, size, mode="promise_in_bounds")

    def segment_count(self, index: Array, size: int) -> Array:
        scattered = functools.partial(super().segment_count, index.astype(int), size)

        def on_accelerator() -> Array:  # avoids contention for the same few bins
            if size <= _FEW_BINS:
                return (index[:, None] == jnp.arange(size, dtype=index.dtype)[None]).sum(0)
            if len(index) < _LANES * size:
                return scattered()
            lanes = index.astype(int) * _LANES + jnp.arange(len(index)) % _LANES
            return Kernels.segment_count(self, lanes, size * _LANES).reshape(size, -1).sum(-1)

        is_long = len(index) > 2 * cpu.BLOCK and size <= 2**16
        on_cpu = functools.partial(cpu.histogram, index, size) if is_long else scattered
        return self._by_platform(on_cpu, on_accelerator, index)

    def take_last_axis(self, values: Array, index: Array) -> Array:
        def selected() -> Array:  # for a gather, a TPU would first copy all the values
            is_own = self.last_axis_index(values) == index.astype(int)[..., None]
            return jnp.where(is_own, values, 0).sum(-1, dtype=values.dtype)

        gathered = functools.partial(super().take_last_axis, values, index)
        if not self.is_traced(values):
            return gathered()
        return jax.lax.platform_dependent(tpu=selected, default=gathered)

    def rows_at(self, values: Array, index: Sequence[Array]) -> Array:
        def selected() -> Array:  # as in `take_last_axis`, avoid a gather on a TPU
            is_chosen = jnp.ones(index[0].shape, bool)
            for own, size in zip(index, values.shape, strict=False):
                is_chosen = is_chosen[..., None] & jnp.expand_dims(
                    own[:, None] == jnp.arange(size, dtype=own.dtype)[None, :],
                    tuple(range(1, is_chosen.ndim)),
                )
            finite = jnp.where(jnp.isfinite(values), values, -1)  # 0 * inf would spread NaN
            shares, axes = is_chosen.astype(values.dtype), len(index)
            return jnp.tensordot(shares, finite, axes, precision="highest")

        def gathered() -> Array:
            return values[tuple(index)]

        if not self.is_traced(values):
            return gathered()
        return jax.lax.platform_dependent(tpu=selected, default=gathered)

    def put_rows(self, buffer: Array, index: Array, rows: Array) -> Array:
        return buffer.at[index].set(rows, mode="drop")

    def best_matching(self, gains: Array) -> Array:
        total = jax.ShapeDtypeStruct((), gains.dtype)
        return jax.pure_callback(best_matching, total, gains, vmap_method="sequential")

    def top(self, scores: Array) -> tuple[Array, Array]:
        floats, last = self.floating(self.detach(scores)), scores.ndim - 1

        def reduced(places: Array, floats: Array) -> Parts:  # both in one pass, unlike argmax
            start = np.array(scores.shape[-1], places.dtype), np.array(-np.inf, floats.dtype)
            return tuple(jax.lax.reduce((places, floats), start, _higher, (last,)))

        def plain() -> Parts:
            return reduced(jax.lax.broadcasted_iota(jnp.int32, scores.shape, last), floats)

        if scores.shape[-1] < 8 * cpu.MANY_SLICES:
            index, highest = plain()
        else:
            index, highest = self._by_platform(
                lambda: reduced(*cpu.argmax_candidates(floats)), plain, scores
            )
        return index.astype(int), highest

    def log_softmax(self, logits: Array, index: Array = None) -> Array:
        plain = super().log_softmax
        if index is None or logits.size <= 2**22:
            return plain(logits, index)

        def in_blocks() -> Array:
            rows = self.flatten_leading(logits, index.ndim), index.ravel()
            at_once = rows_in_cache(rows[0])
            flat = jax.lax.map(lambda row: plain(*row), rows, batch_size=at_once)
            return flat.reshape(index.shape)

        return self._by_platform(in_blocks, lambda: plain(logits, index), logits)

    def _behind(self, scores: Array, own: Array, index: Array) -> Array:
        plain = super()._behind
        if scores.size <= 2 * cpu.BLOCK:
            return plain(scores, own, index)
        return self._by_platform(
            lambda: cpu.as_bytes(plain, scores, own, index),
            lambda: plain(scores, own, index).astype(jnp.uint8),
            scores,
        )

    def squared_distance(self, first: Array, second: Array = None, ndim: int = 1) -> Array:
        plain = functools.partial(super().squared_distance, first, second, ndim)
        if second is None or not cpu.is_worth_slicing(first, ndim):
            return plain()

        def sliced() -> Array:  # XLA removes the unused signal energy
            rows = [self.flatten_trailing(x, ndim) for x in (first, second)]
            return cpu.energy_and_error(*rows)[1]

        return self._by_platform(sliced, plain, first)

    def energy_and_error(self, signal: Array, estimate: Array) -> tuple[Array, Array]:
        plain = functools.partial(super().energy_and_error, signal, estimate)
        if not cpu.is_worth_slicing(signal, 1):
            return plain()
        energy, error = self._by_platform(
            lambda: cpu.energy_and_error(signal, estimate), plain, signal
        )
        return energy, error

    def separable_filter(self, planes: Array, taps: Sequence[float]) -> Array:
        return self._by_platform(
            lambda: cpu.separable_filter(planes, tuple(taps)),
            lambda: _shifted_sums(self, tuple(taps), planes),
            planes,
        )

    def map_rows(self, function: Callable[..., Any], *arrays: Array) -> Any:
        return jax.vmap(function)(*arrays)

    def map_sequentially(self, function: Callable[[Array], Any], rows: Array) -> Any:
        # Wrap `function`, or JAX would reuse an earlier trace with stale captured values.
        return jax.lax.map(jax.checkpoint(lambda row: function(row), prevent_cse=False), rows)

    def map_blocks(self, function: Callable[..., Any], arrays: Parts, *options: Hashable) -> Any:
        return self._by_platform(
            lambda: cpu.row_by_row(self, function, options, arrays),
            lambda: function(self, *arrays, *options),
            arrays[0],
        )

    def map_score_pairs(
        self, function: Callable[..., Any], first: Array, second: Array, *options: Hashable
    ) -> Any:
        plain = functools.partial(function, self, first, second, *options)
        if first.size <= 2**22 or first.shape[-1] < 2**10:
            return plain()

        def by_row() -> Any:
            rows = tuple(self.flatten_leading(x, x.ndim - 1) for x in (first, second))
            flat = cpu.row_by_row(self, function, options, rows)
            return jax.tree.map(lambda each: each.reshape(first.shape[:-1]), flat)

        return self._by_platform(by_row, plain, first)

    def map_planes(self, function: Callable[..., Any], images: Parts, *options: Hashable) -> Array:
        def all_at_once() -> Array:
            planes = [self.flatten_leading(self._channels_first(x), 2) for x in images]
            return function(self, *planes, *options)

        return self._by_platform(
            lambda: cpu.plane_by_plane(self, function, options, images), all_at_once, images[0]
        )

    def _by_platform(self, on_cpu: Callable[[], Any], plain: Callable[[], Any], like: Array) -> Any:
        """Choose a form by platform. A trace keeps both forms, and the compiler picks one."""
        if not jax.typeof(like).sharding.mesh.empty:  # a CPU loop would gather sharded rows
            return plain()
        if self.is_traced(like):
            return jax.lax.platform_dependent(cpu=on_cpu, default=plain)
        return on_cpu() if self.on_host(like) else plain()


def _by_cholesky(matrices: Array, vectors: Array) -> Array:
    lower = jax.lax.linalg.cholesky(matrices, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((lower, True), vectors[..., None])[..., 0]


def _higher(first: Parts, second: Parts) -> Parts:
    """Of two (index, score) pairs, return the pair that argmax would choose."""
    (place, score), (other_place, other) = first, second
    is_higher = (score > other) | (score != score)
    wins = is_higher | ((score == other) & (place < other_place))
    return jax.lax.select(wins, place, other_place), jax.lax.select(is_higher, score, other)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _shifted_sums(ops: Kernels, taps: tuple[float, ...], planes: Array) -> Array:
    """Filter by shifted sums. A one-channel convolution would barely use a TPU's matrix unit."""
    return Kernels.separable_filter(ops, planes, taps)


@functools.cache
def _with_x64(ops: Kernels, function: Callable[..., Array], options: Any) -> Callable[..., Array]:
    # vmap's own rule would replay the operations outside the context, in float32.
    @jax.custom_batching.custom_vmap
    @jax.jit
    def wide(*arrays: Array) -> Array:
        with jax.enable_x64(True):
            return Kernels.in_float64(ops, function, arrays, *options)

    @wide.def_vmap
    def batched(size: int, are_batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
        pairs = zip(arrays, are_batched, strict=True)
        batches = [x if has_axis else jax.lax.broadcast(x, (size,)) for x, has_axis in pairs]
        return wide(*batches), True

    return wide


@functools.cache
def _fused(function: Callable[..., Any], options: int) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=range(1 + options))


KERNELS = JaxKernels(jnp)
