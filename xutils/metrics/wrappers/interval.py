"""Confidence intervals for means over samples."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

from xutils._engine import (
    Ambiguity,
    Batch,
    InputSpec,
    SampleMean,
    Weighted,
    WrapperSpec,
    built_in,
    by_suffix,
    check_result_bounds,
    fields_by_key,
    result_by_key,
)
from xutils._statistics import UNBOUNDED, Bounds, Uncertainty, confidence_interval, rounding, within
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import ProportionDetector, declared_bounds
from xutils.metrics._common.float_range import check_moments, limits_of_moments
from xutils.metrics.wrappers._base import check_level
from xutils.metrics.wrappers.per_sample import ByRow, row_means

_BY_UNIT = (
    "takes each row as independent, so with unit= it would be too narrow: use Bootstrap in its "
    "place, or if each unit is a single row, write Interval(...).on(unit=None)"
)
_NOT_PAIRED = "an Interval keeps too little to pair two systems' samples: use Bootstrap instead"


@built_in("interval")
class Interval(ByRow):
    """A confidence interval, `mean`, `low` and `high`, for a metric that is a mean over samples.

    The interval is Student's, `mean -/+ t * std / sqrt(n)` for `n` rows, where `t` has `n - 1`
    degrees of freedom. It does not allow for skew, so on few values with a long tail it contains
    the true value less often than `Bootstrap`'s interval does. For an increasing function of a
    mean, such as `RMSE` or `Perplexity`, the function is applied to both ends. The state is a few
    numbers for each result.

    A mean whose `result_bounds` are both finite, such as an accuracy, gets Korn and Graubard's
    interval instead: the Clopper-Pearson interval of as many Bernoulli trials as would have the
    same standard error. So does a `Mean`, or a mean of your own, whose values are all 0 or 1.

    The rows of the batch's first axis must be independent, although the tokens or pixels within one
    row need not be. Passing `unit` therefore raises an error. If each unit is a single row, write
    `Interval(...).on(unit=None)`.

    A weight stays with its sample, so it may be a length or an importance. With weights, `n` is
    Kish's effective number of rows. The scale of the weights does not matter, so a weight of 10
    gives less certainty than ten independent samples do.

    Reference: Clopper and Pearson, "The Use of Confidence or Fiducial Limits Illustrated in the
    Case of the Binomial", 1934.

    Args:
        level: The confidence, between 0 and 1.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"m": M.Interval(M.Mean())})
    >>> evaluator.update([4.0, 5.0, 6.0, 5.0, 4.0, 6.0])
    >>> {key: round(value, 2) for key, value in evaluator.compute().items()}
    {'m/mean': 5.0, 'm/low': 4.06, 'm/high': 5.94}
    """

    level: float = 0.95

    def check_options(self) -> None:
        super().check_options()
        check_level(self.level)
        check_result_bounds(self.metric.result_bounds)

    def _input_spec(self) -> InputSpec:
        inner = super()._input_spec()
        refused = {} if "unit" in inner.required else {"unit": _BY_UNIT}
        return dataclasses.replace(inner, refused={**inner.refused, **refused})

    def _wrapper_spec(self) -> WrapperSpec:
        return dataclasses.replace(
            super()._wrapper_spec(), level=self.level, not_compared=_NOT_PAIRED
        )

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        own = {**limits_of_moments("means"), **ProportionDetector(self.metric).counters()}
        return {**super()._ambiguities(), **own}

    def fields(self) -> Mapping[str, kinds.Kind]:
        declare = partial(fields_by_key, self._mean)
        return {
            **declare("mean", kinds.Mean()),
            **declare("spread", kinds.Moments()),
            **declare("sizes", kinds.Sum((2,))),
        }

    def measure(self, batch: Batch, **inputs: Any) -> Mapping[str, Any]:
        xp, measured = batch.xp, {}
        each = by_suffix(self._mean.per_sample(batch, **inputs))
        ProportionDetector(self.metric).count(batch, {f"mean{key}": each[key] for key in each})
        for suffix, values in each.items():
            means, sizes, weights = row_means(batch, values)
            sizes = xp.where(sizes == 0, 0.0, weights * sizes)
            measured[f"mean{suffix}"] = Weighted(means, sizes)
            measured[f"spread{suffix}"] = Weighted(means[:, None], sizes * sizes)
            if not self._mean.is_fraction or batch.weighting.weights is not None:
                check_moments(batch, "means", means, weights=sizes * sizes)
            rows = xp.astype(sizes != 0, sizes.dtype)
            measured[f"sizes{suffix}"] = Weighted(xp.stack([rows, sizes], axis=-1), rows)
        return measured

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        xp, metric = ops.xp, self._mean

        def bounds_of(key: str) -> Bounds:
            """Return the bounds of the mean, before `from_mean` is applied."""
            if metric.is_fraction:
                return 0.0, 1.0
            is_plain = type(metric).from_mean is SampleMean.from_mean
            declared = declared_bounds(metric, key) if is_plain else UNBOUNDED
            return ProportionDetector(metric).bounds(ops, totals, key, declared)

        def of_key(suffix: str) -> dict[str, Array]:
            mean, spread, key = totals[f"mean{suffix}"], totals[f"spread{suffix}"], suffix[1:]
            size = totals[f"sizes{suffix}"][1]
            rows = size / spread.weight * size  # Kish's effective number
            rows = xp.where(totals[f"sizes{suffix}"][0] > 1, rows, xp.nan)
            # The variance of a ratio estimator: the sum of (row size * deviation)^2, over size^2.
            deviation = xp.clip(spread.covariance[0, 0], min=0.0) + (spread.mean[0] - mean) ** 2
            is_constant = xp.sqrt(deviation) <= rounding(ops, mean)
            std_error = xp.where(is_constant, 0.0, xp.sqrt(deviation / (rows - 1)))
            error = Uncertainty(std_error=std_error, freedom=rows - 1, units=rows, is_of_mean=True)
            ends = confidence_interval(ops, mean, error, bounds_of(key), self.level)
            value, low, high = [metric.from_mean(xp, x) for x in (mean, *ends)]
            low, high = within(ops, value, low, high, declared_bounds(metric, key))
            return {"mean": value, "low": low, "high": high}

        return result_by_key(metric, of_key)
