"""Resampling with the filter of Octave's `resample`, which STOI prescribes."""

import math

from xutils._engine import zero_padded
from xutils.backend import Array, Kernels

_REJECTION_DB = 60
_BETA = 0.1102 * (_REJECTION_DB - 8.7)  # the Kaiser window's shape parameter


def in_lowest_terms(new_rate: int, rate: int) -> tuple[int, int]:
    common = math.gcd(new_rate, rate)
    return new_rate // common, rate // common


def resampled_length(length: Array, up: int, down: int) -> Array:
    return length // down * up + (length % down * up + down - 1) // down  # avoids int32 overflow


def resampled(ops: Kernels, signals: Array, up: int, down: int) -> Array:
    """Resample each row to `up / down` times its rate, by a matrix product on blocks of time."""
    if up == down:
        return signals
    xp, (rows, size) = ops.xp, signals.shape
    half_width = math.ceil((_REJECTION_DB - 8) / 28.714 * 20 * max(up, down))
    before = -(-half_width // up)
    periods = -(-2 * before // down)  # so a block's outputs depend on only two input blocks
    step, outputs = periods * down, periods * up
    blocks = -(-size // step)

    taps = _low_pass(ops, half_width, max(up, down), signals)
    taps = zero_padded(ops, up * taps / xp.sum(taps), 2 * half_width + 2)
    times = down * ops.arange(outputs, taps)[None, :] - up * ops.arange(2 * step, taps)[:, None]
    indices = xp.reshape(times + (up * before + half_width), (-1,))
    indices = xp.where((indices < 0) | (indices > 2 * half_width), 2 * half_width + 1, indices)
    matrix = xp.astype(xp.reshape(xp.take(taps, indices), (2 * step, outputs)), signals.dtype)

    by_block = xp.reshape(zero_padded(ops, signals, (blocks + 1) * step, before), (rows, -1, step))
    pairs = xp.concat([by_block[:, :-1, :], by_block[:, 1:, :]], axis=-1)
    result = ops.weighted_sums(xp.reshape(pairs, (-1, 2 * step)), matrix)
    return xp.reshape(result, (rows, -1))[:, : resampled_length(size, up, down)]


def _low_pass(ops: Kernels, half_width: int, period: int, like: Array) -> Array:
    """The taps of a Kaiser-windowed sinc filter. The caller normalizes their gain."""
    xp, dtype = ops.xp, ops.widest_float(like)
    times = xp.abs(ops.arange(2 * half_width + 1, like) - half_width)
    angles = math.pi / period * xp.astype(times % (2 * period), dtype)
    times = xp.astype(times, dtype)
    sinc = xp.where(times == 0, math.pi / period, xp.sin(angles) / xp.clip(times, min=1.0))
    square, bessel = (_BETA / 2) ** 2 * (1 - (times / half_width) ** 2), 1.0
    for term in range(18, 0, -1):  # the series of the Bessel function I0, to float64 precision
        bessel = 1 + bessel * square / term**2
    return sinc * bessel
