"""Correlation coefficients: Pearson's, Lin's concordance, Kendall's and Spearman's."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import Ambiguity, Batch, Spread, built_in
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import CORRELATION
from xutils.metrics._common.float_range import (
    check_moments,
    check_order,
    limits_of_moments,
    limits_of_order,
)
from xutils.metrics.regression._kendall import tau_b
from xutils.metrics.regression._per_output import PerOutput, variance_or_nan


class _MomentCorrelation(PerOutput):
    """Base of the correlations that keep the moments of `pred` (variable 0) and `target` (1)."""

    higher_is_better = True
    result_bounds = CORRELATION

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        pred, target = self._aligned(batch.ops, pred, target)
        check_moments(batch, "predictions", pred, len(self._output_shape))
        check_moments(batch, "targets", target, len(self._output_shape))
        return {"moments": [pred, target]}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        shape = self._output_shape
        return limits_of_moments("predictions", shape) | limits_of_moments("targets", shape)


@built_in("pearson")
class Pearson(_MomentCorrelation):
    """Pearson's linear correlation coefficient.

    `cov(pred, target) / sqrt(var(pred) * var(target))`. It is NaN if either input is constant.

    Reference: SciPy's `stats.pearsonr`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"pearson": M.Pearson()})
    >>> evaluator.update([1.0, 2.0, 3.0], [1.0, 3.0, 2.0])
    >>> round(evaluator.compute()["pearson"], 4)
    0.5
    """

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return self._averaged(ops.xp, _correlation(ops.xp, totals["moments"]))


@built_in("concordance")
class Concordance(_MomentCorrelation):
    """Lin's concordance correlation coefficient.

    `2 * cov(pred, target) / (var(pred) + var(target) + (mean(pred) - mean(target))**2)`, with
    population variances. Unlike `Pearson`, it penalizes a difference in offset or scale.

    Reference: Lin, "A concordance correlation coefficient to evaluate reproducibility", 1989.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"concordance": M.Concordance()})
    >>> evaluator.update([2.0, 4.0], [1.0, 3.0])
    >>> round(evaluator.compute()["concordance"], 4)
    0.6667
    """

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        _, mean, covariance = totals["moments"]
        scale = covariance[..., 0, 0] + covariance[..., 1, 1] + (mean[..., 0] - mean[..., 1]) ** 2
        return self._averaged(ops.xp, 2 * covariance[..., 0, 1] / scale)


@dataclass(frozen=True)
class _RankCorrelation(PerOutput):
    """Base of the rank correlations, whose state keeps every sample.

    Args:
        capacity: The number of samples to preallocate room for. By default the state grows.
    """

    _: KW_ONLY
    capacity: int | None = None

    higher_is_better = True
    result_bounds = CORRELATION

    def fields(self) -> Mapping[str, kinds.Kind]:
        shape, columns = self._output_shape, ("pred", "target")
        return {"samples": kinds.Samples(shape, columns=columns, capacity=self.capacity)}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        pred, target = self._aligned(batch.ops, pred, target)
        check_order(batch, pred)
        check_order(batch, target)
        return {"samples": {"pred": pred, "target": target}}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_order("predictions or targets")

    @property
    def ranked_inputs(self) -> tuple[str, ...]:
        return "pred", "target"

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, samples = ops.xp, totals["samples"]
        weights = xp.astype(samples["weight"], ops.widest_float(samples["weight"]))
        return self._averaged(xp, self._scores(ops, samples["pred"], samples["target"], weights))

    def _scores(self, ops: Kernels, pred: Array, target: Array, weights: Array) -> Array:
        raise NotImplementedError

    def _one_row_per_output(self, xp: Any, values: Array) -> Array:
        return xp.reshape(values, (values.shape[0], self.num_outputs or 1)).T


@built_in("kendall")
class Kendall(_RankCorrelation):
    """Kendall's rank correlation coefficient, tau-b.

    `(concordant - discordant) / sqrt(untied_in_pred * untied_in_target)`, where each term counts
    pairs of samples. It is NaN if either input is constant. The state keeps every sample, and
    `compute` takes O(n log n) time.

    Pairs are counted in float64, which is exact up to 90 million samples. Inside your own `jax.jit`
    without x64, `compute` uses float32 and keeps about six digits.

    Reference: Kendall, "The treatment of ties in ranking problems", 1945.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"kendall": M.Kendall()})
    >>> evaluator.update([1.0, 10.0, 100.0], [1.0, 3.0, 2.0])
    >>> round(evaluator.compute()["kendall"], 4)
    0.3333
    """

    def _scores(self, ops: Kernels, pred: Array, target: Array, weights: Array) -> Array:
        rows = [self._one_row_per_output(ops.xp, side) for side in (pred, target)]
        scores = ops.map_rows(lambda x, y: tau_b(ops, x, y, weights), *rows)
        return ops.xp.reshape(scores, self._output_shape)


@built_in("spearman")
class Spearman(_RankCorrelation):
    """Spearman's rank correlation coefficient.

    `pearson(rank(pred), rank(target))`, where tied values share their mean rank. It is NaN if
    either input is constant. The state keeps every sample.

    Reference: Spearman, "The proof and measurement of association between two things", 1904.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"spearman": M.Spearman()})
    >>> evaluator.update([1.0, 10.0, 100.0], [1.0, 3.0, 2.0])
    >>> round(evaluator.compute()["spearman"], 4)
    0.5
    """

    def _scores(self, ops: Kernels, pred: Array, target: Array, weights: Array) -> Array:
        xp = ops.xp

        def ranks(values: Array) -> Array:
            rows = self._one_row_per_output(xp, values)
            above, reaching = ops.weight_above(rows, xp.broadcast_to(weights, rows.shape), rows)
            # The sum is linear in the mean rank of tied values, which is all a correlation needs.
            summed = xp.reshape((above + reaching).T, values.shape)
            return xp.where(xp.isnan(values), xp.nan, summed)

        moments = kinds.Moments(self._output_shape, variables=2)
        pairs = [ranks(pred), ranks(target)]
        spread = moments.read(ops, moments.delta(Batch(ops, weights=weights), pairs))
        return _correlation(xp, spread)


def _correlation(xp: Any, spread: Spread) -> Array:
    scale = xp.sqrt(variance_or_nan(xp, spread, 0)) * xp.sqrt(variance_or_nan(xp, spread, 1))
    return xp.clip(spread.covariance[..., 0, 1] / scale, -1.0, 1.0)
