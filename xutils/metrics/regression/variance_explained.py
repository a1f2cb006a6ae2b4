"""Scores that compare the error with the target's variance, or with another scale of the target."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any

from xutils._engine import Ambiguity, Batch, Spread, built_in, difference
from xutils._util import check_choice
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import AT_MOST_ONE, NOT_NEGATIVE
from xutils.metrics._common.float_range import (
    check_moments,
    check_powers,
    limits_of_moments,
    limits_of_powers,
)
from xutils.metrics.regression._per_output import PerOutput, variance_or_nan


class _ErrorMoments(PerOutput):
    """Base of the scores that keep the moments of the error (variable 0) and the target (1)."""

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        pred, target = self._aligned(batch.ops, pred, target)
        error, outputs = difference(batch.ops, pred, target), len(self._output_shape)
        check_powers(batch, error, outputs=outputs)
        check_moments(batch, "targets", target, outputs)
        return {"moments": [error, target]}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        shape = self._output_shape
        return limits_of_powers("errors", shape=shape) | limits_of_moments("targets", shape)


@built_in("explained_variance")
class ExplainedVariance(_ErrorMoments):
    """The fraction of the target's variance that the predictions explain.

    `1 - var(pred - target) / var(target)`. Unlike `R2`, it ignores a constant offset of the
    predictions. It is NaN for a constant target.

    Reference: scikit-learn's `explained_variance_score`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"explained": M.ExplainedVariance()})
    >>> evaluator.update([2.0, 3.0, 5.0], [1.0, 3.0, 5.0])
    >>> round(evaluator.compute()["explained"], 4)
    0.9167
    """

    higher_is_better = True
    result_bounds = AT_MOST_ONE

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, spread = ops.xp, totals["moments"]
        return self._averaged(xp, 1 - spread.covariance[..., 0, 0] / variance_or_nan(xp, spread, 1))


@built_in("r2")
class R2(_ErrorMoments):
    """The coefficient of determination.

    `1 - mean((pred - target)**2) / var(target)`. It is NaN for a constant target.

    Reference: scikit-learn's `r2_score`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"r2": M.R2()})
    >>> evaluator.update([2.0, 3.0, 5.0], [1.0, 3.0, 5.0])
    >>> round(evaluator.compute()["r2"], 4)
    0.875
    """

    higher_is_better = True
    result_bounds = AT_MOST_ONE

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, spread = ops.xp, totals["moments"]
        return self._averaged(xp, 1 - _mse(spread) / variance_or_nan(xp, spread, 1))


@built_in("normalized_rmse")
class NormalizedRMSE(_ErrorMoments):
    """The root mean squared error, divided by a scale of the target.

    `sqrt(mean((pred - target)**2)) / scale`. It is NaN if the scale is 0.

    Reference: torchmetrics' `NormalizedRootMeanSquaredError`.

    Args:
        by: The scale: "mean" for `|mean(target)|`, "range" for `max(target) - min(target)`, "std"
            for `sqrt(var(target))`, or "l2" for `sqrt(sum(target**2))`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"nrmse": M.NormalizedRMSE(by="mean")})
    >>> evaluator.update([2.0, 4.0], [1.0, 3.0])
    >>> round(evaluator.compute()["nrmse"], 4)
    0.5
    """

    _: KW_ONLY
    by: str = "mean"

    higher_is_better = False
    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        check_choice("by", self.by, ("mean", "range", "std", "l2"))

    def fields(self) -> Mapping[str, kinds.Kind]:
        extremes = {"least": kinds.Min(self._output_shape), "most": kinds.Max(self._output_shape)}
        return {**super().fields(), **(extremes if self.by == "range" else {})}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        measured = super().measure(batch, pred, target)
        extremes = dict.fromkeys(("least", "most"), measured["moments"][1])
        return {**measured, **(extremes if self.by == "range" else {})}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, spread = ops.xp, totals["moments"]
        mean, variance = spread.mean[..., 1], spread.covariance[..., 1, 1]
        squares = {"mean": mean**2, "std": variance, "l2": spread.weight * (variance + mean**2)}
        square = (totals["most"] - totals["least"]) ** 2 if self.by == "range" else squares[self.by]
        scores = xp.sqrt(_mse(spread) / xp.where(square > 0, square, xp.nan))
        return self._averaged(xp, scores)


def _mse(spread: Spread) -> Array:
    return spread.covariance[..., 0, 0] + spread.mean[..., 0] ** 2
