"""Weighted counts of the pairs of samples, by their order, in n log n."""

from xutils.backend import Array, Kernels


def tau_b(ops: Kernels, x: Array, y: Array, weights: Array) -> Array:
    """Kendall's, of two columns. NaN if either is constant."""
    xp = ops.xp
    if x.shape[0] < 2:
        return xp.sum(weights) * xp.nan
    has_nan = xp.any((xp.isnan(x) | xp.isnan(y)) & (weights != 0))
    by_x = ops.order_by(x, y)
    x, y, weights = (xp.take(column, by_x) for column in (x, y, weights))
    by_y = ops.order_by(y)
    sorted_y, weights_by_y = xp.take(y, by_y), xp.take(weights, by_y)

    steps = x[1:] != x[:-1]
    apart_in_x = _pairs_across(ops, steps, weights)
    apart_in_y = _pairs_across(ops, sorted_y[1:] != sorted_y[:-1], weights_by_y)
    apart_in_either = _pairs_across(ops, steps | (y[1:] != y[:-1]), weights)
    apart_in_both = apart_in_x + apart_in_y - apart_in_either
    scale = xp.sqrt(apart_in_x) * xp.sqrt(apart_in_y)
    tau = (apart_in_both - 2 * _inversions(ops, by_y, weights_by_y)) / scale
    return xp.where(has_nan | (scale == 0), xp.nan, xp.clip(tau, -1.0, 1.0))


def _pairs_across(ops: Kernels, steps: Array, weights: Array) -> Array:
    """The weight of the pairs in different runs. `steps` flags where a new run starts."""
    xp = ops.xp
    run = xp.cumulative_sum(xp.astype(steps, ops.index_dtype(steps)), include_initial=True)
    sizes = ops.segment_sum(weights, run, weights.shape[0])
    return xp.sum(sizes[1:] * xp.cumulative_sum(sizes)[:-1])


def _inversions(ops: Kernels, ranks: Array, weights: Array) -> Array:
    """The weight of the pairs in which the earlier has the higher rank, for ranks 0 to n - 1.

    A pair is counted at the highest bit in which its ranks differ. A stable partition by each bit
    in turn keeps the ranks that agree so far together, in rows of one length.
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
