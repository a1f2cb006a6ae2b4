"""Single scores of how well predicted and true classes agree, or several raters.

A multiclass problem has one score. A multilabel one has one for each label, under `average`.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import Batch, Metric, built_in
from xutils._util import InputError, one_of, whole_number
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import CORRELATION
from xutils.metrics._common.division import safe_divide
from xutils.metrics.classification._stat_scores import UNSEEN, StatScores, Tallied


@dataclass(frozen=True)
class _Agreement(Tallied):
    """One score for a multiclass problem, and one for each label of a multilabel one.

    Args:
        average: Over the labels: "macro", "micro", "weighted", or None for each.
        classes: The labels that are averaged or listed; by default all.
    """

    _are_binary_scores_equal = True

    def check_options(self) -> None:
        super().check_options()
        if self.threshold is None and (self.average != "macro" or self.classes is not None):
            option = "average" if self.classes is None else "classes"
            raise InputError(f"{option} is for multilabel problems; a multiclass one has one score")

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        if self.threshold is not None:
            return super().result(ops, totals)
        tp, fp, fn, _ = self._tally(ops, totals)
        return self._of_counts(ops.xp, tp, tp + fn, tp + fp)

    def _score(self, xp: Any, tally: StatScores) -> Array:
        tp, fp, fn, tn = tally
        two_classes = ((tn, tp), (tn + fp, tp + fn), (tn + fn, tp + fp))
        return self._of_counts(xp, *[xp.stack(pair, axis=-1) for pair in two_classes])

    def _of_counts(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        # The totals differ by rounding; with its own, a side's only class has a share of exactly 1.
        total, other = (xp.sum(side, axis=-1, keepdims=True) for side in (true, predicted))
        return self._of_shares(xp, hits / total, true / total, predicted / other)

    def _of_shares(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        """The score, from each class's share of all samples, along the last axis."""
        raise NotImplementedError


def _unlike(xp: Any, first: Array, second: Array) -> Array:
    """The chance that draws from the two distributions differ."""
    return xp.sum(first * (1 - second), axis=-1)


@built_in("balanced_accuracy")
@dataclass(frozen=True)
class BalancedAccuracy(_Agreement):
    """The mean recall of the classes that are present."""

    def _of_counts(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        if self._is_strict:
            is_even = (true > 0) & ((hits == true) | (hits == 0))
            hits = xp.where(is_even & (hits == 0), hits + UNSEEN, hits)
            true = xp.where(is_even, true + UNSEEN, true)
        return super()._of_counts(xp, hits, true, predicted)

    def _of_shares(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        present = xp.sum(xp.astype(true > 0, true.dtype), axis=-1)
        return xp.sum(safe_divide(xp, hits, true), axis=-1) / present


@built_in("matthews_correlation")
@dataclass(frozen=True)
class MatthewsCorrelation(_Agreement):
    """The Matthews correlation coefficient; 0 where either side has a single class."""

    result_bounds = CORRELATION

    def _of_shares(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        covariance = _unlike(xp, true, predicted) - xp.sum(true - hits, axis=-1)
        spread = xp.sqrt(_unlike(xp, true, true) * _unlike(xp, predicted, predicted))
        return xp.where(spread == 0, 0.0, covariance / spread)


@built_in("cohen_kappa")
@dataclass(frozen=True)
class CohenKappa(_Agreement):
    """Agreement beyond chance.

    Args:
        weighting: For ordered classes, "linear" or "quadratic".
    """

    _: KW_ONLY
    weighting: str | None = None

    result_bounds = CORRELATION

    def check_options(self) -> None:
        if self.average in ("linear", "quadratic"):
            raise InputError(f"write CohenKappa({self.num_classes}, weighting={self.average!r})")
        super().check_options()
        one_of("weighting", self.weighting, (None, "linear", "quadratic"))
        if self.weighting is not None and self.threshold is not None:
            raise InputError("weighting is for ordered classes: leave it out with threshold")

    @property
    def _keeps_the_matrix(self) -> bool:
        return self.threshold is not None or self.weighting is not None

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        if self.weighting is None:
            return super().result(ops, totals)
        xp, seen = ops.xp, totals["matrix"] / ops.xp.sum(totals["matrix"])
        classes = xp.astype(ops.arange(self._size, seen), seen.dtype)
        cost = xp.abs(classes[:, None] - classes[None, :]) ** (
            1 if self.weighting == "linear" else 2
        )
        by_chance = xp.sum(seen, axis=1, keepdims=True) * xp.sum(seen, axis=0, keepdims=True)
        return 1 - xp.sum(cost * seen) / xp.sum(cost * by_chance)

    def _of_shares(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        return 1 - xp.sum(true - hits, axis=-1) / _unlike(xp, true, predicted)


@built_in("fleiss_kappa")
@dataclass(frozen=True)
class FleissKappa(Metric):
    """The agreement of several raters beyond chance. Items may have different numbers of raters.

    `values` is `(..., num_classes)`: for each item, how many raters chose each class.

    Args:
        num_classes: The number of classes that a rater chooses from.
    """

    num_classes: int

    batch_ndim = 2
    result_bounds = CORRELATION

    def check_options(self) -> None:
        whole_number("num_classes", self.num_classes, least=2)

    def faults(self) -> Mapping[str, str | None]:
        message = "items are not whole counts of two or more raters: count the votes for each class"
        return {"bad_counts": message}

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"agreement": kinds.Mean(), "shares": kinds.Mean((self.num_classes,))}

    def measure(self, batch: Batch, values: Array) -> Mapping[str, Array]:
        if values.shape[-1:] != (self.num_classes,):
            raise InputError(
                f"values has shape {tuple(values.shape)}, but its last axis must count the votes "
                f"for each of num_classes={self.num_classes}"
            )
        xp, votes = batch.xp, batch.ops.by_column(values)
        raters = xp.sum(votes, axis=-1)
        batch.reject("bad_counts", batch.ops.any_outside(votes, 0, xp.inf) | (raters < 2))
        if batch.ops.kind(values) == "float":
            batch.reject("bad_counts", xp.any(xp.round(votes) != votes, axis=-1))
        agreeing = (batch.ops.squared_distance(votes) - raters) / (raters * (raters - 1))
        return {"agreement": agreeing, "shares": votes / raters[..., None]}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return 1 - (1 - totals["agreement"]) / _unlike(ops.xp, totals["shares"], totals["shares"])
