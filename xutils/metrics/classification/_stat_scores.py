"""From scores and labels to counts of right and wrong decisions."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, NamedTuple

from xutils._engine import READ_AS, Batch, StringReader, negated, plan_of, shapes_match, shared
from xutils._util import InputError, whole_number
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.averages import average_scores, check_average, select_classes
from xutils.metrics._common.bounds import FRACTION, ResultBounds
from xutils.metrics._common.class_names import ClassNames, by_name, check_as_keys
from xutils.metrics._common.labels import (
    LabelReader,
    check_threshold,
    confusion_cells,
    is_column,
    may_be_fractions,
    need_several_classes,
    top_class,
)
from xutils.metrics.classification._named import (
    Named,
    chosen_classes,
    indices_of,
    number_of_classes,
)


@dataclass(frozen=True)
class Decisions(Named):
    """Gathers a matrix of true against predicted classes, or a 2 x 2 one for each decision.

    Args:
        num_classes: The number of classes, or with `threshold` of labels; None if binary.
        threshold: Makes each score a decision of its own (binary or multilabel), positive above it.
    """

    num_classes: int | None = None
    _: KW_ONLY
    threshold: float | None = None

    def check_options(self) -> None:
        super().check_options()
        check_threshold(self.threshold)
        size = number_of_classes(self.names, self.num_classes, self.threshold is not None)
        object.__setattr__(self, "num_classes", size)
        if self.threshold is None and self.num_classes in (None, 1):
            raise InputError(
                "pass num_classes= of 2 or more, or for a binary problem threshold=. For labels "
                "that are strings, pass names="
            )
        whole_number("num_classes", self.num_classes, optional=True)

    def faults(self) -> Mapping[str, str | None]:
        bad_labels = super().faults()["bad_labels"]
        if self.threshold is None and self.names is None:
            bad_labels = (
                f"{bad_labels}. A predicted label must be a class too: so that no answer, such as "
                f"-1, counts as a miss, give it the label {self._size}, pass num_classes="
                f"{self._size + 1}, and for an average classes=range({self._size})"
            )
        return {"bad_labels": bad_labels, "nan_scores": None}

    def fields(self) -> Mapping[str, kinds.Kind]:
        size = self._size
        return {"matrix": kinds.Counts((size, size) if self.threshold is None else (size, 2, 2))}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Array]:
        if self.threshold is None:
            return {
                "matrix": confusion_cells(batch, *self._classes(batch, pred, target), self._size)
            }
        labels = self._labels(batch)
        is_nan, positive, truth = labels.decisions(pred, target, self.threshold, self.num_classes)
        batch.reject("nan_scores", is_nan)
        if self.names and not (self.num_classes or batch.strings) and _has_two_columns(positive):
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, and two names with threshold= are the "
                "classes of a binary problem: flatten pred and target, or if the names are the "
                "columns of a multilabel problem, pass num_classes=2"
            )
        if self.num_classes and (positive.ndim < 2 or positive.shape[-1] != self.num_classes):
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but multilabel scores have num_classes="
                f"{self.num_classes} on axis {labels.class_axis}; for binary, leave num_classes out"
            )
        return {"matrix": _decision_cells(batch, positive, truth, self.num_classes)}

    def _string_reader(self) -> StringReader:
        return ClassNames(self.names or (), takes_predicted_labels=True)

    def _can_concatenate(self, ops: Kernels, first: Array) -> bool:
        return super()._can_concatenate(ops, first) and not may_be_fractions(
            ops, first, self.threshold
        )

    @property
    def _size(self) -> int:
        return self.num_classes or 1

    def _classes(self, batch: Batch, pred: Array, target: Array) -> tuple[Array, Array]:
        """The predicted and the true class of each sample."""
        labels = self._labels(batch)
        if shapes_match(pred.shape, target.shape) and self._holds_labels(labels, pred):
            return labels.predicted_and_true(pred, target, self._size)
        need_several_classes(pred, target, labels.class_axis)
        scores, true = labels.scores_and_indices(pred, target, self._size)
        predicted, _, has_answer = top_class(batch, scores)
        batch.reject("nan_scores", negated(batch, has_answer))
        return predicted, true

    def _holds_labels(self, labels: LabelReader, pred: Array) -> bool:
        """Of inputs that are shaped alike, and so are both labels, or scores and one-hot rows."""
        if pred.ndim == 0 or is_column(pred):
            return True
        if labels.ops.kind(pred) == "float":
            return False
        if labels.batch.strings:
            return True
        if labels.classes_last(pred).shape[-1] == self._size:
            raise InputError(
                f"pred and target are integers of shape {tuple(pred.shape)}, which could be "
                "one-hot or labels: for the first pass threshold=0.5, for labels flatten both"
            )
        labels.vote_on_layout(pred, self._size in tuple(pred.shape[1:-1]))
        return True


def _has_two_columns(array: Array) -> bool:
    return bool(array.ndim > 1 and array.shape[-1] == 2)


@shared
def _decision_cells(ops: Kernels, positive: Array, truth: Array, labels: int | None) -> Array:
    index = ops.index_dtype(truth)
    cells = 2 * ops.xp.astype(truth, index) + ops.xp.astype(positive, index)
    return cells if labels is None else 4 * ops.last_axis_index(cells) + cells


@shared
def _hit_cells(ops: Kernels, predicted: Array, true: Array) -> Array:
    return 2 * true + ops.xp.astype(predicted == true, true.dtype)


UNSEEN = 2
"""The other outcomes that a class with only hits, or only misses, is given in a strict average."""


class StatScores(NamedTuple):
    """True and false positives and negatives, each with one entry a class."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array


@dataclass(frozen=True)
class Tallying(Decisions):
    """Gathers only what a `StatScores` needs: a few numbers a class, and no whole matrix.

    Args:
        classes: The classes that are averaged or listed; by default all. Every sample still counts.
    """

    _: KW_ONLY
    classes: tuple[int | str, ...] | None = None

    def check_options(self) -> None:
        super().check_options()
        classes = chosen_classes(self.classes, self.num_classes, self.names)
        object.__setattr__(self, "classes", classes)
        check_as_keys(self._listed_names or ())

    @property
    def _lists_classes(self) -> bool:
        """Whether the result has an entry for each class."""
        return False

    @property
    def _listed_names(self) -> tuple[Any, ...] | None:
        return self.classes or self.names if self.names and self._lists_classes else None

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

    def _tally(self, ops: Kernels, totals: Mapping[str, Any]) -> StatScores:
        if self.threshold is not None:
            matrix = totals["matrix"]
            return StatScores(
                matrix[..., 1, 1], matrix[..., 0, 1], matrix[..., 1, 0], matrix[..., 0, 0]
            )
        fn, tp = totals["true"][..., 0], totals["true"][..., 1]
        fp, total = totals["predicted"] - tp, ops.xp.sum(totals["predicted"], axis=-1)
        return StatScores(tp, fp, fn, total[..., None] - (tp + fp + fn))

    def _chosen(self, ops: Kernels, tally: StatScores) -> StatScores:
        """Of the `classes`, with nothing for one that is ignored."""
        if self.threshold is None and self.ignore_index is not None:
            counted = ops.last_axis_index(tally.tp) != plan_of(self).inputs.ignored_label
            tally = StatScores(*[ops.xp.where(counted, count, 0.0) for count in tally])
        classes = indices_of(self.classes, self.names)
        return StatScores(*[select_classes(ops, count, classes, axis=-1) for count in tally])


@dataclass(frozen=True)
class Tallied(Tallying):
    """A score of each class's `StatScores`, and an average of those.

    Args:
        average: "macro", "micro", "weighted", or None for each class. "auto" is "macro", and for a
            binary problem, which takes no other, the score of the positive class.
    """

    average: str | None = field(default="auto", metadata={READ_AS: "macro"})

    _is_strict = False
    _are_binary_scores_equal: ClassVar[bool] = False
    """Whether both classes of a binary problem have the same score, under any average."""

    @property
    def result_bounds(self) -> ResultBounds:
        return FRACTION

    def check_options(self) -> None:
        super().check_options()
        if self._takes_an_average:
            object.__setattr__(self, "average", "macro" if self.average == "auto" else self.average)
            check_average(self.average)
        elif self.average != "auto":
            raise InputError(
                "a binary problem has one score, that of the positive class, so leave out average. "
                "To average over both classes, pass num_classes=2 in place of threshold, and "
                "predicted labels"
            )

    @property
    def _takes_an_average(self) -> bool:
        return self.num_classes is not None or self._are_binary_scores_equal

    @property
    def _lists_classes(self) -> bool:
        return self.average is None and self.num_classes is not None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A binary metric that a release pickled has an average, which it never used.
        is_unused = state["num_classes"] is None and not self._are_binary_scores_equal
        super().__setstate__({**state, "average": "auto"} if is_unused else state)

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        xp, tally = ops.xp, self._chosen(ops, self._tally(ops, totals))
        tally = self._pooled(xp, tally)
        scores = self._score(xp, tally)
        if self._is_strict and self.num_classes and self.average in ("macro", "weighted"):
            tp, fp, fn, tn = tally
            worse = self._score(xp, StatScores(tp, fp + UNSEEN, fn + UNSEEN, tn))
            better = self._score(xp, StatScores(tp + UNSEEN, fp, fn, tn + UNSEEN))
            scores = xp.where(scores == 1, worse, xp.where(scores == 0, better, scores))
        return by_name(self._averaged(xp, tally, scores, self._defined(tally)), self._listed_names)

    def _pooled(self, xp: Any, tally: StatScores) -> StatScores:
        if self.average != "micro":
            return tally
        return StatScores(*[xp.sum(count, axis=-1, keepdims=True) for count in tally])

    def _averaged(self, xp: Any, tally: StatScores, scores: Array, defined: Array) -> Array:
        average = "macro" if self.num_classes is None else self.average
        return average_scores(xp, scores, defined, tally.tp + tally.fn, average)

    def _score(self, xp: Any, tally: StatScores) -> Array:
        raise NotImplementedError

    def _defined(self, tally: StatScores) -> Array:
        """A class that is neither present nor predicted has no score."""
        return tally.tp + tally.fp + tally.fn > 0
