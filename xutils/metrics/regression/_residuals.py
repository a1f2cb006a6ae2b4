"""The errors of real values, which the metrics of one collection compute once."""

from xutils._engine import Batch, difference, paired, shared
from xutils.backend import Array, Kernels


@shared
def error_of(ops: Kernels, pred: Array, target: Array) -> Array:
    return difference(ops, *paired(ops, pred, target))


@shared
def absolute(ops: Kernels, error: Array) -> Array:
    return ops.xp.abs(error)


@shared
def squared(ops: Kernels, error: Array) -> Array:
    """In float64 where there is that, since a square leaves the range of float32 far sooner."""
    return ops.xp.square(ops.xp.astype(error, ops.widest_float(error), copy=False))


def floats_beside(batch: Batch, error: Array, *inputs: Array) -> list[Array]:
    """The inputs in the shape and dtype of their error."""
    xp, shape = batch.xp, tuple(error.shape)
    inputs = tuple(x if x.ndim == error.ndim else xp.reshape(x, shape) for x in inputs)
    return [xp.astype(array, error.dtype, copy=False) for array in inputs]
