"""Metrics that sweep a threshold over raw scores: average precision, AUROC and their curves."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import as_arrays, as_strings, built_in
from xutils._util import InputError, args_from
from xutils.backend import Array, Kernels, with_any_sharding
from xutils.metrics._common.averages import average_scores, check_average
from xutils.metrics._common.bounds import FRACTION
from xutils.metrics._common.class_names import by_name, check_as_keys
from xutils.metrics._common.labels import LabelReader
from xutils.metrics.classification._curve_points import Curve, Sweep, sweep_bins, sweep_positives
from xutils.metrics.classification._named import chosen_classes, class_names, indices_of
from xutils.metrics.classification._threshold_metric import ThresholdMetric


@dataclass(frozen=True)
class _Area(ThresholdMetric):
    """The area under a curve.

    Args:
        average: "macro", "micro", "weighted", or None for each class.
        classes: The classes that are averaged or listed; by default all. Every sample still counts.
    """

    average: str | None = "macro"
    _: KW_ONLY
    classes: tuple[int | str, ...] | None = None

    result_bounds = FRACTION

    def check_options(self) -> None:
        super().check_options()
        check_average(self.average)
        classes = chosen_classes(self.classes, self.num_classes, self.names)
        object.__setattr__(self, "classes", classes)
        check_as_keys(self._listed_names or ())

    @property
    def _may_be_binary(self) -> bool:
        return self.average == "macro" and self.classes is None

    @property
    def _listed_names(self) -> tuple[Any, ...] | None:
        return self.classes or self.names if self.names and self.average is None else None

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        classes = indices_of(self.classes, self.names)
        rows = self._by_class(ops, totals, classes, pooled=self.average == "micro")
        areas, defined, support = ops.map_blocks(_Area._areas, rows, self)
        average = "macro" if self.num_classes is None else self.average
        return by_name(average_scores(ops.xp, areas, defined, support, average), self._listed_names)

    @staticmethod
    def _areas(ops: Kernels, *arguments: Any) -> tuple[Array, Array, Array]:
        """Of some classes' rows and then the metric: their areas, which have one, and positives."""
        xp, rows = ops.xp, arguments[:-1]
        metric: _Area = arguments[-1]
        if metric.bins is None:
            sweep = sweep_positives(ops, *rows)
        else:
            sweep = sweep_bins(ops, rows[0], *metric.score_range)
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

    def _of_second_column(
        self, labels: LabelReader, pred: Array, target: Array
    ) -> tuple[Array, Array]:
        raise InputError(
            f"pred has shape {tuple(pred.shape)}, but two names are a binary problem, with one "
            "score a sample: pass the second class's probability, pred[:, 1], or for the mean of "
            "both classes, num_classes=2"
        )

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
class _Curve(ThresholdMetric):
    result_bounds = dict.fromkeys(("precision", "recall", "fpr", "tpr"), FRACTION)

    def _points(self, xp: Any, curve: Curve) -> dict[str, Array]:
        raise NotImplementedError

    @property
    def result_is_ragged(self) -> bool:
        return self.bins is None

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        curves = [
            {**self._points(ops.xp, curve), "thresholds": curve.levels}
            for curve in self._curves(ops, totals)
        ]
        if self.num_classes is None:
            return curves[0]
        return dict(zip(self.names or map(str, range(len(curves))), curves, strict=True))


@built_in("precision_recall_curve")
@dataclass(frozen=True)
class PrecisionRecallCurve(_Curve):
    """`precision` and `recall` of the scores at or above each of the descending `thresholds`.

    The first threshold is infinite, with precision 1. Inputs and options are those of
    `AveragePrecision`; with `num_classes` there is a curve for each class, under "0", "1", ...
    or under its name.
    """

    def _points(self, xp: Any, curve: Curve) -> dict[str, Array]:
        return {"precision": curve.precision(xp), "recall": curve.recall()}


@built_in("roc_curve")
@dataclass(frozen=True)
class ROCCurve(_Curve):
    """The false and true positive rates, `fpr` and `tpr`, laid out as `PrecisionRecallCurve`."""

    def _points(self, xp: Any, curve: Curve) -> dict[str, Array]:
        return {"fpr": curve.false_positive_rate(), "tpr": curve.recall()}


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
    """`AveragePrecision` of one whole set of samples.

    Args:
        pred: Scores of shape (..., C), or 1-d without `num_classes`.
        target: Multi-hot or integer labels.
        num_classes: The number of classes or labels. Without it, the problem is binary.
        average: "macro", "micro", "weighted", or None for each class.
        from_logits: Whether to rank by the softmax, or for binary and multi-hot the sigmoid. It
            must be stated for multiclass scores that are no probabilities.
        names: The names of the classes, in the order of their scores. Labels may be those strings.

    Returns:
        A scalar array, or with `average=None` a value for each class, by name if they have names.
    """
    metric = AveragePrecision(
        num_classes=num_classes, average=average, from_logits=from_logits, names=class_names(names)
    )
    return _at_once(metric, pred, target)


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
    """`AUROC` of one whole set of samples.

    Returns:
        A scalar array, or with `average=None` a value for each class, by name if they have names.
    """
    metric = AUROC(
        num_classes=num_classes, average=average, from_logits=from_logits, names=class_names(names)
    )
    return _at_once(metric, pred, target)


def _at_once(metric: _Area, pred: Array, target: Array) -> Any:
    if as_strings("target", target) is None:
        ops, arrays = as_arrays(pred=pred, target=target)
    else:
        ops, arrays = as_arrays(pred=pred)
    scores = arrays[0]
    if any([ops.is_traced(array) for array in arrays]):  # noqa: C419
        capacity = math.prod(scores.shape[:-1] or scores.shape)
        metric = dataclasses.replace(metric, capacity=capacity)
    # The metric gets `pred` as it was given, to see whether float32 would make ties of it.
    return metric.compute(metric.update(metric.init(scores), pred, target))
