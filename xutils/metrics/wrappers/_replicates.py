"""The bootstrap's methods, which recompute a result with other weights on the state's buckets."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from xutils._engine import SLICE_SIZES, Collected, Fields, Mean, Metric, Plan, narrow
from xutils._statistics import Bounds, Jackknife, Replicates, as_mean_of, rounding
from xutils._util import InputError, tree_items, tree_leaves, tree_map
from xutils.backend import Array, Kernels, host
from xutils.metrics.wrappers._buckets import CHECKSUM, POSITIONS, ROWS, Buckets
from xutils.metrics.wrappers._draws import Draws
from xutils.reports import Pairing

_FEWEST_BLOCKS = 32
_NUMBERS_AT_ONCE, _MOST_RESULTS = 2**20, 2**27
_HALVES = 8
_SPLITS = (64, 32, 16, 8, 4, 2)  # the numbers of blocks that `_support` tries
_NOISE = 0.12  # the usual relative error of a count of units from 1,024 buckets


@dataclass(frozen=True)
class Resampler:
    """Chooses between the jackknife and resampling for the `inner` metric."""

    buckets: Buckets
    resamples: int
    level: float
    is_percentile: bool
    inner: Plan
    strict: Metric
    """The inner metric's `_strict_copy`, whose result claims only what the samples support."""
    ranges: Metric | None
    """If the result consists of quantiles, a copy of the inner metric with `_gives_range` set."""
    mean_field: str | None
    """If the result is one mean over all samples, the `Mean` or `Counts` field that holds it."""
    is_exponential: bool
    bounds: Callable[[Kernels, Mapping[str, Any], Any], Bounds]
    """Gives the bounds of one array of the result, from the totals and that array's last key."""

    @property
    def most_blocks(self) -> int:
        """The most blocks for the jackknife, so that it takes about as long as the resamples."""
        return min(self.buckets.count, max(_FEWEST_BLOCKS, self.resamples * 5 // 4))

    def __call__(self, plan: Plan, saved: Fields, resamples: int | None) -> tuple[Any, Pairing]:
        """Finish a saved state for a report. `resamples` overrides a percentile bootstrap's."""
        ops, (plan, totals) = host(), plan.validated_totals(saved)
        own = cast(Resampler, plan.wrapping.finish)  # the plan now knows any keys found in the data
        own = replace(own, resamples=resamples) if resamples and own.is_percentile else own

        def unless_faulty(leaf: Replicates) -> Replicates:
            value, resampled = plan.nan_if_faulty(ops, totals, (leaf.value, leaf.resampled))
            return replace(leaf, value=np.array(value), resampled=resampled)

        with ops.ignore_float_errors():
            return tree_map(unless_faulty, own.replicates(ops, totals)), Pairing(
                own.block_fingerprints(totals),
                saved[ROWS],
                saved[CHECKSUM],
                bool(saved[POSITIONS]),
                own.resamples,
                own.level,
                own.is_percentile,
                own.buckets.count_units(saved),
            )

    def replicates(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        """Compute the metric's result, with `Replicates` in place of each array."""
        estimator = _Estimator(self, ops, totals)
        paths = [path for path, _ in tree_items(estimator.result)]
        bounds = [self.bounds(ops, totals, path[-1] if path else None) for path in paths]
        spans = [high - low for low, high in bounds]
        nothing: list[Any] = [None] * len(paths)
        jackknives = resampled = biases = support = limits = nothing
        if self.is_percentile:
            resampled = estimator.resampled()
        elif not estimator.metric.result_is_smooth:
            resampled, biases = estimator.resampled(), estimator.biases()
            support = estimator.support_in_tails()
            limits = nothing if self.ranges is None else estimator.limits(self.ranges, support)
        else:
            jackknives, biases = estimator.jackknives(), estimator.biases()
            # The support is slow to find, and only a bounded score needs it.
            is_bounded = any([not isinstance(x, float) or x < math.inf for x in spans])  # noqa: C419
            is_known = self.mean_field is not None or not is_bounded
            support = estimator.all_units() if is_known else estimator.refined_support(jackknives)
        columns = (tree_leaves(estimator.result), bounds, jackknives, resampled, biases, support)
        each = [
            replace(Replicates(*row), is_exponential=self.is_exponential, limits=own)
            for *row, own in zip(*columns, limits, strict=True)
        ]
        tree = tree_map(lambda _: each.pop(0), estimator.result)
        if (key := self.inner.wrapping.mean_of_slices) is None or self.is_percentile:
            return tree
        slices = [tree[name] for name in tree if name != key]
        mean = tree_map(
            lambda x, *own: as_mean_of(ops, x, list(own), self.level), tree[key], *slices
        )
        return {**tree, key: mean}

    def block_fingerprints(self, totals: Mapping[str, Any]) -> Array:
        """Identify each slice's state in each jackknife block by a number, or NaN for samples."""
        ops, kinds = host(), self.inner.schema.items()
        draws = Draws(ops, totals[ROWS], self.buckets.seed)
        blocks = draws.blocks(min(self.most_blocks, draws.width))
        fields = [totals[name] for name, kind in kinds if kind.is_measured]
        is_sliced = self.inner.wrapping.slices is not None
        slices = self.inner.schema[SLICE_SIZES].shape[0] if is_sliced else 1
        if any(isinstance(field, dict) for field in fields):
            return np.full((len(blocks), slices), np.nan)
        tables = [field.reshape(self.buckets.count, slices, -1) for field in fields]
        return blocks @ sum(
            x @ np.sin(place + 0.5 + len(tables) * np.arange(x.shape[2]))
            for place, x in enumerate(tables)
        )


class _Estimator:
    """Computes one state's replicates. Each public method has an entry for each result array."""

    def __init__(self, resampling: Resampler, ops: Kernels, totals: Mapping[str, Any]) -> None:
        xp, inner = ops.xp, resampling.inner
        self._resampling, self._schema = resampling, inner.schema
        self.metric = cast(Metric, inner.metric)
        self._measured = {name: kind for name, kind in inner.schema.items() if kind.is_measured}
        self._ops, self._totals = ops, totals
        self.rows = narrow(ops, totals[ROWS])
        self._draws = Draws(ops, self.rows, resampling.buckets.seed)
        # A user's formula might sort new scores each time, and the cache would keep them all.
        self._own_ops = ops.with_sort_cache() if inner.inputs.is_built_in else ops
        self._whole = self._fields(xp.ones_like(self.rows)[None, :])
        whole = self._whole_totals = self._read([x[0, ...] for x in self._whole])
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
        excess = factors * left / rows - 1  # the relative error from rounding the factors

        def fields(start: int, stop: int) -> list[Array]:
            return self._fields_without(blocks[start:stop, :], factors[start:stop])

        def jackknife(value: Array, without: Array) -> Jackknife:
            value, noise = value[None, ...], rounding(ops, value)[None, ...]
            pulls = value - without
            is_unmoved = (xp.abs(pulls) <= noise) | _along(ops, sizes == 0, pulls)
            if not is_mean:
                corrected = pulls + value * _along(ops, excess, pulls)
                is_unmoved = is_unmoved | (xp.abs(corrected) <= noise)
            pulls = xp.where(is_unmoved, 0.0, pulls)
            return Jackknife(pulls=pulls, sizes=sizes, all_count=is_mean)

        each = self._results(fields, blocks.shape[0])
        return [jackknife(*pair) for pair in zip(self.values, each, strict=True)]

    def biases(self) -> list[Array]:
        """Estimate the bias from how much the result grows when only half of the data is used."""
        ops, xp, draws = self._ops, self._ops.xp, self._draws
        first, metric = draws.halves(_HALVES), self.metric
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

        # A total is right only when scaled to full size, and a chance-corrected score only
        # when not scaled. So the smaller of the two estimates is taken as the bias.
        both = self._results_for(halves), self._results_for(draws.at_full_size(halves))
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
        xp, metric = self._ops.xp, self.metric
        pairs = zip(self._strict, self._support(metric, _SPLITS), strict=True)
        return [xp.where(xp.isnan(value), xp.nan, units) for value, units in pairs]

    def limits(self, ranges: Metric, support: list[Array]) -> list[Bounds]:
        """Limit each quantile's interval to the range of the values, where that keeps its level.

        Whatever the distribution, all of n units lie above the true quantile q with a chance of at
        most (1 - q)^n. If that is within one tail's share of the errors, the least value is itself
        a lower confidence limit. Likewise q^n decides for the greatest value.
        """
        xp, resampling = self._ops.xp, self._resampling
        tail, limits = (1 - resampling.level) / 2, []
        support = self.all_units() if resampling.inner.wrapping.slices is None else support
        each = tree_leaves(ranges.result(self._own_ops, self._whole_totals))
        for own, units in zip(each, support, strict=True):
            least, most, q, samples = [xp.astype(own[..., i], units.dtype) for i in range(4)]
            units = xp.minimum(units, samples)  # uneven weights make the samples count for less
            low = xp.where((1 - q) ** units <= tail, least, -xp.inf)
            limits.append((low, xp.where(q**units <= tail, most, xp.inf)))
        return limits

    def refined_support(self, jackknives: list[Jackknife]) -> list[Array]:
        """As `_support`, with more blocks for a number whose jackknife shows no spread.

        The interval of such a number depends on its support alone.
        """
        ops, xp, resampling = self._ops, self._ops.xp, self._resampling
        coarse = self._support(resampling.strict, _SPLITS)
        are_unmoved = [xp.all(own.pulls == 0, axis=0) for own in jackknives]
        is_needed = ops.is_traced(self.rows) or any(map(xp.any, are_unmoved))
        if not is_needed or resampling.most_blocks // 4 <= _SPLITS[0]:
            return coarse
        fine = self._support(resampling.strict, (resampling.most_blocks // 4,))
        triples = zip(are_unmoved, coarse, fine, strict=True)
        return [xp.where(is_unmoved, xp.maximum(a, b), a) for is_unmoved, a, b in triples]

    def _support(self, metric: Metric, splits: tuple[int, ...]) -> list[Array]:
        """Find a lower bound on the units behind each number, such as a class's for its recall.

        The data is split into fewer and fewer blocks. A block that has a result by itself must hold
        at least one such unit.
        """
        ops, xp, draws, units = self._ops, self._ops.xp, self._draws, self._units()
        found = [xp.zeros_like(value) for value in self.values]
        for count in splits:
            blocks = draws.blocks(count)[: min(count, draws.width), :]
            is_filled = draws.rows_in(blocks) > 0
            for place, each in enumerate(self._results_for(blocks, metric)):
                has_result = ~xp.isnan(each) & _along(ops, is_filled, each)
                own = xp.sum(xp.astype(has_result, each.dtype), axis=0)
                # Filling every one of these random blocks takes several times as many units.
                own = xp.where(own == splits[0], xp.clip(units, max=4.0 * splits[0]), own)
                found[place] = xp.maximum(found[place], own)
            if not ops.is_traced(units) and all(xp.all(own >= count / 2) for own in found):
                break
        return found

    def _sizes(self) -> Array:
        """Return the weight of each bucket."""
        if (field := self._resampling.mean_field) is None:
            return self.rows
        held = narrow(self._ops, self._totals[field])
        is_histogram = not isinstance(self._schema[field], Mean)
        return self._ops.xp.sum(held, axis=1) if is_histogram else held[:, 1]

    def _units(self) -> Array:
        """Estimate Kish's effective number of units from how unevenly they fill the buckets."""
        xp, buckets = self._ops.xp, self._resampling.buckets
        rows, shares = xp.sum(self.rows), self._sizes() / xp.sum(self._sizes())
        squares = xp.sum(shares * shares)
        are_hashed = self._draws.occupied > buckets.reserved
        squares = xp.where(are_hashed, squares - 1 / buckets.count, squares)
        return xp.where(squares * rows * (1 - _NOISE) < 1, rows, 1 / squares)

    def _results_for(self, counts: Array, metric: Metric | None = None) -> list[Array]:
        def fields(start: int, stop: int) -> list[Array]:
            return self._fields(counts[start:stop, :])

        return self._results(fields, counts.shape[0], metric)

    def _results(
        self, fields: Callable[[int, int], list[Array]], size: int, metric: Metric | None = None
    ) -> list[Array]:
        """Compute the results for `size` rows of fields, which `fields` gives chunk by chunk."""
        ops, xp = self._ops, self._ops.xp
        result = (self.metric if metric is None else metric).result

        def of_row(*row: Array) -> Any:
            return tree_leaves(result(self._own_ops, self._read(list(row))))

        step = size if ops.is_traced(self.rows) else self._chunk_size()
        chunks = [
            ops.map_rows(of_row, *fields(start, min(start + step, size)))
            for start in range(0, size, step)
        ]
        return [
            xp.astype(xp.concat(list(x)), self.rows.dtype, copy=False)
            for x in zip(*chunks, strict=True)
        ]

    def _fields(self, counts: Array) -> list[Array]:
        kinds = self._measured.items()
        return [kind.resampled(self._ops, self._totals[name], counts) for name, kind in kinds]

    def _fields_without(self, blocks: Array, factors: Array) -> list[Array]:
        """As `_fields`, for all buckets but each block, and scaled by that block's factor."""
        ops, fields = self._ops, []
        for (name, kind), whole in zip(self._measured.items(), self._whole, strict=True):
            if kind.adds_up and ops.xp is host().xp:
                # Subtracting a few buckets is quicker than adding all the others.
                used = np.union1d(np.flatnonzero(blocks.any(axis=0)), [0])  # [0] keeps it non-empty
                table = self._totals[name].reshape(len(self.rows), -1)[used]
                rest = whole - kind.resampled(ops, table, blocks[:, used])
                fields.append(rest * _along(ops, factors, rest))
            else:
                counts = self._draws.rest(blocks) * factors[:, None]
                fields.append(kind.resampled(ops, self._totals[name], counts))
        return fields

    def _read(self, fields: list[Array]) -> dict[str, Any]:
        """Build the inner metric's totals from one row of each array of `_fields`."""
        own = {name: self._totals[name] for name in self._schema}
        for name, field in zip(self._measured, fields, strict=True):
            own[name] = self._schema[name].read_resample(self._ops, own[name], field)
        return own

    def _chunk_size(self) -> int:
        sizes = [
            self._totals[name]["weight"].shape[0]
            if isinstance(kind, Collected)
            else math.prod(kind.saved_shape)
            for name, kind in self._schema.items()
        ]
        # A chunk fits the cache, but is large enough that the matrix product is not memory-bound.
        return max(1, min(128, 4 * _NUMBERS_AT_ONCE // sum(sizes)))


def _along(ops: Kernels, by_row: Array, like: Array) -> Array:
    return ops.xp.reshape(by_row, (by_row.shape[0], *[1] * (like.ndim - 1)))
