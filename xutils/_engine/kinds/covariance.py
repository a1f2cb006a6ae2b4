"""The mean and covariance of long vectors, accumulated by a matrix product."""

from dataclasses import dataclass
from typing import NamedTuple

from xutils._engine.batch import Batch
from xutils._engine.checks import Shape
from xutils._engine.compensated_sum import add, narrow, widen
from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.moments import combine_means, one_if_zero
from xutils._engine.weighting import Rows
from xutils.backend import Array, Kernels


class Gaussian(NamedTuple):
    """The total of a `Covariance` field."""

    weight: Array
    rows: Array
    """How many vectors there were, whatever their weights."""
    mean: Array
    mean_rest: Array
    """The rounding error of `mean`."""
    scatter: Array
    """The weighted sum of the deviations' outer products."""


class _Centred(NamedTuple):
    """A batch's delta, which is no larger than the batch."""

    head: Array
    """A wide array of the total weight, the number of rows and the mean."""
    deviations: Array
    """Each row's deviation from the mean, times the square root of its weight."""


@dataclass(frozen=True)
class Covariance(Kind):
    """As `Moments`, for so many `variables` that an outer product for each sample is too large."""

    variables: int = 1

    why_not_resampled = "each bucket would need a whole matrix. Bootstrap KernelDistance instead"

    @property
    def sample_ndim(self) -> int:
        return 1

    @property
    def _entry_shape(self) -> Shape:
        return (2 + self.variables + self.variables**2,)

    def delta(self, batch: Batch, values: Array) -> _Centred:
        ops, xp = batch.ops, batch.xp
        values = xp.astype(values, ops.widest_float(values), copy=False)
        rows = Rows(batch.weighting, values.shape[:-1], 0, self.groups, is_list=True)
        values = rows.of(values)
        ones = xp.ones(rows.count, dtype=values.dtype, device=ops.device(values))
        weights = rows.masked(rows.weighted(ones), 0.0)
        if self.groups is not None:
            is_member = ops.arange(self.groups, values)[:, None] == rows.group[None, :]
            weights = xp.where(is_member, weights[None, :], 0.0)
            values = values[None, ...]
        weight = rows.weight(ones)[..., None]
        shares = weights[..., None, :] / one_if_zero(xp, narrow(ops, weight))[..., None]

        def centred(vectors: Array) -> tuple[Array, Array]:
            if not rows.all_count_once:
                vectors = xp.where(weights[..., None] != 0, vectors, 0.0)  # padding may be NaN
            centre = ops.weighted_sums(shares, vectors)
            return widen(ops, centre[..., 0, :]), vectors - centre

        rounded_mean, deviations = centred(values)
        rest, deviations = centred(deviations)
        count = rows.unweighted_total(ones)[..., None]
        head = xp.concat([weight, count, add(ops, rounded_mean, rest)], axis=-1)
        if not rows.all_count_once:
            deviations = deviations * xp.sqrt(weights)[..., None]
        return _Centred(head, deviations)

    def merge(self, ops: Kernels, first: Array, second: Array | _Centred) -> Array:
        xp = ops.xp
        weight, count, mean, scatter = self._parts(first)
        other = self._parts(second.head if isinstance(second, _Centred) else second)
        weight, mean, gap, pull = combine_means(ops, (weight, mean), (other[0], other[2]))
        factor = (gap * xp.sqrt(pull))[..., None, :]
        if isinstance(second, _Centred):
            factor = xp.concat([second.deviations, factor], axis=-2)
        else:
            scatter = add(ops, scatter, other[3])
        scatter = add(ops, scatter, _wide_products(ops, factor))
        return xp.concat([weight, add(ops, count, other[1]), mean, scatter], axis=-1)

    def read(self, ops: Kernels, field: Array) -> Gaussian:
        weight, count, mean, scatter = self._parts(narrow(ops, field))
        rest = add(ops, self._parts(field)[2], -widen(ops, mean))
        matrix = ops.xp.reshape(scatter, (*mean.shape, self.variables))
        return Gaussian(weight[..., 0], count[..., 0], mean, narrow(ops, rest), matrix)

    def of_group(self, ops: Kernels, total: Gaussian, group: Array) -> Gaussian:
        return Gaussian(*[Kind.of_group(self, ops, part, group) for part in total])

    def _parts(self, field: Array) -> tuple[Array, Array, Array, Array]:
        end = 2 + self.variables
        return field[..., :1], field[..., 1:2], field[..., 2:end], field[..., end:]


def _wide_products(ops: Kernels, rows: Array) -> Array:
    """Sum the outer products of the rows, into a flat wide array.

    Rounding to float32 would add variance in directions where the rows have none, and a matrix
    square root would magnify that error.
    """
    if ops.widest_float(rows) == ops.xp.float64:
        return _products(ops, rows)
    return ops.xp.moveaxis(ops.in_float64(_products_in_two_parts, (rows,)), -2, 0)


def _products(ops: Kernels, rows: Array) -> Array:
    return ops.flatten_trailing(ops.weighted_sums(ops.xp.matrix_transpose(rows), rows), 2)


def _products_in_two_parts(ops: Kernels, rows: Array) -> Array:
    xp, products = ops.xp, _products(ops, rows)
    # A compiler may skip a round trip through float32, which would make the low part zero.
    high = ops.materialize(xp.astype(products, xp.float32))
    return xp.stack([high, xp.astype(products - xp.astype(high, rows.dtype), xp.float32)], axis=-2)
