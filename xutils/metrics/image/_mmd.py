"""The maximum mean discrepancy of two sets of features, under KID's kernel or CMMD's."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from typing import NamedTuple, Self

from xutils.backend import Array, Kernels
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.vectors import normalize_peak

_BLOCK, _BLOCK_IN_CACHE = 2048, 384
_FEW_FEATURES = 64  # the third moments of 64 features take 2 MiB
_COEFFICIENTS = (3, 3, 1)
"""The coefficients of m, m^2 and m^3 in KID's kernel, (m + 1)^3, where m = mean(x y)."""
_CMMD_SIGMA, _CMMD_SCALE = 10, 1000


class _Kernel(NamedTuple):
    """A kernel less 1. That constant cancels in the MMD, and would cost precision."""

    scaled: Callable[[Kernels, Array], Array]
    """Scales rows of features, so that the kernel depends only on the product of two rows."""
    of_product: Callable[[Kernels, Array], Array]


def kid(ops: Kernels, first: Mapping[str, Array], second: Mapping[str, Array]) -> Array:
    """The unbiased squared MMD between the contents of two `Samples` fields."""
    (rows, features), others = first["value"].shape, second["value"].shape[0]
    has_few_features = features <= _FEW_FEATURES and features**2 <= min(rows, others)
    by_moments = has_few_features and not ops.is_traced(first["value"])
    kernel = _Kernel(_for_mean_products, _cubic)
    one, other = (_FeatureSet(ops, own, kernel, by_moments) for own in (first, second))
    return one.mean_within() + other.mean_within() - 2 * one.mean_with(other)


def cmmd(ops: Kernels, first: Mapping[str, Array], second: Mapping[str, Array]) -> Array:
    """The biased squared MMD, which also pairs each sample with itself."""
    kernel = _Kernel(_of_unit_length, _gaussian)
    one, other = (_FeatureSet(ops, own, kernel, False) for own in (first, second))
    squared = one.mean_with(one) + other.mean_with(other) - 2 * one.mean_with(other)
    return _CMMD_SCALE * ops.xp.where(squared < 0, 0.0, squared)


def _for_mean_products(ops: Kernels, rows: Array) -> Array:
    return rows / math.sqrt(rows.shape[-1])


def _cubic(ops: Kernels, mean: Array) -> Array:
    linear, square, _ = _COEFFICIENTS
    return mean * (linear + mean * (square + mean))


def _of_unit_length(ops: Kernels, rows: Array) -> Array:
    """A row of zeros has no direction, and gives NaN."""
    rows = normalize_peak(ops, rows)
    return rows / ops.xp.sqrt(ops.squared_distance(rows))[:, None]


def _gaussian(ops: Kernels, cosine: Array) -> Array:
    return ops.xp.expm1((cosine - 1) / _CMMD_SIGMA**2)  # |x - y|^2 is 2 - 2 cosine


class _FeatureSet:
    """A set of weighted feature vectors, split into `blocks` of (weights, features).

    With `by_moments`, sums of KID's kernel come from the two sets' first three moments. That takes
    time linear in the samples instead of quadratic, but cubic in the features.
    """

    def __init__(
        self, ops: Kernels, samples: Mapping[str, Array], kernel: _Kernel, by_moments: bool
    ) -> None:
        xp, dtype = ops.xp, ops.widest_float(samples["weight"])
        weights = xp.astype(samples["weight"], dtype)
        self._ops, self._kernel, self._by_moments = ops, kernel, by_moments
        self.weight, self.blocks = xp.sum(weights), []
        size = _BLOCK if ops.is_traced(weights) else _BLOCK_IN_CACHE
        for start in range(0, max(weights.shape[0], 1), size):
            span = slice(start, min(start + size, weights.shape[0]))
            rows = kernel.scaled(ops, xp.astype(samples["value"][span, :], dtype))
            self.blocks.append((weights[span], xp.where(weights[span][:, None] != 0, rows, 0.0)))
        # If the bootstrap draws a sample twice, the two copies must not count as a pair.
        original = xp.astype(samples.get("own_weight", weights), dtype)
        self._self_pairs = weights * safe_divide(xp, weights, original)

    def mean_within(self) -> Array:
        """The mean of the kernel over all pairs of different samples in this set."""
        ops, xp = self._ops, self._ops.xp
        squares = xp.concat([ops.squared_distance(rows) for _, rows in self.blocks])
        diagonal = xp.sum(self._self_pairs * self._kernel.of_product(ops, squares))
        pairs, total = self.weight**2 - xp.sum(self._self_pairs), self._total_with(self) - diagonal
        return total / xp.where(pairs > 1e-6 * self.weight**2, pairs, xp.nan)

    def mean_with(self, other: Self) -> Array:
        """The mean of the kernel over all pairs of a sample here and one in `other`."""
        return self._total_with(other) / self.weight / other.weight

    def _total_with(self, other: Self) -> Array:
        if self._by_moments:
            terms = zip(_COEFFICIENTS, self.moments, other.moments, strict=True)
            return sum(factor * self._ops.xp.sum(a * b) for factor, a, b in terms)
        if self._ops.is_traced(self.weight) and len(self.blocks) * len(other.blocks) > 1:
            return self._looped_total_with(other)
        if other is not self:
            return sum(self._kernel_sum(*a, *b) for a in self.blocks for b in other.blocks)
        return sum(
            self._kernel_sum(*block, *self.blocks[column]) * (1 if row == column else 2)
            for row, block in enumerate(self.blocks)
            for column in range(row + 1)
        )

    def _looped_total_with(self, other: Self) -> Array:
        """XLA would hold all the blocks of an unrolled loop at once."""
        ops, others = self._ops, other.stacked()

        def of_block(own: Array) -> Array:
            def of_pair(block: Array) -> Array:
                return self._kernel_sum(own[:, 0], own[:, 1:], block[:, 0], block[:, 1:])

            return ops.map_sequentially(of_pair, others)

        return ops.xp.sum(ops.map_sequentially(of_block, self.stacked()))

    def stacked(self) -> Array:
        """The blocks as one array, padded with zeros. A row is a weight and then the features."""
        xp = self._ops.xp
        tables = [xp.concat([weights[:, None], rows], axis=1) for weights, rows in self.blocks]
        padding = xp.zeros_like(tables[0][tables[-1].shape[0] :, :])
        return xp.stack([*tables[:-1], xp.concat([tables[-1], padding])])

    def _kernel_sum(self, weights: Array, rows: Array, others: Array, columns: Array) -> Array:
        ops = self._ops
        products = ops.weighted_sums(rows, ops.xp.matrix_transpose(columns))
        by_column = ops.weighted_sums(weights[None, :], self._kernel.of_product(ops, products))
        return ops.xp.sum(by_column[0, :] * others)

    @cached_property
    def moments(self) -> list[Array]:
        by_block = (_moments(self._ops, *block) for block in self.blocks)
        return reduce(lambda total, block: [*self._ops.add_each(total, block)], by_block)


def _moments(ops: Kernels, weights: Array, rows: Array) -> list[Array]:
    weighted = ops.xp.matrix_transpose(rows * weights[:, None])
    products = ops.flatten_trailing(rows[:, :, None] * rows[:, None, :], 2)
    second, third = (ops.weighted_sums(weighted, factor) for factor in (rows, products))
    return [ops.xp.sum(weighted, axis=1), second, third]
