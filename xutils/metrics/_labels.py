"""Reading class scores and labels, for every metric that has them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from xutils.backend import Array
from xutils.metrics._base import Metric
from xutils.metrics._batch import Batch
from xutils.metrics._checks import InputError, as_float, same_shape

AVERAGES = ("macro", "micro", "weighted", None)


@dataclass(frozen=True)
class LabelMetric(Metric):
    """Samples labelled `ignore_index` are left out. Scores have their classes on `class_axis`."""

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
        if target.shape != pred.shape:
            return scores, self.indices(target, scores.shape[-1])
        xp, one_hot = self.xp, self.ops.floating(self.classes_last(target))
        is_one_hot = (xp.count_nonzero(one_hot, axis=-1) == 1) & (xp.sum(one_hot, axis=-1) == 1)
        self.batch.reject("bad_labels", ~is_one_hot)
        return scores, self.indices(xp.argmax(one_hot, axis=-1), scores.shape[-1])

    def scores(self, pred: Array, target: Array, num_classes: int | None) -> Array:
        """Float scores with the classes last. `target` has their shape, or lacks the class axis."""
        scores = self.classes_last(pred)
        fits = target.shape == scores.shape[:-1] or target.shape == pred.shape
        if not fits or num_classes not in (None, scores.shape[-1]):
            raise InputError(self._mismatch(pred, target, num_classes))
        return as_float(self.ops, scores)

    def indices(self, labels: Array, num_classes: int, *, fault: str = "bad_labels") -> Array:
        """`labels` as indices that are safe to use: those out of range are rejected and clipped."""
        ops, xp = self.ops, self.xp
        is_float, index = ops.kind(labels) == "float", ops.index_dtype(labels)
        labels = ops.floating(labels) if is_float else xp.astype(labels, index, copy=False)
        if self.ignore_index is not None:
            self.batch.skip(labels == self.ignore_index)
        if not is_float and ops.surely_below(labels, num_classes):
            return labels
        indices = xp.clip(xp.astype(labels, index, copy=False), 0, num_classes - 1)
        self.batch.reject(fault, xp.astype(indices, labels.dtype, copy=False) != labels)
        return indices

    def flags(self, target: Array) -> Array:
        """Binary labels as bools."""
        kind = self.ops.kind(target)
        is_clean = kind == "bool" or (kind == "integer" and self.ops.surely_below(target, 2))
        if is_clean and self.ignore_index is None:
            return self.xp.astype(target, self.xp.bool, copy=False)
        target = self.ops.floating(target)
        positive = target == 1
        self.batch.reject("bad_labels", positive != (target != 0))
        if self.ignore_index is not None:
            self.batch.skip(target == self.ignore_index)
        return positive

    def decisions(self, pred: Array, target: Array, threshold: float) -> tuple[Array, Array, Array]:
        """For binary and multilabel inputs: the scores, which exceed `threshold`, and the truth."""
        same_shape(pred, target)
        if self.class_axis != -1:
            self.mask_classes_last(pred)
            pred, target = self.classes_last(pred), self.classes_last(target)
        scores = self.ops.floating(pred)
        return scores, scores > threshold, self.flags(target)

    def classes_last(self, array: Array) -> Array:
        if not -array.ndim <= self.class_axis < array.ndim:
            raise InputError(f"class_axis={self.class_axis} is no axis of {tuple(array.shape)}")
        return array if self.class_axis == -1 else self.xp.moveaxis(array, self.class_axis, -1)

    def mask_classes_last(self, pred: Array) -> None:
        """A mask or weights with an entry for each score are laid out as `pred` is."""
        self.batch._rearrange(lambda x: self.classes_last(x) if x.ndim == pred.ndim else x)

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
    for rejected in batch._rejected.values():
        values = xp.where(rejected, xp.nan, values)
    kept, _ = batch._weighing(values.shape)
    return values if kept is None else xp.where(kept, values, 0.0)
