"""The maximum mean discrepancy of two sets of features, under the kernel (mean(x y) + 1) ** 3."""

import math
from collections.abc import Mapping
from functools import cached_property, reduce
from typing import Self

from xutils.backend import Array, Kernels
from xutils.metrics._common.division import safe_divide

_BLOCK, _BLOCK_IN_CACHE = 2048, 384
_FEW_FEATURES = 64  # the third moments of 64 features take 2 MiB
_COEFFICIENTS = (3, 3, 1)
"""The kernel's coefficients of m, m^2 and m^3, where m = mean(x y).

The constant 1 is left out: it cancels in the MMD, and would cost precision.
"""


def squared_discrepancy(
    ops: Kernels, first: Mapping[str, Array], second: Mapping[str, Array]
) -> Array:
    """The unbiased squared MMD between the contents of two `Samples` fields."""
    (rows, features), others = first["value"].shape, second["value"].shape[0]
    has_few_features = features <= _FEW_FEATURES and features**2 <= min(rows, others)
    by_moments = has_few_features and not ops.is_traced(first["value"])
    one, other = _FeatureSet(ops, first, by_moments), _FeatureSet(ops, second, by_moments)
    between = one.total_with(other) / one.weight / other.weight
    return one.mean_within() + other.mean_within() - 2 * between


class _FeatureSet:
    """A set of weighted feature vectors, split into `blocks` of (weights, features).

    With `by_moments`, sums over pairs come from the two sets' first three moments. That takes time
    linear in the samples instead of quadratic, but cubic in the features.
    """

    def __init__(self, ops: Kernels, samples: Mapping[str, Array], by_moments: bool) -> None:
        xp, dtype = ops.xp, ops.widest_float(samples["weight"])
        weights = xp.astype(samples["weight"], dtype)
        features = xp.where(weights[:, None] != 0, samples["value"], 0.0)
        # Scaled so that the product of two vectors is the mean that the kernel takes.
        features = xp.astype(features, dtype) / math.sqrt(features.shape[-1])
        self._ops, self._by_moments, self.weight = ops, by_moments, xp.sum(weights)
        size = _BLOCK if ops.is_traced(weights) else _BLOCK_IN_CACHE  # a trace unrolls the loops
        self.blocks = [
            (weights[start:][:size], features[start:, :][:size, :])
            for start in range(0, weights.shape[0], size)
        ]
        # If the bootstrap draws a sample twice, the two copies must not count as a pair.
        original = xp.astype(samples.get("own_weight", weights), dtype)
        self._self_pairs = weights * safe_divide(xp, weights, original)
        self._diagonal = _kernel(ops.squared_distance(features))

    def mean_within(self) -> Array:
        """The mean of the kernel over all pairs of different samples in this set."""
        xp = self._ops.xp
        pairs = self.weight**2 - xp.sum(self._self_pairs)
        total = self.total_with(self) - xp.sum(self._self_pairs * self._diagonal)
        return total / xp.where(pairs > 1e-6 * self.weight**2, pairs, xp.nan)

    def total_with(self, other: Self) -> Array:
        """The weighted sum of the kernel over all pairs of a sample here and one in `other`."""
        if self._by_moments:
            terms = zip(_COEFFICIENTS, self.moments, other.moments, strict=True)
            return sum(factor * self._ops.xp.sum(a * b) for factor, a, b in terms)
        if other is not self:
            return sum(_kernel_sum(self._ops, *a, *b) for a in self.blocks for b in other.blocks)
        return sum(
            _kernel_sum(self._ops, *block, *self.blocks[column]) * (1 if row == column else 2)
            for row, block in enumerate(self.blocks)
            for column in range(row + 1)
        )

    @cached_property
    def moments(self) -> list[Array]:
        by_block = (_moments(self._ops, *block) for block in self.blocks)
        return reduce(lambda total, block: [*self._ops.add_each(total, block)], by_block)


def _moments(ops: Kernels, weights: Array, rows: Array) -> list[Array]:
    weighted = ops.xp.matrix_transpose(rows * weights[:, None])
    products = ops.flatten_trailing(rows[:, :, None] * rows[:, None, :], 2)
    second, third = (ops.weighted_sums(weighted, factor) for factor in (rows, products))
    return [ops.xp.sum(weighted, axis=1), second, third]


def _kernel_sum(ops: Kernels, weights: Array, rows: Array, others: Array, columns: Array) -> Array:
    means = ops.weighted_sums(rows, ops.xp.matrix_transpose(columns))
    by_column = ops.weighted_sums(weights[None, :], _kernel(means))
    return ops.xp.sum(by_column[0, :] * others)


def _kernel(mean: Array) -> Array:
    linear, square, _ = _COEFFICIENTS
    return mean * (linear + mean * (square + mean))
