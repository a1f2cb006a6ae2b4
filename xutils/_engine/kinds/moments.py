"""Means and covariances that merge without losing precision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xutils._engine.batch import Batch
from xutils._engine.checks import Shape
from xutils._engine.compensated_sum import add, is_pair, narrow, split, widen
from xutils._engine.kinds.base import Kind
from xutils._util import documented
from xutils.backend import Array, Kernels, Parts


class Spread(NamedTuple):
    """The total of a `Moments` field."""

    weight: Array
    mean: Array
    """The means, of shape (..., variables)."""
    covariance: Array
    """The population covariance, of shape (..., variables, variables)."""


@documented
@dataclass(frozen=True)
class Moments(Kind):
    """Means and covariances of several variables, which lie along an extra last axis of the values.

    It is read as a named tuple of `weight`, `mean` and `covariance`. Deviations are taken from each
    batch's own mean and merged by Chan's formula, so a large offset costs no precision.

    Args:
        variables: The length of that axis.
    """

    variables: int = 1

    @property
    def can_be_resampled(self) -> bool:
        return True

    @property
    def sample_ndim(self) -> int:
        return len(self.shape) + 1

    @property
    def _entry_shape(self) -> Shape:
        return (1 + self.variables + self.variables**2,)

    def delta(self, batch: Batch, values: Array | list[Array]) -> Array:
        ops, xp = batch.ops, batch.xp
        values, rest = _as_floats(ops, values)
        rows = self._rows(batch, values.shape[:-1])
        values = rows.of(values)
        weight = rows.weight(values)[..., None]
        divisor = one_if_zero(xp, narrow(ops, weight))

        def mean_of(per_row: Array) -> Array:
            return narrow(ops, rows.total(per_row)) / divisor

        def centred(per_row: Array) -> tuple[Array, Array]:
            # A second pass makes the mean of a constant exact, and so its variance zero.
            centre = mean_of(per_row)
            centre = centre + mean_of(per_row - rows.of_each_row(centre))
            return widen(ops, centre), per_row - rows.of_each_row(centre)

        mean, deviations = centred(values)
        if rest is not None:
            shift, deviations = centred(deviations + rows.of(rest))
            mean = add(ops, mean, shift)
        offset = mean_of(deviations)  # the rounding error of the mean
        mean = add(ops, mean, widen(ops, offset))
        excess = widen(ops, self._products(xp, offset * divisor, offset))
        scatter = add(ops, rows.total(self._products(xp, deviations, deviations)), -excess)
        return xp.concat([weight, mean, scatter], axis=-1)

    def merge(self, ops: Kernels, first: Array, second: Array) -> Array:
        xp = ops.xp
        (*own, scatter), (*other, other_scatter) = self._parts(first), self._parts(second)
        weight, mean, gap, pull = combine_means(ops, own, other)
        within = add(ops, scatter, other_scatter)
        between = widen(ops, self._products(xp, pull * gap, gap))
        return xp.concat([weight, mean, add(ops, within, between)], axis=-1)

    def read(self, ops: Kernels, field: Array) -> Spread:
        xp, size = ops.xp, self.variables
        weight, mean, scatter = self._parts(narrow(ops, field))
        covariance = xp.reshape(scatter / weight, (*scatter.shape[:-1], size, size))
        return Spread(weight[..., 0], xp.where(weight == 0, math.nan, mean), covariance)

    def of_group(self, ops: Kernels, total: Spread, group: Array) -> Spread:
        return Spread(*[Kind.of_group(self, ops, part, group) for part in total])

    def resampled(self, ops: Kernels, bucketed: Array, counts: Array) -> Array:
        """Take each bucket's moments about the overall mean, so that they can be summed."""
        xp, (resamples, buckets) = ops.xp, counts.shape
        pair = (2,) if is_pair(ops, bucketed) else ()
        held = xp.reshape(bucketed, (*pair, buckets, -1, *self._entry_shape))
        weight, mean, scatter = self._parts(narrow(ops, held))
        share = weight / one_if_zero(xp, xp.sum(weight, axis=0, keepdims=True))
        centre = xp.sum(share * mean, axis=0, keepdims=True)
        centre = centre + xp.sum(share * (mean - centre), axis=0, keepdims=True)
        gap = narrow(ops, add(ops, self._parts(held)[1], -widen(ops, centre)))
        about_centre = [weight, weight * gap, scatter + self._products(xp, weight * gap, gap)]

        table = xp.reshape(xp.concat(about_centre, axis=-1), (buckets, -1))
        sums = xp.reshape(ops.weighted_sums(counts, table), (resamples, -1, *self._entry_shape))
        weight, first, second = self._parts(sums)
        shift = first / one_if_zero(xp, weight)
        scatter = second - self._products(xp, first, shift)
        # A constant resample leaves only rounding error, which must not count as variance.
        is_rounding = xp.abs(scatter) <= 16 * xp.finfo(scatter.dtype).eps * xp.abs(second)
        merged = xp.concat([weight, centre + shift, xp.where(is_rounding, 0.0, scatter)], axis=-1)
        return xp.reshape(merged, (resamples, *self.saved_shape))

    def _parts(self, field: Array) -> tuple[Array, Array, Array]:
        return field[..., :1], field[..., 1 : 1 + self.variables], field[..., 1 + self.variables :]

    def _products(self, xp: Any, first: Array, second: Array) -> Array:
        outer = first[..., :, None] * second[..., None, :]
        return xp.reshape(outer, (*first.shape[:-1], self.variables**2))


def combine_means(ops: Kernels, first: Sequence[Array], second: Sequence[Array]) -> Parts:
    """Merge two pairs of a wide weight and a wide mean, by Chan's formula.

    Returns the merged weight and mean, the gap between the two means, and the weight with which the
    square of that gap adds to the scatter.
    """
    xp = ops.xp
    # Starting from the heavier side keeps the correction of the mean, and its rounding, small.
    swap = narrow(ops, first[0]) < narrow(ops, second[0])
    swap = swap[None, ...] if is_pair(ops, first[0]) else swap
    heavy_weight, heavy_mean = [xp.where(swap, second[i], first[i]) for i in (0, 1)]
    light_weight, light_mean = [xp.where(swap, first[i], second[i]) for i in (0, 1)]

    weight = add(ops, heavy_weight, light_weight)
    gap = narrow(ops, add(ops, light_mean, -heavy_mean))
    share = narrow(ops, light_weight) / one_if_zero(xp, narrow(ops, weight))
    mean = add(ops, heavy_mean, widen(ops, gap * share))
    return weight, mean, gap, share * narrow(ops, heavy_weight)


def _as_floats(ops: Kernels, values: Array | list[Array]) -> tuple[Array, Array]:
    """As `split`, in the widest floats. A list has one array for each variable, of any dtype."""
    xp = ops.xp
    if not isinstance(values, list):
        floats, rest = split(ops, values)
        return xp.astype(floats, ops.widest_float(floats), copy=False), rest
    parts = [_as_floats(ops, variable) for variable in values]
    # Keep each variable contiguous, or eager kernels would loop over two entries at a time.
    stacked = xp.moveaxis(xp.stack([floats for floats, _ in parts]), 0, -1)
    if all(rest is None for _, rest in parts):
        return stacked, None
    rests = [xp.zeros_like(floats) if rest is None else rest for floats, rest in parts]
    return stacked, xp.stack(rests, axis=-1)


def one_if_zero(xp: Any, weight: Array) -> Array:
    return xp.where(weight == 0, 1.0, weight)
