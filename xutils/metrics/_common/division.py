"""Division for scores whose denominator may be 0."""

from typing import Any

from xutils.backend import Array


def safe_divide(xp: Any, part: Array, whole: Array, is_strict: bool | None = None) -> Array:
    """0 where `whole` is, as in scikit-learn: a class that is never predicted gets no credit."""
    return part / xp.where(whole > 0, whole, xp.nan if is_strict else 1.0)
