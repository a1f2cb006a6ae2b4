"""Checks and conversions of arrays that several metrics share."""

from typing import Any, cast

from xutils._engine.narrowing import to_device
from xutils._util import InputError, names_its_errors
from xutils.backend import Array, Function, Kernels, arrays_for, with_any_sharding

Shape = tuple[int, ...]

TINY = 2.0**-52
"""Stands in for a zero divisor. It is float64's epsilon in every dtype, so that all agree."""


def metric_function(function: Function) -> Function:
    """For a public function of arrays: it takes any sharding, and its errors name it."""
    return cast(Function, names_its_errors(with_any_sharding(function)))


def as_arrays(**inputs: Any) -> tuple[Kernels, list[Array]]:
    """The inputs of a function as real arrays of one backend, on one device, and rounded."""
    ops, like = arrays_for(*inputs.values())
    return ops, [
        ops.materialize(real(ops, name, to_device(ops, value, like, name)))
        for name, value in inputs.items()
    ]


def float_pair(pred: Array, target: Array, least_ndim: int = 0) -> tuple[Kernels, Array, Array]:
    """Both as floats of one shape."""
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    return ops, *as_floats(ops, pred, target, least_ndim)


def as_floats(ops: Kernels, pred: Array, target: Array, least_ndim: int) -> tuple[Array, Array]:
    """`float_pair` of what `as_arrays` gave."""
    same_shape(pred, target)
    if pred.ndim < least_ndim:
        raise InputError(f"pred has shape {tuple(pred.shape)}, but needs {least_ndim} or more axes")
    return in_one_dtype(ops, as_float(ops, pred), as_float(ops, target))


def in_one_dtype(ops: Kernels, first: Array, second: Array) -> tuple[Array, Array]:
    """Two arrays of float32 or float64, in the wider of their dtypes."""
    if first.dtype != second.dtype:
        first, second = (ops.xp.astype(x, ops.xp.float64, copy=False) for x in (first, second))
    return first, second


def as_float(ops: Kernels, array: Array) -> Array:
    """float32 at least, and for integers that it could not hold, the widest float there is."""
    if ops.kind(array) == "integer" and ops.xp.iinfo(array.dtype).bits >= 32:
        return ops.xp.astype(array, ops.widest_float(array))
    return ops.floating(array)


def zero_padded(ops: Kernels, array: Array, size: int, before: int = 0) -> Array:
    """With a last axis of `size`: that many zeros `before` its entries, and the rest after."""
    start, end = (
        ops.xp.zeros((*array.shape[:-1], count), dtype=array.dtype, device=ops.device(array))
        for count in (before, size - before - array.shape[-1])
    )
    return ops.xp.concat([start, array, end], axis=-1)


def nan_where(xp: Any, is_bad: Array, values: Array) -> Array:
    """NaN where `is_bad`, in the gradients too: `where` alone would make those 0."""
    return values * xp.where(is_bad, xp.nan, xp.ones_like(values))


def real(ops: Kernels, name: str, array: Array) -> Array:
    if ops.kind(array) == "other":
        raise InputError(f"{name} has dtype {array.dtype}; it must be real, integer or bool")
    return ops.dense(array)


def same_shape(pred: Array, target: Array) -> None:
    if pred.shape != target.shape:
        raise InputError(
            f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}; they must be "
            "equal, so reshape one of them (nothing is broadcast)"
        )


def shapes_match(first: Shape, second: Shape) -> bool:
    """Whether the shapes are equal, or one has more axes of length 1 after the batch's."""
    if len(first) == len(second):
        return tuple(first) == tuple(second)
    starts_alike = not first or not second or first[0] == second[0]
    return starts_alike and [n for n in first if n != 1] == [n for n in second if n != 1]


def paired(ops: Kernels, pred: Array, target: Array) -> tuple[Array, Array]:
    """Both in one shape, without the axes of length 1 that only one of them has."""
    if pred.ndim > target.ndim and shapes_match(pred.shape, target.shape):
        return ops.xp.reshape(pred, tuple(target.shape)), target
    return pred, shaped_like(ops, pred, target)


def shaped_like(ops: Kernels, pred: Array, target: Array) -> Array:
    """`target` in the shape of `pred`, from which it may differ by axes of length 1."""
    if pred.ndim != target.ndim and shapes_match(pred.shape, target.shape):
        return ops.xp.reshape(target, tuple(pred.shape))
    same_shape(pred, target)
    return target
