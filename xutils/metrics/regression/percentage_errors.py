"""Errors relative to the size of the target. They are fractions: 0.5 means 50%."""

from collections.abc import Mapping
from typing import Any

from xutils._engine import TINY, Ambiguity, Batch, Metric, built_in
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.float_range import check_weighted, limits_of_weights
from xutils.metrics.regression._residuals import MeanError, absolute_error, like_error


@built_in("mape")
class MAPE(MeanError):
    """The mean absolute percentage error, as a fraction.

    `mean(|pred - target| / |target|)`, over all unmasked elements. Where the target is 0, the
    error is divided by `2**-52`, which makes the result huge.

    Reference: scikit-learn's `mean_absolute_percentage_error`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"mape": M.MAPE()})
    >>> evaluator.update([1.0, 4.0], [1.0, 2.0])
    >>> evaluator.compute()
    {'mape': 0.5}
    """

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        xp, error = batch.xp, absolute_error(batch, pred, target)
        size = xp.abs(*like_error(batch, error, target))
        return error / xp.where(size == 0, TINY, size)


@built_in("smape")
class SMAPE(MeanError):
    """The symmetric mean absolute percentage error, from 0 to 2.

    `mean(2 * |pred - target| / (|pred| + |target|))`, over all unmasked elements. An element
    scores 0 if `pred` and `target` are both 0.

    Reference: torchmetrics' `SymmetricMeanAbsolutePercentageError`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"smape": M.SMAPE()})
    >>> evaluator.update([1.0, 3.0], [1.0, 1.0])
    >>> evaluator.compute()
    {'smape': 0.5}
    """

    result_bounds = (0.0, 2.0)

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        xp, error = batch.xp, absolute_error(batch, pred, target)
        pred, target = like_error(batch, error, pred, target)
        return 2 * safe_divide(xp, error, xp.abs(pred) + xp.abs(target))


@built_in("weighted_mape")
class WeightedMAPE(Metric):
    """The weighted mean absolute percentage error, as a fraction.

    `sum(|pred - target|) / sum(|target|)`, over all unmasked elements.

    Reference: torchmetrics' `WeightedMeanAbsolutePercentageError`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"wmape": M.WeightedMAPE()})
    >>> evaluator.update([1.0, 5.0], [1.0, 3.0])
    >>> evaluator.compute()
    {'wmape': 0.5}
    """

    higher_is_better = False
    result_bounds = NOT_NEGATIVE

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"error": kinds.Sum(), "size": kinds.Sum()}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Array]:
        error = absolute_error(batch, pred, target)
        check_weighted(batch, error)
        return {"error": error, "size": batch.xp.abs(*like_error(batch, error, target))}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_weights()

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return totals["error"] / totals["size"]
