"""Errors of real values beyond the absolute and the squared: relative, robust and of likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

from xutils._engine import Ambiguity, Batch, Metric, SampleMean, built_in
from xutils._util import InputError, number_within
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.float_range import (
    check_powers,
    check_weighted,
    limits_of_powers,
    limits_of_weights,
)
from xutils.metrics.aggregation.reductions import Sum
from xutils.metrics.regression._residuals import absolute, error_of, floats_beside, squared


def _log_ratio(xp: Any, gap: Array, smaller: Array) -> Array:
    """Of two numbers that are `gap` apart. Subtracting their logarithms would cancel digits."""
    return xp.log1p(gap / smaller)


@built_in("msle")
@dataclass(frozen=True)
class MSLE(SampleMean):
    """The mean squared error of log(1 + x). Values must be above -1."""

    batch_ndim = 1
    result_bounds = NOT_NEGATIVE

    def faults(self) -> Mapping[str, str | None]:
        return {"bad_values": "values of pred or target are -1 or less: clip or mask them"}

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        gap = absolute(batch, error_of(batch, pred, target))
        smaller = 1 + batch.xp.minimum(*floats_beside(batch, gap, pred, target))
        batch.reject("bad_values", smaller <= 0)
        error = _log_ratio(batch.xp, gap, smaller)
        check_powers(batch, error)
        return batch.xp.square(error)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_powers("errors")


@built_in("smape")
@dataclass(frozen=True)
class SMAPE(SampleMean):
    """The mean of 2 |pred - target| / (|pred| + |target|), from 0 to 2. Two zeros score 0."""

    batch_ndim = 1
    result_bounds = (0.0, 2.0)

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        xp, gap = batch.xp, absolute(batch, error_of(batch, pred, target))
        pred, target = floats_beside(batch, gap, pred, target)
        return 2 * safe_divide(xp, gap, xp.abs(pred) + xp.abs(target))


@built_in("weighted_mape")
@dataclass(frozen=True)
class WeightedMAPE(Metric):
    """The sum of |pred - target| over that of |target|, a fraction."""

    batch_ndim = 1
    result_bounds = NOT_NEGATIVE

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"error": kinds.Sum(), "size": kinds.Sum()}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Array]:
        gap = absolute(batch, error_of(batch, pred, target))
        check_weighted(batch, gap)
        return {"error": gap, "size": batch.xp.abs(*floats_beside(batch, gap, target))}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_weights()

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return totals["error"] / totals["size"]


@built_in("log_cosh")
@dataclass(frozen=True)
class LogCosh(SampleMean):
    """The mean of log(cosh(pred - target)): half the square of a small error, linear if large."""

    batch_ndim = 1
    result_bounds = NOT_NEGATIVE

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        xp, gap = batch.xp, absolute(batch, error_of(batch, pred, target))
        curved = xp.clip(gap, max=20.0)  # beyond, the slope is 1 to the last digit
        check_powers(batch, curved)
        grown = xp.expm1(curved)
        return xp.log1p(grown * grown / (2 * grown + 2)) + (gap - curved)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_powers("errors")


@built_in("minkowski_distance")
@dataclass(frozen=True)
class MinkowskiDistance(Sum):
    """The p-norm of the errors of all unmasked elements. It is a total, and grows with the set.

    Args:
        p: The power, of at least 1.
    """

    p: float

    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        number_within("p", self.p, 1, inf)

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Array]:  # type: ignore[override]
        gap = absolute(batch, error_of(batch, pred, target))
        check_powers(batch, gap, self.p)
        return super().measure(batch, batch.xp.astype(gap, batch.ops.widest_float(gap)) ** self.p)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_powers("errors", self.p)

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return super().result(ops, totals) ** (1 / self.p)


@built_in("tweedie_deviance")
@dataclass(frozen=True)
class TweedieDeviance(SampleMean):
    """The mean deviance of a Tweedie distribution, as in scikit-learn.

    Args:
        power: 0 for the normal distribution, 1 for Poisson's, 2 for the gamma, or any other that
            is not between 0 and 1. Unless it is 0, `pred` must be positive. From 1 on, `target`
            must not be negative, and from 2 on it must be positive.
    """

    power: float

    batch_ndim = 1
    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        number_within("power", self.power, -inf, inf)
        if 0 < self.power < 1:
            raise InputError(f"no distribution has power={self.power}: use 0, or 1 and above")

    def faults(self) -> Mapping[str, str | None]:
        target = " or a target of 0 or less" if self.power >= 2 else " or a negative target"
        bad = "a pred of 0 or less" + (target if self.power >= 1 else "")
        return {"bad_values": f"values have {bad}, which power={self.power} rules out: mask them"}

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        xp, power, error = batch.xp, self.power, error_of(batch, pred, target)
        if power == 0:
            check_powers(batch, error)
            return squared(batch, error)
        pred, target = floats_beside(batch, error, pred, target)
        if power < 0:
            check_powers(batch, pred, 2 - power)
        smaller = xp.minimum(pred, target)
        batch.reject("bad_values", (smaller if power >= 2 else pred) <= 0)
        if 1 <= power < 2:
            batch.reject("bad_values", target < 0)
        # In terms of target / pred, for the textbook's terms cancel where the two are close.
        log = xp.copysign(_log_ratio(xp, xp.abs(error), xp.abs(xp.clip(smaller, min=0.0))), -error)
        if power == 1:
            return 2 * (target * xp.where(target == 0, 0.0, log) + error)
        if power == 2:
            return -2 * (error / pred + log)
        grown = xp.expm1((2 - power) * log) / (2 - power)
        return 2 / (1 - power) * pred ** (2 - power) * (grown + error / pred)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        if self.power > 0:
            return {}
        return limits_of_powers("predictions" if self.power else "errors", 2 - self.power)
