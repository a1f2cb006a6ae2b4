"""One bucketed state, finished with other weights on its buckets."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from xutils._engine import compensated_sum
from xutils._engine.buckets import ROWS
from xutils._engine.draws import Draws
from xutils._engine.kinds.samples import Samples
from xutils._engine.kinds.totals import Mean
from xutils._statistics import Jackknife, rounding
from xutils._util import InputError, tree_leaves
from xutils.backend import Array, Kernels, host

if TYPE_CHECKING:
    from xutils._engine.metric import Metric
    from xutils._engine.resampling import Resampling

_NUMBERS_AT_ONCE, _MOST_RESULTS = 2**20, 2**27
_HALVES = 8
_CUTS = (64, 32, 16, 8, 4, 2)
_NOISE = 0.12  # by which a count of units from 1,024 buckets is seldom off


class Study:
    """One state's replicates. Each method lists them for each array of the result."""

    def __init__(self, resampling: "Resampling", ops: Kernels, totals: Mapping[str, Any]) -> None:
        xp, inner = ops.xp, resampling.inner
        self._resampling, self._schema = resampling, inner.schema
        self._ops, self._totals = ops, totals
        self.rows = compensated_sum.narrow(ops, totals[ROWS])
        self._draws = Draws(ops, self.rows, resampling.buckets.seed)
        # A user's formula might sort other scores each time, which would all be remembered.
        self._own_ops = ops.remembering_order() if inner.inputs.is_built_in else ops
        self._pooled = self._fields(xp.ones_like(self.rows)[None, :])
        whole = self._read([x[0, ...] for x in self._pooled])
        self.result = inner.metric.result(ops, whole)
        self.values = [xp.astype(x, self.rows.dtype) for x in tree_leaves(self.result)]
        is_own = resampling.strict is inner.metric
        self._strict = self.values if is_own else tree_leaves(resampling.strict.result(ops, whole))

    def resampled(self) -> list[Array]:
        xp, draws, resamples = self._ops.xp, self._draws, self._resampling.resamples
        size = sum([math.prod(value.shape) for value in self.values])
        if size * resamples > _MOST_RESULTS:
            raise InputError(
                f"{resamples:,} resamples of a result of {size:,} numbers would take too much "
                f"memory: ask for at most {_MOST_RESULTS // size:,}"
            )

        def fields(start: int, stop: int) -> list[Array]:
            return self._fields(draws.at_full_size(draws.with_replacement(start, stop - start)))

        return [
            xp.where((xp.isfinite(value) & (draws.occupied > 1))[None, ...], each, xp.nan)
            for value, each in zip(self.values, self._results(fields, resamples), strict=True)
        ]

    def jackknives(self) -> list[Jackknife]:
        ops, xp, draws = self._ops, self._ops.xp, self._draws
        blocks = draws.blocks(min(self._resampling.most_blocks, draws.width))
        sizes = ops.weighted_sums(blocks, self._sizes()[:, None])[:, 0]
        is_mean, rows = self._resampling.mean_field is not None, xp.sum(self.rows)
        left = rows - draws.rows_in(blocks)
        factors = xp.ones_like(left) if is_mean else draws.factors(left)
        excess = factors * left / rows - 1  # by which a rounded factor moves a total

        def fields(start: int, stop: int) -> list[Array]:
            return self._fields_without(blocks[start:stop, :], factors[start:stop])

        def jackknife(value: Array, without: Array) -> Jackknife:
            value, noise = value[None, ...], rounding(ops, value)[None, ...]
            pulls = value - without
            is_still = (xp.abs(pulls) <= noise) | _along(ops, sizes == 0, pulls)
            if not is_mean:
                is_still = is_still | (xp.abs(pulls + value * _along(ops, excess, pulls)) <= noise)
            pulls = xp.where(is_still, 0.0, pulls)
            return Jackknife(pulls=pulls, sizes=sizes, all_count=is_mean)

        each = self._results(fields, blocks.shape[0])
        return [jackknife(*pair) for pair in zip(self.values, each, strict=True)]

    def biases(self) -> list[Array]:
        """From how much larger they are in half of the data."""
        ops, xp, draws = self._ops, self._ops.xp, self._draws
        first, metric = draws.halves(_HALVES), self._resampling.inner.metric
        factor = 2 if metric.result_is_smooth and not metric.noise_inflates_result else math.sqrt(2)
        halves = xp.concat([first, draws.rest(first)])
        shares = ops.weighted_sums(first, self._sizes()[:, None])[:, 0] / xp.sum(self._sizes())

        def bias(value: Array, each: Array) -> Array:
            each, share = each - value[None, ...], _along(ops, shares, each)
            gaps = share * each[:_HALVES, ...] + (1 - share) * each[_HALVES:, ...]
            counts = xp.isfinite(gaps) & (share > 0) & (share < 1)
            total = xp.sum(xp.where(counts, gaps, 0.0), axis=0)
            growth = total / xp.clip(xp.sum(xp.astype(counts, gaps.dtype), axis=0), min=1.0)
            return growth / (factor - 1)

        # A total is right only at the full size, and a score that corrects for chance only at its
        # true one. So what both show is the bias.
        both = self._of(halves), self._of(draws.at_full_size(halves))
        biases = []
        for value, strict, *each in zip(self.values, self._strict, *both, strict=True):
            one, other = [bias(value, own) for own in each]
            shown, unseen = xp.where(xp.abs(one) < xp.abs(other), one, other), value - strict
            biases.append(xp.where(xp.abs(unseen) > xp.abs(shown), unseen, shown))
        return biases

    def all_units(self) -> list[Array]:
        units = self._units()
        return [self._ops.xp.zeros_like(value) + units for value in self.values]

    def support_in_tails(self) -> list[Array]:
        """As `_support`, but NaN for a number that too few samples reach."""
        xp, metric = self._ops.xp, self._resampling.inner.metric
        pairs = zip(self._strict, self._support(metric, _CUTS), strict=True)
        return [xp.where(xp.isnan(value), xp.nan, units) for value, units in pairs]

    def support_beside(self, jackknives: list[Jackknife]) -> list[Array]:
        """As `_support`, with a finer cut for a number without spread, which has only this."""
        ops, xp, resampling = self._ops, self._ops.xp, self._resampling
        coarse = self._support(resampling.strict, _CUTS)
        are_still = [xp.all(own.pulls == 0, axis=0) for own in jackknives]
        is_needed = ops.is_traced(self.rows) or any(map(xp.any, are_still))
        if not is_needed or resampling.most_blocks // 4 <= _CUTS[0]:
            return coarse
        fine = self._support(resampling.strict, (resampling.most_blocks // 4,))
        triples = zip(are_still, coarse, fine, strict=True)
        return [xp.where(is_still, xp.maximum(a, b), a) for is_still, a, b in triples]

    def _support(self, metric: "Metric", cuts: tuple[int, ...]) -> list[Array]:
        """At least how many units each number rests on: a class's recall only on that class's.

        The set is cut into ever fewer blocks. Each that has a result by itself holds such a unit.
        """
        ops, xp, draws, units = self._ops, self._ops.xp, self._draws, self._units()
        found = [xp.zeros_like(value) for value in self.values]
        for count in cuts:
            blocks = draws.blocks(count)[: min(count, draws.width), :]
            is_filled = draws.rows_in(blocks) > 0
            for place, each in enumerate(self._of(blocks, metric)):
                has_result = ~xp.isnan(each) & _along(ops, is_filled, each)
                own = xp.sum(xp.astype(has_result, each.dtype), axis=0)
                # To be in every one of so many random blocks takes several times as many units.
                own = xp.where(own == cuts[0], xp.clip(units, max=4.0 * cuts[0]), own)
                found[place] = xp.maximum(found[place], own)
            if not ops.is_traced(units) and all(xp.all(own >= count / 2) for own in found):
                break
        return found

    def _sizes(self) -> Array:
        """How much each bucket weighs."""
        if (field := self._resampling.mean_field) is None:
            return self.rows
        held = compensated_sum.narrow(self._ops, self._totals[field])
        is_histogram = not isinstance(self._schema[field], Mean)
        return self._ops.xp.sum(held, axis=1) if is_histogram else held[:, 1]

    def _units(self) -> Array:
        """Kish's effective number of units, from how unevenly they fill the buckets."""
        xp, buckets = self._ops.xp, self._resampling.buckets
        rows, shares = xp.sum(self.rows), self._sizes() / xp.sum(self._sizes())
        squares = xp.sum(shares * shares)
        are_hashed = self._draws.occupied > buckets.dealt_out
        squares = xp.where(are_hashed, squares - 1 / buckets.count, squares)
        return xp.where(squares * rows * (1 - _NOISE) < 1, rows, 1 / squares)

    def _of(self, counts: Array, metric: "Metric | None" = None) -> list[Array]:
        def fields(start: int, stop: int) -> list[Array]:
            return self._fields(counts[start:stop, :])

        return self._results(fields, counts.shape[0], metric)

    def _results(
        self, fields: Callable[[int, int], list[Array]], size: int, metric: "Metric | None" = None
    ) -> list[Array]:
        """For each of `size` rows of fields, which are asked for a stretch at a time."""
        ops, xp = self._ops, self._ops.xp
        result = (self._resampling.inner.metric if metric is None else metric).result

        def of_row(*row: Array) -> Any:
            return tree_leaves(result(self._own_ops, self._read(list(row))))

        step = size if ops.is_traced(self.rows) else self._at_once()
        stretches = [
            ops.map_rows(of_row, *fields(start, min(start + step, size)))
            for start in range(0, size, step)
        ]
        return [
            xp.astype(xp.concat(list(x)), self.rows.dtype, copy=False)
            for x in zip(*stretches, strict=True)
        ]

    def _fields(self, counts: Array) -> list[Array]:
        kinds = [(name, kind) for name, kind in self._schema.items() if kind.is_measured]
        return [kind.resampled(self._ops, self._totals[name], counts) for name, kind in kinds]

    def _fields_without(self, blocks: Array, factors: Array) -> list[Array]:
        """`_fields` of all but each of the blocks, times its factor."""
        ops, fields = self._ops, []
        kinds = [(name, kind) for name, kind in self._schema.items() if kind.is_measured]
        for (name, kind), whole in zip(kinds, self._pooled, strict=True):
            if kind.adds_up and ops.xp is host().xp:
                # Subtracting a few buckets is quicker than adding all the others.
                used = np.union1d(np.flatnonzero(blocks.any(axis=0)), [0])  # which is never empty
                table = self._totals[name].reshape(len(self.rows), -1)[used]
                rest = whole - kind.resampled(ops, table, blocks[:, used])
                fields.append(rest * _along(ops, factors, rest))
            else:
                counts = self._draws.rest(blocks) * factors[:, None]
                fields.append(kind.resampled(ops, self._totals[name], counts))
        return fields

    def _read(self, fields: list[Array]) -> dict[str, Any]:
        """What the inner metric reads, from one row of each of `_fields`."""
        own = {name: self._totals[name] for name in self._schema}
        names = [name for name, kind in self._schema.items() if kind.is_measured]
        for name, field in zip(names, fields, strict=True):
            own[name] = self._schema[name].read_resample(self._ops, own[name], field)
        return own

    def _at_once(self) -> int:
        sizes = [
            self._totals[name]["weight"].shape[0]
            if isinstance(kind, Samples)
            else math.prod(kind.saved_shape)
            for name, kind in self._schema.items()
        ]
        # Few enough for the cache, yet enough that the matrix product is not bound by memory.
        return max(1, min(128, 4 * _NUMBERS_AT_ONCE // sum(sizes)))


def _along(ops: Kernels, by_row: Array, like: Array) -> Array:
    return ops.xp.reshape(by_row, (by_row.shape[0], *[1] * (like.ndim - 1)))
