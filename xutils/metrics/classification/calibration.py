"""How well predicted probabilities match the observed frequencies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from xutils._engine import Batch, SampleMean, built_in, shared
from xutils._util import check_choice, check_integer
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import FRACTION
from xutils.metrics._common.labels import to_float, top_class
from xutils.metrics._common.logits import sigmoid
from xutils.metrics.classification._base import ClassificationMetric
from xutils.metrics.classification._curve_points import bin_index
from xutils.metrics.classification.log_loss import BAD_SCORES, check_class_scores, outside_0_to_1


@dataclass(frozen=True)
class _ProbabilityMetric(ClassificationMetric):
    """The base of metrics of probabilities: `(..., C)`, or 1-d for the positive class.

    Args:
        from_logits: Whether `pred` holds logits instead of probabilities.
    """

    from_logits: bool = field(default=False, kw_only=True)

    def faults(self) -> Mapping[str, str | None]:
        return {**super().faults(), **BAD_SCORES}

    def _binary(self, batch: Batch, pred: Array, target: Array) -> tuple[Array, Array]:
        prob, truth = self._label_reader(batch).score_and_label(pred, target)
        prob = sigmoid(batch.xp, prob) if self.from_logits else prob
        batch.reject("bad_scores", (prob < 0) | (prob > 1))
        return prob, batch.xp.astype(truth, prob.dtype)

    def _multiclass(self, batch: Batch, pred: Array, target: Array) -> tuple[Array, Array]:
        labels = self._label_reader(batch)
        check_class_scores(labels, pred, target)
        probs, indices = labels.scores_and_indices(pred, target)
        if self.from_logits:
            return _softmax(batch, probs), indices
        probs = to_float(batch, probs)
        batch.reject("bad_scores", outside_0_to_1(batch, probs))
        return probs, indices


@shared
def _softmax(ops: Kernels, logits: Array) -> Array:
    return ops.softmax(logits)[0]


@built_in("brier_score")
class BrierScore(_ProbabilityMetric, SampleMean):
    """The mean squared error of predicted probabilities.

    `Brier = mean(sum((p - one_hot(target))^2))`, with the sum over the classes

    `pred` is probabilities `(..., C)`, or 1-d probabilities of the positive class. As in
    scikit-learn, the score is halved for two classes, so that both forms give the same number.

    Reference: Brier, "Verification of Forecasts Expressed in Terms of Probability", 1950.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"brier": M.BrierScore()})
    >>> evaluator.update([1.0, 0.5], [1, 0])
    >>> evaluator.compute()
    {'brier': 0.125}
    """

    higher_is_better = False
    result_bounds = (0.0, 2.0)

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        if self._label_reader(batch).has_one_score(pred):
            prob, truth = self._binary(batch, pred, target)
            return (prob - truth) ** 2
        probs, indices = self._multiclass(batch, pred, target)
        classes = probs.shape[-1]
        is_true = indices[..., None] == batch.ops.last_axis_index(probs)
        one_hot = batch.xp.astype(is_true, probs.dtype)
        return batch.ops.squared_distance(probs, one_hot) * (0.5 if classes == 2 else 1.0)


@dataclass(frozen=True)
class _BinnedCalibration(_ProbabilityMetric):
    """The base of metrics that group the samples into bins by their confidence.

    Args:
        bins: The number of equal-width confidence bins.
    """

    bins: int = 15

    result_bounds = FRACTION

    def check_options(self) -> None:
        super().check_options()
        check_integer("bins", self.bins)

    def faults(self) -> Mapping[str, str | None]:
        return {**super().faults(), "nan_scores": None}

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"outcomes": kinds.Counts((self.bins, 2)), "confidence": kinds.Counts((self.bins,))}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        xp = batch.xp
        if self._label_reader(batch).has_one_score(pred):
            confidence, correct = self._binary(batch, pred, target)
        else:
            probs, indices = self._multiclass(batch, pred, target)
            predicted, confidence, _ = top_class(batch, probs)
            correct = predicted == indices
        batch.reject("nan_scores", xp.isnan(confidence))
        cell = bin_index(batch.ops, confidence, self.bins, 0, 1)
        outcome = 2 * cell + xp.astype(correct, cell.dtype)
        return {"outcomes": outcome, "confidence": (cell, confidence)}


def _reliability(xp: Any, totals: Mapping[str, Any]) -> dict[str, Array]:
    weight = xp.sum(totals["outcomes"], axis=-1)
    return {
        "confidence": totals["confidence"] / weight,
        "accuracy": totals["outcomes"][:, 1] / weight,
        "share": weight / xp.sum(weight),
    }


@built_in("reliability_curve")
class ReliabilityCurve(_BinnedCalibration):
    """The mean `confidence`, the `accuracy` and the `share` of the samples in each confidence bin.

    In each bin, `confidence = mean(p)`, `accuracy = mean(correct)` and `share = count / total`.

    For probabilities `(..., C)`, `p` is the top probability, and `correct` says whether its class
    is the label. For 1-d probabilities of the positive class, `correct` is the label itself.

    Reference: Guo et al., "On Calibration of Modern Neural Networks", 2017.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"curve": M.ReliabilityCurve(bins=2)})
    >>> evaluator.update([0.25, 0.25, 0.75, 0.75], [0, 1, 1, 1])
    >>> report = evaluator.compute()
    >>> report["curve/confidence"].tolist(), report["curve/accuracy"].tolist()
    ([0.25, 0.75], [0.5, 1.0])
    """

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        return _reliability(ops.xp, totals)


@built_in("calibration_error")
class CalibrationError(_BinnedCalibration):
    """The gap between confidence and accuracy, over the bins of a `ReliabilityCurve`.

    `ECE = sum(share * |confidence - accuracy|)` over the bins

    For probabilities `(..., C)` it measures the top class, and for 1-d inputs the positive class.

    Reference: Guo et al., "On Calibration of Modern Neural Networks", 2017.

    Args:
        norm: "l1" for the expected calibration error, "l2" for the root mean square of the gaps, or
            "max" for the largest gap.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"ece": M.CalibrationError(bins=2)})
    >>> evaluator.update([0.25, 0.25, 0.75, 0.75], [0, 1, 1, 1])
    >>> evaluator.compute()
    {'ece': 0.25}
    """

    norm: str = "l1"

    higher_is_better = False
    noise_inflates_result = True

    def check_options(self) -> None:
        super().check_options()
        check_choice("norm", self.norm, ("l1", "l2", "max"))

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, curve = ops.xp, _reliability(ops.xp, totals)
        gaps = xp.where(curve["share"] == 0, 0.0, xp.abs(curve["confidence"] - curve["accuracy"]))
        if self.norm == "max":
            return xp.max(gaps)
        power = 1 if self.norm == "l1" else 2
        return xp.sum(curve["share"] * gaps**power) ** (1 / power)
