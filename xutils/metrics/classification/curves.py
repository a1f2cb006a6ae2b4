"""The ROC and precision-recall curves, and the areas under them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xutils._engine import as_arrays, as_strings, built_in
from xutils._util import InputError, args_from
from xutils.backend import Array, Kernels, Parts, with_any_sharding
from xutils.metrics._common.averages import average_scores, check_average
from xutils.metrics._common.bounds import FRACTION
from xutils.metrics._common.class_names import by_name, check_as_keys, checked_class_names
from xutils.metrics._common.labels import LabelReader
from xutils.metrics.classification._base import checked_class_subset, class_indices
from xutils.metrics.classification._curve_points import (
    Curve,
    ThresholdCounts,
    counts_at_bins,
    counts_at_positives,
)
from xutils.metrics.classification._threshold_metric import ThresholdMetric


@dataclass(frozen=True)
class _AreaMetric(ThresholdMetric):
    """The base of areas under a curve. Define `_heights`.

    Args:
        average: "macro", "micro", "weighted", or None for one score per class.
        classes: The classes to average or list; by default all. Samples of other classes still
            count as negatives.
    """

    average: str | None = "macro"
    classes: tuple[int | str, ...] | None = field(default=None, kw_only=True)

    higher_is_better = True
    result_bounds = FRACTION

    def check_options(self) -> None:
        super().check_options()
        check_average(self.average)
        classes = checked_class_subset(self.classes, self.num_classes, self.names)
        object.__setattr__(self, "classes", classes)
        check_as_keys(self._result_names or ())

    @property
    def _may_be_binary(self) -> bool:
        return self.average == "macro" and self.classes is None

    @property
    def _result_names(self) -> tuple[Any, ...] | None:
        return self.classes or self.names if self.names and self.average is None else None

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        classes = class_indices(self.classes, self.names)
        rows = self._class_rows(ops, totals, classes, pooled=self.average == "micro")
        areas, defined, support = ops.map_blocks(_AreaMetric._areas, rows, self)
        average = "macro" if self.num_classes is None else self.average
        return by_name(average_scores(ops.xp, areas, defined, support, average), self._result_names)

    @staticmethod
    def _areas(ops: Kernels, *arguments: Any) -> tuple[Array, Array, Array]:
        """Return the area of each class in a block, whether it is defined, and its positives.

        `arguments` is a block of `_class_rows`, followed by the metric.
        """
        xp, rows = ops.xp, arguments[:-1]
        metric: _AreaMetric = arguments[-1]
        if metric.bins is None:
            counts = counts_at_positives(ops, *rows)
        else:
            counts = counts_at_bins(ops, rows[0], *metric.score_range)
        heights, defined = metric._heights(counts)
        area = xp.sum(xp.where(counts.hits != 0, counts.hits * heights, 0.0), axis=-1)
        return area / counts.positives[:, 0], defined[:, 0], counts.positives[:, 0]

    def _heights(self, counts: ThresholdCounts) -> tuple[Array, Array]:
        """Return what a positive at each threshold adds, and whether each class has an area."""
        raise NotImplementedError


@built_in("average_precision")
class AveragePrecision(_AreaMetric):
    """The area under the precision-recall curve, without interpolation.

    `AP = mean(precision at threshold s)` over the scores `s` of the positives

    `pred` is scores `(..., C)`, and `target` is multi-hot or integer labels. Without `num_classes`
    the problem is binary, and both are 1-d. A class without positives is NaN, and is left out of
    the average. Without `bins`, the metric is exact and keeps every sample.

    Reference: scikit-learn's `average_precision_score`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"ap": M.AveragePrecision()})
    >>> evaluator.update([0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0])
    >>> round(evaluator.compute()["ap"], 4)
    0.8333
    """

    def _from_second_column(self, labels: LabelReader, pred: Array, target: Array) -> Parts:
        raise InputError(
            f"pred has shape {tuple(pred.shape)}, but two names are a binary problem, with one "
            "score per sample: pass the second class's probability, pred[:, 1], or for the mean of "
            "both classes, num_classes=2"
        )

    def _heights(self, counts: ThresholdCounts) -> tuple[Array, Array]:
        return counts.tp / (counts.tp + counts.fp), counts.positives > 0


@built_in("auroc")
class AUROC(_AreaMetric):
    """The area under the ROC curve: the probability that a positive outscores a negative.

    `AUROC = P(positive score > negative score) + P(tie) / 2`

    `pred` is scores `(..., C)`, and `target` is multi-hot or integer labels. Without `num_classes`
    the problem is binary, and both are 1-d. A class that lacks positives or negatives is NaN, and
    is left out of the average. Without `bins`, the metric is exact and keeps every sample.

    Reference: Hanley and McNeil, "The meaning and use of the area under a receiver operating
    characteristic (ROC) curve", 1982.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"auroc": M.AUROC()})
    >>> evaluator.update([0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0])
    >>> evaluator.compute()
    {'auroc': 0.75}
    """

    def _heights(self, counts: ThresholdCounts) -> tuple[Array, Array]:
        beaten = 1 - (counts.fp - counts.tied / 2) / counts.negatives
        return beaten, (counts.positives > 0) & (counts.negatives > 0)


class _CurveMetric(ThresholdMetric):
    def _points(self, xp: Any, curve: Curve) -> dict[str, Array]:
        raise NotImplementedError

    @property
    def result_is_ragged(self) -> bool:
        return self.bins is None

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        curves = [self._points(ops.xp, curve) for curve in self._curves(ops, totals)]
        if self.num_classes is None:
            return curves[0]
        return dict(zip(self.names or map(str, range(len(curves))), curves, strict=True))


@built_in("precision_recall_curve")
class PrecisionRecallCurve(_CurveMetric):
    """The `precision` and `recall` at each of the descending `thresholds`.

    `precision = TP / (TP + FP)` and `recall = TP / (TP + FN)`

    A score at or above a threshold is positive. The first threshold is infinite, with precision 1.
    Inputs are as for `AveragePrecision`. With `num_classes` there is a curve for each class, under
    its name or under "0", "1", and so on.

    If `compute` is compiled, a curve without `bins` has a point for each row of the buffer, so some
    points repeat.

    Reference: scikit-learn's `precision_recall_curve`, which lists the points in reverse order.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"pr": M.PrecisionRecallCurve()})
    >>> evaluator.update([0.9, 0.1], [1, 0])
    >>> report = evaluator.compute()
    >>> report["pr/precision"].tolist(), report["pr/recall"].tolist()
    ([1.0, 1.0, 0.5], [0.0, 1.0, 1.0])
    """

    result_bounds = dict.fromkeys(("precision", "recall"), FRACTION)

    def _points(self, xp: Any, curve: Curve) -> dict[str, Array]:
        precision, recall = curve.precision(xp), curve.recall()
        return {"precision": precision, "recall": recall, "thresholds": curve.thresholds}


@built_in("roc_curve")
class ROCCurve(_CurveMetric):
    """The false and true positive rates, `fpr` and `tpr`, at the descending `thresholds`.

    `fpr = FP / (FP + TN)` and `tpr = TP / (TP + FN)`

    A score at or above a threshold is positive. The first threshold is infinite.
    Inputs are as for `AveragePrecision`. With `num_classes` there is a curve for each class, under
    its name or under "0", "1", and so on.

    If `compute` is compiled, a curve without `bins` has a point for each row of the buffer, so some
    points repeat.

    Reference: Fawcett, "An introduction to ROC analysis", 2006.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"roc": M.ROCCurve()})
    >>> evaluator.update([0.9, 0.1], [1, 0])
    >>> report = evaluator.compute()
    >>> report["roc/fpr"].tolist(), report["roc/tpr"].tolist()
    ([0.0, 0.0, 1.0], [0.0, 1.0, 1.0])
    """

    result_bounds = dict.fromkeys(("fpr", "tpr"), FRACTION)

    def _points(self, xp: Any, curve: Curve) -> dict[str, Array]:
        fpr, tpr = curve.false_positive_rate(), curve.recall()
        return {"fpr": fpr, "tpr": tpr, "thresholds": curve.thresholds}


@with_any_sharding
def average_precision(
    pred: Array,
    target: Array,
    *,
    num_classes: int | None = None,
    average: str | None = "macro",
    from_logits: bool | None = None,
    names: Sequence[str] | None = None,
) -> Any:
    """Compute `AveragePrecision` over a complete set of samples.

    `AP = mean(precision at threshold s)` over the scores `s` of the positives

    Reference: scikit-learn's `average_precision_score`.

    Args:
        pred: Scores of shape (..., C), or 1-d without `num_classes`.
        target: Multi-hot or integer labels.
        num_classes: The number of classes or labels. Without it, the problem is binary.
        average: "macro", "micro", "weighted", or None for one score per class.
        from_logits: Whether to rank by the softmax of `pred`, or for binary and multi-hot targets
            by its sigmoid. It is required for multiclass scores that are not probabilities.
        names: The class names, in the order of their scores. Labels may then be these strings.

    Returns:
        A scalar array. With `average=None`, one value per class, in a dict if there are `names`.

    >>> from xutils import metrics as M
    >>> round(float(M.average_precision([0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0])), 4)
    0.8333
    """
    options = {"num_classes": num_classes, "average": average, "from_logits": from_logits}
    return _compute_at_once(AveragePrecision, pred, target, names, options)


@args_from(average_precision)
@with_any_sharding
def auroc(
    pred: Array,
    target: Array,
    *,
    num_classes: int | None = None,
    average: str | None = "macro",
    from_logits: bool | None = None,
    names: Sequence[str] | None = None,
) -> Any:
    """Compute `AUROC` over a complete set of samples.

    `AUROC = P(positive score > negative score) + P(tie) / 2`

    Reference: scikit-learn's `roc_auc_score`.

    Returns:
        A scalar array. With `average=None`, one value per class, in a dict if there are `names`.

    >>> from xutils import metrics as M
    >>> float(M.auroc([0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0]))
    0.75
    """
    options = {"num_classes": num_classes, "average": average, "from_logits": from_logits}
    return _compute_at_once(AUROC, pred, target, names, options)


def _compute_at_once(cls: Any, pred: Array, target: Array, names: Any, options: Any) -> Any:
    """Options go by keyword, since torch 2.7's compiler misplaces a dataclass's positional ones."""
    metric = cls(names=checked_class_names(names), **options)
    if as_strings("target", target) is None:
        ops, arrays = as_arrays(pred=pred, target=target)
    else:
        ops, arrays = as_arrays(pred=pred)
    scores = arrays[0]
    if any([ops.is_traced(array) for array in arrays]):  # noqa: C419
        capacity = math.prod(scores.shape[:-1] or scores.shape)
        metric = replace(metric, capacity=capacity)
    # Pass the original `pred`, so that the metric can see whether float32 would create ties.
    return metric.compute(metric.update(metric.init(scores), pred, target))
