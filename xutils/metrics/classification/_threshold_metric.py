"""The base of the metrics that consider every threshold, such as AUROC and the EER."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from xutils._engine import READ_AS, Ambiguity, Batch, cast_votes
from xutils._util import InputError, check_integer
from xutils.backend import Array, Kernels, Parts
from xutils.metrics import kinds
from xutils.metrics._common.averages import select_classes
from xutils.metrics._common.float_range import check_order, limits_of_order
from xutils.metrics._common.labels import LabelReader, bad_labels, to_float
from xutils.metrics._common.logits import (
    FEW_ROWS,
    LOGITS,
    are_probabilities,
    checked_from_logits,
    count_unmasked,
    log_odds,
    sample_rows,
    sigmoid,
)
from xutils.metrics.classification._base import ClassificationMetric, infer_num_classes
from xutils.metrics.classification._curve_points import (
    Curve,
    bin_index,
    curve_from_bins,
    curve_from_samples,
)

_NOT_PROBABILITIES = (
    "each sample has one class, but the rows of pred are not probabilities: pass from_logits=True "
    "to rank by their softmax, which is the usual definition, or from_logits=False to rank them as "
    "they are"
)
_ONE_HOT = (
    "the targets are one-hot, so from_logits=True would apply a sigmoid as for multilabel targets: "
    "for the softmax pass integer labels, and for a multilabel problem from_logits=False"
)


@dataclass(frozen=True)
class ThresholdMetric(ClassificationMetric):
    """The base of metrics of the scores' order. Its state is the samples, or their histogram.

    Args:
        num_classes: The number of classes or labels. Without it, the problem is binary.
        capacity: The number of unmasked samples that a fixed buffer holds. More samples raise an
            error. `update` needs such a buffer inside your own compiled function. By default the
            state grows.
        bins: If given, keep only a histogram with this many bins. Scores in one bin count as ties.
            Without `bins`, a mask may have an entry per score, but weights must be per sample.
        score_range: The (low, high) range of scores that the bins cover. A score outside it raises
            an error.
        from_logits: True ranks by the softmax of `pred`, or for binary and multi-hot targets by its
            sigmoid. The ranking uses log-odds, so confident scores do not round into ties, but
            thresholds and bins refer to probabilities. False ranks the scores as they are. The
            default does too, but raises an error if each sample has one class and the scores are
            not probabilities, as judged from about 8 unmasked rows per batch.
    """

    num_classes: int | None = None
    _: KW_ONLY
    capacity: int | None = None
    bins: int | None = None
    score_range: tuple[float, float] = (0.0, 1.0)
    from_logits: bool | None = field(default=None, metadata={READ_AS: False})

    def check_options(self) -> None:
        super().check_options()
        size = infer_num_classes(self.names, self.num_classes, self._may_be_binary)
        object.__setattr__(self, "num_classes", size)
        object.__setattr__(self, "from_logits", checked_from_logits(self.from_logits))
        for name in ("num_classes", "capacity", "bins"):
            check_integer(name, getattr(self, name), optional=True)
        if self.bins is not None and self.capacity is not None:
            raise InputError("with bins no samples are kept: leave out capacity")
        if self.bins is None and self.score_range != (0, 1):
            raise InputError("score_range is the range of the bins: pass bins= too, or neither")
        ends = self.score_range
        if not (isinstance(ends, tuple) and len(ends) == 2 and 0 < ends[1] - ends[0] < math.inf):
            raise InputError(f"score_range must be (low, high), got {ends!r}")
        if self.from_logits and (ends[0] < 0 or ends[1] > 1):
            raise InputError("with from_logits the bins hold probabilities: leave out score_range")

    @property
    def _may_be_binary(self) -> bool:
        """Whether two names without `num_classes` mean a binary problem."""
        return True

    def faults(self) -> Mapping[str, str | None]:
        valid = "a class index, or a row of 0s and 1s" if self.num_classes else "0 or 1"
        if self.bins is None:
            return bad_labels(valid)
        outside = f"scores lie outside score_range={self.score_range}: widen it"
        outside += "" if self.from_logits else ", or for logits pass from_logits=True"
        return {**bad_labels(valid), "bad_scores": outside, "nan_scores": None}

    def fields(self) -> Mapping[str, kinds.Kind]:
        size = self.num_classes or 1
        if self.bins is not None:
            return {"histogram": kinds.Counts((size, self.bins, 2))}
        columns, capacity = ("score", "label"), self.capacity
        samples = kinds.Samples((size,), columns=columns, flags=("label",), capacity=capacity)
        return {"samples": samples}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        ops, xp = batch.ops, batch.xp
        scores, truth = self._scores_and_truth(batch, pred, target)
        if self.bins is not None:
            low, high = self.score_range
            scores = sigmoid(xp, scores) if self.from_logits else scores
            batch.reject("bad_scores", (scores < low) | (scores > high))
            batch.reject("nan_scores", xp.isnan(scores))
            cells = self.bins * ops.last_axis_index(scores)
            cells = cells + bin_index(ops, scores, self.bins, low, high)
            return {"histogram": 2 * cells + xp.astype(truth, cells.dtype)}
        check_order(batch, pred, scores)
        known = batch.entry_mask(scores.shape)
        label = truth if known is None else xp.where(known, xp.astype(truth, xp.int8), -1)
        return {"samples": {"score": scores, "label": label}}

    def _scores_and_truth(self, batch: Batch, pred: Array, target: Array) -> Parts:
        """Return scores and bool labels, both (..., C). With `from_logits` scores are log-odds."""
        labels = self._label_reader(batch)
        if self.num_classes in (None, 1) and labels.has_one_score(pred):
            score, truth = labels.score_and_label(pred, target)
            return score[..., None], truth[..., None]
        if self.num_classes is None and self.names is not None:
            return self._from_second_column(labels, pred, target)
        if self.num_classes is None:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but without num_classes the problem is "
                "binary and takes 1-d scores: pass num_classes=, or for a binary problem pass 1-d "
                "inputs, such as the positive class's probability pred[:, 1]"
            )
        scores, target = labels.scores_and_target(pred, target, self.num_classes)
        scores = to_float(batch, scores)
        if target.ndim == scores.ndim:
            labels.mask_classes_last(pred)
            truth = labels.binary_labels(target, is_multilabel=True)
            if self.from_logits is not False:
                self._vote_on_scores(batch, scores, truth)
            return scores, truth
        labels.mask_by_sample(tuple(target.shape))
        true = labels.true_indices(target, self.num_classes)
        truth = true[..., None] == batch.ops.last_axis_index(scores)
        return self._multiclass_scores(batch, scores), truth

    def _from_second_column(self, labels: LabelReader, pred: Array, target: Array) -> Parts:
        """Read a binary problem whose `pred` has a column for each of its two names."""
        scores, true = labels.scores_and_indices(pred, target)
        labels.mask_by_sample(tuple(true.shape))
        scores = self._multiclass_scores(labels.batch, to_float(labels.batch, scores))
        return scores[..., 1:], (true == 1)[..., None]

    def _multiclass_scores(self, batch: Batch, scores: Array) -> Array:
        if self.from_logits is None:
            self._vote_on_scores(batch, scores, None)
        return log_odds(batch, scores) if self.from_logits else scores

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        limits = limits_of_order("scores") if self.bins is None else {}
        votes = {**super()._ambiguities(), **limits}
        if (self.num_classes or 1) == 1 and self.names is None:
            return votes
        message = {None: _NOT_PROBABILITIES, True: _ONE_HOT, False: None}[self.from_logits]
        return {**votes, LOGITS: Ambiguity(message)}

    @property
    def ranked_inputs(self) -> tuple[str, ...]:
        return ("pred",) if self.bins is None else ()

    def _vote_on_scores(self, batch: Batch, scores: Array, multi_hot: Array) -> None:
        """Vote on whether `pred` is the logits of a multiclass problem.

        Logits rank the samples differently from their softmax, so the user must choose. A sample
        with no label or with several labels shows that the problem is multilabel.
        """
        ops, xp = batch.ops, batch.xp
        entries, _ = batch.weighting.over(tuple(scores.shape))
        multilabel = 0 if multi_hot is None else _is_multilabel(ops, multi_hot, entries)
        whole = None if entries is None else xp.all(entries, axis=-1)
        rows, kept = sample_rows(ops, scores, whole, batch.updates)
        rows = sigmoid(xp, rows) if self.from_logits else rows
        is_other = ~are_probabilities(ops, rows) & ~xp.any(xp.isnan(rows), axis=-1)
        cast_votes(batch, LOGITS, count_unmasked(ops, is_other, kept), multilabel)

    def _class_rows(
        self, ops: Kernels, totals: Mapping[str, Any], classes: tuple[int, ...] | None, pooled: bool
    ) -> Parts:
        """Return the state with a row for each of `classes`, or with one row if `pooled`.

        The result is `(histogram,)` with bins, and otherwise `(scores, labels, weights)`.
        """
        xp = ops.xp
        if self.bins is not None:
            histogram = select_classes(ops, totals["histogram"], classes)
            return (xp.sum(histogram, axis=0, keepdims=True) if pooled else histogram,)

        scores, labels, weights = (totals["samples"][part] for part in ("score", "label", "weight"))
        weights = xp.astype(weights, ops.widest_float(scores))
        unused = totals["samples"].get("unused", weights == 0)
        if ops.is_traced(unused) or xp.any(unused):
            labels = xp.where(unused[:, None], -1, labels)
        scores, labels = (select_classes(ops, column.T, classes) for column in (scores, labels))
        rows = (scores, labels, xp.broadcast_to(weights, scores.shape))
        return tuple(xp.reshape(row, (1, math.prod(row.shape))) for row in rows) if pooled else rows

    def _curves(self, ops: Kernels, totals: Mapping[str, Any]) -> list[Curve]:
        """Return each class's curve, which starts at an infinite threshold."""
        xp, curves = ops.xp, []
        for rows in zip(*map(xp.unstack, self._class_rows(ops, totals, None, False)), strict=True):
            if self.bins is None:
                curve = curve_from_samples(ops, *rows)
            else:
                curve = curve_from_bins(ops, rows[0], *self.score_range)
            start = xp.zeros(1, dtype=curve.tp.dtype, device=ops.device(curve.tp))
            tp, fp = xp.concat([start, curve.tp]), xp.concat([start, curve.fp])
            thresholds = xp.astype(curve.thresholds, start.dtype)
            if self.from_logits and self.bins is None:
                thresholds = sigmoid(xp, thresholds)
            thresholds = xp.concat([start + xp.inf, thresholds])
            curves.append(curve._replace(thresholds=thresholds, tp=tp, fp=fp))
        return curves


def _is_multilabel(ops: Kernels, multi_hot: Array, entries: Array) -> Array:
    """Return a bool array that says whether any sample has no label or several labels."""
    xp = ops.xp

    def from_all_rows() -> Array:
        is_not_one_hot = ops.count_true(xp.moveaxis(multi_hot, -1, 0)) != 1
        if entries is not None:  # only a multilabel problem can mask single labels
            is_not_one_hot = xp.any(entries, axis=-1) & (is_not_one_hot | ~xp.all(entries, axis=-1))
        return xp.any(is_not_one_hot)

    if entries is not None or multi_hot.ndim < 2:
        return from_all_rows()
    first = multi_hot[: min(FEW_ROWS, multi_hot.shape[0]), ...]  # a few rows usually decide
    has_one_each = ops.count_true(first, first.ndim) == math.prod(first.shape[:-1])
    return ops.with_fast_path(lambda: (~has_one_each, ~has_one_each), from_all_rows, multi_hot)
