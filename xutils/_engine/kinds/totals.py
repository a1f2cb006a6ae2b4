"""Sums, means, histograms and extremes."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from xutils._engine import compensated_sum
from xutils._engine.batch import Batch
from xutils._engine.checks import Shape
from xutils._engine.kinds.base import Kind
from xutils._engine.weighting import Rows
from xutils._util import documented
from xutils.backend import Array, Kernels


@documented
@dataclass(frozen=True)
class Sum(Kind):
    """The weighted sum."""

    adds_up = True

    def delta(self, batch: Batch, values: Array) -> Array:
        rows = self._rows(batch, values.shape)
        return rows.total(rows.of(values))


class _Ratio(Kind):
    """Holds a weighted sum and the sum of the weights, and is read as their ratio."""

    adds_up = True

    @property
    def _entry_shape(self) -> Shape:
        return (2,)

    def read(self, ops: Kernels, field: Array) -> Array:
        held = compensated_sum.narrow(ops, field)
        return held[..., 0] / held[..., 1]


@documented
@dataclass(frozen=True)
class Mean(_Ratio):
    """The weighted mean. It is NaN if there are no samples."""

    def delta(self, batch: Batch, values: Array) -> Array:
        ops, rows = batch.ops, self._rows(batch, values.shape)
        has_float64 = ops.widest_float(values) == ops.xp.float64
        if rows.all_count_once and has_float64 and ops.kind(values) == "float":
            return ops.sum_and_count(rows.of(values), rows.ndim)
        return batch.xp.stack([rows.total(rows.of(values)), rows.weight(values)], axis=-1)


class UnitWeight(_Ratio):
    """The weight that stands for one sample, for a formula that needs a number of samples.

    It is the weighted mean of `min(weight, 1)`. So whole weights count as repeats, and weights up
    to 1 count only relative to each other. Only the shape of the values is read.
    """

    def delta(self, batch: Batch, values: Array) -> Array:
        rows = self._rows(batch, values.shape)
        weight = rows.weight(values)
        own = weight if rows.weights is None else rows.total(batch.xp.clip(rows.weights, max=1.0))
        return batch.xp.stack([own, weight], axis=-1)


class Histogram(Kind):
    """The abstract base of the weighted histograms."""

    adds_up = True

    @property
    def sample_ndim(self) -> int:
        return 0

    def _cells(self, batch: Batch, values: Any) -> tuple[Rows, Array, Array]:
        """Return the rows, each sample's flat index in the field, and its amount (None for 1)."""
        values, amounts = values if isinstance(values, tuple) else (values, None)
        rows = Rows(batch.weighting, values.shape, 0, self.groups, is_list=True)
        cells = rows.of(values)
        if self.groups is not None:
            cells = rows.group * math.prod(self.shape) + cells
        return rows, cells, rows.weights if amounts is None else rows.weighted(rows.of(amounts))

    def _histogram(self, ops: Kernels, cells: Array, amounts: Array, has_spare: bool) -> Array:
        """Sum `amounts` by cell. With `has_spare`, one extra cell collects the masked samples."""
        shape = self.saved_shape
        size = math.prod(shape) + int(has_spare)
        if amounts is None:
            counts = compensated_sum.widen(ops, ops.segment_count(cells, size))
        else:
            counts = compensated_sum.segment_total(ops, amounts, cells, size)
        counts = counts[..., :-1] if has_spare else counts
        return counts if len(shape) == 1 else ops.xp.reshape(counts, (*counts.shape[:-1], *shape))


@documented
@dataclass(frozen=True)
class Counts(Histogram):
    """A weighted histogram. A sample's value is the flat index of its cell in `shape`.

    The indices must be integers. If an unmasked index is out of range, `compute` raises an error.
    Given a pair of indices and amounts, the field sums the amounts in each cell instead.
    """

    def delta(self, batch: Batch, values: Array | tuple[Array, Array]) -> Any:
        rows, cells, amounts = self._cells(batch, values)
        if amounts is not None:
            return self._histogram(batch.ops, cells, rows.masked(amounts, 0), has_spare=False)
        cells = rows.masked(cells, math.prod(self.saved_shape))
        return self._histogram(batch.ops, cells, None, has_spare=rows.kept is not None)


class Entries(NamedTuple):
    """A histogram's delta as a list of entries. An entry in the cell after the last is ignored."""

    cells: Array
    amounts: Array
    """What each entry adds, or None if each adds 1."""


class SparseCounts(Histogram):
    """A histogram with far more cells than a batch touches. Its deltas are `Entries`."""

    def delta(self, batch: Batch, values: Array | tuple[Array, Array]) -> Entries:
        rows, cells, amounts = self._cells(batch, values)
        cells = rows.masked(cells, math.prod(self.saved_shape))
        # Copy, since the caller may reuse its array.
        return Entries(cells, None if amounts is None else batch.ops.copy(amounts))

    def as_field(self, ops: Kernels, delta: Entries) -> Array:
        return self._histogram(ops, delta.cells, delta.amounts, has_spare=True)

    def save(self, ops: Kernels, field: Any) -> Any:
        if not isinstance(field, Entries):
            return super().save(ops, field)
        return Entries(*[x if x is None else ops.to_numpy(x) for x in field])

    def merge_all(self, ops: Kernels, fields: list[Any]) -> Array:
        """Add saved fields and saved `Entries`, with a single copy of the histogram."""
        cells = np.zeros(math.prod(self.saved_shape) + 1)
        for part in fields:
            if isinstance(part, Entries):
                np.add.at(
                    cells, part.cells, 1.0 if part.amounts is None else np.float64(part.amounts)
                )
            else:
                cells[:-1] += part.ravel()
        return cells[:-1].reshape(self.saved_shape)


class Faults(Kind):
    """How many unmasked samples were bad. See `Metric.faults`."""

    adds_up = True
    is_measured = False

    def delta(self, batch: Batch, values: Array) -> Array:
        values = batch.weighting.spread(values)
        rows = self._rows(batch, values.shape)
        return rows.unweighted_total(rows.of(values))


class _Extreme(Kind):
    """Holds the largest or smallest value, beside a marker that is 0 once there is a sample.

    The marker distinguishes an empty field from one that has seen only infinities.
    """

    _sign: ClassVar[int] = 1

    @property
    def _entry_shape(self) -> Shape:
        return (2,)

    def empty(self, ops: Kernels, like: Array) -> Array:
        return self.restore(ops, np.full(self.saved_shape, -self._sign * np.inf), like)

    def delta(self, batch: Batch, values: Array) -> Array:
        ops, xp = batch.ops, batch.xp
        rows = self._rows(batch, values.shape)
        if rows.count == 0:
            return self.empty(ops, values)
        signed = self._sign * xp.astype(rows.of(values), ops.widest_float(values))
        largest = [rows.largest(signed), rows.largest(xp.zeros_like(signed))]
        return self._sign * xp.stack(largest, axis=-1)

    def merge(self, ops: Kernels, first: Array, second: Array) -> Array:
        return self._sign * ops.xp.maximum(self._sign * first, self._sign * second)

    def read(self, ops: Kernels, field: Array) -> Array:
        return ops.xp.where(field[..., 1] == 0, field[..., 0], math.nan)

    def save(self, ops: Kernels, field: Array) -> Array:
        return ops.to_numpy(field).astype(np.float64)

    def restore(self, ops: Kernels, saved: Array, like: Array) -> Array:
        return ops.asarray(saved.copy(), like)

    def fits(self, ops: Kernels, field: Array) -> bool:
        return tuple(field.shape) == self.saved_shape


@documented
@dataclass(frozen=True)
class Max(_Extreme):
    """The largest value. It is NaN if there are no samples."""


@documented
@dataclass(frozen=True)
class Min(_Extreme):
    """The smallest value. It is NaN if there are no samples."""

    _sign = -1
