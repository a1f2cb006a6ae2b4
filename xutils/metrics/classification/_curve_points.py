"""Weighted counts of true and false positives as a threshold moves down over the scores."""

from typing import Any, NamedTuple

from xutils.backend import Array, Kernels


class ThresholdCounts(NamedTuple):
    """The counts at some thresholds, with a row per class. The two totals are columns."""

    thresholds: Array
    hits: Array
    """Positives that this threshold accounts for: one sample, or a bin of samples."""
    tp: Array
    """Positives at or above the threshold."""
    fp: Array
    """Negatives at or above the threshold."""
    tied: Array
    """Negatives exactly at the threshold."""
    positives: Array
    negatives: Array


class Curve(NamedTuple):
    """One class's counts at or above each of the descending `thresholds`, and its totals."""

    thresholds: Array
    tp: Array
    fp: Array
    positives: Array
    negatives: Array

    def precision(self, xp: Any) -> Array:
        """Return the precision, which is 1 where nothing is predicted positive."""
        predicted = self.tp + self.fp
        return xp.where(predicted == 0, 1.0, self.tp / predicted)

    def recall(self) -> Array:
        return self.tp / self.positives

    def miss_rate(self) -> Array:
        return (self.positives - self.tp) / self.positives

    def false_positive_rate(self) -> Array:
        return self.fp / self.negatives


def bin_index(ops: Kernels, scores: Array, bins: int, low: float, high: float) -> Array:
    """Return each score's bin among equal bins of [low, high]. The last bin includes `high`."""
    position = ops.xp.floor((scores - low) * (bins / (high - low)))
    return ops.xp.clip(ops.xp.astype(position, ops.index_dtype(scores)), 0, bins - 1)


def counts_at_bins(ops: Kernels, histogram: Array, low: float, high: float) -> ThresholdCounts:
    """Count at each bin's lower edge, from the top down. `histogram` is (classes, bins, 2)."""
    xp, bins = ops.xp, histogram.shape[1]
    tied, hits = xp.unstack(xp.flip(histogram, axis=1), axis=-1)
    edges = xp.astype(xp.flip(ops.arange(bins, hits)), hits.dtype) / bins
    thresholds = xp.broadcast_to(low + edges * (high - low), hits.shape)
    tp, fp = xp.cumulative_sum(hits, axis=-1), xp.cumulative_sum(tied, axis=-1)
    return ThresholdCounts(thresholds, hits, tp, fp, tied, tp[:, -1:], fp[:, -1:])


def counts_at_positives(
    ops: Kernels, scores: Array, labels: Array, weights: Array
) -> ThresholdCounts:
    """Count only at the scores of the positives, which is all that an area needs.

    The arrays have a row per class. A label below 0 marks a masked sample.
    """
    xp = ops.xp
    has_negatives = xp.any((labels == 0) & (weights != 0), axis=-1, keepdims=True)
    thresholds, hits = ops.keep_only(labels > 0, scores, weights)
    scores, weights = ops.keep_only(labels >= 0, scores, weights)
    tp_above, tp = ops.weight_above(thresholds, hits, thresholds)
    above, reaching = ops.weight_above(scores, weights, thresholds)

    positives = xp.sum(hits, axis=-1, keepdims=True)
    others = xp.sum(weights, axis=-1, keepdims=True) - positives
    negatives = xp.where(has_negatives, others, 0.0)
    # A NaN score has no rank, so the class has no result.
    tp = xp.where(xp.any(xp.isnan(scores), axis=-1, keepdims=True), xp.nan, tp)
    fp = reaching - tp
    return ThresholdCounts(thresholds, hits, tp, fp, fp - (above - tp_above), positives, negatives)


def curve_from_bins(ops: Kernels, histogram: Array, low: float, high: float) -> Curve:
    rows = counts_at_bins(ops, histogram[None, ...], low, high)
    thresholds, _, tp, fp, _, positives, negatives = [part[0, :] for part in rows]
    return Curve(thresholds, tp, fp, positives, negatives)


def curve_from_samples(ops: Kernels, scores: Array, labels: Array, weights: Array) -> Curve:
    """Count at every distinct score.

    Shapes are fixed under a trace, so there each sample has a threshold, and thresholds repeat.
    """
    xp, is_nan, is_used = ops.xp, ops.xp.isnan(scores), labels >= 0
    is_ranked, has_nan = is_used & ~is_nan, xp.any(is_used & is_nan & (weights != 0))
    scores = xp.where(is_ranked, scores, xp.inf)
    order = xp.flip(ops.order_by(scores))
    order = order if ops.is_traced(scores) else order[xp.take(is_ranked, order)]
    thresholds, labels, weights = (xp.take(row, order) for row in (scores, labels, weights))
    hits, others = (weights * xp.astype(labels == label, weights.dtype) for label in (1, 0))

    if ops.is_traced(scores):
        ends = ops.search_rows(-thresholds[None, :], -thresholds[None, :], "right")[0, :] - 1
    else:
        is_last = xp.ones_like(thresholds[:1], dtype=xp.bool)
        (ends,) = xp.nonzero(xp.concat([thresholds[1:] != thresholds[:-1], is_last]))
    tp, fp = (xp.take(xp.cumulative_sum(row), ends) for row in (hits, others))
    positives, negatives = (xp.sum(row[-1:], keepdims=True) for row in (tp, fp))
    tp, fp = (xp.where(has_nan, xp.nan, row) for row in (tp, fp))
    return Curve(xp.take(thresholds, ends), tp, fp, positives, negatives)
