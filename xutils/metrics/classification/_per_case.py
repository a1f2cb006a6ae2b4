"""Overlap case by case, as segmentation challenges report it."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import Batch, SampleMean, Weighted
from xutils._util import InputError, one_of
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.class_names import by_name
from xutils.metrics.classification._stat_scores import StatScores, Tallied, Tallying


@dataclass(frozen=True)
class ByCase(SampleMean, Tallying):
    """The mean over the first axis of a score of each case's own tally."""

    is_fraction = True

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Weighted:
        ops, xp = batch.ops, batch.xp
        cells = Tallying.measure(self, batch, pred, target)
        like = cells["matrix" if self._keeps_the_matrix else "true"]
        if like.ndim < 2 + (self._keeps_the_matrix and self.num_classes is not None):
            raise InputError(
                f"scores each case along the first axis, but target has shape {tuple(target.shape)}"
                ", one pixel each: keep the images apart, and give a single one a batch axis"
            )
        cases, (_, weights) = like.shape[0], batch.weighting.over(like.shape)
        weighs_cases = weights is not None and math.prod(weights.shape[1:]) == 1
        by_case = Batch(ops, batch.weighting.masks, None if weighs_cases else weights)
        by_case.weighting.group = ops.arange(cases, like)
        counts = {}
        for name, kind in Tallying.fields(self).items():
            own = kinds.Counts(kind.shape, groups=cases)
            counts[name] = own.read(ops, own.delta(by_case, cells[name]))

        tally = self._tally(ops, counts)
        scores = self._of_cases(xp, self._chosen(ops, tally))
        has_pixels = xp.any(tally.tp + tally.fp + tally.fn + tally.tn > 0, axis=-1)
        case_weights = xp.astype(has_pixels, scores.dtype)
        if weighs_cases:
            own_weights = xp.astype(xp.reshape(weights, weights.shape[:1]), scores.dtype)
            case_weights = xp.where(has_pixels, own_weights, 0.0)
        return Weighted(scores, case_weights, ~xp.isnan(scores))

    def _of_cases(self, xp: Any, tally: StatScores) -> Array:
        """From counts of shape (cases, classes). NaN where a case has no score."""
        raise NotImplementedError


@dataclass(frozen=True)
class Overlap(ByCase, Tallied):
    """A score of all pixels together, or the mean of each case's own.

    Args:
        per_case: Whether to score each entry of the first axis by itself, and take the mean.
        absent: With `per_case`, the rule for a class that a case's target lacks. Under "nnunet" it
            scores 0 if predicted, and is otherwise left out. Under "brats" it scores 0 if
            predicted, and otherwise 1. Under "monai" it is always left out.
    """

    _: KW_ONLY
    per_case: bool = False
    absent: str = "nnunet"

    _inputs_named_by = "measure"  # which is what a user's subclass overrides

    def check_options(self) -> None:
        super().check_options()
        one_of("per_case", self.per_case, (False, True))
        one_of("absent", self.absent, ("nnunet", "brats", "monai"))
        if self.absent != "nnunet" and not self.per_case:
            raise InputError("absent is a rule for single cases: pass per_case=True too")

    def fields(self) -> Mapping[str, kinds.Kind]:
        if not self.per_case:
            return Tallied.fields(self)
        listed = self._size if self.classes is None else len(self.classes)
        return {"mean": kinds.Mean((listed,) if self._lists_classes else ())}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        return (SampleMean if self.per_case else Tallied).measure(self, batch, pred, target)

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        if not self.per_case:
            return Tallied.result(self, ops, totals)
        return by_name(SampleMean.result(self, ops, totals), self._listed_names)

    def _of_cases(self, xp: Any, tally: StatScores) -> Array:
        tally = self._pooled(xp, tally)
        scores, defined = self._score(xp, tally), self._defined(tally)
        if self.absent == "monai":
            defined = tally.tp + tally.fn > 0
        elif self.absent == "brats":
            scores = xp.where(defined, scores, 1.0)
            defined = tally.tp + tally.fp + tally.fn + tally.tn > 0  # all but an ignored class
        return self._averaged(xp, tally, scores, defined)

    @property
    def not_per_sample(self) -> str | None:
        if not self.per_case:
            return "pass per_case=True; for an interval of the pooled score, use Bootstrap"
        cure = "for class k alone, pass classes=(k,) in place of average=None"
        return cure if self._lists_classes else None
