"""Moving a threshold down over each class's scores. Arrays have a row for each class."""

from typing import NamedTuple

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


def sweep_samples(
    ops: Kernels, scores: Array, labels: Array, weights: Array, complete: bool
) -> Sweep:
    """At each positive's score, or if `complete`, at every distinct score of a single class.

    An area needs only the former, so it sorts once and searches for the few positives. A negative
    label marks a sample that does not count.
    """
    xp = ops.xp
    has_negatives = xp.any((labels == 0) & (weights != 0), axis=-1, keepdims=True)
    hit_scores, hits = ops.keep_only(labels > 0, scores, weights)
    scores, weights = ops.keep_only(labels >= 0, scores, weights)
    levels = _distinct_levels(ops, scores[0, :], weights[0, :])[None, :] if complete else hit_scores
    true_above, true = ops.weight_above(hit_scores, hits, levels)
    above, reaching = ops.weight_above(scores, weights, levels)

    positives = xp.sum(hits, axis=-1, keepdims=True)
    others = xp.sum(weights, axis=-1, keepdims=True) - positives
    negatives = xp.where(has_negatives, others, 0.0)
    # A NaN score has no rank, so the class has no result.
    true = xp.where(xp.any(xp.isnan(scores), axis=-1, keepdims=True), xp.nan, true)
    false = reaching - true
    return Sweep(levels, hits, true, false, false - (above - true_above), positives, negatives)


def _distinct_levels(ops: Kernels, scores: Array, weights: Array) -> Array:
    """Descending. Under a trace, where shapes are fixed, there is one a sample, with repeats."""
    xp, counted = ops.xp, (weights != 0) & ~ops.xp.isnan(scores)
    if ops.is_traced(scores):
        return xp.flip(xp.sort(xp.where(counted, scores, xp.inf)))
    return xp.flip(xp.sort(xp.unique_values(scores[counted])))
