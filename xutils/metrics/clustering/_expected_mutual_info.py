"""The mutual information that two labellings have by chance."""

import math
from typing import Any

from xutils.backend import Array, Kernels
from xutils.metrics._common.division import safe_divide

_MAX_EXACT_STD = 24
"""A cell whose count has a larger standard deviation uses a series instead of the exact sum."""


def expected_mutual_info(ops: Kernels, rows: Array, columns: Array) -> Array:
    """Return the mean mutual information over all permutations of the labels.

    `rows` and `columns` are the contingency table's margins. Given the margins, the count in each
    cell has a hypergeometric distribution.
    """
    xp, size = ops.xp, ops.xp.sum(rows)
    max_std = float(_MAX_EXACT_STD)
    if not ops.is_traced(size) and size > 0:  # a count's variance is at most its mean
        max_std = min(max_std, math.sqrt(float(xp.max(rows) * xp.max(columns) / size)))
    steps = xp.astype(ops.arange(math.ceil(9 * max_std) + 16, rows), rows.dtype)[None, :]

    def row_total(row: Array) -> Array:
        mean = row / size * columns
        variance = mean * (1 - row / size) * safe_divide(xp, size - columns, size - 1)
        skew = variance * (size - 2 * row) / size * safe_divide(xp, size - 2 * columns, size - 2)
        # A Taylor series in the moments. Where it is used, mean > 576 and its error is below 3e-7.
        series = (variance / 2 + (variance**2 / (4 * mean) - skew / 6) / mean) / mean
        exact = _exact_expectation(xp, row, columns[:, None], size, steps)
        return xp.sum(xp.where(variance > _MAX_EXACT_STD**2, series, exact))

    return xp.sum(ops.map_sequentially(row_total, rows)) / size


def _exact_expectation(xp: Any, row: Array, columns: Array, size: Array, steps: Array) -> Array:
    """Return each cell's `E[count * log(count / mean)]`, summed over the counts near the mean."""
    mean, rest = row / size * columns, size - row - columns
    center = xp.round(mean)
    up, down = center + steps, center - steps

    def relative_probs(first: Array, second: Array, divisor: Array) -> Array:
        """Return P(count) / P(center), as a running product of neighboring counts' ratios."""
        ratios = xp.clip(first, min=0.0) * xp.clip(second, min=0.0) / divisor
        return xp.cumulative_prod(ratios, axis=-1)

    above = relative_probs(row - up, columns - up, (up + 1) * (rest + up + 1))
    below = relative_probs(down, rest + down, (row - down + 1) * (columns - down + 1))
    probs = xp.concat([below, xp.ones_like(center), above], axis=-1)
    counts = xp.concat([down - 1, center, up + 1], axis=-1)
    # Subtracting the excess, whose expectation is 0, avoids cancellation between large terms.
    excess = counts - mean
    terms = counts * xp.log1p(xp.where(counts > 0, safe_divide(xp, excess, mean), 0.0)) - excess
    return xp.sum(probs * terms, axis=-1) / xp.sum(probs, axis=-1)
