"""The test that flips the signs of paired differences, and the interval that it implies.

The flips are the rows of a Hadamard matrix. They form a group, so the test holds its level however
few they are, and a fast transform sums them all at once. Of log2(flips) blocks or fewer they are
all the flips that there are.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from xutils.backend import Array

_TIE = 1e-6  # of the largest part


class Verdict(NamedTuple):
    low: Array
    high: Array
    p_value: Array


def flips_for(resamples: int, blocks: int) -> int:
    """A power of two, with which p can fall below 1 / resamples."""
    return 1 << max(2 * resamples, blocks).bit_length()


def sign_flip_test(parts: Array, shares: Array, flips: int, level: float) -> Verdict:
    """Each column of `parts` sums to a difference, and has a row for each block.

    The interval is Hartigan's: the differences that the test would not reject.
    """
    keys = _keys(flips, len(parts))
    tie = _TIE * np.max(np.abs(parts), axis=0)
    order = np.argsort(np.abs(parts) <= tie, axis=0, kind="stable")  # those that differ go first
    flipped, weight = (_sums_of_flipped(x, order, keys, flips) for x in (parts, shares))
    flipped[np.abs(flipped) <= tie] = 0
    rarer = np.minimum(np.sum(flipped <= 0, axis=0), np.sum(flipped >= 0, axis=0))

    means, is_empty = flipped / weight, weight < 1e-12
    place = math.ceil((1 - level) / 2 * flips) - 1
    low, high = (
        sign * np.partition(np.where(is_empty, -np.inf, sign * means), place, axis=0)[place]
        for sign in (1, -1)
    )
    return Verdict(low, high, np.minimum(1, 2 * rarer / flips))


@functools.lru_cache(4)
def _keys(flips: int, blocks: int) -> Array:
    """Flip r takes a block if r & key has an odd number of bits. The first keys are independent."""
    single = 1 << np.arange(flips.bit_length() - 1)
    # Unlike a Generator's, this stream stays the same in every release of NumPy.
    others = np.random.RandomState(0).permutation(flips)
    return np.concatenate([single, others[np.bitwise_count(others) > 1][:blocks]])[:blocks]


def _sums_of_flipped(rows: Array, order: Array, keys: Array, flips: int) -> Array:
    sums = np.zeros((flips, rows.shape[1]))
    sums[keys] = np.take_along_axis(rows, order, axis=0)
    for bit in range(flips.bit_length() - 1):
        first, second = np.moveaxis(sums.reshape(flips >> bit + 1, 2, -1), 1, 0)
        first[:], second[:] = first + second, first - second
    return (sums[0] - sums) / 2
