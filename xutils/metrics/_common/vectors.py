"""Scores of pairs of vectors along the last axis."""

import math
from collections.abc import Callable

from xutils._engine import as_floats, paired
from xutils._util import InputError
from xutils.backend import Array, Kernels, Parts, is_compiling

# Between these peaks, squares and their sums keep all their digits, and `TINY` is nothing to them.
_QUIET, _LOUD = 2.0**-12, 2.0**30


def as_float_rows(
    ops: Kernels, pred: Array, target: Array, least_ndim: int = 1
) -> tuple[Array, Array]:
    """As `as_floats`, without the axes of length 1 that only one of the arrays has."""
    if min(pred.ndim, target.ndim) > 1:  # (N, 1) beside (N,) could be one vector or N
        pred, target = paired(ops, pred, target)
    return as_floats(ops, pred, target, least_ndim)


def refuse_single_entries(pred: Array, row: str) -> None:
    """A last axis of length 1 may be left over from a model's head."""
    if pred.ndim > 2 and pred.shape[-1] == 1 and pred.shape[-2] > 1:
        raise InputError(
            f"the last axis has length 1, so each {row} has a single entry. If the axis before it "
            "is meant, pass pred[..., 0] and target[..., 0]; if not, reshape both to (-1, 1)"
        )


def scale_invariant_score(
    ops: Kernels, score: Callable[..., Parts], pred: Array, target: Array, each_by_itself: bool
) -> Array:
    """A score that scaling both vectors does not change, or else scaling `each_by_itself`.

    `score(ops, pred, target)` gives its values, and then sums of squares that show the vectors'
    levels. Vectors that are very small or very large are first brought to a peak of 1.
    """
    if 0 in pred.shape:
        return score(ops, pred, target)[0]

    def fast() -> Parts:
        values, *energies = score(ops, pred, target)
        energy, least = ops.xp.stack(energies), 8 * pred.shape[-1] * _QUIET**2
        return values, (energy >= least) & (energy <= _LOUD**2)

    def exact() -> Array:
        if pred.ndim == 1 or is_compiling():  # torch.compile fuses the scaling, and needs no blocks
            return _levelled(ops, pred, target, score, each_by_itself)
        return ops.map_blocks(_levelled, (pred, target), score, each_by_itself)

    with ops.quiet():
        return ops.with_fast_path(fast, exact, pred)


def _levelled(
    ops: Kernels, pred: Array, target: Array, score: Callable[..., Parts], each_by_itself: bool
) -> Array:
    xp = ops.xp
    peaks = [xp.max(xp.abs(ops.detach(x)), axis=-1, keepdims=True) for x in (pred, target)]
    is_silent = xp.minimum(*peaks) == 0  # then there is no ratio to keep
    peaks = peaks if each_by_itself else [xp.maximum(*peaks)] * 2
    first, second = (_gain(ops, xp.where(is_silent, 1.0, peak)) for peak in peaks)
    return score(ops, pred * first, target * second)[0]


def _gain(ops: Kernels, peak: Array) -> Array:
    is_extreme = (peak < _QUIET) | ((peak > _LOUD) & (peak < math.inf))
    return _inverse(ops, ops.xp.where(is_extreme, peak, 1.0))


def normalize_peak(ops: Kernels, vectors: Array) -> Array:
    """To within a factor of 2, so that no digit changes."""
    xp = ops.xp
    peak = ops.largest(xp.abs(ops.detach(vectors)), axis=-1, keepdims=True)
    return vectors * _inverse(ops, 2 ** xp.ceil(xp.log2(xp.where(peak == 0, 1.0, peak))))


def _inverse(ops: Kernels, peak: Array) -> Array:
    least = 2.0**-126 if peak.dtype == ops.xp.float32 else 2.0**-1022  # it must be a normal float
    return 1 / ops.xp.clip(peak, least, 1 / least)


def safe_sqrt(ops: Kernels, squares: Array) -> Array:
    """The square root, with a slope of 0 at zero, where its own is infinite."""
    xp = ops.xp
    return xp.where(squares == 0, 0.0, xp.sqrt(xp.where(squares == 0, 1.0, squares)))
