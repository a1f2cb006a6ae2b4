"""Counting true and false positives and negatives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from xutils._engine import negated, shapes_match, shared
from xutils._util import InputError
from xutils.backend import Array, Kernels, Parts
from xutils.metrics import kinds
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.labels import (
    LabelReader,
    check_several_classes,
    confusion_cells,
    is_column,
    top_class,
)


class StatScores(NamedTuple):
    """The counts of true and false positives and negatives, with the classes on the last axis."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array


def f_score(xp: Any, stats: StatScores, beta: float) -> Array:
    hits = (1 + beta**2) * stats.tp
    return safe_divide(xp, hits, hits + beta**2 * stats.fn + stats.fp)


class ConfusionCounter:
    """Declares a metric's count fields, measures batches into them, and reads them back.

    With a threshold, the field "matrix" holds a 2 x 2 matrix for each label. Without a threshold,
    it holds the C x C confusion matrix if `keeps_matrix`. Otherwise the state grows only linearly
    with C: "true" counts the misses and hits of each class, and "predicted" its predictions.
    """

    def __init__(self, num_classes: int | None, threshold: float | None, keeps_matrix: bool):
        self.num_classes, self.size, self.threshold = num_classes, num_classes or 1, threshold
        self.keeps_matrix = keeps_matrix

    def fields(self) -> Mapping[str, kinds.Kind]:
        if self.threshold is not None:
            return {"matrix": kinds.Counts((self.size, 2, 2))}
        if self.keeps_matrix:
            return {"matrix": kinds.Counts((self.size, self.size))}
        return {"true": kinds.Counts((self.size, 2)), "predicted": kinds.Counts((self.size,))}

    def measure(self, labels: LabelReader, pred: Array, target: Array) -> Mapping[str, Array]:
        """Return, for each field, the flat index of the cell that each sample adds to."""
        if self.threshold is not None:
            return {"matrix": self._thresholded(labels, pred, target, self.threshold)}
        predicted, true = self._predicted_and_true(labels, pred, target)
        if self.keeps_matrix:
            return {"matrix": confusion_cells(labels.batch, predicted, true, self.size)}
        return {"true": _hit_cells(labels.batch, predicted, true), "predicted": predicted}

    def stat_scores(self, ops: Kernels, totals: Mapping[str, Any]) -> StatScores:
        """Read the counts of every class. A metric that `keeps_matrix` reads the matrix itself."""
        if self.threshold is not None:
            cells = totals["matrix"]
            return StatScores(*[cells[..., i, j] for i, j in ((1, 1), (0, 1), (1, 0), (0, 0))])
        fn, tp = totals["true"][..., 0], totals["true"][..., 1]
        fp, total = totals["predicted"] - tp, ops.xp.sum(totals["predicted"], axis=-1)
        return StatScores(tp, fp, fn, total[..., None] - (tp + fp + fn))

    def _thresholded(self, labels: LabelReader, pred: Array, target: Array, cut: float) -> Array:
        batch = labels.batch
        is_nan, positive, truth = labels.thresholded(pred, target, cut, self.num_classes)
        batch.reject("nan_scores", is_nan)
        columns = positive.shape[-1] if positive.ndim > 1 else None
        if labels.num_names and not (self.num_classes or batch.strings) and columns == 2:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, and two names with threshold= are the "
                "classes of a binary problem: flatten pred and target, or if the names are the "
                "columns of a multilabel problem, pass num_classes=2"
            )
        if self.num_classes and columns != self.num_classes:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but with threshold= multilabel scores need "
                f"num_classes={self.num_classes} entries on axis {labels.class_axis}: for a binary "
                "problem, leave num_classes out"
            )
        return _binary_cells(batch, positive, truth, self.num_classes)

    def _predicted_and_true(self, labels: LabelReader, pred: Array, target: Array) -> Parts:
        if shapes_match(pred.shape, target.shape) and self._holds_labels(labels, pred):
            return labels.predicted_and_true(pred, target, self.size)
        check_several_classes(pred, target, labels.class_axis)
        scores, true = labels.scores_and_indices(pred, target, self.size)
        predicted, _, has_answer = top_class(labels.batch, scores)
        labels.batch.reject("nan_scores", negated(labels.batch, has_answer))
        return predicted, true

    def _holds_labels(self, labels: LabelReader, pred: Array) -> bool:
        """Whether a `pred` in the shape of `target` holds labels, not scores for one-hot rows."""
        if pred.ndim == 0 or is_column(pred):
            return True
        if labels.ops.kind(pred) == "float":
            return False
        if labels.batch.strings:
            return True
        if labels.classes_last(pred).shape[-1] == self.size:
            raise InputError(
                f"pred and target are integers of shape {tuple(pred.shape)}, which could be "
                "one-hot or labels: for one-hot rows pass threshold=0.5, for labels flatten both"
            )
        labels.vote_on_layout(pred, self.size in tuple(pred.shape[1:-1]))
        return True


@shared
def _binary_cells(ops: Kernels, positive: Array, truth: Array, num_labels: int | None) -> Array:
    index = ops.index_dtype(truth)
    cells = 2 * ops.xp.astype(truth, index) + ops.xp.astype(positive, index)
    return cells if num_labels is None else 4 * ops.last_axis_index(cells) + cells


@shared
def _hit_cells(ops: Kernels, predicted: Array, true: Array) -> Array:
    return 2 * true + ops.xp.astype(predicted == true, true.dtype)
