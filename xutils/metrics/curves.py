"""Metrics that sweep a threshold over raw scores: average precision, AUROC and their curves."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import Batch, Traits, as_arrays, built_in
from xutils._util import InputError, args_from, one_of, unstated, whole_number
from xutils.backend import Array, Kernels, Parts, however_sharded
from xutils.metrics import kinds
from xutils.metrics._averages import averaged, check_average, checked_classes, of_classes
from xutils.metrics._labels import LabelMetric, widened
from xutils.metrics._logits import bins_lack_softmax, log_odds, samples_lack_softmax, sigmoid
from xutils.metrics._sweeps import Sweep, bin_of, sweep_bins, sweep_samples

_AS_THEY_ARE = unstated(False)


@dataclass(frozen=True)
class _Swept(LabelMetric):
    """A metric of the scores' order.

    Args:
        num_classes: The number of classes or labels. Without it, the problem is binary.
        capacity: The rows of a buffer for the samples, which `update` needs inside your own
            compiled function. By default the state grows.
        bins: Keep only a histogram of this many bins, in which the scores of one bin are ties.
        score_range: The (low, high) that the bins cover.
        from_logits: Whether to rank by the softmax of `pred`, or for binary and multi-hot targets
            by its sigmoid. False ranks the scores as they are.
    """

    num_classes: int | None = None
    _: KW_ONLY
    capacity: int | None = None
    bins: int | None = None
    score_range: tuple[float, float] = (0.0, 1.0)
    from_logits: bool = _AS_THEY_ARE

    def check_options(self) -> None:
        one_of("from_logits", self.from_logits, (False, True))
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
        if self.from_logits and (ends[0] < 0 or ends[1] > 1):
            raise InputError("with from_logits the bins hold probabilities: leave out score_range")

    def faults(self) -> Mapping[str, str | None]:
        if self.bins is None:
            return super().faults()
        outside = f"scores lie outside score_range={self.score_range}: widen it"
        outside += "" if self.from_logits else ", or for logits pass from_logits=True"
        return {**super().faults(), "bad_scores": outside, "nan_scores": None}

    def fields(self) -> Mapping[str, kinds.Kind]:
        size = self.num_classes or 1
        if self.bins is not None:
            return {"histogram": kinds.Counts((size, self.bins, 2))}
        columns = ("score", "label")
        return {
            "samples": kinds.Samples(
                (size,), columns=columns, flags=("label",), capacity=self.capacity
            )
        }

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        ops, xp = batch.ops, batch.xp
        scores, truth = self._scores_and_truth(batch, pred, target)
        if self.bins is not None:
            low, high = self.score_range
            scores = sigmoid(xp, scores) if self.from_logits else scores
            batch.reject("bad_scores", (scores < low) | (scores > high))
            batch.reject("nan_scores", xp.isnan(scores))
            cells = self.bins * ops.last_axis_index(scores)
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
        """Both of shape (..., classes). With `from_logits`, the scores are log-odds."""
        labels = self._labels(batch)
        if self.num_classes in (None, 1) and labels.has_one_score(pred):
            score, truth = labels.score_and_flag(pred, target)
            return score[..., None], truth[..., None]
        if self.num_classes is None:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but without num_classes the problem is "
                "binary and takes 1-d scores: pass num_classes=, or flatten pred and target"
            )
        scores, target = labels.scores_and_target(pred, target, self.num_classes)
        scores = widened(batch, scores)
        if target.ndim == scores.ndim:
            labels.mask_classes_last(pred)
            return scores, labels.flags(target, is_multilabel=True)
        labels.mask_by_sample(tuple(target.shape))
        truth = labels.indices(target, self.num_classes)[..., None]
        truth = truth == batch.ops.last_axis_index(scores)
        return log_odds(batch, scores) if self.from_logits else scores, truth

    def _traits(self) -> Traits:
        is_open = self.from_logits or "from_logits" in self._unstated
        doubt = self._doubt if is_open and (self.num_classes or 1) > 1 else None
        return dataclasses.replace(super()._traits(), doubt_of_totals=doubt)

    def _doubt(self, totals: Mapping[str, Any]) -> str | None:
        if self.bins is None:
            is_doubtful = samples_lack_softmax(totals["samples"], self.from_logits)
        else:
            is_doubtful = bins_lack_softmax(totals["histogram"], *self.score_range)
        if is_doubtful and self.from_logits:
            return (
                "the targets are one-hot, and were read as multilabel, which takes the sigmoid: "
                "for the softmax pass integer labels, or else state from_logits=False"
            )
        if is_doubtful:
            return (
                "each sample has one class, but the rows of pred are no probabilities, and were "
                "ranked as they are: for their softmax, the usual figure, pass from_logits=True, "
                "or else state from_logits=False"
            )
        return None

    def _by_class(
        self,
        ops: Kernels,
        totals: Mapping[str, Any],
        classes: tuple[int, ...] | None = None,
        pooled: bool = False,
    ) -> Parts:
        """What `_sweep` takes, with a row for each of `classes`, or one for all of them."""
        xp = ops.xp
        if self.bins is not None:
            histogram = of_classes(ops, totals["histogram"], classes)
            return (xp.sum(histogram, axis=0, keepdims=True) if pooled else histogram,)

        scores, labels, weights = (totals["samples"][part] for part in ("score", "label", "weight"))
        weights = xp.astype(weights, ops.widest_float(scores))
        unused = totals["samples"].get("unused", weights == 0)
        if ops.is_traced(unused) or xp.any(unused):
            labels = xp.where(unused[:, None], -1, labels)
        scores, labels = (of_classes(ops, column.T, classes) for column in (scores, labels))
        rows = (scores, labels, xp.broadcast_to(weights, scores.shape))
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
        classes: The classes that are averaged or listed; by default all. Every sample still counts.
    """

    average: str | None = "macro"
    _: KW_ONLY
    classes: tuple[int, ...] | None = None

    def check_options(self) -> None:
        super().check_options()
        check_average(self.average)
        object.__setattr__(self, "classes", checked_classes(self.classes, self.num_classes))

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        rows = self._by_class(ops, totals, self.classes, pooled=self.average == "micro")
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

    `pred` is scores `(..., C)` and `target` multi-hot or integer labels; without `num_classes`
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
            levels = xp.astype(sweep.levels, start.dtype)
            levels = sigmoid(xp, levels) if self.from_logits and self.bins is None else levels
            curves[str(index)] = {**points, "thresholds": xp.concat([start + xp.inf, levels])}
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


@however_sharded
def average_precision(
    pred: Array,
    target: Array,
    *,
    num_classes: int | None = None,
    average: str | None = "macro",
    from_logits: bool = _AS_THEY_ARE,
) -> Array:
    """`AveragePrecision` of one whole set of samples.

    Args:
        pred: Scores of shape (..., C), or 1-d without `num_classes`.
        target: Multi-hot or integer labels.
        num_classes: The number of classes or labels. Without it, the problem is binary.
        average: "macro", "micro", "weighted", or None for each class.
        from_logits: Whether to rank by the softmax, or for binary and multi-hot the sigmoid.

    Returns:
        A scalar array, or with `average=None` a value for each class.
    """
    metric = AveragePrecision(num_classes=num_classes, average=average, from_logits=from_logits)
    return _at_once(metric, pred, target)


@args_from(average_precision)
@however_sharded
def auroc(
    pred: Array,
    target: Array,
    *,
    num_classes: int | None = None,
    average: str | None = "macro",
    from_logits: bool = _AS_THEY_ARE,
) -> Array:
    """`AUROC` of one whole set of samples.

    Returns:
        A scalar array, or with `average=None` a value for each class.
    """
    metric = AUROC(num_classes=num_classes, average=average, from_logits=from_logits)
    return _at_once(metric, pred, target)


def _at_once(metric: _Area, pred: Array, target: Array) -> Array:
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    if ops.is_traced(pred) or ops.is_traced(target):
        metric = dataclasses.replace(metric, capacity=math.prod(pred.shape[:-1] or pred.shape))
    return metric.compute(metric.update(metric.init(pred), pred, target))
