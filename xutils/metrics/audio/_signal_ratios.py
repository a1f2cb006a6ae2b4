"""Ratios in dB of a signal to its error, for checked rows of floats."""

import math

from xutils._engine import TINY
from xutils.backend import Array, Kernels, Parts, is_compiling
from xutils.metrics._common.vectors import scale_invariant_score

_WORST = 10 * math.log10(TINY)  # -156.5 dB
_PROBES = 4


def _plain(ops: Kernels, pred: Array, target: Array) -> Parts:
    """The ratio in dB, and then the level of the two signals."""
    energy, error = ops.energy_and_error(target, pred)
    return decibels(ops, energy, error), energy + error


def decibels(ops: Kernels, energy: Array, error: Array) -> Array:
    # Scaled after subtracting, or a fused multiply-add would keep silence from exactly 0 dB.
    return 10 / math.log(10) * (ops.xp.log(energy + TINY) - ops.xp.log(error + TINY))


def projected_decibels(ops: Kernels, kept: Array, error: Array, target_energy: Array) -> Array:
    """The ratio of what an estimate keeps of the target to the rest. Keeping nothing is worst."""
    xp, ratio = ops.xp, decibels(ops, kept, error)
    floored = xp.where(kept == 0, _WORST, xp.clip(ratio, min=_WORST))
    # For a silent target, silence is the right estimate, and a loss should lead there.
    return xp.where(target_energy == 0, ratio, floored)


def _projected(ops: Kernels, pred: Array, target: Array) -> Parts:
    energy = ops.squared_distance(target)
    scale = ops.xp.sum(pred * target, axis=-1) / (energy + TINY)
    kept = scale * (scale * energy)
    error = ops.squared_distance(ops.minus_product(pred, scale[..., None], target))
    return projected_decibels(ops, kept, error, energy), kept + error, energy


def snr_of_rows(ops: Kernels, pred: Array, target: Array) -> Array:
    return scale_invariant_score(ops, _plain, pred, target, each_by_itself=False)


def si_sdr_of_rows(ops: Kernels, pred: Array, target: Array) -> Array:
    return scale_invariant_score(ops, _projected, pred, target, each_by_itself=True)


def any_is_silent(ops: Kernels, signals: Parts) -> Array:
    """For each row, whether it is all zeros in one of `signals`."""
    xp, step = ops.xp, max(1, signals[0].shape[-1] // _PROBES)

    def fast() -> Parts:  # one sample that is not 0 settles it
        probes = signals[0][..., ::step]
        for signal in signals[1:]:
            probes = probes * signal[..., ::step]
        sounds = xp.any(probes, axis=-1)
        return ~sounds, sounds

    def exact() -> Array:
        sounds = _sounds(ops, signals[0])
        for signal in signals[1:]:
            sounds = sounds & _sounds(ops, signal)
        return ~sounds

    with ops.quiet():
        return ops.with_fast_path(fast, exact, signals[0])


def _sounds(ops: Kernels, signal: Array) -> Array:
    xp = ops.xp
    if is_compiling():  # torch.compile reuses the peak that `scale_invariant_score` takes
        return xp.max(xp.abs(signal), axis=-1, keepdims=True)[..., 0] != 0
    return xp.any(signal, axis=-1)
