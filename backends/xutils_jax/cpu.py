"""Versions of the primitives that keep XLA's temporaries within a CPU's cache."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from xutils.backend import Array, Kernels, Parts, shifted_sum

BLOCK, SHORT_FOLD = 2**15, 2**14
SLICES, MANY_SLICES = 8, 16


def _unfused(function: Callable[..., Any], *arrays: Array) -> Any:
    """Call `function(*arrays)` with its inputs and outputs stored, rather than recomputed.

    On a CPU, XLA drops a plain barrier before fusing, but it never fuses across a branch.
    """
    return jax.lax.cond(jax.lax.optimization_barrier(jnp.array(True)), function, function, *arrays)


@functools.partial(jax.jit, static_argnums=1)
def separable_filter(planes: Array, taps: tuple[float, ...]) -> Array:
    """Filter by shifted sums, which vectorise better than a single-channel convolution."""
    for axis in (-2, -1):
        planes = _unfused(functools.partial(shifted_sum, taps=taps, axis=axis), planes)
    return planes


@functools.partial(jax.jit, static_argnums=0)
def as_bytes(flags_of: Callable[..., Array], *arrays: Array) -> Array:
    """Store the flags as bytes. XLA stores the input of a sum, and would use four bytes each."""
    return _unfused(lambda *arrays: flags_of(*arrays).astype(jnp.uint8), *arrays)


@jax.jit
def argmax_candidates(scores: Array) -> Parts:
    """Narrow each row to fewer indices and scores that include its argmax. This vectorises."""
    classes, width = scores.shape[-1], -(-scores.shape[-1] // MANY_SLICES)

    def across_slices(scores: Array) -> Parts:
        best = scores[..., :width]
        starts = jnp.zeros(best.shape, jnp.int32)
        for start in (*range(width, classes - width, width), classes - width):
            other = scores[..., start : start + width]
            wins = (other > best) | jnp.isnan(other)
            best, starts = jnp.where(wins, other, best), jnp.where(wins, start, starts)
        return starts + jax.lax.broadcasted_iota(jnp.int32, best.shape, best.ndim - 1), best

    return tuple(_unfused(across_slices, scores))


@functools.partial(jax.jit, static_argnums=1)
def histogram(index: Array, size: int) -> Array:
    """Count with the index stored as uint16, widening only one block at a time."""
    narrow, blocks = index.astype(jnp.uint16), len(index) // BLOCK

    def added(counts: Array, block: Array) -> Array:
        return counts.at[block].add(1, mode="promise_in_bounds")

    def add_block(step: Array, counts: Array) -> Array:
        return added(counts, jax.lax.dynamic_slice_in_dim(narrow, step * BLOCK, BLOCK))

    rest = added(jnp.zeros(size, int), narrow[blocks * BLOCK :])
    return jax.lax.fori_loop(0, blocks, add_block, rest)


@jax.jit
def count_true(flags: Array) -> Array:
    """Add slices as bytes first, so that XLA has less to store and sum."""
    width = len(flags) // MANY_SLICES
    slices = [flags[i * width : (i + 1) * width].astype(jnp.uint8) for i in range(MANY_SLICES)]
    whole = _unfused(lambda counts: counts.sum(dtype=int), sum(slices))
    return whole + flags[MANY_SLICES * width :].sum(dtype=int)


def is_worth_slicing(values: Array, ndim: int) -> bool:
    return bool(values.size >= 2**18 and math.prod(values.shape[-ndim:]) >= 256 * SLICES)


def _squares(first: Array, second: Array) -> Parts:
    return first * first, (first - second) ** 2


@jax.jit
def energy_and_error(signal: Array, estimate: Array) -> Parts:
    """Add slices elementwise first, because XLA stores the whole input of a sum."""
    width = signal.shape[-1] // SLICES

    def across_slices(*pair: Array) -> Parts:
        slices = [[x[..., i * width : (i + 1) * width] for x in pair] for i in range(SLICES)]
        return tuple(map(sum, zip(*[_squares(*both) for both in slices], strict=True)))

    totals = _unfused(across_slices, signal, estimate)
    rests = _squares(signal[..., SLICES * width :], estimate[..., SLICES * width :])
    return tuple(total.sum(-1) + rest.sum(-1) for total, rest in zip(totals, rests, strict=True))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def row_by_row(ops: Kernels, function: Callable[..., Any], options: Any, arrays: Parts) -> Any:
    def of_row(row: Parts) -> Any:
        result = function(ops, *[array[None] for array in row], *options)
        return jax.tree.map(lambda block: block[0], result)

    return jax.lax.map(of_row, arrays)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def plane_by_plane(ops: Kernels, function: Callable[..., Any], options: Any, images: Parts) -> Any:
    """Transpose one image at a time. A copy of the whole batch would double the time of SSIM."""

    def of_image(image: Parts) -> Any:
        return row_by_row(ops, function, options, tuple(jnp.moveaxis(x, -1, 0) for x in image))

    return jax.lax.map(of_image, images).ravel()
