"""Moving a threshold down over each class's scores. Arrays have a row for each class."""

from typing import Any, NamedTuple

from xutils.backend import Array, Kernels


class Sweep(NamedTuple):
    """The classes' weights at each of some score levels, and in all (as a column)."""

    levels: Array
    hits: Array
    """Positives that the level stands for."""
    true: Array
    """Positives at or above the level."""
    false: Array
    """Negatives at or above the level."""
    tied: Array
    """Negatives at the level."""
    positives: Array
    negatives: Array


class Curve(NamedTuple):
    """One class's weights at or above each of the descending `levels`, and in all."""

    levels: Array
    true: Array
    false: Array
    positives: Array
    negatives: Array

    def precision(self, xp: Any) -> Array:
        """1 where nothing is chosen."""
        chosen = self.true + self.false
        return xp.where(chosen == 0, 1.0, self.true / chosen)

    def recall(self) -> Array:
        return self.true / self.positives

    def miss_rate(self) -> Array:
        return (self.positives - self.true) / self.positives

    def false_positive_rate(self) -> Array:
        return self.false / self.negatives


def bin_of(ops: Kernels, scores: Array, bins: int, low: float, high: float) -> Array:
    """Which of the equal bins over [low, high] holds each score. The last one includes `high`."""
    position = ops.xp.floor((scores - low) * (bins / (high - low)))
    return ops.xp.clip(ops.xp.astype(position, ops.index_dtype(scores)), 0, bins - 1)


def sweep_bins(ops: Kernels, histogram: Array, low: float, high: float) -> Sweep:
    """At the lower edge of each bin, from the top down. `histogram` is (classes, bins, 2)."""
    xp, bins = ops.xp, histogram.shape[1]
    tied, hits = xp.unstack(xp.flip(histogram, axis=1), axis=-1)
    edges = xp.astype(xp.flip(ops.arange(bins, hits)), hits.dtype) / bins
    levels = xp.broadcast_to(low + edges * (high - low), hits.shape)
    true, false = xp.cumulative_sum(hits, axis=-1), xp.cumulative_sum(tied, axis=-1)
    return Sweep(levels, hits, true, false, tied, true[:, -1:], false[:, -1:])


def sweep_positives(ops: Kernels, scores: Array, labels: Array, weights: Array) -> Sweep:
    """At each positive's score, which is all that an area needs: it searches for those few.

    A negative label marks a sample that does not count.
    """
    xp = ops.xp
    has_negatives = xp.any((labels == 0) & (weights != 0), axis=-1, keepdims=True)
    levels, hits = ops.keep_only(labels > 0, scores, weights)
    scores, weights = ops.keep_only(labels >= 0, scores, weights)
    true_above, true = ops.weight_above(levels, hits, levels)
    above, reaching = ops.weight_above(scores, weights, levels)

    positives = xp.sum(hits, axis=-1, keepdims=True)
    others = xp.sum(weights, axis=-1, keepdims=True) - positives
    negatives = xp.where(has_negatives, others, 0.0)
    # A NaN score has no rank, so the class has no result.
    true = xp.where(xp.any(xp.isnan(scores), axis=-1, keepdims=True), xp.nan, true)
    false = reaching - true
    return Sweep(levels, hits, true, false, false - (above - true_above), positives, negatives)


def curve_of_bins(ops: Kernels, histogram: Array, low: float, high: float) -> Curve:
    sweep = Sweep(*[part[0, :] for part in sweep_bins(ops, histogram[None, ...], low, high)])
    return Curve(sweep.levels, sweep.true, sweep.false, sweep.positives, sweep.negatives)


def curve_of_samples(ops: Kernels, scores: Array, labels: Array, weights: Array) -> Curve:
    """At every distinct score.

    Under a trace, where shapes are fixed, there is a level for each sample, with repeats.
    """
    xp, is_nan, counts = ops.xp, ops.xp.isnan(scores), labels >= 0
    is_ranked, has_nan = counts & ~is_nan, xp.any(counts & is_nan & (weights != 0))
    scores = xp.where(is_ranked, scores, xp.inf)
    order = xp.flip(ops.order_by(scores))
    order = order if ops.is_traced(scores) else order[xp.take(is_ranked, order)]
    levels, labels, weights = (xp.take(row, order) for row in (scores, labels, weights))
    hits, others = (weights * xp.astype(labels == label, weights.dtype) for label in (1, 0))

    if ops.is_traced(scores):
        ends = ops.search_rows(-levels[None, :], -levels[None, :], "right")[0, :] - 1
    else:
        is_last = xp.ones_like(levels[:1], dtype=xp.bool)
        (ends,) = xp.nonzero(xp.concat([levels[1:] != levels[:-1], is_last]))
    true, false = (xp.take(xp.cumulative_sum(row), ends) for row in (hits, others))
    positives, negatives = (xp.sum(row[-1:], keepdims=True) for row in (true, false))
    true, false = (xp.where(has_nan, xp.nan, row) for row in (true, false))
    return Curve(xp.take(levels, ends), true, false, positives, negatives)
