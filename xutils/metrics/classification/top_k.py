"""Top-k, binary and multilabel accuracy, and that of whole sequences or sets of labels."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import (
    Ambiguity,
    Batch,
    SampleMean,
    StringReader,
    built_in,
    metric_function,
    shapes_match,
    shared,
)
from xutils._util import InputError, whole_number
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.class_names import AnyStrings, ClassNames
from xutils.metrics._common.cutoffs import by_cutoff, cutoff_keys, cutoffs
from xutils.metrics._common.labels import (
    LAYOUT,
    LabelReader,
    as_function_values,
    check_threshold,
    is_column,
    may_be_fractions,
    need_several_classes,
    top_class,
)
from xutils.metrics.classification._named import Named, class_names, function_inputs

_MOST_CLASSES = 2**30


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
    """Whether each sample is classified rightly.

    Args:
        pred: Scores of shape (..., C).
        target: Integer or one-hot labels.
        top_k: The label must be among this many highest scores.
        threshold: Makes each score a decision of its own (binary or multilabel), positive above it.
        ignore_index: A label whose samples are left out, such as that of padding.
        class_axis: The axis of `pred` that has a score for each class. By default the last, unless
            the shapes would fit another axis as well, which is an error.
        names: The names of the classes, in the order of their scores. Labels may be those strings.
            Strings on both sides need no names.

    Returns:
        1.0 for each hit and 0.0 for each miss or ignored sample; NaN for a bad label.

    >>> accuracy([[0.1, 0.9], [0.6, 0.4]], [1, 1]).tolist()
    [1.0, 0.0]
    """
    whole_number("top_k", top_k)
    _check(top_k, threshold)
    inputs, reader = {"pred": pred, "target": target}, _reader(class_names(names), threshold)
    labels, pred, target = function_inputs(inputs, reader, ignore_index, class_axis)
    with labels.ops.quiet():
        ranks = _ranks(labels, pred, target, top_k, threshold)
    return as_function_values(labels.batch, ranks < top_k)


@dataclass(frozen=True)
class _Hits(Named):
    """A metric of whether labels are right, for which strings on both sides need no names.

    Args:
        threshold: Makes each score a decision of its own (binary or multilabel), positive above it.
    """

    _: KW_ONLY
    threshold: float | None = None

    def _string_reader(self) -> StringReader:
        return _reader(self.names, self.threshold)


def _reader(names: tuple[str, ...] | None, threshold: float | None) -> StringReader:
    if names is None and threshold is None:
        return AnyStrings()
    return ClassNames(names or (), takes_predicted_labels=True)


@built_in("accuracy")
@dataclass(frozen=True)
class Accuracy(_Hits, SampleMean):
    """The fraction of samples whose label is among the `top_k` highest scores.

    `pred` is scores `(..., C)` and `target` integer or one-hot labels. On a tie the lower index
    wins, as in argmax. A NaN score counts against the sample, and a label at -inf is a miss. A
    `pred` with one entry a row, or of integers in the shape of `target`, holds predicted labels.
    Strings on both sides are compared as they are.

    Args:
        top_k: How many scores count. Several numbers give a dict.

    >>> metric = Accuracy(top_k=(1, 2))
    >>> state = metric.update(metric.init(), [[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]], [1, 2])
    >>> {key: float(value) for key, value in metric.compute(state).items()}
    {'top1': 0.5, 'top2': 1.0}
    """

    top_k: int | tuple[int, ...] = 1

    is_fraction = True

    def check_options(self) -> None:
        super().check_options()
        _check(self.top_k, self.threshold)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        message = (
            "the shapes do not tell which axis of pred has the classes. For scores, or beside "
            "one-hot targets, pass class_axis=-1 for the last, or class_axis=1 for (N, C, ...). If "
            "pred and target are binary labels, pass threshold=0.5"
        )
        return {LAYOUT: Ambiguity(message if self.class_axis is None else None)}

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Any:
        ranks = self._ranks(batch, pred, target)
        return by_cutoff(self.top_k, lambda k: ranks < k)

    # One histogram of the ranks serves every k, at a fraction of the cost of a mean for each.

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"ranks": kinds.Counts((self._depth + 1,))}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Array]:
        return {"ranks": self._ranks(batch, pred, target)}

    def _ranks(self, batch: Batch, pred: Array, target: Array) -> Array:
        labels, depth = self._labels(batch), self._depth
        is_map = batch.ops.kind(pred) == "integer" and pred.ndim > 1 and not is_column(pred)
        is_plain = self.threshold is None and self.class_axis is None and depth == 1
        if batch.strings or not (is_map and is_plain and pred.shape == target.shape):
            return _ranks(labels, pred, target, depth, self.threshold)
        misses = _label_misses(labels, pred, target)
        _vote_on_one_hot(batch, target)
        return misses

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        counts = totals["ranks"]
        return by_cutoff(self.top_k, lambda k: ops.xp.sum(counts[:k]) / ops.xp.sum(counts))

    def result_keys(self) -> tuple[str, ...] | None:
        return cutoff_keys(self.top_k)

    def _can_concatenate(self, ops: Kernels, first: Array) -> bool:
        return super()._can_concatenate(ops, first) and not may_be_fractions(
            ops, first, self.threshold
        )

    @property
    def _depth(self) -> int:
        return max(self.top_k) if isinstance(self.top_k, tuple) else self.top_k


@built_in("exact_match")
@dataclass(frozen=True)
class ExactMatch(_Hits, SampleMean):
    """The fraction of samples in which every label along the last axis is right.

    For sequences, `target` is labels `(..., T)`, and `pred` scores `(..., T, C)` or integer labels.
    What is masked or ignored need not match. A NaN score is a miss. Strings on both sides are
    compared as they are, and a sample may be a single one.

    Args:
        threshold: For multilabel scores `(..., C)`, each of which is positive above it.
    """

    is_fraction = True

    def check_options(self) -> None:
        super().check_options()
        check_threshold(self.threshold)

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        labels, holds_labels = self._labels(batch), batch.ops.kind(pred) != "float"
        if self.threshold is None and holds_labels and shapes_match(pred.shape, target.shape):
            misses = _label_misses(labels, pred, target)
        else:
            misses = _ranks(labels, pred, target, 1, self.threshold)
        if misses.ndim < 2 and "pred" in batch.strings:
            return misses == 0
        if misses.ndim < 2 or may_be_fractions(batch.ops, pred, self.threshold):
            raise InputError(
                f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}, which is "
                "one label a sample: use Accuracy, or for multilabel scores pass threshold="
            )
        if (known := batch.entry_mask(misses.shape)) is not None:
            misses = batch.xp.where(known, misses, 0)
        return batch.xp.sum(misses, axis=-1) == 0


def _check(top_k: int | tuple[int, ...], threshold: float | None) -> None:
    check_threshold(threshold)
    if cutoffs(top_k) != (1,) and threshold is not None:
        raise InputError("threshold makes binary decisions, which have no top_k: pass one of them")


def _ranks(
    labels: LabelReader, pred: Array, target: Array, depth: int, threshold: float | None
) -> Array:
    """How many classes are ahead of the true one, counting no further than `depth`."""
    ops, xp = labels.ops, labels.xp
    if threshold is not None:
        columns = None if labels.num_names == 2 else labels.num_names
        is_nan, positive, truth = labels.decisions(pred, target, threshold, columns)
        if columns and positive.shape[-1:] != (columns,):
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but with threshold= it needs a column for "
                f"each of the {columns} names; for a binary problem, give two names"
            )
        return xp.astype((positive != truth) | is_nan, ops.index_dtype(pred))
    strings = labels.batch.strings
    if "pred" in strings and depth > 1:
        raise InputError("pred holds strings, but top_k needs a score for each class")
    are_labels = is_column(pred) or (strings and ops.kind(pred) != "float")
    if are_labels and shapes_match(pred.shape, target.shape) and depth == 1:
        return _label_misses(labels, pred, target)
    need_several_classes(pred, target, labels.class_axis)
    scores, indices = labels.scores_and_indices(pred, target)
    if depth > scores.shape[-1]:
        raise InputError(f"top_k={depth} exceeds the {scores.shape[-1]} classes of pred: lower it")
    if depth == 1:
        predicted, _, has_answer = top_class(labels.batch, scores)
        return _misses(labels.batch, predicted, indices, has_answer)
    return xp.clip(_label_rank(labels.batch, scores, indices), max=depth)


def _label_misses(labels: LabelReader, pred: Array, target: Array) -> Array:
    ops, xp = labels.ops, labels.xp
    if ops.kind(pred) == "integer" and not labels.num_names:  # -1, say, is no answer: a miss
        true = labels.indices(labels.beside(pred, target), _MOST_CLASSES)
        predicted = xp.astype(pred, true.dtype)
    else:
        predicted, true = labels.predicted_and_true(pred, target, labels.num_names or _MOST_CLASSES)
    return xp.astype(predicted != true, true.dtype)


def _vote_on_one_hot(batch: Batch, target: Array) -> None:
    """Integers of one shape are read as labels, unless every target could be one-hot."""
    xp, labels = batch.xp, batch.ops.floating(target)
    if 0 in labels.shape:
        return
    kept, _ = batch.weighting.over(tuple(labels.shape))
    labels = labels if kept is None else xp.where(kept, labels, 0.0)
    axes = [axis for axis in range(1, labels.ndim) if labels.shape[axis] > 1]
    is_clear = xp.all(xp.stack([xp.any(xp.sum(labels, axis=axis) > 1) for axis in axes]))
    batch.vote(LAYOUT, ~is_clear if kept is None else ~is_clear & xp.any(kept), is_clear)


@shared
def _misses(ops: Kernels, predicted: Array, true: Array, has_answer: Array) -> Array:
    return ops.xp.astype(ops.or_not(predicted != true, has_answer), true.dtype)


@shared
def _label_rank(ops: Kernels, scores: Array, indices: Array) -> Array:
    return ops.map_scores(ops.label_rank, scores, indices)
