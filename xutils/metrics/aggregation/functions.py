"""Metrics that average a user's function."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from xutils._engine import (
    Batch,
    InputSpec,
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
_TARGET = r"y|y_true|(\w+_)?(target|label|reference|ref|truth)s?|true|gold|gt|actual"
_PRED = r"y_(pred|score|proba?|hat)|(pred|hyp|candidate|estimate|output|logit|score|prob)\w*"


@dataclass(frozen=True)
class _FunctionMean(SampleMean):
    """Base of the means of a function, whose signature determines the metric's inputs.

    Args:
        function: The function to average.
        options: The function's fixed keyword arguments, as `(name, value)` pairs.
    """

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()

    may_be_proportion = True
    _is_swapped = False
    """Whether the function takes the target first. Only `update` raises, so that pickles open."""

    def check_options(self) -> None:
        if isinstance(self.function, Metric):
            raise InputError("got a metric instead of a function: use that metric directly")
        names = " ".join([n for n in parameters_of(self.function) if n not in dict(self.options)])
        object.__setattr__(self, "_is_swapped", bool(re.match(rf"({_TARGET}) ({_PRED})\b", names)))

    def _required_inputs(self) -> dict[str, bool]:
        defaults = parameters_of(self.function)
        required = inputs_of(self.function, skip=0)
        unbound = [name for name in defaults if name not in dict(self.options)]
        leading = [name for name in unbound if required[name]][:2]
        inputs = {"values": True} if len(leading) == 1 else {"pred": True, "target": True}
        for name in unbound:
            is_input = required[name] or defaults[name] is None
            if is_input and name not in (*leading, "mask", "weights"):
                inputs[name] = required[name]
        return inputs

    def _call(self, inputs: dict[str, Any]) -> Any:
        if self._is_swapped:
            cure = "pass `lambda pred, target: function(target, pred)` in its place"
            raise InputError(f"the function takes the target first, but would get pred: {cure}")
        named = {name: value for name, value in inputs.items() if name not in _POSITIONAL}
        return self.function(*_positional(inputs), **named, **dict(self.options))


@documented
@dataclass(frozen=True)
class MeanOf(_FunctionMean):
    """The mean of a function of whole arrays. Create it with `mean_of`."""

    def per_sample(self, batch: Batch, **inputs: Array) -> Array:
        has_own = batch.derived is None  # a subclass or another metric has called this method
        return self._values(tuple(inputs), batch.ops, inputs, False) if has_own else batch.derived

    def _input_spec(self) -> InputSpec:
        """Run the function with the routes, so that only its values have to wait in a buffer."""
        spec = super()._input_spec()
        if not self._is_library_class:
            return spec
        return replace(spec, is_built_in=True, derive=partial(self._values, tuple(spec.required)))

    def _values(self, names: tuple[str, ...], ops: Kernels, given: Any, is_shared: bool) -> Array:
        inputs = {name: _at_least_32_bits(ops, given[name]) for name in names if name in given}
        if is_shared:  # the function might change its inputs in place
            inputs = {name: ops.copy(x) if x is given[name] else x for name, x in inputs.items()}
        leading = _positional(inputs)
        first, last = tuple(leading[0].shape), tuple(leading[-1].shape)
        if first == (*last, 1) or last == (*first, 1):  # (N,) and (N, 1) would broadcast to (N, N)
            same_shape(*leading)
        values = self._call(inputs)
        if not is_array(values):
            raise InputError(f"the function must return an array, got a {type(values).__name__}")
        if values.ndim == 0 and leading[0].ndim > 0:
            raise InputError(
                "the function returned one number for the whole batch, but must return a value per "
                'sample: remove its reduction, for example with reduction="none"'
            )
        return ops.detach(ops.asarray(values, leading[0]))


@documented
@dataclass(frozen=True)
class MeanOfEach(_FunctionMean):
    """The mean of a Python function of one sample. Create it with `mean_of_each`."""

    measures_on_host = True

    def per_sample(self, batch: Batch, **inputs: Any) -> Array:
        columns = {name: _sample_sequence(batch.ops, name, value) for name, value in inputs.items()}
        size, rows = unmasked_rows(batch, columns)
        values = np.zeros(size)
        for row in rows:
            values[row] = _as_float(self._call({name: columns[name][row] for name in columns}))
        return values


def mean_of(function: Callable[..., Array], **options: Any) -> Metric:
    """Make a metric that averages a function of whole arrays.

    `mean(function(pred, target))`, over all unmasked samples. The function runs on the arrays'
    device and can be compiled. Integers and floats narrower than 32 bits are widened first.

    Args:
        function: Takes `(pred, target)`, or `values` if it has one argument, and returns a value
            per sample. Further parameters that are required or default to None are read from
            the extras.
        **options: Fixed keyword arguments of the function.

    Returns:
        The metric.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> within_one = M.mean_of(lambda pred, target: abs(pred - target) <= 1)
    >>> evaluator = xu.Evaluator({"within_one": within_one})
    >>> evaluator.update([1, 5], [2, 2])
    >>> evaluator.compute()
    {'within_one': 0.5}
    """
    return MeanOf(function, _checked_options(function, options))


def mean_of_each(function: Callable[..., Any], **options: Any) -> Metric:
    """Make a metric that averages a plain Python function of one sample.

    `mean(function(pred[i], target[i]))`, over all unmasked samples `i`. A sample may be a string,
    a NumPy array or any other object. The function runs on the host, so `update` waits for the
    device and cannot run inside your own `jit`.

    Args:
        function: Takes one sample's `(pred, target)`, or its `values` if it has one argument, and
            returns a number. Further parameters that are required or default to None are read from
            the extras, which need an entry per sample. It is not called on masked samples.
        **options: Fixed keyword arguments of the function.

    Returns:
        The metric.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> exact = M.mean_of_each(lambda pred, target: pred.lower() == target)
    >>> evaluator = xu.Evaluator({"exact": exact})
    >>> evaluator.update(["Cat", "dog"], ["cat", "ant"])
    >>> evaluator.compute()
    {'exact': 0.5}
    """
    return MeanOfEach(function, _checked_options(function, options))


def _checked_options(function: Callable[..., Any], options: dict[str, Any]) -> tuple[Any, ...]:
    unknown = sorted(options.keys() - (names := parameters_of(function)))
    if names and unknown and "**" not in str(inspect.signature(function, follow_wrapped=False)):
        raise InputError(f"the function has no option {unknown[0]!r}: it takes {', '.join(names)}")
    return tuple(sorted(options.items()))


def _positional(inputs: dict[str, Any]) -> list[Any]:
    return [inputs[name] for name in _POSITIONAL if name in inputs]


def _at_least_32_bits(ops: Kernels, array: Array) -> Array:
    """Widen narrow and unsigned dtypes, so that a difference neither wraps nor loses digits."""
    kind = ops.kind(array)
    if kind == "integer":
        info, wider = ops.xp.iinfo(array.dtype), ops.index_dtype(array)
        if (info.bits < 32 or info.min == 0) and info.bits < ops.xp.iinfo(wider).bits:
            return ops.xp.astype(array, wider)
    return ops.floating(array) if kind == "float" else array


def _sample_sequence(ops: Kernels, name: str, value: Any) -> Any:
    if is_array(value) and value.ndim > 0:
        return _at_least_32_bits(ops, value) if isinstance(value, np.ndarray) else np.asarray(value)
    check_is_list(name, value)
    return value


def _as_float(value: Any) -> float:
    if not (isinstance(value, Real) or (is_array(value) and value.ndim == 0)):
        raise InputError(f"the function must return one number for a sample, got {value!r:.60}")
    return float(value)
