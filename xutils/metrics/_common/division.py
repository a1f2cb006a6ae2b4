"""Division for scores whose denominator may be 0."""

from typing import Any

from xutils.backend import Array


def safe_divide(xp: Any, part: Array, whole: Array, is_strict: bool | None = None) -> Array:
    """Return `part / whole` for counts, with 0 / 0 as 0, or as NaN if `is_strict`.

    The 0 follows scikit-learn: a class that is never predicted has a precision of 0.
    """
    return part / xp.where(whole > 0, whole, xp.nan if is_strict else 1.0)
