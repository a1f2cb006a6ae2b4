"""Energy ratios in dB, of float signals that were already validated. Time is the last axis."""

import math

from xutils._engine import TINY
from xutils.backend import Array, Kernels, Parts, is_compiling
from xutils.metrics._common.vectors import scale_invariant_score
from xutils.metrics.audio._clips import Clips

ClipScores = Parts
"""The score of each clip, followed by the signals whose silence would make it misleading."""

_WORST_DB = 10 * math.log10(TINY)  # -156.5 dB
_ROUNDING = 1e-11  # -110 dB: a smaller error may be nothing but float32's rounding
_PROBES = 4


def _snr_and_level(ops: Kernels, pred: Array, target: Array) -> Parts:
    """The SNR in dB, and an energy that tells `scale_invariant_score` whether to rescale."""
    energy, error = ops.energy_and_error(target, pred)
    return decibels(ops, energy, error), energy + error


def decibels(ops: Kernels, energy: Array, error: Array) -> Array:
    # Subtract before scaling: with a fused multiply-add, silence would not give exactly 0 dB.
    return 10 / math.log(10) * (ops.xp.log(energy + TINY) - ops.xp.log(error + TINY))


def projected_decibels(ops: Kernels, projected: Array, error: Array, target_energy: Array) -> Array:
    """The energy of an estimate's projection on the target over that of its error, in dB.

    An estimate whose projection is zero gets the worst score, and a perfect one has no gradient.
    """
    xp, ratio = ops.xp, decibels(ops, projected, error)
    floored = xp.clip(ratio, min=_WORST_DB)
    if (constant := ops.detach(floored)) is not floored:
        # The gradient grows as the error shrinks, so that of a rounding error is huge and random.
        floored = xp.where(error <= _ROUNDING * projected + TINY, constant, floored)
    if ops.known_within(projected, TINY, math.inf):  # then no target is silent either
        return floored
    floored = xp.where(projected == 0, _WORST_DB, floored)
    # For a silent target, silence is the right estimate, and a loss should lead there.
    return xp.where(target_energy == 0, ratio, floored)


def _si_sdr_and_levels(ops: Kernels, pred: Array, target: Array) -> Parts:
    energy = ops.squared_distance(target)
    scale = ops.xp.sum(pred * target, axis=-1) / (energy + TINY)
    projected = scale * (scale * energy)
    error = ops.squared_distance(ops.minus_product(pred, scale[..., None], target))
    return projected_decibels(ops, projected, error, energy), projected + error, energy


def snr_of_rows(ops: Kernels, pred: Array, target: Array) -> Array:
    return scale_invariant_score(ops, _snr_and_level, pred, target, each_by_itself=False)


def si_sdr_of_rows(ops: Kernels, pred: Array, target: Array) -> Array:
    return scale_invariant_score(ops, _si_sdr_and_levels, pred, target, each_by_itself=True)


def all_have_sound(ops: Kernels, signals: Parts) -> Array:
    """For each row, whether it has a nonzero sample in each of `signals`."""
    xp, step = ops.xp, max(1, signals[0].shape[-1] // _PROBES)

    def fast() -> Parts:  # a single nonzero sample proves that a row is not silent
        probes = signals[0][..., ::step]
        for signal in signals[1:]:
            probes = probes * signal[..., ::step]
        has_sound = xp.any(probes, axis=-1)
        return has_sound, has_sound

    def exact() -> Array:
        has_sound = _has_sound(ops, signals[0])
        for signal in signals[1:]:
            has_sound = has_sound & _has_sound(ops, signal)
        return has_sound

    with ops.ignore_float_errors():
        return ops.with_fast_path(fast, exact, signals[0])


def _has_sound(ops: Kernels, signal: Array) -> Array:
    if is_compiling():  # torch.compile reuses the peak that `scale_invariant_score` takes
        return ops.peak(signal)[..., 0] != 0
    return ops.xp.any(signal, axis=-1)


def joint_ratio(clips: Clips, ndim: int, scale_invariant: bool) -> ClipScores:
    """The SNR or SI-SDR of the clips' last `ndim` axes, flattened into one signal."""
    ops, xp = clips.ops, clips.ops.xp
    pred, target = (ops.flatten_trailing(x, ndim) for x in (clips.pred, clips.target))
    values = (si_sdr_of_rows if scale_invariant else snr_of_rows)(ops, pred, target)
    if clips.is_padded:
        zero_or_nan = clips.nan_if_invalid(xp.zeros_like(clips.pred[..., 0]))
        values = values + xp.sum(zero_or_nan, axis=tuple(range(1 - ndim, 0)))
    return (values, target) if scale_invariant else (values, pred, target)
