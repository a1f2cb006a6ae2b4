"""What the metrics that sweep a threshold have in common: their state, and its sweeps."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from xutils._engine import READ_AS, Ambiguity, Batch
from xutils._util import InputError, whole_number
from xutils.backend import Array, Kernels, Parts
from xutils.metrics import kinds
from xutils.metrics._common.averages import select_classes
from xutils.metrics._common.float_range import check_order, limits_of_order
from xutils.metrics._common.labels import LabelReader, widened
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
from xutils.metrics.classification._curve_points import (
    Curve,
    bin_of,
    curve_of_bins,
    curve_of_samples,
)
from xutils.metrics.classification._named import Named, number_of_classes

_NOT_PROBABILITIES = (
    "each sample has one class, but the rows of pred are no probabilities: pass from_logits=True "
    "to rank by their softmax, which gives the usual figure, or from_logits=False to rank them as "
    "they are"
)
_ONE_HOT = (
    "the targets are one-hot, which from_logits=True would read as multilabel, and take the "
    "sigmoid: for the softmax pass integer labels, and for a multilabel problem from_logits=False"
)


@dataclass(frozen=True)
class ThresholdMetric(Named):
    """A metric of the scores' order.

    Args:
        num_classes: The number of classes or labels. Without it, the problem is binary.
        capacity: The rows of a buffer for the samples, which `update` needs inside your own
            compiled function. By default the state grows.
        bins: Keep only a histogram of this many bins, in which the scores of one bin are ties.
        score_range: The (low, high) that the bins cover.
        from_logits: Whether to rank by the softmax of `pred`, or for binary and multi-hot targets
            by its sigmoid. False ranks the scores as they are. So does the default, but there it
            is an error if each sample has one class and the scores are no probabilities.
    """

    num_classes: int | None = None
    _: KW_ONLY
    capacity: int | None = None
    bins: int | None = None
    score_range: tuple[float, float] = (0.0, 1.0)
    from_logits: bool | None = field(default=None, metadata={READ_AS: False})

    def check_options(self) -> None:
        super().check_options()
        size = number_of_classes(self.names, self.num_classes, self._may_be_binary)
        object.__setattr__(self, "num_classes", size)
        object.__setattr__(self, "from_logits", checked_from_logits(self.from_logits))
        for name in ("num_classes", "capacity", "bins"):
            whole_number(name, getattr(self, name), optional=True)
        if self.bins is not None and self.capacity is not None:
            raise InputError("with bins no samples are kept: leave out capacity")
        if self.bins is None and self.score_range != (0, 1):
            raise InputError("score_range is the range of the bins: pass bins= too, or neither")
        ends = self.score_range
        if not (
            isinstance(ends, tuple) and len(ends) == 2 and 0 < ends[1] - ends[0] < float("inf")
        ):
            raise InputError(f"score_range must be (low, high), got {ends!r}")
        if self.from_logits and (ends[0] < 0 or ends[1] > 1):
            raise InputError("with from_logits the bins hold probabilities: leave out score_range")

    @property
    def _may_be_binary(self) -> bool:
        """Whether two names are those of a binary problem, if `num_classes` is left out."""
        return True

    def faults(self) -> Mapping[str, str | None]:
        if self.bins is None:
            return super().faults()
        outside = f"scores lie outside score_range={self.score_range}: widen it"
        outside += "" if self.from_logits else ", or for logits pass from_logits=True"
        return {**super().faults(), "bad_scores": outside, "nan_scores": None}

    def fields(self) -> Mapping[str, kinds.Kind]:
        size = self.num_classes or 1
        if self.bins is not None:
            return {"histogram": kinds.Counts((size, self.bins, 2))}
        columns = ("score", "label")
        return {
            "samples": kinds.Samples(
                (size,), columns=columns, flags=("label",), capacity=self.capacity
            )
        }

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        ops, xp = batch.ops, batch.xp
        scores, truth = self._scores_and_truth(batch, pred, target)
        if self.bins is not None:
            low, high = self.score_range
            scores = sigmoid(xp, scores) if self.from_logits else scores
            batch.reject("bad_scores", (scores < low) | (scores > high))
            batch.reject("nan_scores", xp.isnan(scores))
            cells = self.bins * ops.last_axis_index(scores)
            cells = cells + bin_of(ops, scores, self.bins, low, high)
            return {"histogram": 2 * cells + xp.astype(truth, cells.dtype)}
        check_order(batch, pred, scores)
        known = batch.entry_mask(scores.shape)
        label = truth if known is None else xp.where(known, xp.astype(truth, xp.int8), -1)
        return {"samples": {"score": scores, "label": label}}

    def _scores_and_truth(self, batch: Batch, pred: Array, target: Array) -> tuple[Array, Array]:
        """Both of shape (..., classes). With `from_logits`, the scores are log-odds."""
        labels = self._labels(batch)
        if self.num_classes in (None, 1) and labels.has_one_score(pred):
            score, truth = labels.score_and_flag(pred, target)
            return score[..., None], truth[..., None]
        if self.num_classes is None and self.names is not None:
            return self._of_second_column(labels, pred, target)
        if self.num_classes is None:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but without num_classes the problem is "
                "binary and takes 1-d scores: pass num_classes=, or flatten pred and target; or of "
                "two columns, pass the positive class's probability, pred[:, 1]"
            )
        scores, target = labels.scores_and_target(pred, target, self.num_classes)
        scores = widened(batch, scores)
        if target.ndim == scores.ndim:
            labels.mask_classes_last(pred)
            truth = labels.flags(target, is_multilabel=True)
            if self.from_logits is not False:
                self._vote_on_scores(batch, scores, truth)
            return scores, truth
        labels.mask_by_sample(tuple(target.shape))
        truth = labels.true_indices(target, self.num_classes)[..., None]
        truth = truth == batch.ops.last_axis_index(scores)
        if self.from_logits is None:
            self._vote_on_scores(batch, scores, None)
        return log_odds(batch, scores) if self.from_logits else scores, truth

    def _of_second_column(
        self, labels: LabelReader, pred: Array, target: Array
    ) -> tuple[Array, Array]:
        """`_scores_and_truth` of a binary problem that has a score for each of its two names."""
        batch = labels.batch
        scores, true = labels.scores_and_indices(pred, target)
        scores = widened(batch, scores)
        labels.mask_by_sample(tuple(true.shape))
        if self.from_logits is None:
            self._vote_on_scores(batch, scores, None)
        scores = log_odds(batch, scores) if self.from_logits else scores
        return scores[..., 1:], (true == 1)[..., None]

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        own = {**super()._ambiguities(), **(limits_of_order("scores") if self.bins is None else {})}
        if (self.num_classes or 1) == 1 and self.names is None:
            return own
        message = {None: _NOT_PROBABILITIES, True: _ONE_HOT, False: None}[self.from_logits]
        return {**own, LOGITS: Ambiguity(message)}

    @property
    def ranked_inputs(self) -> tuple[str, ...]:
        return ("pred",) if self.bins is None else ()

    def _can_concatenate(self, ops: Kernels, first: Array) -> bool:
        return super()._can_concatenate(ops, first) and (first.ndim > 1 or self.num_classes is None)

    def _vote_on_scores(self, batch: Batch, scores: Array, multi_hot: Array) -> None:
        """Logits rank the samples otherwise than their softmax, which multiclass problems mean.

        A sample with no label or with several shows that the problem is multilabel.
        """
        ops, xp = batch.ops, batch.xp
        entries, _ = batch.weighting.over(tuple(scores.shape))
        multilabel = 0 if multi_hot is None else _is_multilabel(ops, multi_hot, entries)
        whole = None if entries is None else xp.all(entries, axis=-1)
        rows, kept = sample_rows(ops, scores, whole)
        rows = sigmoid(xp, rows) if self.from_logits else rows
        is_other = ~are_probabilities(ops, rows) & ~xp.any(xp.isnan(rows), axis=-1)
        batch.vote(LOGITS, count_unmasked(ops, is_other, kept), multilabel)

    def _by_class(
        self,
        ops: Kernels,
        totals: Mapping[str, Any],
        classes: tuple[int, ...] | None = None,
        pooled: bool = False,
    ) -> Parts:
        """What a sweep takes, with a row for each of `classes`, or one for all of them."""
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
        """Each class's, after a start at an infinite threshold."""
        xp, curves = ops.xp, []
        for rows in zip(*map(xp.unstack, self._by_class(ops, totals)), strict=True):
            if self.bins is None:
                curve = curve_of_samples(ops, *rows)
            else:
                curve = curve_of_bins(ops, rows[0], *self.score_range)
            start = xp.zeros(1, dtype=curve.true.dtype, device=ops.device(curve.true))
            true, false = xp.concat([start, curve.true]), xp.concat([start, curve.false])
            levels = xp.astype(curve.levels, start.dtype)
            levels = sigmoid(xp, levels) if self.from_logits and self.bins is None else levels
            levels = xp.concat([start + xp.inf, levels])
            curves.append(curve._replace(levels=levels, true=true, false=false))
        return curves


def _is_multilabel(ops: Kernels, multi_hot: Array, entries: Array) -> Array:
    """Whether a sample has no label or several, as a bool array."""
    xp = ops.xp

    def of_all() -> Array:
        is_odd = ops.count_true(xp.moveaxis(multi_hot, -1, 0)) != 1
        if entries is not None:  # a missing label, too, makes sense only with several labels
            is_odd = xp.any(entries, axis=-1) & (is_odd | ~xp.all(entries, axis=-1))
        return xp.any(is_odd)

    if entries is not None or multi_hot.ndim < 2:
        return of_all()
    first = multi_hot[: min(FEW_ROWS, multi_hot.shape[0]), ...]  # which mostly settle it
    has_one_each = ops.count_true(first, first.ndim) == math.prod(first.shape[:-1])
    return ops.with_fast_path(lambda: (~has_one_each, ~has_one_each), of_all, multi_hot)
