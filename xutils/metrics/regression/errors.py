"""Errors and correlations of real values, always of the whole stream."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import (
    TINY,
    Ambiguity,
    Batch,
    Metric,
    SampleMean,
    Spread,
    as_arrays,
    built_in,
    difference,
    metric_function,
    paired,
)
from xutils._util import InputError, one_of, whole_number
from xutils.backend import Array, Kernels, Parts
from xutils.metrics import kinds
from xutils.metrics._common.averages import check_average
from xutils.metrics._common.bounds import AT_MOST_ONE, CORRELATION, NOT_NEGATIVE
from xutils.metrics._common.float_range import (
    check_moments,
    check_order,
    check_powers,
    check_weighted,
    limits_of_moments,
    limits_of_order,
    limits_of_powers,
    limits_of_weights,
)
from xutils.metrics._common.vectors import (
    as_float_rows,
    refuse_single_entries,
    scale_invariant_score,
)
from xutils.metrics.regression._kendall import tau_b
from xutils.metrics.regression._residuals import absolute, error_of, floats_beside, squared


@built_in("mae")
@dataclass(frozen=True)
class MAE(SampleMean):
    """The mean absolute error of all unmasked elements."""

    batch_ndim = 1
    result_bounds = NOT_NEGATIVE

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        gap = absolute(batch, error_of(batch, pred, target))
        check_weighted(batch, gap)
        return gap

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_weights()


@built_in("mse")
@dataclass(frozen=True)
class MSE(SampleMean):
    """The mean squared error of all unmasked elements."""

    batch_ndim = 1
    result_bounds = NOT_NEGATIVE

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        error = error_of(batch, pred, target)
        check_powers(batch, error)
        return squared(batch, error)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_powers("errors")


@built_in("rmse")
@dataclass(frozen=True)
class RMSE(MSE):
    """The square root of the whole stream's `MSE`."""

    def from_mean(self, xp: Any, mean: Array) -> Array:
        return xp.sqrt(xp.clip(mean, min=0.0))


@built_in("mape")
@dataclass(frozen=True)
class MAPE(SampleMean):
    """The mean of |pred - target| / |target|, a fraction. A target of 0 makes it huge."""

    batch_ndim = 1
    result_bounds = NOT_NEGATIVE

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        xp, error = batch.xp, absolute(batch, error_of(batch, pred, target))
        size = xp.abs(*floats_beside(batch, error, target))
        return error / xp.where(size == 0, TINY, size)


@metric_function
def cosine_similarity(pred: Array, target: Array) -> Array:
    """The cosine of the angle between vectors.

    Args:
        pred: Vectors along the last axis.
        target: Vectors of the same shape.

    Returns:
        A value for each pair; 0 beside a zero vector.
    """
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    return _cosines(ops, pred, target)


def _cosines(ops: Kernels, pred: Array, target: Array) -> Array:
    pred, target = as_float_rows(ops, pred, target)
    refuse_single_entries(pred, "vector")
    return scale_invariant_score(ops, _cosine, pred, target, each_by_itself=True)


def _cosine(ops: Kernels, pred: Array, target: Array) -> Parts:
    xp, squares = ops.xp, [ops.squared_distance(pred), ops.squared_distance(target)]
    first, second = (xp.sqrt(xp.where(square == 0, 1.0, square)) for square in squares)
    return xp.sum(pred * target, axis=-1) / (first * second), *squares


@built_in("cosine_similarity")
@dataclass(frozen=True)
class CosineSimilarity(SampleMean):
    """The mean `cosine_similarity` of vectors along the last axis."""

    batch_ndim = 2
    result_bounds = CORRELATION

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        return _cosines(batch.ops, pred, target)

    def _is_one_sample(self, ndim: int) -> bool:
        return ndim == 1


@dataclass(frozen=True)
class _PerOutput(Metric):
    """A score of one output, or of several. Inputs with several values a sample must say which.

    Args:
        num_outputs: Score each of this many columns of the last axis by itself.
        average: "macro" for the mean of the columns' scores, or None for each.
        pooled: Treat all elements as one output.
    """

    num_outputs: int | None = None
    average: str | None = "macro"
    _: KW_ONLY
    pooled: bool = False

    def check_options(self) -> None:
        whole_number("num_outputs", self.num_outputs, optional=True)
        check_average(self.average, ("macro",))
        if self.pooled and self.num_outputs is not None:
            raise InputError("pooled=True makes one output of all elements: leave out num_outputs")

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"moments": kinds.Moments(self._outputs, variables=2)}

    @property
    def _outputs(self) -> tuple[int, ...]:
        return () if self.num_outputs is None else (self.num_outputs,)

    def _pair(self, ops: Kernels, pred: Array, target: Array) -> tuple[Array, Array]:
        pred, target = paired(ops, pred, target)
        if self.num_outputs == 1 and pred.ndim == 1:
            return pred[:, None], target[:, None]
        if self.num_outputs is None and not self.pooled and any(n > 1 for n in pred.shape[1:]):
            raise InputError(
                f"pred has shape {tuple(pred.shape)}: pass num_outputs={pred.shape[-1]} to score "
                "each column by itself, as scikit-learn does, or pooled=True for all as one"
            )
        return pred, target

    def _can_concatenate(self, ops: Kernels, first: Array) -> bool:
        return bool(first.ndim > len(self._outputs))

    def _averaged(self, xp: Any, scores: Array) -> Array:
        return scores if self.average is None else xp.mean(scores)


@built_in("explained_variance")
@dataclass(frozen=True)
class ExplainedVariance(_PerOutput):
    """1 - Var(error) / Var(target); NaN for a constant target."""

    result_bounds = AT_MOST_ONE

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        pred, target = self._pair(batch.ops, pred, target)
        error, outputs = difference(batch.ops, pred, target), len(self._outputs)
        check_powers(batch, error, outputs=outputs)
        check_moments(batch, "targets", target, outputs)
        return {"moments": [error, target]}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        shape = self._outputs
        return limits_of_powers("errors", shape=shape) | limits_of_moments("targets", shape)

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, spread = ops.xp, totals["moments"]
        return self._averaged(xp, 1 - self._unexplained(spread) / _variance(xp, spread, 1))

    def _unexplained(self, spread: Spread) -> Array:
        return spread.covariance[..., 0, 0]


@built_in("r2")
@dataclass(frozen=True)
class R2(ExplainedVariance):
    """1 - MSE / Var(target); NaN for a constant target.

    Inputs with several values a sample need `num_outputs` or `pooled=True`.
    """

    def _unexplained(self, spread: Spread) -> Array:
        return spread.covariance[..., 0, 0] + spread.mean[..., 0] ** 2


@built_in("normalized_rmse")
@dataclass(frozen=True)
class NormalizedRMSE(R2):
    """The RMSE over a scale of the target.

    Args:
        by: That scale: the size of its "mean", its "range", its "std", or its "l2" norm.
    """

    _: KW_ONLY
    by: str = "mean"

    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        one_of("by", self.by, ("mean", "range", "std", "l2"))

    def fields(self) -> Mapping[str, kinds.Kind]:
        ends = {"least": kinds.Min(self._outputs), "most": kinds.Max(self._outputs)}
        return {**super().fields(), **(ends if self.by == "range" else {})}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        measured = super().measure(batch, pred, target)
        ends = dict.fromkeys(("least", "most"), measured["moments"][1])
        return {**measured, **(ends if self.by == "range" else {})}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, spread = ops.xp, totals["moments"]
        mean, variance = spread.mean[..., 1], spread.covariance[..., 1, 1]
        squares = {"mean": mean**2, "std": variance, "l2": spread.weight * (variance + mean**2)}
        square = (totals["most"] - totals["least"]) ** 2 if self.by == "range" else squares[self.by]
        scores = xp.sqrt(self._unexplained(spread) / xp.where(square > 0, square, xp.nan))
        return self._averaged(xp, scores)


@built_in("pearson")
@dataclass(frozen=True)
class Pearson(_PerOutput):
    """The linear correlation; NaN if either side is constant."""

    result_bounds = CORRELATION

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        pred, target = self._pair(batch.ops, pred, target)
        check_moments(batch, "predictions", pred, len(self._outputs))
        check_moments(batch, "targets", target, len(self._outputs))
        return {"moments": [pred, target]}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        shape = self._outputs
        return limits_of_moments("predictions", shape) | limits_of_moments("targets", shape)

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return self._averaged(ops.xp, _correlation(ops.xp, totals["moments"]))


@built_in("concordance")
@dataclass(frozen=True)
class Concordance(Pearson):
    """Lin's concordance correlation, which falls with any offset or scale between the two sides."""

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        _, mean, covariance = totals["moments"]
        apart = covariance[..., 0, 0] + covariance[..., 1, 1] + (mean[..., 0] - mean[..., 1]) ** 2
        return self._averaged(ops.xp, 2 * covariance[..., 0, 1] / apart)


@dataclass(frozen=True)
class _OfRanks(_PerOutput):
    """A correlation that keeps every sample.

    Args:
        capacity: The rows of a buffer for them. By default the state grows.
    """

    _: KW_ONLY
    capacity: int | None = None

    result_bounds = CORRELATION

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {
            "samples": kinds.Samples(
                self._outputs, columns=("pred", "target"), capacity=self.capacity
            )
        }

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        pred, target = self._pair(batch.ops, pred, target)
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
        return self._averaged(xp, self._by_output(ops, samples["pred"], samples["target"], weights))

    def _by_output(self, ops: Kernels, pred: Array, target: Array, weights: Array) -> Array:
        raise NotImplementedError

    def _columns(self, xp: Any, values: Array) -> Array:
        """A row for each output."""
        return xp.reshape(values, (values.shape[0], self.num_outputs or 1)).T


@built_in("kendall")
@dataclass(frozen=True)
class Kendall(_OfRanks):
    """Kendall's tau-b, in n log n; NaN if either side is constant. It keeps every sample."""

    def _by_output(self, ops: Kernels, pred: Array, target: Array, weights: Array) -> Array:
        columns = [self._columns(ops.xp, side) for side in (pred, target)]
        scores = ops.map_rows(lambda x, y: tau_b(ops, x, y, weights), *columns)
        return ops.xp.reshape(scores, self._outputs)


@built_in("spearman")
@dataclass(frozen=True)
class Spearman(_OfRanks):
    """`Pearson` of the ranks, ties sharing their mean rank. It keeps every sample."""

    def _by_output(self, ops: Kernels, pred: Array, target: Array, weights: Array) -> Array:
        xp = ops.xp

        def ranks(values: Array) -> Array:
            columns = self._columns(xp, values)
            around = ops.weight_above(columns, xp.broadcast_to(weights, columns.shape), columns)
            return xp.where(
                xp.isnan(values), xp.nan, xp.reshape((around[0] + around[1]).T, values.shape)
            )

        moments = kinds.Moments(self._outputs, variables=2)
        pairs = [ranks(pred), ranks(target)]
        spread = moments.read(ops, moments.delta(Batch(ops, weights=weights), pairs))
        return _correlation(xp, spread)


def _variance(xp: Any, spread: Spread, variable: int) -> Array:
    """NaN for a constant."""
    variance = spread.covariance[..., variable, variable]
    return xp.where(variance > 0, variance, xp.nan)


def _correlation(xp: Any, spread: Spread) -> Array:
    scale = xp.sqrt(_variance(xp, spread, 0)) * xp.sqrt(_variance(xp, spread, 1))
    return xp.clip(spread.covariance[..., 0, 1] / scale, -1.0, 1.0)
