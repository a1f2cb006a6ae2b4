"""Elementwise errors. The metrics of a collection share them, so each is computed once a batch."""

from typing import Any

from xutils._engine import Batch, SampleMean, difference, paired, shared
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import NOT_NEGATIVE


class MeanError(SampleMean):
    """Base of the metrics that average a non-negative error over all elements."""

    higher_is_better = False
    result_bounds = NOT_NEGATIVE


@shared
def error_of(ops: Kernels, pred: Array, target: Array) -> Array:
    return difference(ops, *paired(ops, pred, target))


@shared
def _absolute(ops: Kernels, error: Array) -> Array:
    return ops.xp.abs(error)


def absolute_error(batch: Batch, pred: Array, target: Array) -> Array:
    return _absolute(batch, error_of(batch, pred, target))


@shared
def squared(ops: Kernels, error: Array) -> Array:
    """Square in float64 if the device has it, since squares easily leave float32's range."""
    return ops.xp.square(ops.xp.astype(error, ops.widest_float(error), copy=False))


def log_ratio(xp: Any, distance: Array, smaller: Array) -> Array:
    """Return `log(smaller + distance) - log(smaller)`, without the cancellation of subtracting."""
    return xp.log1p(distance / smaller)


def like_error(batch: Batch, error: Array, *inputs: Array) -> list[Array]:
    """Give each input the shape and dtype of `error`."""
    xp, shape = batch.xp, tuple(error.shape)
    inputs = tuple(x if x.ndim == error.ndim else xp.reshape(x, shape) for x in inputs)
    return [xp.astype(array, error.dtype, copy=False) for array in inputs]
