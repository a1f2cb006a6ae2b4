"""The range of a metric's result, to which confidence intervals are limited."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from xutils._engine import (
    Ambiguity,
    Batch,
    Metric,
    SampleMean,
    Weighted,
    cast_votes,
    plan_of,
)
from xutils._statistics import UNBOUNDED, Bounds
from xutils.backend import Array, Kernels

ResultBounds = tuple[float, float] | Mapping[str, tuple[float, float]]
"""The type of `Metric.result_bounds`."""

FRACTION = (0.0, 1.0)
PERCENTAGE = (0.0, 100.0)
CORRELATION = (-1.0, 1.0)
NOT_NEGATIVE = (0.0, math.inf)
AT_MOST_ONE = (-math.inf, 1.0)
AT_LEAST_ONE = (1.0, math.inf)

MIN_TAIL_SAMPLES = 3
"""A tail that expects fewer samples is empty in over 5% of test sets, so it gets no interval."""

_COUNTER = "votes_not_binary"


def declared_bounds(metric: Metric, key: Any) -> Bounds:
    """Return the bounds that `metric` declares for the result entry whose last key is `key`."""
    bounds = metric.result_bounds
    low, high = bounds.get(key, UNBOUNDED) if isinstance(bounds, Mapping) else bounds
    return float(low), float(high)


class ProportionDetector:
    """Detects that a mean is a proportion, by counting its values that are neither 0 nor 1.

    Only means of user-defined values are tested. An error that happens to be 0 or 1 on every
    sample could have been 2, so its mean is not a proportion.
    """

    def __init__(self, metric: Metric) -> None:
        self._counters: dict[Any, str] = {}
        self._is_by_name = plan_of(metric).inputs.has_function_keys
        if isinstance(metric, SampleMean) and metric.may_be_proportion and not metric.is_fraction:
            keys, fields = metric.result_keys() or (), metric.fields()
            by_key: dict[Any, str] = {
                key: _counter_of(key) if self._is_by_name else f"{_COUNTER}_{i}"
                for i, key in enumerate(keys)
            }
            for key, counter in (by_key or {None: _COUNTER}).items():
                if _mean_field(key) in fields:  # a subclass may have replaced the field
                    self._counters[key] = counter

    def counters(self) -> dict[str, Ambiguity]:
        """Declare the counters, which are stored as votes that never raise an error."""
        counter = Ambiguity(None, by_sample=True, is_per_result=True)
        return dict.fromkeys(self._counters.values(), counter)

    def count(self, batch: Batch, measured: Mapping[str, Any]) -> None:
        """Count the non-binary values in `measured`, the output of `SampleMean.measure`."""
        counters = self._counters
        if self._is_by_name and None in counters:  # the data may show keys
            keys = [name[len("mean/") :] for name in measured if name.startswith("mean/")]
            counters = {**counters, **{key: _counter_of(key) for key in keys}}
        for key, counter in counters.items():
            values = measured.get(_mean_field(key))
            values = values.values if isinstance(values, Weighted) else values
            values = batch.ops.asarray(values) if isinstance(values, list) else values
            if values is not None and batch.ops.kind(values) != "bool":
                is_non_binary = (values != 0) & (values != 1)
                cast_votes(batch, counter, batch.xp.zeros_like(is_non_binary), is_non_binary)

    def bounds(
        self,
        ops: Kernels,
        totals: Mapping[str, Any],
        key: Any,
        otherwise: Bounds,
        from_mean: Callable[[Any, Array], Array] | None = None,
    ) -> Bounds:
        """Return the bounds of a proportion if result `key` is a proportion, else `otherwise`."""
        counter, (least, most) = self._counters.get(key, self._counters.get(None)), otherwise
        # Declared bounds win: grades from 1 to 5 that are all 1 are not a proportion.
        if counter is None or least > 0 or most < math.inf:
            return otherwise
        xp, num_other = ops.xp, totals[counter][1]
        ends = [xp.full_like(num_other, end) for end in (0.0, 1.0)]
        ends = ends if from_mean is None else [from_mean(xp, end) for end in ends]
        low, high = [xp.where(num_other == 0, *pair) for pair in zip(ends, otherwise, strict=True)]
        return low, high


def _counter_of(key: str) -> str:
    return f"{_COUNTER}/{key}"


def _mean_field(key: Any) -> str:
    return "mean" if key is None else f"mean/{key}"
