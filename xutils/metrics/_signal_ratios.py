"""Ratios in dB of a signal to its error, for checked rows of floats."""

import math

from xutils._engine import TINY
from xutils.backend import Array, Kernels, Parts
from xutils.metrics._vectors import at_any_level


def _plain(ops: Kernels, pred: Array, target: Array) -> Parts:
    """The ratio in dB, and then the level of the two signals."""
    energy, error = ops.energy_and_error(target, pred)
    return decibels(ops, energy, error), energy + error


def decibels(ops: Kernels, energy: Array, error: Array) -> Array:
    # Scaled after subtracting, or a fused multiply-add would keep silence from exactly 0 dB.
    return 10 / math.log(10) * (ops.xp.log(energy + TINY) - ops.xp.log(error + TINY))


def _projected(ops: Kernels, pred: Array, target: Array) -> Parts:
    energy = ops.squared_distance(target)
    scale = (ops.xp.sum(pred * target, axis=-1) + TINY) / (energy + TINY)
    kept = scale * (scale * energy)
    error = ops.squared_distance(ops.minus_product(pred, scale[..., None], target))
    return decibels(ops, kept, error), kept + error, energy


def snr_of_rows(ops: Kernels, pred: Array, target: Array) -> Array:
    return at_any_level(ops, _plain, pred, target, each_by_itself=False)


def si_sdr_of_rows(ops: Kernels, pred: Array, target: Array) -> Array:
    return at_any_level(ops, _projected, pred, target, each_by_itself=True)
