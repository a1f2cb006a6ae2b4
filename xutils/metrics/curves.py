"""Metrics that sweep a threshold over raw scores: average precision, AUROC and their curves."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import Batch, Traits, as_arrays, as_float, built_in, same_shape
from xutils._util import InputError, args_from, one_of, whole_number
from xutils.backend import Array, Kernels, Parts
from xutils.metrics import kinds
from xutils.metrics._labels import AVERAGES, LabelMetric, averaged
from xutils.metrics._sweeps import Sweep, bin_of, sweep_bins, sweep_samples


@dataclass(frozen=True)
class _Swept(LabelMetric):
    """A metric of the scores' order.

    Args:
        num_classes: The number of classes or labels. Without it, the problem is binary.
        capacity: The rows of a buffer for the samples, which `update` needs inside your own
            compiled function. By default the state grows.
        bins: Keep only a histogram of this many bins, in which the scores of one bin are ties.
        score_range: The (low, high) that the bins cover.
    """

    num_classes: int | None = None
    _: KW_ONLY
    capacity: int | None = None
    bins: int | None = None
    score_range: tuple[float, float] = (0.0, 1.0)

    def check_options(self) -> None:
        for name in ("num_classes", "capacity", "bins"):
            whole_number(name, getattr(self, name), optional=True)
        if self.bins is not None and self.capacity is not None:
            raise InputError("with bins no samples are kept: leave out capacity")
        if self.bins is None and self.score_range != (0, 1):
            raise InputError("score_range is the range of the bins: pass bins= too, or neither")
        ends = self.score_range
        if not (
            isinstance(ends, tuple) and len(ends) == 2 and 0 < ends[1] - ends[0] < float("inf")
        ):
            raise InputError(f"score_range must be (low, high), got {ends!r}")

    def faults(self) -> Mapping[str, str | None]:
        if self.bins is None:
            return super().faults()
        outside = f"scores lie outside score_range={self.score_range}: widen it"
        return {**super().faults(), "bad_scores": outside, "nan_scores": None}

    def fields(self) -> Mapping[str, kinds.Kind]:
        size = self.num_classes or 1
        if self.bins is not None:
            return {"histogram": kinds.Counts((size, self.bins, 2))}
        columns = ("score", "label")
        return {"samples": kinds.Samples((size,), columns, ("label",), self.capacity)}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        ops, xp = batch.ops, batch.xp
        scores, truth = self._scores_and_truth(batch, pred, target)
        if self.bins is not None:
            low, high = self.score_range
            batch.reject("bad_scores", (scores < low) | (scores > high))
            batch.reject("nan_scores", xp.isnan(scores))
            cells = self.bins * ops.arange(scores.shape[-1], scores)
            cells = cells + bin_of(ops, scores, self.bins, low, high)
            return {"histogram": 2 * cells + xp.astype(truth, cells.dtype)}
        label = xp.astype(truth, xp.int8)
        known = batch.entry_mask(scores.shape)
        return {
            "samples": {
                "score": scores,
                "label": label if known is None else xp.where(known, label, -1),
            }
        }

    def _scores_and_truth(self, batch: Batch, pred: Array, target: Array) -> tuple[Array, Array]:
        """Both of shape (..., classes)."""
        labels = self._labels(batch)
        if self.num_classes is None:
            if pred.ndim != 1:
                raise InputError(
                    f"pred has shape {tuple(pred.shape)}, but without num_classes the problem is "
                    "binary and takes 1-d scores: pass num_classes=, or flatten pred and target"
                )
            same_shape(pred, target)
            return as_float(batch.ops, pred)[:, None], labels.flags(target)[:, None]
        scores = labels.scores(pred, target, self.num_classes)
        if target.shape == pred.shape:
            labels.mask_classes_last(pred)
            return scores, labels.flags(labels.classes_last(target))
        indices = labels.indices(target, self.num_classes)
        return scores, indices[..., None] == batch.ops.arange(self.num_classes, scores)

    def _by_class(self, ops: Kernels, totals: Mapping[str, Any], pooled: bool = False) -> Parts:
        """What `_sweep` takes, with a row for each class, or one for all."""
        xp = ops.xp
        if self.bins is not None:
            histogram = totals["histogram"]
            return (xp.sum(histogram, axis=0, keepdims=True) if pooled else histogram,)

        scores, labels, weights = (totals["samples"][part] for part in ("score", "label", "weight"))
        weights = xp.astype(weights, ops.widest_float(scores))
        if ops.is_traced(weights) or xp.any(weights == 0):
            labels = xp.where(weights[:, None] == 0, -1, labels)
        rows = (scores.T, labels.T, xp.broadcast_to(weights, scores.T.shape))
        return tuple(xp.reshape(row, (1, math.prod(row.shape))) for row in rows) if pooled else rows


def _sweep(ops: Kernels, rows: Sequence[Array], metric: _Swept, complete: bool) -> Sweep:
    if metric.bins is not None:
        return sweep_bins(ops, rows[0], *metric.score_range)
    return sweep_samples(ops, rows[0], rows[1], rows[2], complete)


@dataclass(frozen=True)
class _Area(_Swept):
    """The area under a curve.

    Args:
        average: "macro", "micro", "weighted", or None for each class.
    """

    average: str | None = "macro"

    def check_options(self) -> None:
        super().check_options()
        one_of("average", self.average, AVERAGES)

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        rows = self._by_class(ops, totals, pooled=self.average == "micro")
        areas, defined, support = ops.map_blocks(_Area._areas, rows, self)
        average = "macro" if self.num_classes is None else self.average
        return averaged(ops.xp, areas, defined, support, average)

    @staticmethod
    def _areas(ops: Kernels, *arguments: Any) -> tuple[Array, Array, Array]:
        """Of some classes' rows and then the metric: their areas, which have one, and positives."""
        xp, rows = ops.xp, arguments[:-1]
        metric: _Area = arguments[-1]
        sweep = _sweep(ops, rows, metric, complete=False)
        heights, defined = metric._heights(sweep)
        area = xp.sum(xp.where(sweep.hits != 0, sweep.hits * heights, 0.0), axis=-1)
        return area / sweep.positives[:, 0], defined[:, 0], sweep.positives[:, 0]

    def _heights(self, sweep: Sweep) -> tuple[Array, Array]:
        """What a positive at each level scores, and whether the class has a result."""
        raise NotImplementedError


@built_in("average_precision")
@dataclass(frozen=True)
class AveragePrecision(_Area):
    """The mean over the positives of the precision at their score, with ties as in scikit-learn.

    `pred` is raw scores `(..., C)` and `target` multi-hot or integer labels; without `num_classes`
    both are 1-d and binary. A class without positives is NaN, and is left out of the average.
    Without `bins` it is exact, and keeps every sample.

    >>> metric = AveragePrecision()
    >>> float(metric.compute(metric.update(metric.init(), [3.0, 2.0, -1.0], [0, 1, 0])))
    0.5
    """

    def _heights(self, sweep: Sweep) -> tuple[Array, Array]:
        return sweep.true / (sweep.true + sweep.false), sweep.positives > 0


@built_in("auroc")
@dataclass(frozen=True)
class AUROC(_Area):
    """The chance that a positive outscores a negative, a tie counting half.

    Inputs and options are those of `AveragePrecision`. A class needs both to have a result.
    """

    def _heights(self, sweep: Sweep) -> tuple[Array, Array]:
        beaten = 1 - (sweep.false - sweep.tied / 2) / sweep.negatives
        return beaten, (sweep.positives > 0) & (sweep.negatives > 0)


@dataclass(frozen=True)
class _Curve(_Swept):
    def _points(self, xp: Any, sweep: Sweep) -> dict[str, Array]:
        raise NotImplementedError

    def _traits(self) -> Traits:
        return dataclasses.replace(super()._traits(), is_ragged=self.bins is None)

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        xp, curves = ops.xp, {}
        rows = self._by_class(ops, totals)
        for index in range(rows[0].shape[0]):
            sweep = _sweep(ops, [row[index : index + 1, ...] for row in rows], self, complete=True)
            sweep = Sweep(*[part[0, :] for part in sweep])
            start = xp.zeros(1, dtype=sweep.true.dtype, device=ops.device(sweep.true))
            true, false = xp.concat([start, sweep.true]), xp.concat([start, sweep.false])
            points = self._points(xp, sweep._replace(true=true, false=false))
            curves[str(index)] = {**points, "thresholds": xp.concat([start + xp.inf, sweep.levels])}
        return curves["0"] if self.num_classes is None else curves


@built_in("precision_recall_curve")
@dataclass(frozen=True)
class PrecisionRecallCurve(_Curve):
    """`precision` and `recall` of the scores at or above each of the descending `thresholds`.

    The first threshold is infinite, with precision 1. Inputs and options are those of
    `AveragePrecision`; with `num_classes` there is a curve for each class, under "0", "1", ...
    """

    def _points(self, xp: Any, sweep: Sweep) -> dict[str, Array]:
        chosen = sweep.true + sweep.false
        precision = xp.where(chosen == 0, 1.0, sweep.true / chosen)
        return {"precision": precision, "recall": sweep.true / sweep.positives}


@built_in("roc_curve")
@dataclass(frozen=True)
class ROCCurve(_Curve):
    """The false and true positive rates, `fpr` and `tpr`, laid out as `PrecisionRecallCurve`."""

    def _points(self, xp: Any, sweep: Sweep) -> dict[str, Array]:
        return {"fpr": sweep.false / sweep.negatives, "tpr": sweep.true / sweep.positives}


def average_precision(
    pred: Array, target: Array, *, num_classes: int | None = None, average: str | None = "macro"
) -> Array:
    """`AveragePrecision` of one whole set of samples.

    Args:
        pred: Raw scores of shape (..., C), or 1-d without `num_classes`.
        target: Multi-hot or integer labels.
        num_classes: The number of classes or labels. Without it, the problem is binary.
        average: "macro", "micro", "weighted", or None for each class.

    Returns:
        A scalar array, or with `average=None` a value for each class.
    """
    return _at_once(AveragePrecision(num_classes, average), pred, target)


@args_from(average_precision)
def auroc(
    pred: Array, target: Array, *, num_classes: int | None = None, average: str | None = "macro"
) -> Array:
    """`AUROC` of one whole set of samples.

    Returns:
        A scalar array, or with `average=None` a value for each class.
    """
    return _at_once(AUROC(num_classes, average), pred, target)


def _at_once(metric: _Area, pred: Array, target: Array) -> Array:
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    if ops.is_traced(pred) or ops.is_traced(target):
        metric = dataclasses.replace(metric, capacity=math.prod(pred.shape[:-1] or pred.shape))
    return metric.compute(metric.update(metric.init(pred), pred, target))
