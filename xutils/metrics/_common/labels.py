"""Validating class scores and labels, and bringing them into one layout."""

import math

import numpy as np

from xutils._engine import (
    Ambiguity,
    Batch,
    Shape,
    as_float,
    cast_votes,
    shaped_like,
    shapes_match,
    shared,
)
from xutils._util import InputError
from xutils.backend import Array, Kernels, Parts, is_tracing
from xutils.metrics._common.class_names import ClassNames

SUM_TOLERANCE = 0.02
"""How far from 1 a row of probabilities may sum, after rounding to bfloat16 or in a text file."""

MAX_CLASSES = 2**30
"""The bound on labels where no scores show the number of classes."""

LAYOUT = "votes_layout"
_WHICH_AXIS = (
    "the shape of pred does not show which axis has the classes: pass class_axis=-1 for the last "
    "axis or for a label map, or class_axis=1 for (N, C, ...). One-hot integer masks also need "
    "threshold=0.5"
)


def bad_labels(valid: str, more: str = "") -> dict[str, str | None]:
    """Declare the fault that `LabelReader` counts. `valid` describes a valid label."""
    cure = "Convert the labels, or hide padding with ignore_index= or mask="
    return {"bad_labels": f"labels are not valid: each label must be {valid}. {cure}{more}"}


def layout_ambiguity(class_axis: int | None, message: str = _WHICH_AXIS) -> dict[str, Ambiguity]:
    """Declare the vote of `LabelReader.vote_on_layout`. Stating `class_axis` settles it."""
    return {LAYOUT: Ambiguity(message if class_axis is None else None)}


class LabelReader:
    """Converts the inputs of one batch to class indices or binary labels.

    Samples with the label `ignore_index` are masked. Invalid labels are counted as a fault of the
    batch, which `compute` reports.
    """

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

    def scores_and_indices(self, pred: Array, target: Array, size: int | None = None) -> Parts:
        """Return float scores with their `size` classes last, and each sample's true class."""
        scores, target = self.scores_and_target(pred, target, size)
        if target.ndim == scores.ndim:
            target, is_not_one_hot = _from_one_hot(self.batch, target)
            self.batch.reject("bad_labels", is_not_one_hot)
            return scores, self.indices(target, scores.shape[-1])
        return scores, self.true_indices(target, scores.shape[-1])

    def scores_and_target(self, pred: Array, target: Array, num_classes: int | None) -> Parts:
        """Return float scores with the class axis last, and `target` as dense rows or labels.

        Half precision is kept, since a float32 copy of a language model's logits takes gigabytes.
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
                "one label per row of scores, or for a multilabel problem a 0 or 1 per score"
            )
        num_classes = num_classes or self.num_names
        # Dynamo finds no constant `in` a tuple that holds a dynamic size.
        if not (is_sparse or is_dense) or (num_classes and num_classes != scores.shape[-1]):
            raise InputError(self._mismatch_message(pred, target, num_classes))
        # Labels fit both (N, C, ...) and (N, ..., C) only if all axes after N have equal lengths.
        both_fit = is_dense or all(size == pred.shape[1] for size in pred.shape[2:])
        self.vote_on_layout(pred, both_fit and may_be_channels_first(pred))
        if is_dense:
            target = self.classes_last(self.shaped_like(pred, target))
        elif target.ndim != len(samples):
            target = _reshaped(self.batch, target, tuple(samples))
        return scores if self.ops.kind(scores) == "float" else to_float(self.batch, scores), target

    def indices(self, labels: Array, num_classes: int, *, fault: str = "bad_labels") -> Array:
        """Convert `labels` to indices. Labels out of range count as `fault`, and are clipped."""
        return self._report(fault, *_indices(self.batch, labels, num_classes, self.ignore_index))

    def true_indices(self, target: Array, num_classes: int) -> Array:
        """Convert `target` to indices, and reject numbers that could be class names."""
        self._check_numbers("target", target)
        return self.indices(target, num_classes)

    def predicted_and_true(self, pred: Array, target: Array, num_classes: int) -> Parts:
        """Return the predicted and the true class indices, for a `pred` that holds labels."""
        true = self.true_indices(self.shaped_like(pred, target), num_classes)
        weighting = self.batch.weighting
        is_unmasked = not weighting.masks and weighting.weights is None
        is_readable = self.ops.kind(pred) == "float" and self.ops.on_host(pred)
        if is_unmasked and is_readable and not is_tracing(pred):  # otherwise `compute` raises
            self.batch.can_wait = False  # the error below must come from its own update
            values = self.ops.floating(pred)
            if self.xp.any(values != self.xp.round(values)):
                raise InputError(_one_score_message(pred))
        self._check_numbers("pred", pred)
        return LabelReader(self.batch, None, -1).indices(pred, num_classes), true

    # Binary and multilabel

    def binary_labels(self, target: Array, is_multilabel: bool = False) -> Array:
        """Convert binary labels to bools. With two names, the second is the positive class."""
        if self._names is not None and not is_multilabel:
            self._check_numbers("target", target)
        if self.ignore_index in (0, 1):
            dropped = ("negatives", "positives")[self.ignore_index]
            cure = "leave it out, and if you do mean to drop them, hide them by mask="
            cure = "to leave a class out, list the others in classes=" if is_multilabel else cure
            raise InputError(
                f"ignore_index={self.ignore_index} leaves out every entry of target that is "
                f"{self.ignore_index}, so all {dropped}: {cure}"
            )
        return self._report("bad_labels", *_binary_labels(self.batch, target, self.ignore_index))

    def thresholded(
        self, pred: Array, target: Array, threshold: float, num_classes: int | None = None
    ) -> tuple[Array, Array, Array]:
        """Return three bool arrays: NaN scores, predicted positives and actual positives."""
        if pred.ndim > target.ndim and not shapes_match(pred.shape, target.shape):
            raise InputError(
                f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}, but "
                "threshold= needs a label for each score: for class scores, leave out threshold"
            )
        target = self.shaped_like(pred, target)
        if self._names is not None:
            self._check_thresholded(self._names, pred, num_classes)
            threshold = 0.5 if "pred" in self.batch.strings else threshold
        if num_classes:
            self.vote_on_layout(pred, may_be_channels_first(pred))
        if self.class_axis != -1:
            self.mask_classes_last(pred)
            pred, target = self.classes_last(pred), self.classes_last(target)
        return *_above(self.batch, pred, threshold), self.binary_labels(
            target, (num_classes or 1) > 1
        )

    def has_one_score(self, pred: Array) -> bool:
        """Whether `pred` is 1-d, or has a class axis of length 1."""
        return bool(pred.ndim == 1 or (pred.ndim > 1 and self.classes_last(pred).shape[-1] == 1))

    def score_and_label(self, pred: Array, target: Array) -> tuple[Array, Array]:
        """For a `pred` with one score per sample, return it and the labels with no class axis."""
        if self.num_names not in (None, 2):
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, one score per sample, but there are "
                f"{self.num_names} names: give one score per name"
            )
        target = self.shaped_like(pred, target)
        if pred.ndim > 2 and not self._is_axis_stated and pred.shape[-2] > 1:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, whose last axis has length 1: for one "
                "binary score per entry pass class_axis=-1, and if the classes are on another "
                "axis, drop the last axis"
            )
        if pred.ndim > 1:
            pred, target = (self.classes_last(array)[..., 0] for array in (pred, target))
        return as_float(self.ops, pred), self.binary_labels(target)

    # Layouts

    def shaped_like(self, pred: Array, target: Array) -> Array:
        """Reshape `target` to the shape of `pred`. They may differ only by axes of length 1."""
        return target if target.shape == pred.shape else _shaped_like(self.batch, pred, target)

    def classes_last(self, array: Array) -> Array:
        if not -array.ndim <= self.class_axis < array.ndim:
            raise InputError(f"class_axis={self.class_axis} is no axis of {tuple(array.shape)}")
        return array if self.class_axis == -1 else _moved_last(self.batch, array, self.class_axis)

    def mask_classes_last(self, pred: Array) -> None:
        """Move the class axis last in any mask, weights or groups that have an entry per score."""

        def moved(array: Array) -> Array:
            return self.classes_last(array) if array.ndim == pred.ndim else array

        self.batch.weighting.rearrange(moved)
        self.batch.rejected = {name: moved(where) for name, where in self.batch.rejected.items()}

    def mask_by_sample(self, shape: Shape) -> None:
        """Drop extra axes of length 1 from a per-sample mask, weights or groups."""

        def squeezed(array: Array) -> Array:
            has_extra_axes = array.ndim > len(shape) and shapes_match(array.shape, shape)
            return self.xp.reshape(array, shape) if has_extra_axes else array

        self.batch.weighting.rearrange(squeezed)

    def vote_on_layout(self, pred: Array, is_ambiguous: bool) -> None:
        """Vote on the class axis. A batch may be square by chance, so one clear batch decides."""
        if pred.ndim > 2 and not self._is_axis_stated:
            rows = pred.shape[0]
            cast_votes(self.batch, LAYOUT, *((rows, 0) if is_ambiguous else (0, rows)))

    def _check_numbers(self, name: str, labels: Array) -> None:
        if self._names is not None and name not in self.batch.strings and 0 not in labels.shape:
            self._names.check_numbers(name)

    def _check_thresholded(self, names: ClassNames, pred: Array, num_classes: int | None) -> None:
        if num_classes and self.batch.strings:
            raise InputError(
                f"{self.batch.strings[0]} holds strings, but with threshold= these {num_classes} "
                "names are the columns of a multilabel problem, whose labels are 0 or 1: for one "
                "class per sample, leave out threshold"
            )
        if not num_classes and self.ops.kind(pred) != "float" and "pred" not in self.batch.strings:
            names.check_integer_scores()

    def _report(self, fault: str, labels: Array, ignored: Array, invalid: Array) -> Array:
        """Mask ignored labels and count invalid labels. Unlike the checks, this is per metric."""
        if ignored is not None:
            self.batch.skip(ignored)
        if invalid is not None:
            self.batch.reject(fault, invalid)
        return labels

    def _mismatch_message(self, pred: Array, target: Array, num_classes: int | None) -> str:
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


_shaped_like = shared(shaped_like)


@shared
def _moved_last(ops: Kernels, array: Array, axis: int) -> Array:
    return ops.xp.moveaxis(array, axis, -1)


to_float = shared(as_float)


@shared
def _from_one_hot(ops: Kernels, target: Array) -> tuple[Array, Array]:
    """Return the class of each row, and which rows are not one-hot."""
    xp, rows = ops.xp, ops.floating(target)
    is_one_hot = (xp.count_nonzero(rows, axis=-1) == 1) & (xp.sum(rows, axis=-1) == 1)
    return xp.argmax(rows, axis=-1), ~is_one_hot


@shared
def _indices(ops: Kernels, labels: Array, num_classes: int, ignore_index: int | None) -> Parts:
    """Return clipped indices, and flags of the ignored and of the invalid labels.

    Either array of flags is None if no label can have that flag.
    """
    xp, is_float, index = ops.xp, ops.kind(labels) == "float", ops.index_dtype(labels)
    labels = ops.floating(labels) if is_float else xp.astype(labels, index, copy=False)
    ignored = None if ignore_index is None else labels == ignore_index
    if not is_float and ops.known_below(labels, num_classes):
        return labels, ignored, None
    indices = xp.clip(xp.astype(labels, index, copy=False), 0, num_classes - 1)
    return indices, ignored, xp.astype(indices, labels.dtype, copy=False) != labels


@shared
def _binary_labels(ops: Kernels, target: Array, ignore_index: int | None) -> Parts:
    """Return binary labels as bools, and the same flags as `_indices`."""
    kind = ops.kind(target)
    is_clean = kind == "bool" or (kind == "integer" and ops.known_below(target, 2))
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
    """Return each row's top class, its score, and whether the row makes a prediction.

    A row makes no prediction if a score is NaN, or if all scores are -inf.
    """
    top, score = ops.map_scores(ops.top, scores)
    return top, score, score > -math.inf


def is_column(array: Array) -> bool:
    """Whether `array` has a single entry per row."""
    return bool(array.ndim > 0 and math.prod(array.shape[1:]) == 1)


def may_be_fractions(ops: Kernels, pred: Array, threshold: float | None) -> bool:
    """Whether `pred` is floats that are read as labels, so `update` may raise on its values."""
    return threshold is None and ops.kind(pred) == "float" and is_column(pred)


def may_be_channels_first(pred: Array) -> bool:
    """Whether axis 1 is as long as the last, so that the classes could be on either."""
    return bool(pred.ndim > 2 and pred.shape[1] == pred.shape[-1] > 1)


def check_several_classes(pred: Array, target: Array, class_axis: int) -> None:
    """Reject a `pred` with one score per sample, which is a binary problem."""
    one_column = -pred.ndim <= class_axis < pred.ndim and pred.shape[class_axis] == 1
    if one_column or (pred.ndim <= 1 and pred.shape == target.shape):
        raise InputError(_one_score_message(pred))


def _one_score_message(pred: Array) -> str:
    return (
        f"pred has shape {tuple(pred.shape)}, one score per sample: pass threshold= "
        "(0.5 for probabilities, 0.0 for logits), or give a score for each class"
    )


def check_threshold(threshold: object) -> None:
    is_number = isinstance(threshold, (int, float)) and threshold == threshold  # not NaN
    if threshold is not None and not is_number:
        raise InputError(f"threshold must be a number, got {threshold!r}")


def function_result(batch: Batch, values: Array) -> Array:
    """Finish a function's per-sample values: 0 for ignored samples, NaN for invalid samples."""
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
    """Return each sample's flat index in a confusion matrix with `size` columns."""
    xp = ops.xp  # label maps are large, and int32 temporaries are faster than int64
    return xp.astype(true, xp.int32) * size + xp.astype(predicted, xp.int32)
