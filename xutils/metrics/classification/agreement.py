"""Scores of agreement between predicted and true classes, or between several raters.

A multiclass problem has a single score. A multilabel problem has a score per label.
"""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from xutils._engine import Batch, Metric, built_in
from xutils._util import InputError, check_choice, check_integer
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import CORRELATION
from xutils.metrics._common.division import safe_divide
from xutils.metrics.classification._confusion_metric import PSEUDOCOUNT, AveragedScore
from xutils.metrics.classification._stat_scores import ConfusionCounter, StatScores


class _Agreement(AveragedScore):
    """The base of scores that compare the class totals of both sides. Define `_from_shares`.

    Args:
        average: For a multilabel problem: "macro", "micro", "weighted", or None for one score per
            label. A multiclass problem has a single score.
        classes: For a multilabel problem: the labels to average or list; by default all.
    """

    _are_binary_scores_equal = True

    def check_options(self) -> None:
        super().check_options()
        if self.threshold is None and (self.average != "macro" or self.classes is not None):
            option = "average" if self.classes is None else "classes"
            raise InputError(f"{option} is for multilabel problems: leave it out for multiclass")

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        if self.threshold is not None:
            return super().result(ops, totals)
        tp, fp, fn, _ = self._counter().stat_scores(ops, totals)
        return self._from_counts(ops.xp, tp, tp + fn, tp + fp)

    def _score(self, xp: Any, stats: StatScores) -> Array:
        tp, fp, fn, tn = stats
        two_classes = ((tn, tp), (tn + fp, tp + fn), (tn + fn, tp + fp))
        return self._from_counts(xp, *[xp.stack(pair, axis=-1) for pair in two_classes])

    def _from_counts(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        # The two totals differ by rounding. Each side uses its own, so a lone class has share 1.
        total, other = (xp.sum(side, axis=-1, keepdims=True) for side in (true, predicted))
        return self._from_shares(xp, hits / total, true / total, predicted / other)

    def _from_shares(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        """Score each class's fractions of all samples: correct, actual and predicted."""
        raise NotImplementedError


def _disagreement(xp: Any, first: Array, second: Array) -> Array:
    """Return the probability that independent draws from two distributions differ."""
    return xp.sum(first * (1 - second), axis=-1)


@built_in("balanced_accuracy")
class BalancedAccuracy(_Agreement):
    """The mean recall of the classes that are present in `target`.

    `balanced accuracy = mean(TP / (TP + FN))`

    Reference: Brodersen et al., "The Balanced Accuracy and Its Posterior Distribution", 2010.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"balanced": M.BalancedAccuracy(2)})
    >>> evaluator.update([0, 0, 0, 0, 1], [0, 0, 0, 1, 1])
    >>> round(evaluator.compute()["balanced"], 4)
    0.75
    """

    def _from_counts(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        if self._is_strict:
            is_all_or_none = (true > 0) & ((hits == true) | (hits == 0))
            hits = xp.where(is_all_or_none & (hits == 0), hits + PSEUDOCOUNT, hits)
            true = xp.where(is_all_or_none, true + PSEUDOCOUNT, true)
        return super()._from_counts(xp, hits, true, predicted)

    def _from_shares(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        present = xp.sum(xp.astype(true > 0, true.dtype), axis=-1)
        return xp.sum(safe_divide(xp, hits, true), axis=-1) / present


@built_in("matthews_correlation")
class MatthewsCorrelation(_Agreement):
    """The Matthews correlation coefficient of the predicted and true classes.

    `MCC = (accuracy - sum(t p)) / sqrt((1 - sum(t^2)) (1 - sum(p^2)))`

    `t` and `p` are each class's fractions of the true and of the predicted labels. The score is 0
    if either side has a single class.

    Reference: Gorodkin, "Comparing two K-category assignments by a K-category correlation
    coefficient", 2004.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"mcc": M.MatthewsCorrelation(2)})
    >>> evaluator.update([0, 1, 1, 1], [0, 0, 1, 1])
    >>> round(evaluator.compute()["mcc"], 4)
    0.5774
    """

    result_bounds = CORRELATION

    def _from_shares(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        covariance = _disagreement(xp, true, predicted) - xp.sum(true - hits, axis=-1)
        spread = xp.sqrt(_disagreement(xp, true, true) * _disagreement(xp, predicted, predicted))
        return xp.where(spread == 0, 0.0, covariance / spread)


@built_in("cohen_kappa")
class CohenKappa(_Agreement):
    """The agreement of the predicted and true classes beyond chance.

    `kappa = 1 - sum(w observed) / sum(w expected)`

    `observed` is the confusion matrix, and `expected` is the matrix of independent labels with the
    same class totals. `w[i, j]` is 0 on the diagonal, and by default 1 elsewhere.

    Reference: Cohen, "A Coefficient of Agreement for Nominal Scales", 1960. For `weighting`: Cohen,
    "Weighted Kappa: Nominal Scale Agreement with Provision for Scaled Disagreement or Partial
    Credit", 1968.

    Args:
        weighting: For ordered classes: "linear" for `w = |i - j|`, or "quadratic" for its square.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"kappa": M.CohenKappa(2)})
    >>> evaluator.update([0, 1, 1, 1], [0, 0, 1, 1])
    >>> evaluator.compute()
    {'kappa': 0.5}
    """

    weighting: str | None = field(default=None, kw_only=True)

    result_bounds = CORRELATION

    def check_options(self) -> None:
        if self.average in ("linear", "quadratic"):
            raise InputError(f"write CohenKappa({self.num_classes}, weighting={self.average!r})")
        super().check_options()
        check_choice("weighting", self.weighting, (None, "linear", "quadratic"))
        if self.weighting is not None and self.threshold is not None:
            raise InputError("weighting is for ordered classes: leave it out with threshold")

    def _counter(self) -> ConfusionCounter:
        return ConfusionCounter(self.num_classes, self.threshold, keeps_matrix=bool(self.weighting))

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        if self.weighting is None:
            return super().result(ops, totals)
        xp, observed = ops.xp, totals["matrix"] / ops.xp.sum(totals["matrix"])
        classes = xp.astype(ops.arange(observed.shape[0], observed), observed.dtype)
        power = 1 if self.weighting == "linear" else 2
        cost = xp.abs(classes[:, None] - classes[None, :]) ** power
        expected = xp.sum(observed, axis=1, keepdims=True) * xp.sum(observed, axis=0, keepdims=True)
        return 1 - xp.sum(cost * observed) / xp.sum(cost * expected)

    def _from_shares(self, xp: Any, hits: Array, true: Array, predicted: Array) -> Array:
        return 1 - xp.sum(true - hits, axis=-1) / _disagreement(xp, true, predicted)


@built_in("fleiss_kappa")
class FleissKappa(Metric):
    """The agreement of several raters beyond chance.

    `kappa = 1 - (1 - P) / (1 - sum(p^2))`

    `P` is the mean over items of the fraction of rater pairs that agree, and `p` is each class's
    mean fraction of an item's votes. `values` has shape `(..., num_classes)`, and counts how many
    raters chose each class for each item. Items may have different numbers of raters.

    Reference: Fleiss, "Measuring nominal scale agreement among many raters", 1971.

    Args:
        num_classes: The number of classes that a rater chooses from.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"kappa": M.FleissKappa(2)})
    >>> evaluator.update(values=[[2, 0], [0, 2], [1, 1]])
    >>> round(evaluator.compute()["kappa"], 4)
    0.3333
    """

    num_classes: int

    higher_is_better = True
    result_bounds = CORRELATION

    def check_options(self) -> None:
        check_integer("num_classes", self.num_classes, least=2)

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
        shares = totals["shares"]
        return 1 - (1 - totals["agreement"]) / _disagreement(ops.xp, shares, shares)
