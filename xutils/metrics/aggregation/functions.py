"""Metrics made of a user's function."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from xutils._engine import (
    Batch,
    Metric,
    SampleMean,
    inputs_of,
    parameters_of,
    same_shape,
)
from xutils._util import InputError, documented, is_array
from xutils.backend import Array, Kernels
from xutils.metrics._common.host_samples import check_is_list, unmasked_rows

_POSITIONAL = ("values", "pred", "target")


@dataclass(frozen=True)
class _OfFunction(SampleMean):
    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()

    may_be_proportion = True

    def check_options(self) -> None:
        if isinstance(self.function, Metric):
            raise InputError("takes a function; a metric is used as it is")

    def _required_inputs(self) -> dict[str, bool]:
        defaults = parameters_of(self.function)
        required = inputs_of(self.function, skip=0)
        free = [name for name in defaults if name not in dict(self.options)]
        leading = [name for name in free if required[name]][:2]
        inputs = {"values": True} if len(leading) == 1 else {"pred": True, "target": True}
        for name in free:
            is_input = required[name] or defaults[name] is None
            if is_input and name not in (*leading, "mask", "weights"):
                inputs[name] = required[name]
        return inputs

    def _call(self, inputs: dict[str, Any]) -> Any:
        named = {name: value for name, value in inputs.items() if name not in _POSITIONAL}
        return self.function(*_positional(inputs), **named, **dict(self.options))


@documented
@dataclass(frozen=True)
class MeanOf(_OfFunction):
    """What `mean_of` gives."""

    def per_sample(self, batch: Batch, **inputs: Array) -> Array:
        inputs = {name: _at_least_32_bits(batch.ops, array) for name, array in inputs.items()}
        leading = _positional(inputs)
        first, last = tuple(leading[0].shape), tuple(leading[-1].shape)
        if first == (*last, 1) or last == (*first, 1):  # the function would make N x N of them
            same_shape(*leading)
        values = self._call(inputs)
        if not is_array(values):
            raise InputError(f"the function must return an array, got a {type(values).__name__}")
        if values.ndim == 0 and leading[0].ndim > 0:
            raise InputError(
                "the function gave one number for the whole batch, but must give one a sample: "
                'leave out its mean, or pass reduction="none"'
            )
        return batch.ops.asarray(values, leading[0])


@documented
@dataclass(frozen=True)
class MeanOfEach(_OfFunction):
    """What `mean_of_each` gives."""

    measures_on_host = True

    def per_sample(self, batch: Batch, **inputs: Any) -> Array:
        columns = {name: _samples(batch.ops, name, value) for name, value in inputs.items()}
        size, rows = unmasked_rows(batch, columns)
        values = np.zeros(size)
        for row in rows:
            values[row] = _number(self._call({name: columns[name][row] for name in columns}))
        return values


def mean_of(function: Callable[..., Array], **options: Any) -> Metric:
    """The mean of a function of whole arrays. It compiles, and runs on the arrays' device.

    Args:
        function: Of `(pred, target)`, or of `values` if it has one argument; it gives a value a
            sample. Its further parameters that are required, or default to None, are read from the
            extras. Inputs reach it at least 32 bits wide.
        **options: Fixed keyword arguments of the function.

    Returns:
        The metric.

    >>> from xutils import metrics as M
    >>> within_one = M.mean_of(lambda pred, target: abs(pred - target) <= 1)
    >>> float(within_one.compute(within_one.update(within_one.init(), [1, 5], [2, 2])))
    0.5
    """
    return MeanOf(function, tuple(sorted(options.items())))


def mean_of_each(function: Callable[..., Any], **options: Any) -> Metric:
    """The mean of a plain Python function of one sample: strings, objects or NumPy arrays.

    It measures on the host, so it waits for the device, and cannot run in your own `jit`.

    Args:
        function: Of one sample's `(pred, target)`, or of its `values` if it has one argument; it
            gives a number. Its further parameters that are required, or default to None, are read
            from the extras, an entry a sample. It is not called on masked samples.
        **options: Fixed keyword arguments of the function.

    Returns:
        The metric.

    >>> from xutils import metrics as M
    >>> exact = M.mean_of_each(lambda pred, target: pred.lower() == target)
    >>> float(exact.compute(exact.update(exact.init(), ["Cat", "dog"], ["cat", "ant"])))
    0.5
    """
    return MeanOfEach(function, tuple(sorted(options.items())))


def _positional(inputs: dict[str, Any]) -> list[Any]:
    return [inputs[name] for name in _POSITIONAL if name in inputs]


def _at_least_32_bits(ops: Kernels, array: Array) -> Array:
    """At least 32 bits wide, so that a difference neither wraps around nor loses digits."""
    kind = ops.kind(array)
    if kind == "integer":
        own, wider = ops.xp.iinfo(array.dtype), ops.index_dtype(array)
        if (own.bits < 32 or own.min == 0) and own.bits < ops.xp.iinfo(wider).bits:
            return ops.xp.astype(array, wider)
    return ops.floating(array) if kind == "float" else array


def _samples(ops: Kernels, name: str, value: Any) -> Any:
    if is_array(value) and value.ndim > 0:
        return _at_least_32_bits(ops, value) if isinstance(value, np.ndarray) else np.asarray(value)
    check_is_list(name, value)
    return value


def _number(value: Any) -> float:
    if not (isinstance(value, Real) or (is_array(value) and value.ndim == 0)):
        raise InputError(f"the function must give one number for a sample, got {value!r:.60}")
    return float(value)
