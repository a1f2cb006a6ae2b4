"""Reading class scores and labels, for every metric that has them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from xutils._engine import Batch, Metric, as_float, same_shape, shared
from xutils._util import InputError
from xutils.backend import Array, Kernels, Parts

AVERAGES = ("macro", "micro", "weighted", None)


@dataclass(frozen=True)
class LabelMetric(Metric):
    """A metric of class labels.

    Args:
        ignore_index: A label whose samples are left out, such as that of padding.
        class_axis: The axis of `pred` that has a score for each class.
    """

    _: KW_ONLY
    ignore_index: int | None = None
    class_axis: int = -1

    def faults(self) -> Mapping[str, str | None]:
        return {
            "bad_labels": "labels are not valid: a class label is a whole number from 0 to the "
            "last class, a one-hot row has a single 1, and a binary label is 0 or 1. Check that "
            "the order is (pred, target), that a multilabel metric has threshold=, and that "
            "ignore_index= or mask= hides any padding"
        }

    def _labels(self, batch: Batch) -> "Labels":
        return Labels(batch, self.ignore_index, self.class_axis)


class Labels:
    """Turns inputs into class indices and flags, skipping the ignored and rejecting the invalid."""

    def __init__(self, batch: Batch, ignore_index: int | None, class_axis: int) -> None:
        if not (ignore_index is None or isinstance(ignore_index, (int, np.integer))):
            raise InputError(f"ignore_index must be one whole number, got {ignore_index!r}")
        self.batch, self.ops, self.xp = batch, batch.ops, batch.xp
        self.ignore_index, self.class_axis = ignore_index, class_axis

    def scores_and_indices(
        self, pred: Array, target: Array, num_classes: int | None = None
    ) -> tuple[Array, Array]:
        """Float scores with the classes last, and the true class of each sample."""
        scores = self.scores(pred, target, num_classes)
        if target.shape == pred.shape:
            target, is_not_one_hot = _hot_class(self.batch, self.classes_last(target))
            self.batch.reject("bad_labels", is_not_one_hot)
        return scores, self.indices(target, scores.shape[-1])

    def scores(self, pred: Array, target: Array, num_classes: int | None) -> Array:
        """Float scores with the classes last. `target` has their shape, or lacks the class axis."""
        scores = self.classes_last(pred)
        fits = target.shape == scores.shape[:-1] or target.shape == pred.shape
        if not fits or num_classes not in (None, scores.shape[-1]):
            raise InputError(self._mismatch(pred, target, num_classes))
        return scores if scores.dtype == self.xp.float32 else _as_scores(self.batch, scores)

    def indices(self, labels: Array, num_classes: int, *, fault: str = "bad_labels") -> Array:
        """`labels` as indices that are safe to use: those out of range are rejected and clipped."""
        return self._checked(fault, *_indices(self.batch, labels, num_classes, self.ignore_index))

    def flags(self, target: Array) -> Array:
        """Binary labels as bools."""
        return self._checked("bad_labels", *_flags(self.batch, target, self.ignore_index))

    def decisions(self, pred: Array, target: Array, threshold: float) -> tuple[Array, Array, Array]:
        """Of binary or multilabel inputs: which scores are NaN, which positive, and the truth."""
        same_shape(pred, target)
        if self.class_axis != -1:
            self.mask_classes_last(pred)
            pred, target = self.classes_last(pred), self.classes_last(target)
        return *_above(self.batch, pred, threshold), self.flags(target)

    def classes_last(self, array: Array) -> Array:
        if not -array.ndim <= self.class_axis < array.ndim:
            raise InputError(f"class_axis={self.class_axis} is no axis of {tuple(array.shape)}")
        return array if self.class_axis == -1 else _moved_last(self.batch, array, self.class_axis)

    def mask_classes_last(self, pred: Array) -> None:
        """A mask or weights with an entry for each score are laid out as `pred` is."""
        self.batch.weighting.rearrange(lambda x: self.classes_last(x) if x.ndim == pred.ndim else x)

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
        axes = [i for i in range(len(given)) if given[:i] + given[i + 1 :] == labels]
        axes = [i for i in axes if num_classes in (None, given[i])]
        if axes:
            cure = f"pass class_axis={axes[-1]}"
        elif labels == (*samples, 1):
            cure = "drop the last axis of target, with target[..., 0]"
        elif len(labels) > len(given):
            cure = "the order is (pred, target): are they swapped?"
        elif labels in (samples, given):
            cure = f"pred must have num_classes={num_classes} scores on axis {self.class_axis}"
        else:
            cure = f"target must have shape {samples}, or {given} if it is one-hot"
        return f"pred has shape {given} and target {labels}: {cure}"


@shared
def _moved_last(ops: Kernels, array: Array, axis: int) -> Array:
    return ops.xp.moveaxis(array, axis, -1)


@shared
def _as_scores(ops: Kernels, pred: Array) -> Array:
    return as_float(ops, pred)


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
    """The class with the highest score, that score, and whether it is NaN, as it is if any is."""
    top = ops.xp.astype(ops.xp.argmax(scores, axis=-1), ops.index_dtype(scores), copy=False)
    score = ops.pick(scores, top)
    return top, score, ops.xp.isnan(score)


def need_several_classes(pred: Array, target: Array, class_axis: int) -> None:
    """One score a sample ranks nothing: that is a binary problem."""
    one_column = -pred.ndim <= class_axis < pred.ndim and pred.shape[class_axis] == 1
    if one_column or (pred.ndim <= 1 and pred.shape == target.shape):
        raise InputError(
            f"pred has shape {tuple(pred.shape)}, a single score a sample: pass threshold= "
            "(0.5 for probabilities, 0.0 for logits), or give a score for each class"
        )


def check_threshold(threshold: object) -> None:
    if threshold is not None and (
        not isinstance(threshold, (int, float)) or threshold != threshold
    ):
        raise InputError(f"threshold must be a number, got {threshold!r}")


def averaged(xp: Any, scores: Array, defined: Array, support: Array, average: str | None) -> Array:
    """Per-class `scores` under `average`. A class that is not `defined` is NaN, and left out."""
    if average is None:
        return xp.where(defined, scores, xp.nan)
    shares = xp.where(defined, support if average == "weighted" else xp.ones_like(support), 0.0)
    return xp.sum(xp.where(defined, scores * shares, 0.0)) / xp.sum(shares)


def as_function_values(batch: Batch, values: Array) -> Array:
    """What a function returns: 0 for an ignored sample, NaN for a rejected one."""
    xp = batch.xp
    values = batch.ops.floating(values)
    for rejected in batch.rejected.values():
        values = xp.where(rejected, xp.nan, values)
    kept, _ = batch.weighting.over(values.shape)
    return values if kept is None else xp.where(kept, values, 0.0)
