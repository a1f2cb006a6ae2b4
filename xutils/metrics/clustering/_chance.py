"""The mutual information that two labellings have by chance."""

import math
from typing import Any

from xutils.backend import Array, Kernels
from xutils.metrics._common.division import safe_divide

_WIDEST = 24
"""The largest standard deviation of a cell's count whose distribution is summed term by term."""


def expected_information(ops: Kernels, rows: Array, columns: Array) -> Array:
    """Its mean over all shuffles, for a table with these margins. Each count is hypergeometric."""
    xp, size = ops.xp, ops.xp.sum(rows)
    widest = float(_WIDEST)
    if not ops.is_traced(size) and size > 0:  # a variance is at most the mean
        widest = min(widest, math.sqrt(float(xp.max(rows) * xp.max(columns) / size)))
    steps = xp.astype(ops.arange(math.ceil(9 * widest) + 16, rows), rows.dtype)[None, :]

    def of_row(row: Array) -> Array:
        mean = row / size * columns
        variance = mean * (1 - row / size) * safe_divide(xp, size - columns, size - 1)
        skew = variance * (size - 2 * row) / size * safe_divide(xp, size - 2 * columns, size - 2)
        # Taylor's series in the moments. The mean is above 576, so it is off by under 3e-7.
        series = (variance / 2 + (variance**2 / (4 * mean) - skew / 6) / mean) / mean
        summed = _summed(xp, row, columns[:, None], size, steps)
        return xp.sum(xp.where(variance > _WIDEST**2, series, summed))

    return xp.sum(ops.map_in_turn(of_row, rows)) / size


def _summed(xp: Any, row: Array, columns: Array, size: Array, steps: Array) -> Array:
    """The mean of count * log(count / mean), over the counts within `steps` of their mean."""
    mean, rest = row / size * columns, size - row - columns
    centre = xp.round(mean)
    up, down = centre + steps, centre - steps

    def odds(first: Array, second: Array, below: Array) -> Array:
        """Each count's chance over the centre's, from the ratios of neighbours."""
        return xp.cumulative_prod(
            xp.clip(first, min=0.0) * xp.clip(second, min=0.0) / below, axis=-1
        )

    above = odds(row - up, columns - up, (up + 1) * (rest + up + 1))
    beneath = odds(down, rest + down, (row - down + 1) * (columns - down + 1))
    chances = xp.concat([beneath, xp.ones_like(centre), above], axis=-1)
    counts = xp.concat([down - 1, centre, up + 1], axis=-1)
    # Less count - mean, whose mean is 0, so that no large terms cancel.
    gap = counts - mean
    terms = counts * xp.log1p(xp.where(counts > 0, safe_divide(xp, gap, mean), 0.0)) - gap
    return xp.sum(chances * terms, axis=-1) / xp.sum(chances, axis=-1)
