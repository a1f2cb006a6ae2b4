"""Checks and conversions of arrays that several metrics share."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, cast

from xutils._engine.narrowing import to_device
from xutils._util import InputError, is_array, with_function_name
from xutils.backend import Array, Function, Kernels, arrays_for, with_any_sharding

Shape = tuple[int, ...]

TINY = 2.0**-52
"""Replaces a zero divisor. It is float64's epsilon in every dtype, so that all dtypes agree."""


def metric_function(function: Function) -> Function:
    """Make a public function of arrays accept any sharding, and name itself in its errors."""
    return cast(Function, with_function_name(with_any_sharding(function)))


def as_arrays(**inputs: Any) -> tuple[Kernels, list[Array]]:
    """Convert a function's inputs to real arrays of one backend, on one device.

    The arrays are materialized, so that a compiler cannot skip their rounding to their dtype.
    """
    ops, like = arrays_for(*inputs.values())
    return ops, [
        ops.materialize(as_real(ops, name, to_device(ops, value, like, name)))
        for name, value in inputs.items()
    ]


def float_pair(pred: Array, target: Array, least_ndim: int = 0) -> tuple[Kernels, Array, Array]:
    """Convert `pred` and `target` to floats of one dtype, and check that their shapes match."""
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    return ops, *as_floats(ops, pred, target, least_ndim)


def as_floats(ops: Kernels, pred: Array, target: Array, least_ndim: int) -> tuple[Array, Array]:
    """As `float_pair`, for arrays that `as_arrays` has already converted."""
    same_shape(pred, target)
    if pred.ndim < least_ndim:
        raise InputError(f"pred has shape {tuple(pred.shape)}, but needs {least_ndim} or more axes")
    return in_one_dtype(ops, as_float(ops, pred), as_float(ops, target))


def in_one_dtype(ops: Kernels, first: Array, second: Array) -> tuple[Array, Array]:
    """Cast two arrays of float32 or float64 to the wider of their dtypes."""
    if first.dtype != second.dtype:
        first, second = (ops.xp.astype(x, ops.xp.float64, copy=False) for x in (first, second))
    return first, second


def as_float(ops: Kernels, array: Array) -> Array:
    """Cast to float32 or wider. Integers of 32 bits or more get the device's widest float."""
    if ops.kind(array) == "integer" and ops.xp.iinfo(array.dtype).bits >= 32:
        return ops.xp.astype(array, ops.widest_float(array))
    return ops.floating(array)


def zero_padded(ops: Kernels, array: Array, size: int, before: int = 0) -> Array:
    """Pad the last axis with zeros to `size`: `before` at the start, the rest at the end."""
    start, end = (
        ops.xp.zeros((*array.shape[:-1], count), dtype=array.dtype, device=ops.device(array))
        for count in (before, size - before - array.shape[-1])
    )
    return ops.xp.concat([start, array, end], axis=-1)


def nan_where(xp: Any, is_bad: Array, values: Array) -> Array:
    """Give NaN where `is_bad`, in the gradients too. A plain `where` would give gradients of 0."""
    return values * xp.where(is_bad, xp.nan, xp.ones_like(values))


def as_real(ops: Kernels, name: str, array: Array) -> Array:
    """Return `array` as a dense array, or raise if its dtype is not real, integer or bool."""
    if ops.kind(array) == "other":
        raise InputError(f"{name} has dtype {array.dtype}; it must be real, integer or bool")
    return ops.dense(array)


def check_result_bounds(bounds: Any) -> None:
    """Raise unless `bounds` is a valid value of the tag `result_bounds`."""
    for pair in bounds.values() if isinstance(bounds, Mapping) else [bounds]:
        ends = pair if isinstance(pair, (tuple, list)) else ()
        is_pair = len(ends) == 2 and all([isinstance(end, Real) for end in ends])  # noqa: C419
        if not (is_pair and ends[0] < ends[1]):
            raise InputError(
                "result_bounds must be (least, most), such as (0, math.inf), or a dict that maps "
                f"the result's keys to such pairs, got {bounds!r}"
            )


def has_row_mask(batch: Any) -> bool:
    """Whether a data loader's batch is a dict with a "mask" of its rows, which may hide padding."""
    mask: Array = batch.get("mask") if isinstance(batch, Mapping) else None
    return is_array(mask) and mask.ndim == 1 and arrays_for(mask)[0].kind(mask) == "bool"


def same_shape(pred: Array, target: Array) -> None:
    if pred.shape != target.shape:
        raise InputError(
            f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}; they must be "
            "equal, so reshape one of them (nothing is broadcast)"
        )


def shapes_match(first: Shape, second: Shape) -> bool:
    """Whether two shapes are equal, or differ only by extra axes of length 1 after the first."""
    if len(first) == len(second):
        return tuple(first) == tuple(second)
    # Dynamo cannot trace `not shape` if the shape is dynamic.
    same_rows = len(first) == 0 or len(second) == 0 or first[0] == second[0]
    return same_rows and [n for n in first if n != 1] == [n for n in second if n != 1]


def paired(ops: Kernels, pred: Array, target: Array) -> tuple[Array, Array]:
    """Give `pred` and `target` one shape, by dropping the axes of length 1 that only one has."""
    if pred.ndim > target.ndim and shapes_match(pred.shape, target.shape):
        return ops.xp.reshape(pred, tuple(target.shape)), target
    return pred, shaped_like(ops, pred, target)


def shaped_like(ops: Kernels, pred: Array, target: Array) -> Array:
    """Reshape `target` to the shape of `pred`. They may differ only by axes of length 1."""
    if pred.ndim != target.ndim and shapes_match(pred.shape, target.shape):
        return ops.xp.reshape(target, tuple(pred.shape))
    same_shape(pred, target)
    return target
