"""Sums with about 48 bits of precision on every device.

The sums are held in "wide" arrays. A wide array is float64 if the device has float64. Otherwise it
is a pair: a float32 array whose extra leading axis holds a high and a low part that add up to the
value.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xutils._engine.checks import as_float, in_one_dtype
from xutils.backend import Array, Kernels

Pair = tuple[Array, ...]
_BITS = 48


def is_pair(ops: Kernels, wide: Array) -> bool:
    return bool(wide.dtype == ops.xp.float32)


def full(ops: Kernels, shape: tuple[int, ...], value: int, like: Array) -> Array:
    """Make a wide array that is filled with an integer."""
    xp, dtype, device = ops.xp, ops.widest_float(like), ops.device(like)
    if dtype == xp.float64:
        return xp.full(shape, value, dtype=dtype, device=device)
    parts = value - value % 2**24, value % 2**24
    return xp.stack([xp.full(shape, float(part), dtype=dtype, device=device) for part in parts])


def widen(ops: Kernels, values: Array) -> Array:
    """Convert floats or integers to a wide array, exactly."""
    dtype = ops.widest_float(values)
    if dtype == ops.xp.float64:
        return ops.xp.astype(values, dtype, copy=False)
    return ops.xp.stack(_as_pair(ops, values))


def split(ops: Kernels, values: Array) -> tuple[Array, Array]:
    """Convert `values` to floats and a remainder, which is None unless floats would round them."""
    xp, dtype = ops.xp, ops.widest_float(values)
    bits = xp.iinfo(values.dtype).bits if ops.kind(values) == "integer" else 0
    if bits < (64 if dtype == xp.float64 else 32):
        return as_float(ops, values), None
    signed = xp.astype(values, xp.int64 if bits == 64 else xp.int32, copy=False)
    unit = 2048 if bits == 64 else 256  # so that the high part fits a float exactly
    low = signed % unit
    if signed.dtype == values.dtype:  # towards zero, so that the parts do not cancel
        low = xp.where((signed < 0) & (low > 0), low - unit, low)
    high = xp.astype(signed - low, dtype)
    if signed.dtype != values.dtype:  # undo the wrap-around of the signed cast
        high = xp.where(high < 0, high + 2.0**bits, high)
    return high, xp.astype(low, dtype)


def difference(ops: Kernels, first: Array, second: Array) -> Array:
    """Compute `first - second` in floats. Large integers are rounded only after subtracting."""
    (first, first_rest), (second, second_rest) = split(ops, first), split(ops, second)
    first, second = in_one_dtype(ops, first, second)
    gap = first - second if first_rest is None else (first - second) + first_rest
    return gap if second_rest is None else gap - second_rest


def narrow(ops: Kernels, wide: Array) -> Array:
    """Round a wide array to plain floats."""
    return wide[0, ...] + wide[1, ...] if is_pair(ops, wide) else wide


def low_bits(ops: Kernels, wide: Array) -> Array:
    """Convert a wide array of whole numbers to indices, modulo 2**30."""
    xp, dtype = ops.xp, ops.index_dtype(wide)
    if is_pair(ops, wide):
        parts = xp.astype(wide - xp.trunc(wide / 2.0**30) * 2.0**30, dtype)
        return (parts[0, ...] + parts[1, ...]) & (2**30 - 1)
    return xp.astype(wide, dtype) & (2**30 - 1)


def add(ops: Kernels, first: Array, second: Array) -> Array:
    return ops.fuse(_add_stacked)(ops, first, second) if is_pair(ops, first) else first + second


def add_each(ops: Kernels, firsts: list[Array], seconds: list[Array]) -> Sequence[Array]:
    """Add many pairs of wide arrays on one device, in a single kernel launch if possible."""
    if firsts and not is_pair(ops, firsts[0]):
        return ops.add_each(firsts, seconds)
    return [add(ops, *both) for both in zip(firsts, seconds, strict=True)]


def total(ops: Kernels, values: Array, ndim: int = 1) -> Array:
    """Sum over the first `ndim` axes, into a wide array."""
    if ops.kind(values) == "bool":
        return widen(ops, ops.count_true(values, ndim))
    if ops.widest_float(values) == ops.xp.float64:
        return ops.xp.sum(values, axis=tuple(range(ndim)), dtype=ops.xp.float64)
    return ops.fuse(_total_of_pairs, options=1)(ops, ndim, values)


def segment_total(ops: Kernels, values: Array, index: Array, size: int) -> Array:
    """Sum the rows of `values` in each of `size` segments, into a wide array."""
    xp = ops.xp
    if ops.kind(values) == "bool":
        return widen(ops, ops.segment_sum(xp.astype(values, index.dtype), index, size))
    if ops.widest_float(values) == xp.float64:
        return ops.segment_sum(xp.astype(values, xp.float64, copy=False), index, size)
    if ops.kind(values) == "integer":
        high, low = (segment_total(ops, part, index, size) for part in _as_pair(ops, values))
        return add(ops, high, low)
    return _fixed_point_total(ops, ops.floating(values), index, size)


def to_float64(ops: Kernels, wide: Array) -> np.ndarray[Any, Any]:
    host = ops.to_numpy(wide).astype(np.float64)
    return np.asarray(host[0] + host[1]) if is_pair(ops, wide) else host


def from_float64(ops: Kernels, values: np.ndarray[Any, Any], like: Array) -> Array:
    if ops.widest_float(like) == ops.xp.float64:
        return ops.asarray(values.copy(), like)
    with np.errstate(invalid="ignore", over="ignore"):
        high = values.astype(np.float32)
        low = np.where(np.isfinite(high), values - high, 0).astype(np.float32)
    return ops.asarray(np.stack([high, low]), like)


def _as_pair(ops: Kernels, values: Array) -> Pair:
    high, low = split(ops, values)
    return high, ops.xp.zeros_like(high) if low is None else low


def _add_pairs(xp: Any, first: Pair, second: Pair) -> Pair:
    # Knuth's two-sum recovers what the rounded sum of the high parts lost.
    rounded = first[0] + second[0]
    is_finite = xp.isfinite(rounded)
    # If `first` is a constant, XLA would simplify a plain `(first + second) - first`.
    from_second = xp.where(is_finite, rounded, 0.0) - first[0]
    lost = (first[0] - (rounded - from_second)) + (second[0] - from_second)
    # If the sum is infinite, `lost` is NaN and must not replace it.
    low = xp.where(is_finite, lost + (first[1] + second[1]), 0.0)
    high = rounded + low
    return high, xp.where(xp.isfinite(high), low - (high - rounded), 0.0)


def _add_stacked(ops: Kernels, first: Array, second: Array) -> Array:
    xp = ops.xp
    return xp.stack(_add_pairs(xp, xp.unstack(first), xp.unstack(second)))


def _total_of_pairs(ops: Kernels, ndim: int, values: Array) -> Array:
    xp = ops.xp
    return xp.stack(ops.fold(lambda a, b: _add_pairs(xp, a, b), _as_pair(ops, values), ndim))


def _fixed_point_total(ops: Kernels, values: Array, index: Array, size: int) -> Array:
    """Sum by segment in fixed point, since a scatter-add drifts in float32 and cannot add pairs.

    Each value is split into integer digits, relative to the largest value in its segment. The
    digits are short enough that their sums fit into an int32, so those sums are exact.
    """
    xp = ops.xp
    finite = xp.where(xp.isfinite(values), values, 0.0)
    largest = xp.clip(ops.segment_max(xp.abs(finite), index, size), min=2.0**-100)
    unit = largest - xp.nextafter(largest, xp.zeros_like(largest))  # a power of two

    bits = max(1, min(24, 31 - values.shape[0].bit_length()))
    rest = finite / xp.take(unit, index, axis=0) * 2.0 ** (bits - 24)
    digits = []
    for _ in range(math.ceil(_BITS / bits)):
        digits.append(xp.round(rest))
        rest = (rest - digits[-1]) * 2.0**bits
    sums = ops.segment_sum(xp.astype(xp.stack(digits, axis=-1), xp.int32), index, size)

    in_units = full(ops, unit.shape, 0, values)
    for place, digit_sum in enumerate(xp.unstack(sums, axis=-1), start=1):
        in_units = add(ops, in_units, widen(ops, digit_sum) * 2.0 ** (24 - bits * place))
    not_finite = ops.segment_sum(xp.where(xp.isfinite(values), 0.0, values), index, size)
    return add(ops, in_units * unit[None, ...], widen(ops, not_finite))
