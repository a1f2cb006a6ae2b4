"""Metrics of predicted against true classes, for classification and segmentation.

Without `threshold` the problem is multiclass: `pred` is scores `(..., C)` or integer labels. With
it, each score is a decision of its own: multilabel over `num_classes`, or binary without them.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from xutils._engine import Batch, alike, built_in, shared
from xutils._util import InputError, positive_number, whole_number
from xutils.backend import Array, Kernels, warn
from xutils.metrics import kinds
from xutils.metrics._averages import MACRO, averaged, check_average, checked_classes, of_classes
from xutils.metrics._labels import (
    LabelMetric,
    Labels,
    check_threshold,
    is_column,
    need_several_classes,
    top_class,
)


@dataclass(frozen=True)
class Decisions(LabelMetric):
    """Gathers a matrix of true against predicted classes, or a 2 x 2 one for each decision.

    Args:
        num_classes: The number of classes, or with `threshold` of labels; None if binary.
        threshold: Makes each score a decision of its own (binary or multilabel), positive above it.
    """

    num_classes: int | None = None
    _: KW_ONLY
    threshold: float | None = None

    _only_counts = True

    def check_options(self) -> None:
        check_threshold(self.threshold)
        if self.threshold is None and self.num_classes in (None, 1):
            raise InputError("pass num_classes= of 2 or more, or for a binary problem threshold=")
        whole_number("num_classes", self.num_classes, optional=True)

    def faults(self) -> Mapping[str, str | None]:
        return {**super().faults(), "nan_scores": None}

    def fields(self) -> Mapping[str, kinds.Kind]:
        size = self._size
        return {"matrix": kinds.Counts((size, size) if self.threshold is None else (size, 2, 2))}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Array]:
        if self.threshold is None:
            return {"matrix": _matrix_cells(batch, *self._classes(batch, pred, target), self._size)}
        is_nan, positive, truth = self._labels(batch).decisions(
            pred, target, self.threshold, self.num_classes
        )
        batch.reject("nan_scores", is_nan)
        if self.num_classes and (positive.ndim < 2 or positive.shape[-1] != self.num_classes):
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but multilabel scores have num_classes="
                f"{self.num_classes} on axis {self.class_axis}; for binary, leave num_classes out"
            )
        return {"matrix": _decision_cells(batch, positive, truth, self.num_classes)}

    @property
    def _size(self) -> int:
        return self.num_classes or 1

    def _classes(self, batch: Batch, pred: Array, target: Array) -> tuple[Array, Array]:
        """The predicted and the true class of each sample."""
        labels = self._labels(batch)
        if alike(pred.shape, target.shape) and self._holds_labels(labels, pred):
            return labels.predicted_and_true(pred, target, self._size)
        need_several_classes(pred, target, self.class_axis)
        scores, true = labels.scores_and_indices(pred, target, self._size)
        predicted, _, is_nan = top_class(batch, scores)
        batch.reject("nan_scores", is_nan)
        return predicted, true

    def _holds_labels(self, labels: Labels, pred: Array) -> bool:
        """Of inputs that are shaped alike, and so are both labels, or scores and one-hot rows."""
        if pred.ndim == 0 or is_column(pred):
            return True
        if labels.ops.kind(pred) == "float":
            return False
        if labels.classes_last(pred).shape[-1] == self._size:
            raise InputError(
                f"pred and target are integers of shape {tuple(pred.shape)}, which could be "
                "one-hot or labels: for the first pass threshold=0.5, for labels flatten both"
            )
        for axis in range(1, pred.ndim - 1):
            if pred.shape[axis] == self._size:
                message = (
                    f"axis {axis} of pred and target is as long as num_classes, so they could be "
                    "one-hot masks or maps of labels. They are read as labels: state "
                    f"class_axis=-1, or for one-hot masks pass class_axis={axis}, threshold=0.5"
                )
                labels.batch.doubts.append(("class_axis", message))
        return True


@shared
def _matrix_cells(ops: Kernels, predicted: Array, true: Array, size: int) -> Array:
    xp = ops.xp  # label maps are large, and narrower temporaries are quicker
    return xp.astype(true, xp.int32) * size + xp.astype(predicted, xp.int32)


@shared
def _decision_cells(ops: Kernels, positive: Array, truth: Array, labels: int | None) -> Array:
    index = ops.index_dtype(truth)
    cells = 2 * ops.xp.astype(truth, index) + ops.xp.astype(positive, index)
    return cells if labels is None else 4 * ops.last_axis_index(cells) + cells


@shared
def _hit_cells(ops: Kernels, predicted: Array, true: Array) -> Array:
    return 2 * true + ops.xp.astype(predicted == true, true.dtype)


@built_in("confusion_matrix")
@dataclass(frozen=True)
class ConfusionMatrix(Decisions):
    """Counts with true classes in rows: (C, C), or (2, 2) if binary, or (C, 2, 2) if multilabel.

    Outside a trace they are integers, unless weights made fractions.
    """

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp = ops.xp
        matrix = totals["matrix"][0, ...] if self.num_classes is None else totals["matrix"]
        if ops.is_traced(matrix) or xp.any(matrix != xp.round(matrix)):
            return matrix
        return xp.astype(matrix, xp.int64)


class Tally(NamedTuple):
    """True and false positives and negatives, each with one entry a class."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array


@dataclass(frozen=True)
class Tallied(Decisions):
    """Gathers only what a `Tally` needs: a few numbers a class, and no whole matrix.

    Args:
        average: "macro", "micro", "weighted", or None for each class.
        classes: The classes that are averaged or listed; by default all. Every sample still counts.
    """

    average: str | None = MACRO
    _: KW_ONLY
    classes: tuple[int, ...] | None = None

    def check_options(self) -> None:
        super().check_options()
        check_average(self.average)
        object.__setattr__(self, "classes", checked_classes(self.classes, self.num_classes))
        self._doubt_the_average()

    def _doubt_the_average(self) -> None:
        if self.num_classes is None and "average" not in self._unstated:
            warn(
                f"{type(self).__name__}: a binary problem has one score, that of the positive "
                "class, so leave out average. To average over both classes, pass num_classes=2 in "
                "place of threshold, and predicted labels"
            )

    @property
    def _keeps_the_matrix(self) -> bool:
        return self.threshold is not None

    def fields(self) -> Mapping[str, kinds.Kind]:
        if self._keeps_the_matrix:
            return super().fields()
        return {"true": kinds.Counts((self._size, 2)), "predicted": kinds.Counts((self._size,))}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Array]:
        if self._keeps_the_matrix:
            return super().measure(batch, pred, target)
        predicted, true = self._classes(batch, pred, target)
        return {"true": _hit_cells(batch, predicted, true), "predicted": predicted}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, tally = ops.xp, self._tally(ops, totals)
        if self.threshold is None and self.ignore_index is not None:
            counted = ops.arange(self._size, tally.tp) != self.ignore_index
            tally = Tally(*[xp.where(counted, count, 0.0) for count in tally])
        tally = Tally(*[of_classes(ops, count, self.classes) for count in tally])
        if self.average == "micro":
            tally = Tally(*[xp.sum(count, keepdims=True) for count in tally])
        average = "macro" if self.num_classes is None else self.average
        return averaged(
            xp, self._score(xp, tally), self._defined(tally), tally.tp + tally.fn, average
        )

    def _score(self, xp: Any, tally: Tally) -> Array:
        raise NotImplementedError

    def _defined(self, tally: Tally) -> Array:
        """A class that is neither present nor predicted has no score."""
        return tally.tp + tally.fp + tally.fn > 0

    def _tally(self, ops: Kernels, totals: Mapping[str, Any]) -> Tally:
        if self.threshold is not None:
            matrix = totals["matrix"]
            return Tally(matrix[:, 1, 1], matrix[:, 0, 1], matrix[:, 1, 0], matrix[:, 0, 0])
        fn, tp = totals["true"][:, 0], totals["true"][:, 1]
        fp = totals["predicted"] - tp
        return Tally(tp, fp, fn, ops.xp.sum(totals["predicted"]) - (tp + fp + fn))


def ratio(xp: Any, part: Array, whole: Array) -> Array:
    """0 where `whole` is, as in scikit-learn: a class that is never predicted gets no credit."""
    return part / xp.where(whole > 0, whole, 1.0)


@built_in("precision")
@dataclass(frozen=True)
class Precision(Tallied):
    """TP / (TP + FP)."""

    def _score(self, xp: Any, tally: Tally) -> Array:
        return ratio(xp, tally.tp, tally.tp + tally.fp)


@built_in("recall")
@dataclass(frozen=True)
class Recall(Tallied):
    """TP / (TP + FN)."""

    def _score(self, xp: Any, tally: Tally) -> Array:
        return ratio(xp, tally.tp, tally.tp + tally.fn)


@built_in("specificity")
@dataclass(frozen=True)
class Specificity(Tallied):
    """TN / (TN + FP)."""

    def _score(self, xp: Any, tally: Tally) -> Array:
        return ratio(xp, tally.tn, tally.tn + tally.fp)

    def _defined(self, tally: Tally) -> Array:
        has_negatives = tally.tn + tally.fp > 0
        return has_negatives & super()._defined(tally) if self.threshold is None else has_negatives


def _f_score(xp: Any, tally: Tally, beta: float) -> Array:
    hits = (1 + beta**2) * tally.tp
    return ratio(xp, hits, hits + beta**2 * tally.fn + tally.fp)


@built_in("f1")
@dataclass(frozen=True)
class F1(Tallied):
    """The harmonic mean of precision and recall.

    A class that is neither present nor predicted is NaN, and is left out of the average.

    >>> metric = F1(num_classes=3, average=None)
    >>> metric.compute(metric.update(metric.init(), [0, 1], [0, 1])).tolist()
    [1.0, 1.0, nan]
    """

    def _score(self, xp: Any, tally: Tally) -> Array:
        return _f_score(xp, tally, beta=1)


@built_in("fbeta")
@dataclass(frozen=True)
class FBeta(Tallied):
    """The weighted harmonic mean of precision and recall.

    Args:
        beta: How many times as much recall counts as precision.
    """

    _: KW_ONLY
    beta: float

    def check_options(self) -> None:
        super().check_options()
        positive_number("beta", self.beta)

    def _score(self, xp: Any, tally: Tally) -> Array:
        return _f_score(xp, tally, self.beta)


@built_in("iou")
@dataclass(frozen=True)
class IoU(Tallied):
    """Intersection over union of label maps of any rank, over all their pixels together."""

    def _score(self, xp: Any, tally: Tally) -> Array:
        return ratio(xp, tally.tp, tally.tp + tally.fp + tally.fn)


@built_in("dice")
@dataclass(frozen=True)
class Dice(F1):
    """The Dice coefficient of label maps of any rank, over all their pixels together: their F1."""
