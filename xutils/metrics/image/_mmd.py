"""The maximum mean discrepancy of two sets of features, under the kernel (mean(x y) + 1) ** 3."""

import math
from collections.abc import Mapping
from functools import cached_property, reduce
from typing import Self

from xutils.backend import Array, Kernels
from xutils.metrics._common.division import safe_divide

_BLOCK, _BLOCK_IN_CACHE = 2048, 384
_FEW_FEATURES = 64  # whose third moments take 2 MiB
_COEFFICIENTS = (3, 3, 1)
"""Of the kernel's powers of mean(x y), from the first. Its 1 cancels, and would cost digits."""


def squared_discrepancy(
    ops: Kernels, first: Mapping[str, Array], second: Mapping[str, Array]
) -> Array:
    """Unbiased, of two fields of `Samples`."""
    (rows, features), others = first["value"].shape, second["value"].shape[0]
    has_few = features <= _FEW_FEATURES and features**2 <= min(rows, others)
    side = _ByMoments if has_few and not ops.is_traced(first["value"]) else _Side
    one, other = side(ops, first), side(ops, second)
    between = one.total_with(other) / one.weight / other.weight
    return one.mean_within() + other.mean_within() - 2 * between


class _Side:
    """One of the sets, in `blocks` of weights and features."""

    def __init__(self, ops: Kernels, samples: Mapping[str, Array]) -> None:
        xp, dtype = ops.xp, ops.widest_float(samples["weight"])
        weights = xp.astype(samples["weight"], dtype)
        features = xp.where(weights[:, None] != 0, samples["value"], 0.0)
        # Scaled so that the product of two vectors is the mean that the kernel takes.
        features = xp.astype(features, dtype) / math.sqrt(features.shape[-1])
        self._ops, self.weight = ops, xp.sum(weights)
        size = _BLOCK if ops.is_traced(weights) else _BLOCK_IN_CACHE  # a trace unrolls the loops
        self.blocks = [
            (weights[start:][:size], features[start:, :][:size, :])
            for start in range(0, weights.shape[0], size)
        ]
        # Where a resample draws a sample twice, the copies are no independent pair.
        own = xp.astype(samples.get("own_weight", weights), dtype)
        self._with_itself = weights * safe_divide(xp, weights, own)
        self._diagonal = _kernel(ops.squared_distance(features))

    def mean_within(self) -> Array:
        """Of the kernel over all pairs of two different samples."""
        xp = self._ops.xp
        pairs = self.weight**2 - xp.sum(self._with_itself)
        total = self.total_with(self) - xp.sum(self._with_itself * self._diagonal)
        return total / xp.where(pairs > 1e-6 * self.weight**2, pairs, xp.nan)

    def total_with(self, other: Self) -> Array:
        """The weighted sum of the kernel over each sample of this side with each of the other."""
        if other is not self:
            return sum(_kernel_sum(self._ops, *a, *b) for a in self.blocks for b in other.blocks)
        return sum(
            _kernel_sum(self._ops, *own, *self.blocks[column]) * (1 if row == column else 2)
            for row, own in enumerate(self.blocks)
            for column in range(row + 1)
        )


class _ByMoments(_Side):
    """Summed over all pairs, a power of x y is the product of the sides' moments of that order.

    That takes time in the samples and not in their square, but in the cube of the features.
    """

    @cached_property
    def moments(self) -> list[Array]:
        of_blocks = (_moments(self._ops, *block) for block in self.blocks)
        return reduce(lambda total, own: [*self._ops.add_each(total, own)], of_blocks)

    def total_with(self, other: Self) -> Array:
        terms = zip(_COEFFICIENTS, self.moments, other.moments, strict=True)
        return sum(factor * self._ops.xp.sum(own * theirs) for factor, own, theirs in terms)


def _moments(ops: Kernels, weights: Array, rows: Array) -> list[Array]:
    weighted = ops.xp.matrix_transpose(rows * weights[:, None])
    products = ops.join_last(rows[:, :, None] * rows[:, None, :], 2)
    second, third = (ops.weighted_sums(weighted, factor) for factor in (rows, products))
    return [ops.xp.sum(weighted, axis=1), second, third]


def _kernel_sum(ops: Kernels, weights: Array, rows: Array, others: Array, columns: Array) -> Array:
    means = ops.weighted_sums(rows, ops.xp.matrix_transpose(columns))
    by_column = ops.weighted_sums(weights[None, :], _kernel(means))
    return ops.xp.sum(by_column[0, :] * others)


def _kernel(mean: Array) -> Array:
    linear, square, _ = _COEFFICIENTS
    return mean * (linear + mean * (square + mean))
