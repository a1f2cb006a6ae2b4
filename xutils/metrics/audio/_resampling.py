"""Changing a sample rate with the filter of Octave's `resample`, as STOI does."""

import math

from xutils._engine import zero_padded
from xutils.backend import Array, Kernels

_REJECTION_DB = 60
_BETA = 0.1102 * (_REJECTION_DB - 8.7)  # of Kaiser's window


def in_lowest_terms(new_rate: int, rate: int) -> tuple[int, int]:
    common = math.gcd(new_rate, rate)
    return new_rate // common, rate // common


def resampled_length(length: Array, up: int, down: int) -> Array:
    return length // down * up + (length % down * up + down - 1) // down  # which fits 32 bits


def resampled(ops: Kernels, signals: Array, up: int, down: int) -> Array:
    """Rows of samples at `up / down` times their rate. A block of them is one matrix product."""
    if up == down:
        return signals
    xp, (rows, size) = ops.xp, signals.shape
    reach = math.ceil((_REJECTION_DB - 8) / 28.714 * 20 * max(up, down))
    before = -(-reach // up)
    periods = -(-2 * before // down)  # so that two blocks hold all that one's outputs depend on
    step, outputs = periods * down, periods * up
    blocks = -(-size // step)

    taps = _low_pass(ops, reach, max(up, down), signals)
    taps = zero_padded(ops, up * taps / xp.sum(taps), 2 * reach + 2)
    times = down * ops.arange(outputs, taps)[None, :] - up * ops.arange(2 * step, taps)[:, None]
    places = xp.reshape(times + (up * before + reach), (-1,))
    places = xp.where((places < 0) | (places > 2 * reach), 2 * reach + 1, places)
    matrix = xp.astype(xp.reshape(xp.take(taps, places), (2 * step, outputs)), signals.dtype)

    by_block = xp.reshape(zero_padded(ops, signals, (blocks + 1) * step, before), (rows, -1, step))
    pairs = xp.concat([by_block[:, :-1, :], by_block[:, 1:, :]], axis=-1)
    result = ops.weighted_sums(xp.reshape(pairs, (-1, 2 * step)), matrix)
    return xp.reshape(result, (rows, -1))[:, : resampled_length(size, up, down)]


def _low_pass(ops: Kernels, reach: int, period: int, like: Array) -> Array:
    """A sinc in Kaiser's window, at any gain."""
    xp, dtype = ops.xp, ops.widest_float(like)
    times = xp.abs(ops.arange(2 * reach + 1, like) - reach)
    angles = math.pi / period * xp.astype(times % (2 * period), dtype)
    times = xp.astype(times, dtype)
    sinc = xp.where(times == 0, math.pi / period, xp.sin(angles) / xp.clip(times, min=1.0))
    square, bessel = (_BETA / 2) ** 2 * (1 - (times / reach) ** 2), 1.0
    for term in range(18, 0, -1):  # the series of I0, to float64's last digit
        bessel = 1 + bessel * square / term**2
    return sinc * bessel
