"""Corrections of p-values for the number of tests."""

import numpy as np

from xutils.backend import Array

CORRECTIONS = {"holm": "Holm's method", "benjamini-hochberg": "Benjamini and Hochberg's method"}


def corrected(p_values: Array, correction: str | None) -> Array:
    """Correct a flat array of p-values as one family. A NaN is no test, so it does not count."""
    if correction is None:
        return p_values
    count = np.count_nonzero(~np.isnan(p_values))
    order, ranks = np.argsort(p_values)[:count], np.arange(count)  # NaN sorts last
    if correction == "holm":
        ascending = np.maximum.accumulate(p_values[order] * (count - ranks))
    else:
        ascending = np.minimum.accumulate((p_values[order] * count / (ranks + 1))[::-1])[::-1]
    result = np.full_like(p_values, np.nan)
    result[order] = np.minimum(ascending, 1)
    return result
