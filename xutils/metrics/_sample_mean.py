"""Metrics that are the mean of a value a sample."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from xutils._tree import is_array
from xutils.backend import Array, Arrays
from xutils.metrics import kinds
from xutils.metrics._base import Metric
from xutils.metrics._batch import Batch
from xutils.metrics._checks import InputError, same_shape
from xutils.metrics._sources import inputs_of, parameters_of


@dataclass(frozen=True)
class SampleMean(Metric):
    """A subclass defines `per_sample`, and gets the rest, `Interval` and `PerSample` included."""

    _is_fraction: ClassVar[bool] = False
    """Whether the values lie in [0, 1]."""

    def per_sample(self, *arguments: Any, **inputs: Any) -> Any:
        """An array, or a dict of them by `_keys`. It takes what `Metric.measure` takes."""
        raise NotImplementedError

    def _keys(self) -> tuple[str, ...] | None:
        return None

    def _from_mean(self, xp: Any, mean: Array) -> Array:
        """An increasing function that turns the mean into the result."""
        return mean

    def fields(self) -> Mapping[str, kinds.Kind]:
        return self._declare("mean", kinds.Mean())

    def measure(self, *arguments: Any, **inputs: Any) -> Mapping[str, Any]:
        values = self._by_suffix(self.per_sample(*arguments, **inputs))
        return {f"mean{suffix}": value for suffix, value in values.items()}

    def result(self, ops: Arrays, totals: Mapping[str, Any]) -> Any:
        return self._by_key(lambda suffix: self._from_mean(ops.xp, totals[f"mean{suffix}"]))

    # A field is named "mean", or with keys, "mean/top1". Wrappers use the same suffixes.

    def _declare(self, prefix: str, kind: kinds.Kind) -> dict[str, kinds.Kind]:
        keys = self._keys()
        return {prefix: kind} if keys is None else {f"{prefix}/{key}": kind for key in keys}

    def _by_suffix(self, values: Any) -> dict[str, Any]:
        return {f"/{k}": v for k, v in values.items()} if isinstance(values, dict) else {"": values}

    def _by_key(self, result: Callable[[str], Any]) -> Any:
        keys = self._keys()
        return result("") if keys is None else {key: result(f"/{key}") for key in keys}


@dataclass(frozen=True)
class MeanOf(SampleMean):
    function: Callable[..., Array]
    options: tuple[tuple[str, Any], ...] = ()

    def _inputs(self) -> dict[str, bool]:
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

    def per_sample(self, batch: Batch, **inputs: Array) -> Array:
        ops = batch.ops
        inputs = {name: _roomy(ops, array) for name, array in inputs.items()}
        leading = [inputs.pop(name) for name in ("values", "pred", "target") if name in inputs]
        first, last = tuple(leading[0].shape), tuple(leading[-1].shape)
        if first == (*last, 1) or last == (*first, 1):  # the function would make N x N of them
            same_shape(*leading)
        values = self.function(*leading, **inputs, **dict(self.options))
        if not is_array(values):
            raise InputError(f"the function must return an array, got a {type(values).__name__}")
        if values.ndim == 0 and leading[0].ndim > 0:
            raise InputError(
                "the function gave one number for the whole batch, but must give one a sample: "
                'leave out its mean, or pass reduction="none"'
            )
        return ops.asarray(values, leading[0])


def mean_of(function: Callable[..., Array], **options: Any) -> Metric:
    """The metric that is the mean of `function(pred, target, **options)`, a value a sample.

    A function of one argument reads `values`. Its further parameters that are required, or default
    to None, are read from the extras. Inputs reach it at least 32 bits wide.

    >>> from xutils import metrics as M
    >>> within_one = M.mean_of(lambda pred, target: abs(pred - target) <= 1)
    >>> float(within_one.compute(within_one.update(within_one.init(), [1, 5], [2, 2])))
    0.5
    """
    return MeanOf(function, tuple(sorted(options.items())))


def _roomy(ops: Arrays, array: Array) -> Array:
    """At least 32 bits wide, so that a difference neither wraps around nor loses digits."""
    kind = ops.kind(array)
    if kind == "integer" and ops.xp.iinfo(array.dtype).bits < 32:
        return ops.xp.astype(array, ops.index_dtype(array))
    return ops.floating(array) if kind == "float" else array
