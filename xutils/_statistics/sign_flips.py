"""The sign-flip permutation test of paired differences, and the interval that it implies.

The sign patterns are the rows of a Hadamard matrix. They form a group, so the test keeps its level
with any number of patterns, and the fast Walsh-Hadamard transform evaluates them all at once. With
at most log2(flips) blocks, the patterns are exhaustive.

A small p-value rests on few of those patterns, so it is estimated again by importance sampling. It
can then be as small as the exact one, however few patterns there are.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from xutils.backend import Array

_TIE = 1e-6  # relative to the largest part
_FEW_PATTERNS = 24  # a count of at most this many is off by a fifth or more
_MAX_DRAWS, _NEWTON_STEPS = 4096, 30


class PairedTest(NamedTuple):
    low: Array
    high: Array
    p_value: Array


def count_flips(resamples: int, blocks: int) -> int:
    """Choose the number of sign patterns: a power of two above twice `resamples`."""
    return 1 << max(2 * resamples, blocks).bit_length()


def sign_flip_test(parts: Array, shares: Array, flips: int, level: float) -> PairedTest:
    """Test each column of `parts`, which has a row for each block and sums to a difference.

    The interval is Hartigan's: it holds the differences that the test would not reject.
    """
    keys = _keys(flips, len(parts))
    tie = _TIE * np.max(np.abs(parts), axis=0)
    order = np.argsort(np.abs(parts) <= tie, axis=0, kind="stable")  # nonzero parts go first
    flipped, weight = (_sums_of_flipped(x, order, keys, flips) for x in (parts, shares))
    flipped[np.abs(flipped) <= tie] = 0
    rarer = np.minimum(np.sum(flipped <= 0, axis=0), np.sum(flipped >= 0, axis=0))

    means, is_empty = flipped / weight, weight < 1e-12
    place = math.ceil((1 - level) / 2 * flips) - 1
    low, high = (
        sign * np.partition(np.where(is_empty, -np.inf, sign * means), place, axis=0)[place]
        for sign in (1, -1)
    )
    p_value = np.minimum(1, 2 * rarer / flips)
    is_exhaustive = np.sum(np.abs(parts) > tie, axis=0) < flips.bit_length()
    for column in np.flatnonzero((rarer <= _FEW_PATTERNS) & ~is_exhaustive):
        finer = 2 * _tail(parts[:, column], tie[column], min(flips // 2, _MAX_DRAWS))
        if (finer < 1 - level) == (p_value[column] < 1 - level):  # it must agree with the interval
            p_value[column] = min(finer, 1)
    return PairedTest(low, high, p_value)


def _tail(parts: Array, tie: float, draws: int) -> float:
    """Estimate the chance that random signs give a sum as far to the same side as that of `parts`.

    The signs are drawn with Siegmund's exponential tilt, under which the observed sum is typical,
    and each draw is weighted back. The relative error is then about the same at any depth.
    """
    parts = parts[np.abs(parts) > tie]
    largest = np.max(np.abs(parts))
    sizes = np.abs(parts) / largest
    against = np.sum(sizes[np.sign(parts) != np.sign(np.sum(parts))])
    if against == 0:
        return float(0.5 ** len(parts))
    tilt, chances = 0.0, np.full_like(sizes, 0.5)
    for _ in range(_NEWTON_STEPS):
        if (excess := chances @ sizes - against) < 0.001 * against:
            break
        tilt += excess / ((chances * (1 - chances)) @ sizes**2)
        chances = 1 / (1 + np.exp(tilt * sizes))
    # Summing in float64 keeps the ties that right and wrong answers have.
    drawn = (chances > _uniforms(draws, 1 << (len(parts) - 1).bit_length())[: len(parts)].T) @ sizes
    weights = np.exp(tilt * (drawn[drawn <= against + tie / largest] - against))
    log_scale = tilt * against - np.sum(np.log(2 * (1 - chances)))
    return max(float(np.sum(weights) / draws * np.exp(log_scale)), float(0.5 ** len(parts)))


@functools.lru_cache(4)
def _uniforms(draws: int, blocks: int) -> Array:
    return np.random.RandomState(0).random_sample((blocks, draws))


@functools.lru_cache(4)
def _keys(flips: int, blocks: int) -> Array:
    """Give each block a key: pattern r flips the block if `r & key` has an odd number of set bits.

    The first keys are single bits, so the first blocks flip independently.
    """
    single = 1 << np.arange(flips.bit_length() - 1)
    # Unlike Generator, RandomState gives the same stream in every release of NumPy.
    others = np.random.RandomState(0).permutation(flips)
    return np.concatenate([single, others[np.bitwise_count(others) > 1][:blocks]])[:blocks]


def _sums_of_flipped(rows: Array, order: Array, keys: Array, flips: int) -> Array:
    """Sum, for each sign pattern, the rows that it flips, by the Walsh-Hadamard transform."""
    sums = np.zeros((flips, rows.shape[1]))
    sums[keys] = np.take_along_axis(rows, order, axis=0)
    for bit in range(flips.bit_length() - 1):
        first, second = np.moveaxis(sums.reshape(flips >> bit + 1, 2, -1), 1, 0)
        first[:], second[:] = first + second, first - second
    return (sums[0] - sums) / 2
