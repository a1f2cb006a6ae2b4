"""Absolute and squared errors, and their variants."""

from collections.abc import Mapping
from math import inf
from typing import Any

from xutils._engine import Ambiguity, Batch, Metric, built_in
from xutils._util import check_range
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.float_range import (
    check_powers,
    check_weighted,
    limits_of_powers,
    limits_of_weights,
)
from xutils.metrics.regression._residuals import (
    MeanError,
    absolute_error,
    error_of,
    like_error,
    log_ratio,
    squared,
)


@built_in("mae")
class MAE(MeanError):
    """The mean absolute error.

    `mean(|pred - target|)`, over all unmasked elements.

    Reference: scikit-learn's `mean_absolute_error`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"mae": M.MAE()})
    >>> evaluator.update([1.0, 4.0], [1.0, 2.0])
    >>> evaluator.compute()
    {'mae': 1.0}
    """

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        error = absolute_error(batch, pred, target)
        check_weighted(batch, error)
        return error

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_weights()


class _QuadraticError(MeanError):
    """Base of the errors that take squares, and so must check the range of float32."""

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_powers("errors")

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        error = error_of(batch, pred, target)
        check_powers(batch, error)
        return squared(batch, error)


@built_in("mse")
class MSE(_QuadraticError):
    """The mean squared error.

    `mean((pred - target)**2)`, over all unmasked elements.

    Reference: scikit-learn's `mean_squared_error`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"mse": M.MSE()})
    >>> evaluator.update([1.0, 4.0], [1.0, 2.0])
    >>> evaluator.compute()
    {'mse': 2.0}
    """


@built_in("rmse")
class RMSE(_QuadraticError):
    """The root mean squared error.

    `sqrt(mean((pred - target)**2))`, over all unmasked elements. The root is taken once, of the
    mean over all batches and outputs.

    Reference: scikit-learn's `root_mean_squared_error`, for a single output.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"rmse": M.RMSE()})
    >>> evaluator.update([1.0, 4.0], [1.0, 2.0])
    >>> round(evaluator.compute()["rmse"], 4)
    1.4142
    """

    def from_mean(self, xp: Any, mean: Array) -> Array:
        return xp.sqrt(xp.clip(mean, min=0.0))


@built_in("msle")
class MSLE(_QuadraticError):
    """The mean squared logarithmic error.

    `mean((log(1 + pred) - log(1 + target))**2)`, over all unmasked elements. Values must be
    above -1.

    Reference: scikit-learn's `mean_squared_log_error`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"msle": M.MSLE()})
    >>> evaluator.update([0.0, 3.0], [0.0, 1.0])
    >>> round(evaluator.compute()["msle"], 4)
    0.2402
    """

    def faults(self) -> Mapping[str, str | None]:
        return {"bad_values": "values of pred or target are -1 or less: clip or mask them"}

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        error = absolute_error(batch, pred, target)
        smaller = 1 + batch.xp.minimum(*like_error(batch, error, pred, target))
        batch.reject("bad_values", smaller <= 0)
        log_error = log_ratio(batch.xp, error, smaller)
        check_powers(batch, log_error)
        return batch.xp.square(log_error)


@built_in("log_cosh")
class LogCosh(_QuadraticError):
    """The mean log-cosh error.

    `mean(log(cosh(pred - target)))`, over all unmasked elements. A small error counts about half
    its square, and a large error counts linearly.

    Reference: torchmetrics' `LogCoshError`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"log_cosh": M.LogCosh()})
    >>> evaluator.update([1.0, 4.0], [1.0, 2.0])
    >>> round(evaluator.compute()["log_cosh"], 4)
    0.6625
    """

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        xp, error = batch.xp, absolute_error(batch, pred, target)
        clipped = xp.clip(error, max=20.0)  # above 20, log(cosh) is linear to float64 precision
        check_powers(batch, clipped)
        expm1 = xp.expm1(clipped)
        return xp.log1p(expm1 * expm1 / (2 * expm1 + 2)) + (error - clipped)


@built_in("minkowski_distance")
class MinkowskiDistance(Metric):
    """The p-norm of the errors.

    `sum(|pred - target|**p)**(1 / p)`, over all unmasked elements. It is a total, so it grows with
    the size of the dataset.

    Reference: SciPy's `spatial.distance.minkowski`.

    Args:
        p: The order of the norm, at least 1.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"distance": M.MinkowskiDistance(p=2)})
    >>> evaluator.update([4.0, 6.0], [1.0, 2.0])
    >>> round(evaluator.compute()["distance"], 4)
    5.0
    """

    p: float

    higher_is_better = False
    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        check_range("p", self.p, 1, inf)

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"sum": kinds.Sum(), "samples": kinds.Sum()}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Array]:
        error = absolute_error(batch, pred, target)
        check_powers(batch, error, self.p)
        powers = batch.xp.astype(error, batch.ops.widest_float(error)) ** self.p
        return {"sum": powers, "samples": batch.xp.ones_like(powers, dtype=batch.xp.bool)}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_powers("errors", self.p)

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return ops.xp.where(totals["samples"] > 0, totals["sum"], ops.xp.nan) ** (1 / self.p)
