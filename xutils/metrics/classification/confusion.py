"""The raw counts of predicted against true classes."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from xutils._engine import built_in
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.class_names import by_name, check_as_keys
from xutils.metrics.classification._base import checked_class_subset
from xutils.metrics.classification._confusion_metric import ConfusionMetric
from xutils.metrics.classification._stat_scores import ConfusionCounter, StatScores


@built_in("confusion_matrix")
class ConfusionMatrix(ConfusionMetric):
    """The confusion matrix, with the true classes in rows.

    `matrix[i, j]` is the number of samples of class `i` that are predicted as class `j`.

    The shape is `(C, C)`, or `(2, 2)` for a binary problem, or `(C, 2, 2)` for a multilabel
    problem. With `names`, the result is still an array, in the order of the names.

    The counts are integers, unless weights make them fractional or `compute` is being compiled.

    Reference: scikit-learn's `confusion_matrix` and `multilabel_confusion_matrix`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"matrix": M.ConfusionMatrix(2)})
    >>> evaluator.update([0, 1, 1, 1], [0, 0, 1, 1])
    >>> evaluator.compute()["matrix"].tolist()
    [[1, 1], [0, 2]]
    """

    result_bounds = NOT_NEGATIVE

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return _as_counts(ops, totals["matrix"], self.num_classes)

    def _counter(self) -> ConfusionCounter:
        return ConfusionCounter(self.num_classes, self.threshold, keeps_matrix=True)


@built_in("confusion_counts")
class ConfusionCounts(ConfusionMetric):
    """The true and false positives and negatives of each class.

        tp = count(predicted and true)          fp = count(predicted and not true)
        fn = count(true and not predicted)      tn = count(neither)

    The counts are integers, unless weights make them fractional or `compute` is being compiled.

    Reference: scikit-learn's `multilabel_confusion_matrix`.

    Args:
        classes: The classes to list; by default all. Samples of other classes still count.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"counts": M.ConfusionCounts(threshold=0.5)})
    >>> evaluator.update([0.9, 0.8, 0.7, 0.1], [1, 1, 0, 0])
    >>> evaluator.compute()
    {'counts/tp': 2, 'counts/fp': 1, 'counts/fn': 0, 'counts/tn': 1}
    """

    classes: tuple[int | str, ...] | None = field(default=None, kw_only=True)

    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        classes = checked_class_subset(self.classes, self.num_classes, self.names)
        object.__setattr__(self, "classes", classes)
        check_as_keys(self._result_names or ())

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        stacked = ops.xp.stack(list(self._stat_scores(ops, totals, self.classes)), axis=-1)
        counts = ops.xp.unstack(_as_counts(ops, stacked, self.num_classes), axis=-1)
        return by_name(dict(zip(StatScores._fields, counts, strict=True)), self._result_names)

    @property
    def _result_names(self) -> tuple[Any, ...] | None:
        return self.classes or self.names if self.names and self.num_classes else None


def _as_counts(ops: Kernels, per_class: Array, num_classes: int | None) -> Array:
    """Drop the class axis of a binary problem, and convert whole counts to integers."""
    xp, counts = ops.xp, per_class[0, ...] if num_classes is None else per_class
    if ops.is_traced(counts) or xp.any(counts != xp.round(counts)):
        return counts
    return xp.astype(counts, xp.int64)
