"""A metric's results on resamples of its buckets, and the interval that they give."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from xutils._engine import wide
from xutils._engine.buckets import ROWS, Buckets
from xutils._engine.hashing import BITS, mix
from xutils._engine.kinds.samples import Samples
from xutils._util import InputError, tree_leaves, tree_map
from xutils.backend import Array, Kernels

if TYPE_CHECKING:
    from xutils._engine.plan import Plan

_NUMBERS_AT_ONCE, _MOST_RESULTS = 2**20, 2**27


@dataclass(frozen=True)
class Resampling:
    """A bootstrap of the `inner` metric. Its `totals` hold the bucketed fields as they are."""

    inner: "Plan"
    buckets: Buckets
    resamples: int
    level: float

    def pooled(self, ops: Kernels, totals: Mapping[str, Any]) -> dict[str, Any]:
        """What the inner metric would have gathered by itself."""
        ones = ops.xp.ones_like(wide.narrow(ops, totals[ROWS]))[None, :]
        return self._totals(ops, totals, [x[0, ...] for x in self._fields(ops, totals, ones)])

    def results(self, ops: Kernels, totals: Mapping[str, Any]) -> tuple[Any, Any]:
        """The result, and that of each resample along a leading axis."""
        xp, rows = ops.xp, wide.narrow(ops, totals[ROWS])
        result = self.inner.metric.result
        value = result(ops, self.pooled(ops, totals))
        size = sum([math.prod(leaf.shape) for leaf in tree_leaves(value)])
        if size * self.resamples > _MOST_RESULTS:
            raise InputError(
                f"{self.resamples:,} resamples of a result of {size:,} numbers would take too much "
                f"memory: ask for at most {_MOST_RESULTS // size:,}"
            )
        # A user's formula might sort other scores each time, which would all be remembered.
        own_ops = ops.remembering_order() if self.inner.traits.is_built_in else ops

        def of_resample(*fields: Array) -> Any:
            return result(own_ops, self._totals(ops, totals, list(fields)))

        step = self.resamples if ops.is_traced(rows) else self._at_once(totals)
        blocks = []
        for start in range(0, self.resamples, step):
            counts = self._counts(ops, rows, start, min(step, self.resamples - start))
            blocks.append(ops.map_rows(of_resample, *self._fields(ops, totals, counts)))

        def joined(own: Array, *parts: Array) -> Array:
            each = xp.astype(xp.concat(list(parts)), rows.dtype, copy=False)
            has_spread = xp.isfinite(xp.astype(own, rows.dtype)) & (xp.count_nonzero(rows) > 1)
            return xp.where(has_spread[None, ...], each, xp.nan)

        return value, tree_map(joined, value, *blocks)

    def interval(self, ops: Kernels, each: Array) -> dict[str, Array]:
        """The percentiles and the spread of the resamples that have a result."""
        xp = ops.xp
        is_defined = ~xp.isnan(each)
        defined = xp.sum(xp.astype(is_defined, each.dtype), axis=0)
        ascending = xp.sort(xp.where(is_defined, each, xp.inf), axis=0, stable=False)

        def percentile(share: float) -> Array:
            place = xp.clip(defined - 1, min=0.0) * share
            below, above = [
                xp.take_along_axis(
                    ascending, xp.astype(index, ops.index_dtype(each))[None, ...], axis=0
                )[0, ...]
                for index in (xp.floor(place), xp.ceil(place))
            ]
            between = xp.where(below == above, below, below + (place % 1) * (above - below))
            return xp.where(defined > 1, between, xp.nan)

        # From the median, so that equal resamples have a spread of exactly zero.
        deviations = xp.where(is_defined, each - percentile(0.5)[None, ...], 0.0)
        scatter = xp.sum(deviations**2, axis=0) - xp.sum(deviations, axis=0) ** 2 / defined
        return {
            "low": percentile((1 - self.level) / 2),
            "high": percentile((1 + self.level) / 2),
            "std_error": xp.sqrt(xp.clip(scatter, min=0.0) / (defined - 1)),
            "undefined": xp.count_nonzero(~is_defined, axis=0),
        }

    def _counts(self, ops: Kernels, rows: Array, start: int, resamples: int) -> Array:
        """How much each bucket counts in these resamples, which draw the occupied ones."""
        xp, size, is_occupied = ops.xp, self.buckets.count, rows > 0
        ranks = xp.cumulative_sum(xp.astype(is_occupied, ops.index_dtype(rows)))
        occupied = xp.clip(ranks[-1], min=1)
        width = size if ops.is_traced(rows) else int(occupied)
        resample, draw = ops.arange(resamples, rows)[:, None], ops.arange(width, rows)[None, :]

        salt = mix(~self.buckets.seed & BITS)
        drawn = mix(mix(mix(resample + (start + 1)) ^ salt) ^ mix(draw + 2**30)) % occupied
        cells = resample * (width + 1) + xp.where(draw < occupied, drawn, width)
        by_rank = ops.segment_count(xp.reshape(cells, (-1,)), resamples * (width + 1))
        by_rank = xp.astype(xp.reshape(by_rank, (resamples, width + 1)), rows.dtype)
        counts = xp.take(by_rank, xp.clip(ranks - 1, min=0), axis=1)
        counts = counts * xp.astype(is_occupied, rows.dtype)[None, :]

        # Each is scaled to the size of the set, or a total would vary with that of the buckets.
        # The factor has few digits, so that whole counts still add and subtract exactly.
        drawn_rows = xp.clip(ops.weighted_sums(counts, rows[:, None]), min=1.0)
        return counts * (xp.round(xp.sum(rows) / drawn_rows * 2.0**30) / 2.0**30)

    def _fields(self, ops: Kernels, totals: Mapping[str, Any], counts: Array) -> list[Array]:
        kinds = self.inner.schema.items()
        return [kind.resampled(ops, totals[n], counts) for n, kind in kinds if kind.is_measured]

    def _totals(
        self, ops: Kernels, totals: Mapping[str, Any], fields: list[Array]
    ) -> dict[str, Any]:
        """What the inner metric reads, from one row of each of `_fields`."""
        own = {name: totals[name] for name in self.inner.schema}
        names = [name for name, kind in self.inner.schema.items() if kind.is_measured]
        for name, field in zip(names, fields, strict=True):
            own[name] = self.inner.schema[name].read_resample(ops, totals[name], field)
        return own

    def _at_once(self, totals: Mapping[str, Any]) -> int:
        sizes = [
            totals[name]["weight"].shape[0]
            if isinstance(kind, Samples)
            else math.prod(kind.saved_shape)
            for name, kind in self.inner.schema.items()
        ]
        # Few enough for the cache, yet enough that the matrix product is not bound by memory.
        return max(1, min(128, 4 * _NUMBERS_AT_ONCE // sum(sizes)))
