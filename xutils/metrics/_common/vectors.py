"""Helpers for scores of vector pairs along the last axis, such as the cosine and the SNR."""

import math
from collections.abc import Callable

from xutils._engine import as_floats, paired
from xutils._util import InputError
from xutils.backend import Array, Kernels, Parts, is_compiling

# For peaks in this range, sums of squares keep full precision and `TINY` is negligible.
_MIN_PEAK, _MAX_PEAK = 2.0**-12, 2.0**30


def as_float_rows(
    ops: Kernels, pred: Array, target: Array, least_ndim: int = 1
) -> tuple[Array, Array]:
    """Convert like `as_floats`, after dropping axes of length 1 that only one array has."""
    if min(pred.ndim, target.ndim) > 1:  # (N, 1) with (N,) could be one vector or N vectors
        pred, target = paired(ops, pred, target)
    return as_floats(ops, pred, target, least_ndim)


def refuse_single_entries(pred: Array, row: str) -> None:
    """Reject a last axis of length 1, which may be left over from a model's head."""
    if pred.ndim > 2 and pred.shape[-1] == 1 and pred.shape[-2] > 1:
        raise InputError(
            f"the last axis has length 1, so each {row} has a single entry. If the axis before it "
            "is meant, pass pred[..., 0] and target[..., 0]; if not, reshape both to (-1, 1)"
        )


def scale_invariant_score(
    ops: Kernels, score: Callable[..., Parts], pred: Array, target: Array, each_by_itself: bool
) -> Array:
    """Compute a scale-invariant score without underflow or overflow.

    `score(ops, pred, target)` returns the values, followed by sums of squares that show the
    vectors' magnitudes. Very small or very large vectors are rescaled to a peak of 1 and scored
    again: separately if `each_by_itself`, and otherwise both by the same factor.
    """
    if 0 in pred.shape:
        return score(ops, pred, target)[0]

    def fast() -> Parts:
        values, *energies = score(ops, pred, target)
        energy, least = ops.xp.stack(energies), 8 * pred.shape[-1] * _MIN_PEAK**2
        return values, (energy >= least) & (energy <= _MAX_PEAK**2)

    def exact() -> Array:
        if pred.ndim == 1 or is_compiling():  # torch.compile fuses the scaling, and needs no blocks
            return _rescaled(ops, pred, target, score, each_by_itself)
        return ops.map_blocks(_rescaled, (pred, target), score, each_by_itself)

    with ops.ignore_float_errors():
        return ops.with_fast_path(fast, exact, pred)


def _rescaled(
    ops: Kernels, pred: Array, target: Array, score: Callable[..., Parts], each_by_itself: bool
) -> Array:
    xp = ops.xp
    peaks = [ops.peak(ops.detach(x)) for x in (pred, target)]
    is_zero = xp.minimum(*peaks) == 0  # a pair with a zero vector is left unscaled
    peaks = peaks if each_by_itself else [xp.maximum(*peaks)] * 2
    first, second = (_gain(ops, xp.where(is_zero, 1.0, peak)) for peak in peaks)
    return score(ops, pred * first, target * second)[0]


def _gain(ops: Kernels, peak: Array) -> Array:
    is_extreme = (peak < _MIN_PEAK) | ((peak > _MAX_PEAK) & (peak < math.inf))
    return _inverse(ops, ops.xp.where(is_extreme, peak, 1.0))


def normalize_peak(ops: Kernels, vectors: Array) -> Array:
    """Scale each vector by a power of 2, which is exact, to a peak between 0.5 and 1."""
    xp = ops.xp
    peak = ops.max_or_nan(xp.abs(ops.detach(vectors)), axis=-1, keepdims=True)
    return vectors * _inverse(ops, 2 ** xp.ceil(xp.log2(xp.where(peak == 0, 1.0, peak))))


def _inverse(ops: Kernels, peak: Array) -> Array:
    least = 2.0**-126 if peak.dtype == ops.xp.float32 else 2.0**-1022  # the smallest normal float
    return 1 / ops.xp.clip(peak, least, 1 / least)


def safe_sqrt(ops: Kernels, squares: Array) -> Array:
    """Return the square root, with a gradient of 0 at zero instead of infinity."""
    xp = ops.xp
    return xp.where(squares == 0, 0.0, xp.sqrt(xp.where(squares == 0, 1.0, squares)))
