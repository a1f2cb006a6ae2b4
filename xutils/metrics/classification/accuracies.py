"""Top-k, binary and multilabel accuracy, and the exact match of sequences or label sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xutils._engine import (
    READ_AS,
    Ambiguity,
    Batch,
    InputSpec,
    SampleMean,
    StringReader,
    built_in,
    cast_votes,
    metric_function,
    shapes_match,
    shared,
)
from xutils._util import InputError, check_integer
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.class_names import AnyStrings, ClassNames, checked_class_names
from xutils.metrics._common.cutoffs import by_cutoff, cutoff_keys, cutoffs
from xutils.metrics._common.forgotten_shift import (
    checked_shift,
    forgotten_shift_ambiguity,
    may_be_tokens,
    vote_on_predictions,
    vote_on_scores,
)
from xutils.metrics._common.labels import (
    LAYOUT,
    MAX_CLASSES,
    LabelReader,
    bad_labels,
    check_several_classes,
    check_threshold,
    function_result,
    is_column,
    layout_ambiguity,
    may_be_fractions,
    top_class,
)
from xutils.metrics._common.next_tokens import shift_ambiguities, with_next_labels, with_shift
from xutils.metrics.classification._base import ClassificationMetric, function_inputs


@metric_function
def accuracy(
    pred: Array,
    target: Array,
    *,
    top_k: int = 1,
    threshold: float | None = None,
    ignore_index: int | str | None = None,
    class_axis: int | None = None,
    names: Sequence[str] | None = None,
) -> Array:
    """Return whether each sample is classified correctly.

    `hit = 1 if target is among the top_k highest scores, else 0`

    Reference: scikit-learn's `accuracy_score` and `top_k_accuracy_score`, before averaging and
    apart from ties.

    Args:
        pred: Scores of shape (..., C).
        target: Integer or one-hot labels.
        top_k: The label must be among this many highest scores.
        threshold: For binary and multilabel problems: a score above it is a positive prediction.
        ignore_index: A label whose samples are left out, such as the padding label.
        class_axis: The axis of `pred` that has a score for each class. The default is the last
            axis, and it is an error if the shapes would fit another axis as well.
        names: The class names, in the order of their scores. Labels may then be these strings. If
            `pred` holds strings too, no names are needed.

    Returns:
        1.0 for each hit, 0.0 for each miss or ignored sample, and NaN for an invalid label.

    >>> from xutils import metrics as M
    >>> M.accuracy([[0.1, 0.9], [0.6, 0.4]], [1, 1]).tolist()
    [1.0, 0.0]
    """
    check_integer("top_k", top_k)
    _check_top_k(top_k, threshold)
    reader = _string_reader(checked_class_names(names), threshold)
    labels, pred, target = function_inputs(pred, target, reader, ignore_index, class_axis)
    with labels.ops.ignore_float_errors():
        ranks = _ranks(labels, pred, target, top_k, threshold)
    return function_result(labels.batch, ranks < top_k)


@dataclass(frozen=True)
class _AccuracyMetric(ClassificationMetric, SampleMean):
    """The base of metrics that test labels for equality, so that strings need no `names`.

    Args:
        threshold: For binary and multilabel problems: a score above it is a positive prediction.
    """

    threshold: float | None = field(default=None, kw_only=True)

    higher_is_better = True
    is_fraction = True

    def faults(self) -> Mapping[str, str | None]:
        multiclass = "a class index or one-hot, unless you pass threshold="
        return bad_labels(multiclass if self.threshold is None else "0 or 1")

    def _string_reader(self) -> StringReader:
        return _string_reader(self.names, self.threshold)


def _string_reader(names: tuple[str, ...] | None, threshold: float | None) -> StringReader:
    if names is None and threshold is None:
        return AnyStrings()
    return ClassNames(names or (), takes_predicted_labels=True)


@built_in("accuracy")
class Accuracy(_AccuracyMetric):
    """The fraction of samples whose label is among the `top_k` highest scores.

    `accuracy = hits / samples`

    `pred` is scores `(..., C)`, and `target` is integer or one-hot labels. On a tie the lower index
    wins, as in argmax. Another class's NaN score ranks ahead of the label, and a label whose own
    score is NaN or -inf is a miss.

    `pred` holds predicted labels, such as tokens or pixels, if it has one entry per row or is
    integers in the shape of `target`. If every such target could be one-hot, `compute` raises an
    error that asks for `class_axis` or `threshold`. Strings are compared directly with strings.

    Reference: scikit-learn's `accuracy_score` and `top_k_accuracy_score`, apart from ties.

    Args:
        top_k: The label must be among this many highest scores. Several numbers give a dict.
        shift: Whether each position predicts the next label, as in a causal language model. Each
            row's first label is then not scored. Masks, weights and groups describe the labels.
            The labels must be `(batch, length)`. The default assumes no shift, and raises an error
            if the next labels fit much better. `False` turns that check off.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"acc": M.Accuracy(top_k=(1, 2))})
    >>> evaluator.update([[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]], [1, 2])
    >>> evaluator.compute()
    {'acc/top1': 0.5, 'acc/top2': 1.0}
    """

    top_k: int | tuple[int, ...] = 1
    shift: bool | None = field(default=None, kw_only=True, metadata={READ_AS: False})

    def check_options(self) -> None:
        super().check_options()
        _check_top_k(self.top_k, self.threshold)
        object.__setattr__(self, "shift", checked_shift(self.shift))
        if self.shift and self.threshold is not None:
            raise InputError("shift is for tokens, not thresholded scores: leave out threshold")

    def _input_spec(self) -> InputSpec:
        return with_shift(super()._input_spec(), self.shift, self.ignore_index)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        message = (
            "the shapes do not show which axis of pred has the classes. For scores, or with "
            "one-hot targets, pass class_axis=-1 for the last, or class_axis=1 for (N, C, ...). If "
            "pred and target are binary labels, pass threshold=0.5"
        )
        of_shift = shift_ambiguities(self.shift) | forgotten_shift_ambiguity(self.shift)
        return layout_ambiguity(self.class_axis, message) | of_shift

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Any:
        ranks = self._ranks(batch, pred, target)
        return by_cutoff(self.top_k, lambda k: ranks < k)

    # One histogram of the ranks serves every k, at a fraction of the cost of a mean for each.

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"ranks": kinds.Counts((self._max_k + 1,))}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Array]:
        return {"ranks": self._ranks(batch, pred, target)}

    def _ranks(self, batch: Batch, pred: Array, target: Array) -> Array:
        labels = self._label_reader(batch)
        if not self.shift:
            return self._aligned_ranks(labels, pred, target)
        are_tokens = batch.ops.kind(pred) == "integer" and pred.ndim <= 2
        positions = pred.shape if are_tokens else labels.classes_last(pred).shape[:-1]

        def of_labels(true: Array) -> Array:
            return self._aligned_ranks(labels, pred, true)

        return with_next_labels(batch, positions, target, labels.ignore_index, of_labels)

    def _aligned_ranks(self, labels: LabelReader, pred: Array, target: Array) -> Array:
        batch, max_k = labels.batch, self._max_k
        is_map = batch.ops.kind(pred) == "integer" and pred.ndim > 1 and not is_column(pred)
        is_plain = self.threshold is None and self.class_axis is None and max_k == 1
        if batch.strings or not (is_map and is_plain and pred.shape == target.shape):
            return _ranks(labels, pred, target, max_k, self.threshold, self.shift is None)
        misses = _label_misses(labels, pred, target)
        _vote_on_one_hot(batch, target)
        if self.shift is None and pred.ndim == 2:
            vote_on_predictions(batch, pred, batch.xp.astype(target, pred.dtype, copy=False))
        return misses

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        counts = totals["ranks"]
        return by_cutoff(self.top_k, lambda k: ops.xp.sum(counts[:k]) / ops.xp.sum(counts))

    def result_keys(self) -> tuple[str, ...] | None:
        return cutoff_keys(self.top_k)

    @property
    def _max_k(self) -> int:
        return max(self.top_k) if isinstance(self.top_k, tuple) else self.top_k


@built_in("exact_match")
class ExactMatch(_AccuracyMetric):
    """The fraction of samples in which every label along the last axis is correct.

    `exact match = mean(all(predicted == target, axis=-1))`

    For sequences, `target` is labels `(..., T)`, and `pred` is scores `(..., T, C)` or integer
    labels. Masked and ignored positions need not match. A NaN score is a miss. If both inputs are
    strings, they are compared directly, and a sample may be a single string.

    Reference: the subset accuracy of scikit-learn's `accuracy_score`, for multilabel targets.

    Args:
        threshold: For multilabel scores `(..., C)`: a score above it is a positive prediction.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"match": M.ExactMatch()})
    >>> evaluator.update([[1, 2, 3], [4, 5, 6]], [[1, 2, 3], [4, 5, 0]])
    >>> evaluator.compute()
    {'match': 0.5}
    """

    def check_options(self) -> None:
        super().check_options()
        check_threshold(self.threshold)

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        labels, holds_labels = self._label_reader(batch), batch.ops.kind(pred) != "float"
        if self.threshold is None and holds_labels and shapes_match(pred.shape, target.shape):
            misses = _label_misses(labels, pred, target)
        else:
            misses = _ranks(labels, pred, target, 1, self.threshold)
        if misses.ndim < 2 and "pred" in batch.strings:
            return misses == 0
        if misses.ndim < 2 or may_be_fractions(batch.ops, pred, self.threshold):
            raise InputError(
                f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}, which is "
                "one label per sample: use Accuracy, or for multilabel scores pass threshold="
            )
        if (known := batch.entry_mask(misses.shape)) is not None:
            misses = batch.xp.where(known, misses, 0)
        return batch.xp.sum(misses, axis=-1) == 0


def _check_top_k(top_k: int | tuple[int, ...], threshold: float | None) -> None:
    check_threshold(threshold)
    if cutoffs(top_k) != (1,) and threshold is not None:
        raise InputError("top_k does not apply to thresholded scores: leave out top_k or threshold")


def _ranks(
    labels: LabelReader,
    pred: Array,
    target: Array,
    max_k: int,
    threshold: float | None,
    checks_shift: bool = False,
) -> Array:
    """Return how many classes rank above each sample's true class, up to `max_k`."""
    ops, xp = labels.ops, labels.xp
    if threshold is not None:
        columns = None if labels.num_names == 2 else labels.num_names
        is_nan, positive, truth = labels.thresholded(pred, target, threshold, columns)
        if columns and positive.shape[-1:] != (columns,):
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but with threshold= it needs a column for "
                f"each of the {columns} names; for a binary problem, give two names"
            )
        return xp.astype((positive != truth) | is_nan, ops.index_dtype(pred))
    strings = labels.batch.strings
    if "pred" in strings and max_k > 1:
        raise InputError("pred holds strings, but top_k needs a score for each class")
    are_labels = is_column(pred) or (strings and ops.kind(pred) != "float")
    if are_labels and shapes_match(pred.shape, target.shape) and max_k == 1:
        return _label_misses(labels, pred, target)
    check_several_classes(pred, target, labels.class_axis)
    scores, indices = labels.scores_and_indices(pred, target)
    if max_k > scores.shape[-1]:
        raise InputError(f"top_k={max_k} exceeds the {scores.shape[-1]} classes of pred: lower it")
    checks_shift = checks_shift and may_be_tokens(scores)
    if max_k == 1:
        predicted, _, has_answer = top_class(labels.batch, scores)
        if checks_shift:
            vote_on_predictions(labels.batch, predicted, indices)
        return _misses(labels.batch, predicted, indices, has_answer)
    if checks_shift:
        vote_on_scores(labels.batch, scores, indices, False)
    return xp.clip(_label_rank(labels.batch, scores, indices), max=max_k)


def _label_misses(labels: LabelReader, pred: Array, target: Array) -> Array:
    ops, xp = labels.ops, labels.xp
    if ops.kind(pred) == "integer" and not labels.num_names:  # so a prediction of -1 is a miss
        true = labels.indices(labels.shaped_like(pred, target), MAX_CLASSES)
        predicted = xp.astype(pred, true.dtype)
    else:
        predicted, true = labels.predicted_and_true(pred, target, labels.num_names or MAX_CLASSES)
    return xp.astype(predicted != true, true.dtype)


def _vote_on_one_hot(batch: Batch, target: Array) -> None:
    """Vote on integer inputs of equal shape: they are labels, unless `target` may be one-hot."""
    xp, labels = batch.xp, batch.ops.floating(target)
    if 0 in labels.shape:
        return
    kept, _ = batch.weighting.over(tuple(labels.shape))
    labels = labels if kept is None else xp.where(kept, labels, 0.0)
    axes = [axis for axis in range(1, labels.ndim) if labels.shape[axis] > 1]
    is_clear = xp.all(xp.stack([xp.any(xp.sum(labels, axis=axis) > 1) for axis in axes]))
    cast_votes(batch, LAYOUT, ~is_clear if kept is None else ~is_clear & xp.any(kept), is_clear)


@shared
def _misses(ops: Kernels, predicted: Array, true: Array, has_answer: Array) -> Array:
    return ops.xp.astype(ops.or_not(predicted != true, has_answer), true.dtype)


@shared
def _label_rank(ops: Kernels, scores: Array, indices: Array) -> Array:
    return ops.map_scores(ops.label_rank, scores, indices)
