"""Statistics of all unmasked elements of `values`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from xutils._engine import Ambiguity, Batch, Metric, SampleMean, built_in
from xutils._util import whole_number
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.float_range import (
    check_moments,
    check_weighted,
    limits_of_moments,
    limits_of_weights,
)


@built_in("mean")
@dataclass(frozen=True)
class Mean(SampleMean):
    """The weighted mean of `values`."""

    batch_ndim = 1
    may_be_proportion = True

    def per_sample(self, batch: Batch, values: Array) -> Array:
        check_weighted(batch, values)
        return values

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_weights()


@dataclass(frozen=True)
class _Extreme(Metric):
    _kind: ClassVar[kinds.Kind]

    batch_ndim = 1

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"value": self._kind}

    def measure(self, batch: Batch, values: Array) -> Mapping[str, Array]:
        return {"value": values}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return totals["value"]


@built_in("sum")
@dataclass(frozen=True)
class Sum(Metric):
    """The weighted sum of `values`. Like every metric, it is NaN of no samples."""

    batch_ndim = 1

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"sum": kinds.Sum(), "samples": kinds.Sum()}

    def measure(self, batch: Batch, values: Array) -> Mapping[str, Array]:
        check_weighted(batch, values)
        return {"sum": values, "samples": batch.xp.ones_like(values, dtype=batch.xp.bool)}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_weights()

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return ops.xp.where(totals["samples"] > 0, totals["sum"], ops.xp.nan)


@built_in("min")
@dataclass(frozen=True)
class Min(_Extreme):
    """The smallest of `values`. A weight only matters where it is zero."""

    _kind = kinds.Min()


@built_in("max")
@dataclass(frozen=True)
class Max(_Extreme):
    """The largest of `values`. A weight only matters where it is zero."""

    _kind = kinds.Max()


@built_in("std")
@dataclass(frozen=True)
class Std(Metric):
    """The standard deviation of `values`.

    Args:
        correction: 0 for the population's, and 1 for a sample's.
    """

    correction: int = 0

    batch_ndim = 1
    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        whole_number("correction", self.correction, least=0)

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"moments": kinds.Moments()}

    def measure(self, batch: Batch, values: Array) -> Mapping[str, Array]:
        check_moments(batch, "values", values)
        return {"moments": values[..., None]}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_moments("values")

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, (weight, _, covariance) = ops.xp, totals["moments"]
        freedom = xp.where(weight > self.correction, weight - self.correction, xp.nan)
        return xp.sqrt(xp.clip(covariance[0, 0], min=0.0) * weight / freedom)
