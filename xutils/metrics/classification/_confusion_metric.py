"""The bases of the metrics that are computed from counts of predicted against true classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from xutils._engine import READ_AS, Batch, StringReader, plan_of
from xutils._util import InputError, check_integer
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.averages import average_scores, check_average, select_classes
from xutils.metrics._common.bounds import FRACTION
from xutils.metrics._common.class_names import ClassNames, by_name, check_as_keys
from xutils.metrics._common.labels import bad_labels, check_threshold
from xutils.metrics.classification._base import (
    ClassificationMetric,
    checked_class_subset,
    class_indices,
    infer_num_classes,
)
from xutils.metrics.classification._stat_scores import ConfusionCounter, StatScores

PSEUDOCOUNT = 2
"""A class with only hits or only misses never varies in a bootstrap. A strict average therefore
adds this many samples of the other outcome to such a class."""


@dataclass(frozen=True)
class ConfusionMetric(ClassificationMetric):
    """The base of metrics whose state a `ConfusionCounter` keeps.

    Args:
        num_classes: The number of classes, or with `threshold` the number of labels. Leave it out
            for a binary problem.
        threshold: For binary and multilabel problems: a score above it is a positive prediction.
            Use 0.5 for probabilities and 0.0 for logits. Without it, `pred` is multiclass scores
            `(..., C)` or predicted labels. Labels are whole numbers of any dtype, but a map of
            predicted labels must have an integer dtype.
    """

    num_classes: int | None = None
    threshold: float | None = field(default=None, kw_only=True)

    def check_options(self) -> None:
        super().check_options()
        check_threshold(self.threshold)
        size = infer_num_classes(self.names, self.num_classes, self.threshold is not None)
        object.__setattr__(self, "num_classes", size)
        if self.threshold is None and self.num_classes in (None, 1):
            raise InputError(
                "the number of classes is missing: pass num_classes= of 2 or more, names= for "
                "string labels, or threshold= for a binary problem"
            )
        check_integer("num_classes", self.num_classes, optional=True)

    def faults(self) -> Mapping[str, str | None]:
        if self.threshold is not None:
            return {**bad_labels("0 or 1"), "nan_scores": None}
        size = self._counter().size
        valid = f"a class index from 0 to {size - 1} or one-hot, unless you pass threshold="
        no_answer = (
            f". To count a prediction such as -1 as a miss, give it the label {size}, pass "
            f"num_classes={size + 1}, and for an average classes=range({size})"
        )
        return {**bad_labels(valid, "" if self.names else no_answer), "nan_scores": None}

    def fields(self) -> Mapping[str, kinds.Kind]:
        return self._counter().fields()

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        return self._counter().measure(self._label_reader(batch), pred, target)

    def _counter(self) -> ConfusionCounter:
        return ConfusionCounter(self.num_classes, self.threshold, keeps_matrix=False)

    def _stat_scores(self, ops: Kernels, totals: Mapping[str, Any], classes: Any) -> StatScores:
        """Read the counts of the selected `classes`. The class of `ignore_index` gets zeros."""
        stats = self._counter().stat_scores(ops, totals)
        if self.threshold is None and self.ignore_index is not None:
            counted = ops.last_axis_index(stats.tp) != plan_of(self).inputs.ignored_label
            stats = StatScores(*[ops.xp.where(counted, count, 0.0) for count in stats])
        indices = class_indices(classes, self.names)
        return StatScores(*[select_classes(ops, count, indices, axis=-1) for count in stats])

    def _string_reader(self) -> StringReader:
        return ClassNames(self.names or (), takes_predicted_labels=True)


@dataclass(frozen=True)
class AveragedScore(ConfusionMetric):
    """The base of metrics that score each class and average the scores. Define `_score`.

    Args:
        average: "macro", "micro", "weighted", or None for one score per class. The default, "auto",
            means "macro". A binary problem takes no average, and scores the positive class.
        classes: The classes to average or list, by index or name; by default all. Samples of other
            classes still count, for example as false positives. If `ignore_index` is one of the
            classes, that class is left out too.
    """

    classes: tuple[int | str, ...] | None = field(default=None, kw_only=True)
    average: str | None = field(default="auto", metadata={READ_AS: "macro"})

    higher_is_better = True
    result_bounds = FRACTION
    _is_strict = False
    _are_binary_scores_equal: ClassVar[bool] = False
    """Whether both classes of a binary problem have the same score, so any average is allowed."""

    def check_options(self) -> None:
        super().check_options()
        classes = checked_class_subset(self.classes, self.num_classes, self.names)
        object.__setattr__(self, "classes", classes)
        check_as_keys(self._result_names or ())
        if self.num_classes is not None or self._are_binary_scores_equal:
            object.__setattr__(self, "average", "macro" if self.average == "auto" else self.average)
            check_average(self.average)
        elif self.average != "auto":
            raise InputError(
                "a binary problem scores only the positive class, so leave out average. To average "
                "over both classes, pass num_classes=2 in place of threshold, and predicted labels"
            )

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        xp, stats = ops.xp, self._stats_to_score(ops, totals)
        scores = self._score(xp, stats)
        if self._is_strict and self.num_classes and self.average in ("macro", "weighted"):
            tp, fp, fn, tn = stats
            worse = self._score(xp, StatScores(tp, fp + PSEUDOCOUNT, fn + PSEUDOCOUNT, tn))
            better = self._score(xp, StatScores(tp + PSEUDOCOUNT, fp, fn, tn + PSEUDOCOUNT))
            scores = xp.where(scores == 1, worse, xp.where(scores == 0, better, scores))
        return by_name(self._averaged(xp, stats, scores, self._defined(stats)), self._result_names)

    def _score(self, xp: Any, stats: StatScores) -> Array:
        """Return the score of each class."""
        raise NotImplementedError

    def _defined(self, stats: StatScores) -> Array:
        """Return which classes have a score: by default, those that are present or predicted."""
        return stats.tp + stats.fp + stats.fn > 0

    def _stats_to_score(self, ops: Kernels, totals: Mapping[str, Any]) -> StatScores:
        """Read the counts of the selected classes, summed into one class for a micro average."""
        stats = self._stat_scores(ops, totals, self.classes)
        if self.average != "micro":
            return stats
        return StatScores(*[ops.xp.sum(count, axis=-1, keepdims=True) for count in stats])

    def _averaged(self, xp: Any, stats: StatScores, scores: Array, defined: Array) -> Array:
        average = "macro" if self.num_classes is None else self.average
        return average_scores(xp, scores, defined, stats.tp + stats.fn, average)

    @property
    def _lists_classes(self) -> bool:
        return self.average is None and self.num_classes is not None

    @property
    def _result_names(self) -> tuple[Any, ...] | None:
        """The keys of the result, if it is a dict by class name."""
        return self.classes or self.names if self.names and self._lists_classes else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Released versions pickled binary metrics with an average, which they never used.
        is_unused = state["num_classes"] is None and not self._are_binary_scores_equal
        super().__setstate__({**state, "average": "auto"} if is_unused else state)
