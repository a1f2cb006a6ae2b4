"""Precision, recall, their counterparts for the negatives, and the F-scores."""

from dataclasses import field
from typing import Any

from xutils._engine import built_in
from xutils._util import check_positive
from xutils.backend import Array
from xutils.metrics._common.division import safe_divide
from xutils.metrics.classification._confusion_metric import AveragedScore
from xutils.metrics.classification._stat_scores import StatScores, f_score


@built_in("precision")
class Precision(AveragedScore):
    """The fraction of predicted positives that are correct.

    `precision = TP / (TP + FP)`

    A class that is present but never predicted scores 0. A class that is neither present nor
    predicted is NaN, and is left out of the average.

    Reference: scikit-learn's `precision_score`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"precision": M.Precision(threshold=0.5)})
    >>> evaluator.update([0.9, 0.8, 0.7, 0.6, 0.1], [1, 1, 1, 0, 0])
    >>> evaluator.compute()
    {'precision': 0.75}
    """

    def _score(self, xp: Any, stats: StatScores) -> Array:
        return safe_divide(xp, stats.tp, stats.tp + stats.fp, self._is_strict)


@built_in("recall")
class Recall(AveragedScore):
    """The fraction of actual positives that are found, also called sensitivity.

    `recall = TP / (TP + FN)`

    A class that is predicted but never present scores 0. A class that is neither present nor
    predicted is NaN, and is left out of the average.

    Reference: scikit-learn's `recall_score`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"recall": M.Recall(threshold=0.5)})
    >>> evaluator.update([0.9, 0.8, 0.7, 0.2, 0.1], [1, 1, 1, 1, 0])
    >>> evaluator.compute()
    {'recall': 0.75}
    """

    def _score(self, xp: Any, stats: StatScores) -> Array:
        return safe_divide(xp, stats.tp, stats.tp + stats.fn, self._is_strict)


@built_in("specificity")
class Specificity(AveragedScore):
    """The fraction of actual negatives that are rejected, or the true negative rate.

    `specificity = TN / (TN + FP)`

    A class without negatives is NaN, and is left out of the average. In a multiclass problem, so
    is a class that is neither present nor predicted.

    Reference: torchmetrics' `Specificity`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"specificity": M.Specificity(threshold=0.5)})
    >>> evaluator.update([0.9, 0.6, 0.1], [1, 0, 0])
    >>> evaluator.compute()
    {'specificity': 0.5}
    """

    def _score(self, xp: Any, stats: StatScores) -> Array:
        return safe_divide(xp, stats.tn, stats.tn + stats.fp)

    def _defined(self, stats: StatScores) -> Array:
        has_negatives = stats.tn + stats.fp > 0
        return has_negatives & super()._defined(stats) if self.threshold is None else has_negatives


@built_in("negative_predictive_value")
class NegativePredictiveValue(AveragedScore):
    """The fraction of predicted negatives that are correct.

    `NPV = TN / (TN + FN)`

    A class with neither actual nor predicted negatives is NaN, and is left out of the average. In a
    multiclass problem, so is a class that is neither present nor predicted. A class that has actual
    negatives but no predicted negatives scores 0.

    Reference: torchmetrics' `NegativePredictiveValue`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"npv": M.NegativePredictiveValue(threshold=0.5)})
    >>> evaluator.update([0.9, 0.2, 0.1], [1, 1, 0])
    >>> evaluator.compute()
    {'npv': 0.5}
    """

    def _score(self, xp: Any, stats: StatScores) -> Array:
        return safe_divide(xp, stats.tn, stats.tn + stats.fn, self._is_strict)

    def _defined(self, stats: StatScores) -> Array:
        has_negatives = stats.tn + stats.fp + stats.fn > 0
        return has_negatives & super()._defined(stats) if self.threshold is None else has_negatives


@built_in("f1")
class F1(AveragedScore):
    """The harmonic mean of precision and recall.

    `F1 = 2 TP / (2 TP + FP + FN)`

    A class that is neither present nor predicted is NaN, and is left out of the average.

    Reference: scikit-learn's `f1_score`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"f1": M.F1(num_classes=3, average=None)})
    >>> evaluator.update([0, 1, 1, 1], [0, 0, 0, 1])
    >>> evaluator.compute()["f1"].tolist()
    [0.5, 0.5, nan]
    """

    def _score(self, xp: Any, stats: StatScores) -> Array:
        return f_score(xp, stats, beta=1)


@built_in("fbeta")
class FBeta(AveragedScore):
    """The weighted harmonic mean of precision and recall.

    `F = (1 + beta^2) TP / ((1 + beta^2) TP + beta^2 FN + FP)`

    A class that is neither present nor predicted is NaN, and is left out of the average.

    Reference: van Rijsbergen, "Information Retrieval", 1979.

    Args:
        beta: How many times as important recall is as precision.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"f2": M.FBeta(beta=2, threshold=0.5)})
    >>> evaluator.update([0.9, 0.8, 0.7, 0.6], [1, 1, 1, 0])
    >>> evaluator.compute()
    {'f2': 0.9375}
    """

    beta: float = field(kw_only=True)

    def check_options(self) -> None:
        super().check_options()
        check_positive("beta", self.beta)

    def _score(self, xp: Any, stats: StatScores) -> Array:
        return f_score(xp, stats, self.beta)
