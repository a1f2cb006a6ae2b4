"""Metrics that average a user's function."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from xutils._engine import (
    RESULT_ONLY,
    Batch,
    InputSpec,
    Metric,
    different_keys,
    inputs_of,
    parameters_of,
    same_shape,
)
from xutils._util import Direction, InputError, check_direction, documented, is_array
from xutils.backend import Array, Kernels
from xutils.metrics._common.host_samples import check_is_list, unmasked_rows
from xutils.metrics.aggregation._keys import KeyedMean

_POSITIONAL = ("values", "pred", "target")
_TARGET = r"y|y_true|(\w+_)?(target|label|reference|ref|truth)s?|true|gold|gt|actual"
_PRED = r"y_(pred|score|proba?|hat)|(pred|hyp|candidate|estimate|output|logit|score|prob)\w*"


@dataclass(frozen=True)
class _FunctionMean(KeyedMean):
    """Base of the means of a function, whose signature determines the metric's inputs.

    Args:
        function: The function to average.
        options: The function's fixed keyword arguments, as `(name, value)` pairs.
        keys: The keys of the function's dict, if they were stated.
        direction: The tag `higher_is_better`, with pairs in place of a dict.
    """

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()
    _: KW_ONLY
    keys: tuple[str, ...] | None = None
    direction: Any = field(default=None, repr=False, metadata={RESULT_ONLY: True})

    may_be_proportion = True
    _is_swapped = False
    """Whether the function takes the target first. Only `update` raises, so that pickles open."""

    @property
    def higher_is_better(self) -> Direction:
        return dict(self.direction) if isinstance(self.direction, tuple) else self.direction

    def check_options(self) -> None:
        super().check_options()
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

    def _input_spec(self) -> InputSpec:
        return replace(super()._input_spec(), has_function_keys=True)

    def _by_key(self, returned: Any, convert: Callable[[Any], Any]) -> Any:
        """Convert what the function returned, or each entry if that is a dict."""
        is_dict = isinstance(returned, Mapping)
        entries = {str(key): returned[key] for key in returned} if is_dict else {}
        if is_dict and not entries:
            raise InputError("the function returned an empty dict: give every key for every sample")
        if self.keys is not None and set(self.keys) != set(entries):
            raise InputError(f"has keys={self.keys}, but the function gave {_form(returned)}")
        for key, _ in self.direction if isinstance(self.direction, tuple) else ():
            if key not in entries:
                cause = f"higher_is_better has the key {key!r}"
                raise InputError(f"{cause}, but the function gave {_form(returned)}")
        return {key: convert(entries[key]) for key in entries} if is_dict else convert(returned)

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

    def per_sample(self, batch: Batch, **inputs: Array) -> Any:
        has_own = batch.derived is None  # a subclass or another metric has called this method
        return self._values(tuple(inputs), batch.ops, inputs, False) if has_own else batch.derived

    def _input_spec(self) -> InputSpec:
        """Run the function with the routes, so that only its values have to wait in a buffer."""
        spec = super()._input_spec()
        if not self._is_library_class:
            return spec
        return replace(spec, is_built_in=True, derive=partial(self._values, tuple(spec.required)))

    def _values(self, names: tuple[str, ...], ops: Kernels, given: Any, is_shared: bool) -> Any:
        inputs = {name: _at_least_32_bits(ops, given[name]) for name in names if name in given}
        if is_shared:  # the function might change its inputs in place
            inputs = {name: ops.copy(x) if x is given[name] else x for name, x in inputs.items()}
        leading = _positional(inputs)
        first, last = tuple(leading[0].shape), tuple(leading[-1].shape)
        if first == (*last, 1) or last == (*first, 1):  # (N,) and (N, 1) would broadcast to (N, N)
            same_shape(*leading)
        return self._by_key(self._call(inputs), partial(_as_values, ops, leading[0]))


@documented
@dataclass(frozen=True)
class MeanOfEach(_FunctionMean):
    """The mean of a Python function of one sample. Create it with `mean_of_each`."""

    measures_on_host = True

    def per_sample(self, batch: Batch, **inputs: Any) -> Any:
        columns = {name: _sample_sequence(batch.ops, name, value) for name, value in inputs.items()}
        size, rows = unmasked_rows(batch, columns)
        samples = ({name: columns[name][row] for name in columns} for row in rows)
        each = [self._by_key(self._call(sample), _as_float) for sample in samples]
        keys = _common_keys(each) if each else self.keys

        def column(numbers: list[float]) -> Array:
            values = np.zeros(size)
            values[rows] = numbers
            return values

        return {key: column([own[key] for own in each]) for key in keys} if keys else column(each)


def mean_of(function: Callable[..., Any], **options: Any) -> Metric:
    """Make a metric that averages a function of whole arrays.

    `mean(function(pred, target))`, over all unmasked samples. The function runs on the arrays'
    device and can be compiled. Integers and floats narrower than 32 bits are widened first.

    To run on every backend, the function may use operators, methods that all arrays have, and
    xutils' functions, but not NumPy's functions. If its parameters are named in the other order, as
    in `(y_true, y_pred)`, `update` raises an error: swap them in a lambda.

    If the function returns a dict, every sample needs every key. An `Evaluator` finds the keys by
    itself. `Running`, `check_metric` and the metric's own `update` need them stated, as in
    `keys=("size", "exact")`.

    Args:
        function: Takes `(pred, target)`, or `values` if it has one argument, and returns a value
            per sample, or a dict of such arrays, which gives a result for each key. Further
            parameters that are required or default to None are read from the extras.
        **options: Fixed keyword arguments of the function. Two options go to the metric
            instead, unless the function has a parameter of that name or takes `**kwargs`.
            `higher_is_better` is True, False, or a dict of them by key. `keys` names the keys of
            the function's dict.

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
    return _made(MeanOf, function, options)


def mean_of_each(function: Callable[..., Any], **options: Any) -> Metric:
    """Make a metric that averages a plain Python function of one sample.

    `mean(function(pred[i], target[i]))`, over all unmasked samples `i`. A sample may be a string,
    a NumPy array or any other object. The function runs on the host, so `update` waits for the
    device and cannot run inside your own `jit`. Each input is a list or an array with one entry per
    sample, and a framework's arrays arrive as NumPy arrays.

    Args:
        function: Takes one sample's `(pred, target)`, or its `values` if it has one argument, and
            returns a number, or a dict of numbers with the same keys for every sample. Further
            parameters that are required or default to None are read from the extras, which need
            an entry per sample. It is not called on masked samples.
        **options: Fixed keyword arguments of the function, or `higher_is_better` and `keys`, as
            for `mean_of`.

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
    return _made(MeanOfEach, function, options)


def _made(
    cls: type[_FunctionMean], function: Callable[..., Any], options: dict[str, Any]
) -> Metric:
    given = [name for name in ("higher_is_better", "keys") if name in options]
    own = {name: options.pop(name) for name in given if not _takes(function, name)}
    check_direction(direction := own.get("higher_is_better"))
    pairs = tuple(sorted(direction.items())) if isinstance(direction, Mapping) else direction
    return cls(function, _checked_options(function, options), keys=own.get("keys"), direction=pairs)


def _takes(function: Callable[..., Any], option: str) -> bool:
    """Whether the function might read a keyword. A module's call passes it on to `forward`."""
    function = getattr(function, "forward", function)
    try:
        inner, outer = [inspect.signature(function, follow_wrapped=x) for x in (True, False)]
    except ValueError:  # some builtins have no signature
        return False
    takes_any = any(own.kind is own.VAR_KEYWORD for own in inner.parameters.values())
    return takes_any or option in inner.parameters or option in outer.parameters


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


def _as_values(ops: Kernels, first_input: Array, values: Any) -> Array:
    if not is_array(values):
        got = type(values).__name__
        raise InputError(f"the function must return an array, or a dict of arrays, got a {got}")
    if values.ndim == 0 and first_input.ndim > 0:
        raise InputError(
            "the function returned one number for the whole batch, but must return a value per "
            'sample: remove its reduction, for example with reduction="none"'
        )
    return ops.detach(ops.asarray(values, first_input))


def _form(returned: Any) -> str:
    is_dict = isinstance(returned, Mapping)
    return f"the keys ({', '.join(sorted(map(str, returned)))})" if is_dict else "a single value"


def _common_keys(each: list[Any]) -> tuple[str, ...] | None:
    """Return the keys that all samples have, or None if each has a single value."""
    keys = [own.keys() if isinstance(own, dict) else None for own in each]
    for own, its_keys in zip(each, keys, strict=True):
        if its_keys != keys[0]:
            raise InputError(different_keys(_form(each[0]), _form(own)))
    return None if keys[0] is None else tuple(keys[0])


def _as_float(value: Any) -> float:
    if not (isinstance(value, Real) or (is_array(value) and value.ndim == 0)):
        raise InputError(f"the function must return one number for a sample, got {value!r:.60}")
    return float(value)
