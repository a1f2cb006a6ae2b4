"""Checks and conversions of arrays that several metrics share."""

from typing import Any

from xutils._util import InputError
from xutils.backend import Array, Kernels, arrays_for

TINY = 2.0**-52
"""Stands in for a zero divisor. It is float64's epsilon in every dtype, so that all agree."""


def as_arrays(**inputs: Any) -> tuple[Kernels, list[Array]]:
    """The inputs of a function as real arrays of one backend, on one device."""
    ops, like = arrays_for(*inputs.values())
    return ops, [real(ops, name, ops.asarray(value, like)) for name, value in inputs.items()]


def float_pair(pred: Array, target: Array, least_ndim: int = 0) -> tuple[Kernels, Array, Array]:
    """Both as floats of one shape."""
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    same_shape(pred, target)
    if pred.ndim < least_ndim:
        raise InputError(f"pred has shape {tuple(pred.shape)}, but needs {least_ndim} or more axes")
    pred, target = as_float(ops, pred), as_float(ops, target)
    if pred.dtype != target.dtype:
        pred, target = (ops.xp.astype(x, ops.xp.float64, copy=False) for x in (pred, target))
    return ops, pred, target


def as_float(ops: Kernels, array: Array) -> Array:
    """float32 at least, and for integers that it could not hold, the widest float there is."""
    if ops.kind(array) == "integer" and ops.xp.iinfo(array.dtype).bits >= 32:
        return ops.xp.astype(array, ops.widest_float(array))
    return ops.floating(array)


def real(ops: Kernels, name: str, array: Array) -> Array:
    if ops.kind(array) == "other":
        raise InputError(f"{name} has dtype {array.dtype}; it must be real, integer or bool")
    return array


def same_shape(pred: Array, target: Array) -> None:
    if pred.shape != target.shape:
        raise InputError(
            f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}; they must be "
            "equal, so reshape one of them (nothing is broadcast)"
        )
