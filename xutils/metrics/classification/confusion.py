"""Metrics of predicted against true classes, for classification and segmentation.

Without `threshold` the problem is multiclass: `pred` is scores `(..., C)` or integer labels. With
it, each score is a decision of its own: multilabel over `num_classes`, or binary without them.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import built_in
from xutils._util import positive_number
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.class_names import by_name
from xutils.metrics._common.division import safe_divide
from xutils.metrics.classification._per_case import ByCase, Overlap
from xutils.metrics.classification._stat_scores import Decisions, StatScores, Tallied, Tallying


@built_in("confusion_matrix")
@dataclass(frozen=True)
class ConfusionMatrix(Decisions):
    """Counts with true classes in rows: (C, C), or (2, 2) if binary, or (C, 2, 2) if multilabel.

    Outside a trace they are integers, unless weights made fractions.
    """

    result_bounds = NOT_NEGATIVE

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return _as_counts(ops, totals["matrix"], self.num_classes)


@built_in("confusion_counts")
@dataclass(frozen=True)
class ConfusionCounts(Tallying):
    """The true and false positives and negatives of each class: `tp`, `fp`, `fn` and `tn`.

    Outside a trace they are integers, unless weights made fractions.
    """

    result_bounds = NOT_NEGATIVE

    @property
    def _lists_classes(self) -> bool:
        return self.num_classes is not None

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        tally = ops.xp.stack(list(self._chosen(ops, self._tally(ops, totals))), axis=-1)
        counts = ops.xp.unstack(_as_counts(ops, tally, self.num_classes), axis=-1)
        return by_name(dict(zip(StatScores._fields, counts, strict=True)), self._listed_names)


def _as_counts(ops: Kernels, by_class: Array, num_classes: int | None) -> Array:
    xp, counts = ops.xp, by_class[0, ...] if num_classes is None else by_class
    if ops.is_traced(counts) or xp.any(counts != xp.round(counts)):
        return counts
    return xp.astype(counts, xp.int64)


@built_in("precision")
@dataclass(frozen=True)
class Precision(Tallied):
    """TP / (TP + FP)."""

    def _score(self, xp: Any, tally: StatScores) -> Array:
        return safe_divide(xp, tally.tp, tally.tp + tally.fp, self._is_strict)


@built_in("recall")
@dataclass(frozen=True)
class Recall(Tallied):
    """TP / (TP + FN)."""

    def _score(self, xp: Any, tally: StatScores) -> Array:
        return safe_divide(xp, tally.tp, tally.tp + tally.fn, self._is_strict)


@dataclass(frozen=True)
class _OfNegatives(Tallied):
    def _defined(self, tally: StatScores) -> Array:
        has_negatives = self._negatives(tally) > 0
        return has_negatives & super()._defined(tally) if self.threshold is None else has_negatives

    def _negatives(self, tally: StatScores) -> Array:
        """Those of which a class needs one to have a score."""
        raise NotImplementedError


@built_in("specificity")
@dataclass(frozen=True)
class Specificity(_OfNegatives):
    """TN / (TN + FP)."""

    def _score(self, xp: Any, tally: StatScores) -> Array:
        return safe_divide(xp, tally.tn, tally.tn + tally.fp)

    def _negatives(self, tally: StatScores) -> Array:
        return tally.tn + tally.fp


@built_in("negative_predictive_value")
@dataclass(frozen=True)
class NegativePredictiveValue(_OfNegatives):
    """TN / (TN + FN)."""

    def _score(self, xp: Any, tally: StatScores) -> Array:
        return safe_divide(xp, tally.tn, tally.tn + tally.fn, self._is_strict)

    def _negatives(self, tally: StatScores) -> Array:
        return tally.tn + tally.fp + tally.fn


def _f_score(xp: Any, tally: StatScores, beta: float) -> Array:
    hits = (1 + beta**2) * tally.tp
    return safe_divide(xp, hits, hits + beta**2 * tally.fn + tally.fp)


@built_in("f1")
@dataclass(frozen=True)
class F1(Tallied):
    """The harmonic mean of precision and recall.

    A class that is neither present nor predicted is NaN, and is left out of the average.

    >>> metric = F1(num_classes=3, average=None)
    >>> metric.compute(metric.update(metric.init(), [0, 1], [0, 1])).tolist()
    [1.0, 1.0, nan]
    """

    def _score(self, xp: Any, tally: StatScores) -> Array:
        return _f_score(xp, tally, beta=1)


@built_in("fbeta")
@dataclass(frozen=True)
class FBeta(Tallied):
    """The weighted harmonic mean of precision and recall.

    Args:
        beta: How many times as much recall counts as precision.
    """

    _: KW_ONLY
    beta: float

    def check_options(self) -> None:
        super().check_options()
        positive_number("beta", self.beta)

    def _score(self, xp: Any, tally: StatScores) -> Array:
        return _f_score(xp, tally, self.beta)


@built_in("iou")
@dataclass(frozen=True)
class IoU(Overlap):
    """Intersection over union of label maps of any rank: of all their pixels, or of each case."""

    def _score(self, xp: Any, tally: StatScores) -> Array:
        return safe_divide(xp, tally.tp, tally.tp + tally.fp + tally.fn)


@built_in("dice")
@dataclass(frozen=True)
class Dice(Overlap, F1):
    """The Dice coefficient, or F1, of label maps of any rank: of all their pixels, or of each case.

    >>> metric = Dice(threshold=0.5, per_case=True)
    >>> pred, target = [[1, 1, 1, 1], [0, 0, 0, 1]], [[1, 1, 1, 1], [1, 0, 0, 0]]
    >>> float(metric.compute(metric.update(metric.init(), pred, target)))
    0.5
    """


@built_in("generalized_dice")
@dataclass(frozen=True)
class GeneralizedDice(ByCase):
    """The mean over cases of a Dice in which each class weighs one over its true volume squared.

    A class that a case lacks weighs as much as its smallest. A case with nothing to find and
    nothing found scores 1.
    """

    def _of_cases(self, xp: Any, tally: StatScores) -> Array:
        volume = tally.tp + tally.fn
        smallest = xp.min(xp.where(volume > 0, volume, xp.inf), axis=-1, keepdims=True)
        weights = xp.where(volume > 0, safe_divide(xp, smallest, volume), 1.0) ** 2
        pooled = StatScores(*[xp.sum(weights * count, axis=-1) for count in tally])
        return xp.where(pooled.tp + pooled.fp + pooled.fn > 0, _f_score(xp, pooled, beta=1), 1.0)
