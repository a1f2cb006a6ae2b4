"""Kendall's tau-b of weighted samples, in O(n log n)."""

from xutils.backend import Array, Kernels


def tau_b(ops: Kernels, x: Array, y: Array, weights: Array) -> Array:
    """Return Kendall's tau-b of two vectors, or NaN if either is constant or has a NaN."""
    xp = ops.xp
    if x.shape[0] < 2:
        return xp.sum(weights) * xp.nan
    has_nan = xp.any((xp.isnan(x) | xp.isnan(y)) & (weights != 0))
    by_x = ops.order_by(x, y)
    x, y, weights = (xp.take(column, by_x) for column in (x, y, weights))
    by_y = ops.order_by(y)
    sorted_y, weights_by_y = xp.take(y, by_y), xp.take(weights, by_y)

    changes = x[1:] != x[:-1]
    untied_x = _untied_pairs(ops, changes, weights)
    untied_y = _untied_pairs(ops, sorted_y[1:] != sorted_y[:-1], weights_by_y)
    untied_either = _untied_pairs(ops, changes | (y[1:] != y[:-1]), weights)
    untied_both = untied_x + untied_y - untied_either
    scale = xp.sqrt(untied_x) * xp.sqrt(untied_y)
    tau = (untied_both - 2 * _inversions(ops, by_y, weights_by_y)) / scale
    return xp.where(has_nan | (scale == 0), xp.nan, xp.clip(tau, -1.0, 1.0))


def _untied_pairs(ops: Kernels, changes: Array, weights: Array) -> Array:
    """Return the total weight of the pairs of samples whose values differ.

    The samples are sorted, and `changes[i]` is True if sample `i + 1` differs from sample `i`.
    """
    xp = ops.xp
    run = xp.cumulative_sum(xp.astype(changes, ops.index_dtype(changes)), include_initial=True)
    sizes = ops.segment_sum(weights, run, weights.shape[0])
    return xp.sum(sizes[1:] * xp.cumulative_sum(sizes)[:-1])


def _inversions(ops: Kernels, ranks: Array, weights: Array) -> Array:
    """Return the total weight of the pairs `i < j` with `ranks[i] > ranks[j]`.

    `ranks` is a permutation of 0 to n - 1, and is padded to a power of two. A pair is counted at
    the highest bit in which its ranks differ. After each bit, a stable partition by that bit makes
    the ranks that share their higher bits adjacent, in rows of equal length.
    """
    xp, size = ops.xp, ranks.shape[0]
    bits = (size - 1).bit_length()
    padding = ops.arange(2**bits, ranks)[size - 1 :][1:]
    ranks = xp.concat([xp.astype(ranks, padding.dtype), padding])
    weights = xp.concat([weights, xp.zeros_like(padding, dtype=weights.dtype)])
    total = xp.sum(weights[:0])
    for bit in reversed(range(bits)):
        is_high = ranks & 2**bit != 0
        high = weights * xp.astype(is_high, weights.dtype)
        before = xp.cumulative_sum(xp.reshape(high, (-1, 2 * 2**bit)), axis=-1)
        total = total + xp.sum(xp.reshape(before, (-1,)) * (weights - high))
        order = xp.argsort(xp.astype(is_high, xp.int8), stable=True)
        ranks, weights = xp.take(ranks, order), xp.take(weights, order)
    return total
