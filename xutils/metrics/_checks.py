"""Checks of shapes and options that several metrics share."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from xutils._tree import is_array, tree_leaves
from xutils.backend import Array, Arrays, arrays_for

P = ParamSpec("P")
R = TypeVar("R")

TINY = 2.0**-52
"""Stands in for a zero divisor. It is float64's epsilon in every dtype, so that all agree."""


class InputError(ValueError):
    """A bad shape or option: the cause, and once it is known, the function or metric called.

    It has no `__init__`, which torch.compile could not trace.
    """

    def __str__(self) -> str:
        return ": ".join(reversed(self.args))


def names_its_errors(function: Callable[P, R]) -> Callable[P, R]:
    name = function.__name__

    @functools.wraps(function)
    def named(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except InputError as error:
            raise InputError(error.args[0], name) from None

    return named


def as_arrays(**inputs: Any) -> tuple[Arrays, list[Array]]:
    """The inputs of a function as real arrays of one backend, on one device."""
    ops, like = arrays_for(*inputs.values())
    return ops, [real(ops, name, ops.asarray(value, like)) for name, value in inputs.items()]


def float_pair(pred: Array, target: Array, least_ndim: int = 0) -> tuple[Arrays, Array, Array]:
    """Both as floats of one shape."""
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    same_shape(pred, target)
    if pred.ndim < least_ndim:
        raise InputError(f"pred has shape {tuple(pred.shape)}, but needs {least_ndim} or more axes")
    pred, target = as_float(ops, pred), as_float(ops, target)
    if pred.dtype != target.dtype:
        pred, target = (ops.xp.astype(x, ops.xp.float64, copy=False) for x in (pred, target))
    return ops, pred, target


def as_float(ops: Arrays, array: Array) -> Array:
    """float32 at least, and for integers that it could not hold, the widest float there is."""
    if ops.kind(array) == "integer" and ops.xp.iinfo(array.dtype).bits >= 32:
        return ops.xp.astype(array, ops.widest_float(array))
    return ops.floating(array)


def real(ops: Arrays, name: str, array: Array) -> Array:
    if ops.kind(array) == "other":
        raise InputError(f"{name} has dtype {array.dtype}; it must be real, integer or bool")
    return array


def same_shape(pred: Array, target: Array) -> None:
    if pred.shape != target.shape:
        raise InputError(
            f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}; they must be "
            "equal, so reshape one of them (nothing is broadcast)"
        )


def check_not_reduced(field: str, values: Any, sample_ndim: int, inputs: Any) -> None:
    """A value for each batch, such as its mean, would make the result depend on the batch size."""
    is_batch = any(is_array(leaf) and leaf.ndim > 0 for leaf in tree_leaves(inputs))
    if is_batch and tree_leaves(values)[0].ndim == sample_ndim:
        raise InputError(
            f"measure gave {field!r} one value for the whole batch, but must give one a sample: "
            "leave the reduction to the field's kind, or give a single sample a batch axis"
        )


def whole_number(name: str, value: object, *, least: int = 1, optional: bool = False) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")


def positive_number(name: str, value: object) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and 0 < value < float("inf")):  # type: ignore[operator]
        raise InputError(f"{name} must be a positive number, got {value!r}")


def one_of(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
