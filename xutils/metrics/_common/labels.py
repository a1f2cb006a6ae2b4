"""Reading class scores and labels, for every metric that has them."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from xutils._engine import (
    READ_AS,
    Ambiguity,
    Batch,
    InputSpec,
    Metric,
    Shape,
    as_float,
    shaped_like,
    shapes_match,
    shared,
)
from xutils._util import InputError
from xutils.backend import Array, Kernels, Parts, is_tracing
from xutils.metrics._common.class_names import ClassNames

SUM_TOLERANCE = 0.02
"""How far from 1 a row of probabilities may sum, once it is rounded to bfloat16 or for print."""

LAYOUT = "votes_layout"
_WHICH_AXIS = (
    "the shape of pred does not tell which axis has the classes: pass class_axis=-1 if it is the "
    "last, or if pred is a map of labels. For (N, C, ...) pass class_axis=1; Dice and its kin take "
    "one-hot masks of integers with threshold=0.5 too"
)


@dataclass(frozen=True)
class LabelMetric(Metric):
    """A metric of class labels.

    Args:
        ignore_index: A label whose samples are left out, such as that of padding.
        class_axis: The axis of `pred` that has a score for each class. By default the last, unless
            the shapes would fit another axis as well, which is an error.
    """

    _: KW_ONLY
    ignore_index: int | None = None
    class_axis: int | None = field(default=None, metadata={READ_AS: -1})

    def faults(self) -> Mapping[str, str | None]:
        return {
            "bad_labels": "labels are not valid: a class label is a whole number from 0 to the "
            "last class, a one-hot row has a single 1 (cross-entropy also takes probabilities), "
            "and a binary label is 0 or 1. Check that the order is (pred, target), that a binary "
            "or multilabel metric has threshold=, that scores (N, C, ...) have class_axis=1, and "
            "that ignore_index= or mask= hides any padding"
        }

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return {LAYOUT: Ambiguity(_WHICH_AXIS if self.class_axis is None else None)}

    def _input_spec(self) -> InputSpec:
        return dataclasses.replace(super()._input_spec(), ignored_label=self.ignore_index)

    def _can_concatenate(self, ops: Kernels, first: Array) -> bool:
        return self.class_axis != 0 and (first.ndim == 1 or self.class_axis != -first.ndim)

    def _labels(self, batch: Batch) -> "LabelReader":
        return LabelReader(batch, self.ignore_index, self.class_axis)


class LabelReader:
    """Turns inputs into class indices and flags, skipping the ignored and rejecting the invalid."""

    def __init__(
        self,
        batch: Batch,
        ignore_index: int | str | None,
        class_axis: int | None,
        names: ClassNames | None = None,
    ) -> None:
        if not (ignore_index is None or isinstance(ignore_index, (int, np.integer))):
            raise InputError(
                f"ignore_index must be one whole number, or one of names=, got {ignore_index!r}"
            )
        self._names = names
        self.num_names = None if names is None else len(names.names)
        self.batch, self.ops, self.xp = batch, batch.ops, batch.xp
        self.ignore_index, self._is_axis_stated = ignore_index, class_axis is not None
        self.class_axis = -1 if class_axis is None else class_axis

    # Multiclass

    def scores_and_indices(
        self, pred: Array, target: Array, num_classes: int | None = None
    ) -> tuple[Array, Array]:
        """Float scores with the classes last, and the true class of each sample."""
        scores, target = self.scores_and_target(pred, target, num_classes)
        if target.ndim == scores.ndim:
            target, is_not_one_hot = _hot_class(self.batch, target)
            self.batch.reject("bad_labels", is_not_one_hot)
            return scores, self.indices(target, scores.shape[-1])
        return scores, self.true_indices(target, scores.shape[-1])

    def scores_and_target(
        self, pred: Array, target: Array, num_classes: int | None
    ) -> tuple[Array, Array]:
        """Float scores with the classes last, and `target` in that shape or without that axis.

        Half floats stay so, since a float32 copy of a language model's logits is gigabytes.
        """
        scores = self.classes_last(pred)
        samples = scores.shape[:-1]
        is_sparse = target.shape == samples or (
            target.shape != pred.shape and shapes_match(target.shape, samples)
        )
        is_dense = not is_sparse and shapes_match(target.shape, pred.shape)
        if is_dense and "target" in self.batch.strings:
            raise InputError(
                f"target holds a string for each score of pred, of shape {tuple(pred.shape)}: give "
                "each row of scores one label, or for a multilabel problem, a 0 or 1 for each score"
            )
        num_classes = num_classes or self.num_names
        if not (is_sparse or is_dense) or num_classes not in (None, scores.shape[-1]):
            raise InputError(self._mismatch(pred, target, num_classes))
        # Sparse labels fit both readings only if every axis after the first has the same length.
        both_fit = is_dense or all(size == pred.shape[1] for size in pred.shape[2:])
        self.vote_on_layout(pred, both_fit and may_be_channels_first(pred))
        if is_dense:
            target = self.classes_last(self.beside(pred, target))
        elif target.ndim != len(samples):
            target = _reshaped(self.batch, target, tuple(samples))
        return scores if self.ops.kind(scores) == "float" else widened(self.batch, scores), target

    def indices(self, labels: Array, num_classes: int, *, fault: str = "bad_labels") -> Array:
        """`labels` as indices that are safe to use: those out of range are rejected and clipped."""
        return self._checked(fault, *_indices(self.batch, labels, num_classes, self.ignore_index))

    def true_indices(self, target: Array, num_classes: int) -> Array:
        """`indices` of the true labels, which may have been names."""
        self._check_numbers("target", target)
        return self.indices(target, num_classes)

    def predicted_and_true(
        self, pred: Array, target: Array, num_classes: int
    ) -> tuple[Array, Array]:
        """The indices for a `pred` that holds labels, as `target` does."""
        true = self.true_indices(self.beside(pred, target), num_classes)
        weighting = self.batch.weighting
        all_count = not weighting.masks and weighting.weights is None
        is_at_hand = self.ops.kind(pred) == "float" and self.ops.on_host(pred)
        if all_count and is_at_hand and not is_tracing(pred):  # or else `compute` tells
            values = self.ops.floating(pred)
            if self.xp.any(values != self.xp.round(values)):
                raise InputError(_one_score(pred))
        self._check_numbers("pred", pred)
        return LabelReader(self.batch, None, -1).indices(pred, num_classes), true

    # Binary and multilabel

    def flags(self, target: Array, is_multilabel: bool = False) -> Array:
        """Binary labels as bools. Of two names, the second is positive."""
        if self._names is not None and not is_multilabel:
            self._check_numbers("target", target)
        if self.ignore_index in (0, 1):
            effect = (
                f"ignore_index={self.ignore_index} leaves out every entry of target that is "
                f"{self.ignore_index}, so all {('negatives', 'positives')[self.ignore_index]}"
            )
            if is_multilabel:
                raise InputError(f"{effect}. To leave a class out, list the others in classes=")
            cure = "if that is meant, hide them by mask=; to score the other class, leave it out"
            raise InputError(f"{effect}: {cure}")
        return self._checked("bad_labels", *_flags(self.batch, target, self.ignore_index))

    def decisions(
        self, pred: Array, target: Array, threshold: float, num_classes: int | None = None
    ) -> tuple[Array, Array, Array]:
        """Which scores are NaN, which positive, and the truth."""
        target = self.beside(pred, target)
        if self._names is not None:
            self._check_decisions(self._names, pred, num_classes)
            threshold = 0.5 if "pred" in self.batch.strings else threshold
        if num_classes:
            self.vote_on_layout(pred, may_be_channels_first(pred))
        if self.class_axis != -1:
            self.mask_classes_last(pred)
            pred, target = self.classes_last(pred), self.classes_last(target)
        return *_above(self.batch, pred, threshold), self.flags(target, (num_classes or 1) > 1)

    def has_one_score(self, pred: Array) -> bool:
        """Whether `pred` is 1-d, or has a class axis of length 1."""
        return bool(pred.ndim == 1 or (pred.ndim > 1 and self.classes_last(pred).shape[-1] == 1))

    def score_and_flag(self, pred: Array, target: Array) -> tuple[Array, Array]:
        """Where there is one score a sample: that and the truth, with no class axis."""
        if self.num_names not in (None, 2):
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, a single score a sample, but there are "
                f"{self.num_names} names: give a score for each, or two names for a binary problem"
            )
        target = self.beside(pred, target)
        if pred.ndim > 2 and not self._is_axis_stated and pred.shape[-2] > 1:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}: if each entry is a binary problem, pass "
                "class_axis=-1, and if the classes are on another axis, drop the last"
            )
        if pred.ndim > 1:
            pred, target = (self.classes_last(array)[..., 0] for array in (pred, target))
        return as_float(self.ops, pred), self.flags(target)

    # Layouts

    def beside(self, pred: Array, target: Array) -> Array:
        """`target` in the shape of `pred`."""
        return target if target.shape == pred.shape else _beside(self.batch, pred, target)

    def classes_last(self, array: Array) -> Array:
        if not -array.ndim <= self.class_axis < array.ndim:
            raise InputError(f"class_axis={self.class_axis} is no axis of {tuple(array.shape)}")
        return array if self.class_axis == -1 else _moved_last(self.batch, array, self.class_axis)

    def mask_classes_last(self, pred: Array) -> None:
        """A mask, weights or groups with an entry for each score are laid out as `pred` is."""

        def moved(array: Array) -> Array:
            return self.classes_last(array) if array.ndim == pred.ndim else array

        self.batch.weighting.rearrange(moved)
        self.batch.rejected = {name: moved(where) for name, where in self.batch.rejected.items()}

    def mask_by_sample(self, shape: Shape) -> None:
        """A mask, weights or groups with an entry a sample lose any further axis of length 1."""
        self.batch.weighting.rearrange(
            lambda x: (
                self.xp.reshape(x, shape)
                if x.ndim > len(shape) and shapes_match(x.shape, shape)
                else x
            )
        )

    def vote_on_layout(self, pred: Array, is_ambiguous: bool) -> None:
        """One batch of a stream may be square by chance, so the others decide."""
        if pred.ndim > 2 and not self._is_axis_stated:
            rows = pred.shape[0]
            self.batch.vote(LAYOUT, *((rows, 0) if is_ambiguous else (0, rows)))

    def _check_numbers(self, name: str, labels: Array) -> None:
        if self._names is not None and name not in self.batch.strings and 0 not in labels.shape:
            self._names.check_numbers(name)

    def _check_decisions(self, names: ClassNames, pred: Array, num_classes: int | None) -> None:
        if num_classes and self.batch.strings:
            raise InputError(
                f"{self.batch.strings[0]} holds strings, but with threshold= these {num_classes} "
                "names are the columns of a multilabel problem, whose labels are 0 or 1. For one "
                "class a sample, leave out threshold; for a binary problem, give two names and no "
                "num_classes"
            )
        if not num_classes and self.ops.kind(pred) != "float" and "pred" not in self.batch.strings:
            names.check_whole_scores()

    def _checked(self, fault: str, labels: Array, ignored: Array, invalid: Array) -> Array:
        """The checks are shared, but each metric skips and counts for itself."""
        if ignored is not None:
            self.batch.skip(ignored)
        if invalid is not None:
            self.batch.reject(fault, invalid)
        return labels

    def _mismatch(self, pred: Array, target: Array, num_classes: int | None) -> str:
        given, labels = tuple(pred.shape), tuple(target.shape)
        samples = tuple(self.classes_last(pred).shape[:-1])
        axes = [i for i in range(len(given)) if shapes_match(given[:i] + given[i + 1 :], labels)]
        axes = list(range(1, len(given))) if given == labels and num_classes else axes
        axes = [i for i in axes if num_classes in (None, given[i])]
        if axes:
            cure = f"pass class_axis={axes[-1]}"
        elif len(labels) > len(given):
            cure = "the order is (pred, target): are they swapped?"
        elif self.num_names and (labels == given or shapes_match(labels, samples)):
            cure = f"pred must have a score for each of the {num_classes} names, in their order"
        elif labels == given or shapes_match(labels, samples):
            cure = f"pred must have num_classes={num_classes} scores on axis {self.class_axis}"
        else:
            cure = f"target must have shape {samples}, or {given} if it is one-hot"
        if num_classes and shapes_match(given, labels):
            cure += "; or if pred holds labels, cast it to integers"
        return f"pred has shape {given} and target {labels}: {cure}"


@shared
def _reshaped(ops: Kernels, array: Array, shape: Shape) -> Array:
    return ops.xp.reshape(array, shape)


_beside = shared(shaped_like)


@shared
def _moved_last(ops: Kernels, array: Array, axis: int) -> Array:
    return ops.xp.moveaxis(array, axis, -1)


widened = shared(as_float)


@shared
def _hot_class(ops: Kernels, target: Array) -> tuple[Array, Array]:
    """Each row's class, and which rows are not one-hot."""
    xp, rows = ops.xp, ops.floating(target)
    is_one_hot = (xp.count_nonzero(rows, axis=-1) == 1) & (xp.sum(rows, axis=-1) == 1)
    return xp.argmax(rows, axis=-1), ~is_one_hot


@shared
def _indices(ops: Kernels, labels: Array, num_classes: int, ignore_index: int | None) -> Parts:
    """Indices in range, which labels are ignored, and which are invalid; None if none can be."""
    xp, is_float, index = ops.xp, ops.kind(labels) == "float", ops.index_dtype(labels)
    labels = ops.floating(labels) if is_float else xp.astype(labels, index, copy=False)
    ignored = None if ignore_index is None else labels == ignore_index
    if not is_float and ops.surely_below(labels, num_classes):
        return labels, ignored, None
    indices = xp.clip(xp.astype(labels, index, copy=False), 0, num_classes - 1)
    return indices, ignored, xp.astype(indices, labels.dtype, copy=False) != labels


@shared
def _flags(ops: Kernels, target: Array, ignore_index: int | None) -> Parts:
    """As `_indices`, for binary labels."""
    kind = ops.kind(target)
    is_clean = kind == "bool" or (kind == "integer" and ops.surely_below(target, 2))
    if is_clean and ignore_index is None:
        return ops.xp.astype(target, ops.xp.bool, copy=False), None, None
    target = ops.floating(target)
    positive, ignored = target == 1, None if ignore_index is None else target == ignore_index
    return positive, ignored, positive != (target != 0)


@shared
def _above(ops: Kernels, pred: Array, threshold: float) -> tuple[Array, Array]:
    scores = ops.floating(pred)
    return ops.xp.isnan(scores), scores > threshold


@shared
def top_class(ops: Kernels, scores: Array) -> tuple[Array, Array, Array]:
    """The class with the highest score, that score, and whether the row gives an answer.

    It gives none if a score is NaN, or if all are -inf, which rules a class out.
    """
    top, score = ops.map_scores(ops.top, scores)
    return top, score, score > -math.inf


def is_column(array: Array) -> bool:
    """Whether it has one entry a row."""
    return bool(array.ndim > 0 and math.prod(array.shape[1:]) == 1)


def may_be_fractions(ops: Kernels, pred: Array, threshold: float | None) -> bool:
    """Whether `pred` is floats that are read as labels, whose values `update` may refuse."""
    return threshold is None and ops.kind(pred) == "float" and is_column(pred)


def may_be_channels_first(pred: Array) -> bool:
    """Whether axis 1 is as long as the last, so that the classes could be on either."""
    return bool(pred.ndim > 2 and pred.shape[1] == pred.shape[-1] > 1)


def need_several_classes(pred: Array, target: Array, class_axis: int) -> None:
    """One score a sample ranks nothing: that is a binary problem."""
    one_column = -pred.ndim <= class_axis < pred.ndim and pred.shape[class_axis] == 1
    if one_column or (pred.ndim <= 1 and pred.shape == target.shape):
        raise InputError(_one_score(pred))


def _one_score(pred: Array) -> str:
    return (
        f"pred has shape {tuple(pred.shape)}, a single score a sample: pass threshold= "
        "(0.5 for probabilities, 0.0 for logits), or give a score for each class"
    )


def check_threshold(threshold: object) -> None:
    if threshold is not None and (
        not isinstance(threshold, (int, float)) or threshold != threshold
    ):
        raise InputError(f"threshold must be a number, got {threshold!r}")


def as_function_values(batch: Batch, values: Array) -> Array:
    """What a function returns: 0 for an ignored sample, NaN for a rejected one."""
    if LAYOUT in batch.votes and batch.votes[LAYOUT][0]:
        raise InputError(_WHICH_AXIS)
    xp = batch.xp
    values = batch.ops.floating(values)
    for rejected in batch.rejected.values():
        values = xp.where(rejected, xp.nan, values)
    kept, _ = batch.weighting.over(values.shape)
    return values if kept is None else xp.where(kept, values, 0.0)


@shared
def confusion_cells(ops: Kernels, predicted: Array, true: Array, size: int) -> Array:
    xp = ops.xp  # label maps are large, and narrower temporaries are quicker
    return xp.astype(true, xp.int32) * size + xp.astype(predicted, xp.int32)
