"""Metrics of predicted probabilities: likelihood and calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from xutils._engine import (
    READ_AS,
    Ambiguity,
    Batch,
    SampleMean,
    built_in,
    metric_function,
    shared,
)
from xutils._util import InputError, one_of, whole_number
from xutils.backend import Array, Kernels, Parts
from xutils.metrics import kinds
from xutils.metrics._common.bounds import AT_LEAST_ONE, FRACTION, NOT_NEGATIVE
from xutils.metrics._common.class_names import ClassNames
from xutils.metrics._common.labels import (
    LabelReader,
    as_function_values,
    top_class,
    widened,
)
from xutils.metrics._common.logits import (
    LOGITS,
    are_probabilities,
    checked_from_logits,
    logits_ambiguity,
    sigmoid,
    unless_probabilities,
    vote_on_logits,
)
from xutils.metrics.classification._curve_points import bin_of
from xutils.metrics.classification._named import Named, class_names, function_inputs

_BAD_SCORES = {
    "bad_scores": "samples have probabilities outside [0, 1]: for logits, pass from_logits=True"
}


@metric_function
def cross_entropy(
    pred: Array,
    target: Array,
    *,
    ignore_index: int | str | None = None,
    class_axis: int | None = None,
    from_logits: bool | None = None,
    names: Sequence[str] | None = None,
) -> Array:
    """The negative log-likelihood of each label.

    Args:
        pred: Logits of shape (..., C), or with `from_logits=False` probabilities.
        target: Integer labels, or a probability for each class, as one-hot labels are.
        ignore_index: A label whose samples are left out, such as that of padding.
        class_axis: The axis of `pred` that has a score for each class. By default the last, unless
            the shapes would fit another axis as well, which is an error.
        from_logits: Whether `pred` is logits. By default it is, and rows that are probabilities
            are an error, or NaN where looking at them would wait for a device.
        names: The names of the classes, in the order of their scores. Labels may be those strings.

    Returns:
        Each sample's value in nats; 0 for an ignored sample, and NaN for a bad label.
    """
    from_logits = checked_from_logits(from_logits)
    reader = ClassNames(class_names(names) or ())
    inputs = {"pred": pred, "target": target}
    labels, pred, target = function_inputs(inputs, reader, ignore_index, class_axis)
    batch = labels.batch
    with batch.ops.quiet():
        scores, values = _surprise(labels, pred, target, from_logits is not False)
        values = as_function_values(batch, values)
        return unless_probabilities(batch, scores, values) if from_logits is None else values


def _surprise(labels: LabelReader, pred: Array, target: Array, are_logits: bool) -> Parts:
    """The scores with the classes last, and each sample's negative log-likelihood."""
    batch = labels.batch
    _need_several_classes(labels, pred, target)
    scores, target = labels.scores_and_target(pred, target, None)
    if not are_logits:
        batch.reject("bad_scores", _not_probabilities(batch, widened(batch, scores)))
    if target.ndim < scores.ndim:
        indices = labels.true_indices(target, scores.shape[-1])
        return scores, _log_loss(batch, scores, indices, are_logits)
    ignored = labels.ignore_index
    ignored = ignored if ignored is not None and 0 <= ignored < scores.shape[-1] else None
    loss, is_ignored, is_invalid = _soft_log_loss(batch, scores, target, ignored, are_logits)
    if is_ignored is not None:
        batch.skip(is_ignored)
    batch.reject("bad_labels", is_invalid)
    return scores, loss


def _need_several_classes(labels: LabelReader, pred: Array, target: Array) -> None:
    if (pred.ndim < 2 and pred.shape == target.shape) or labels.classes_last(pred).shape[-1] < 2:
        raise InputError(
            f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}, but pred must "
            "have a score for each of two or more classes: give a single logit x as (0, x)"
        )


@shared
def _log_loss(ops: Kernels, scores: Array, indices: Array, are_logits: bool) -> Array:
    if are_logits:
        return 0 - ops.map_scores(ops.log_softmax, scores, indices)  # never -0.0
    return 0 - ops.xp.log(ops.floating(ops.pick(scores, indices)))


@shared
def _soft_log_loss(
    ops: Kernels, scores: Array, target: Array, ignored: int | None, are_logits: bool
) -> Parts:
    """The loss of rows of probabilities; which are the ignored class's; and which are invalid."""
    xp = ops.xp
    if are_logits:
        surprise = 0 - ops.log_softmax(scores)
    else:
        surprise = 0 - xp.log(xp.where(ops.floating(target) == 0, 1.0, ops.floating(scores)))
    shares = xp.astype(target, surprise.dtype, copy=False)
    # A class that is ruled out on both sides adds nothing, where 0 * inf would be NaN.
    loss = xp.sum(shares * xp.where((shares == 0) & xp.isinf(surprise), 0.0, surprise), axis=-1)
    is_valid = are_probabilities(ops, shares)
    if ignored is None:
        return loss, None, ~is_valid
    return loss, shares[..., ignored] == 1, ~is_valid | (shares[..., ignored] != 0)


@shared
def _softmax(ops: Kernels, logits: Array) -> Array:
    return ops.softmax(logits)[0]


@shared
def _not_probabilities(ops: Kernels, chances: Array) -> Array:
    return ops.any_outside(chances, 0, 1)


@built_in("cross_entropy")
@dataclass(frozen=True)
class CrossEntropy(Named, SampleMean):
    """The mean negative log-likelihood, in nats, of all unmasked samples or tokens.

    Args:
        from_logits: Whether `pred` is logits in place of probabilities. By default it is, and rows
            that are probabilities are an error.
    """

    _: KW_ONLY
    from_logits: bool | None = field(default=None, metadata={READ_AS: True})

    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        object.__setattr__(self, "from_logits", checked_from_logits(self.from_logits))

    def faults(self) -> Mapping[str, str | None]:
        return {**super().faults(), **(_BAD_SCORES if self.from_logits is False else {})}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return {**super()._ambiguities(), LOGITS: logits_ambiguity(self.from_logits)}

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        scores, values = _surprise(self._labels(batch), pred, target, self.from_logits is not False)
        vote_on_logits(batch, scores, self.from_logits)
        return values


@built_in("perplexity")
@dataclass(frozen=True)
class Perplexity(CrossEntropy):
    """The exponential of `CrossEntropy`. Logits and labels must already be aligned."""

    result_bounds = AT_LEAST_ONE

    def from_mean(self, xp: Any, mean: Array) -> Array:
        return xp.exp(mean)


@dataclass(frozen=True)
class _Probabilities(Named):
    """`pred` is probabilities `(..., C)`, or 1-d ones of the positive class.

    Args:
        from_logits: Whether `pred` is logits in place of probabilities.
    """

    _: KW_ONLY
    from_logits: bool = False

    def check_options(self) -> None:
        super().check_options()
        one_of("from_logits", self.from_logits, (False, True))

    def faults(self) -> Mapping[str, str | None]:
        return {**super().faults(), **_BAD_SCORES}

    def _binary(self, batch: Batch, pred: Array, target: Array) -> tuple[Array, Array]:
        chance, truth = self._labels(batch).score_and_flag(pred, target)
        chance = sigmoid(batch.xp, chance) if self.from_logits else chance
        batch.reject("bad_scores", (chance < 0) | (chance > 1))
        return chance, batch.xp.astype(truth, chance.dtype)

    def _multiclass(self, batch: Batch, pred: Array, target: Array) -> tuple[Array, Array]:
        labels = self._labels(batch)
        _need_several_classes(labels, pred, target)
        chances, indices = labels.scores_and_indices(pred, target)
        if self.from_logits:
            return _softmax(batch, chances), indices
        chances = widened(batch, chances)
        batch.reject("bad_scores", _not_probabilities(batch, chances))
        return chances, indices


@built_in("brier_score")
@dataclass(frozen=True)
class BrierScore(_Probabilities, SampleMean):
    """The squared error of probabilities `(..., C)`, summed over the classes.

    As in scikit-learn, it is halved for two classes, and then equals that of 1-d probabilities of
    the positive class.
    """

    result_bounds = (0.0, 2.0)

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        if self._labels(batch).has_one_score(pred):
            chance, truth = self._binary(batch, pred, target)
            return (chance - truth) ** 2
        chances, indices = self._multiclass(batch, pred, target)
        classes = chances.shape[-1]
        is_true = indices[..., None] == batch.ops.last_axis_index(chances)
        one_hot = batch.xp.astype(is_true, chances.dtype)
        return batch.ops.squared_distance(chances, one_hot) * (0.5 if classes == 2 else 1.0)


@built_in("reliability_curve")
@dataclass(frozen=True)
class ReliabilityCurve(_Probabilities):
    """The mean `confidence`, the `accuracy` and the `share` of the samples in each bin.

    For probabilities `(..., C)` it is about the top class; for 1-d ones, about the positive class.

    Args:
        bins: How many equal bins of confidence there are.
    """

    bins: int = 15

    result_bounds = FRACTION

    def check_options(self) -> None:
        super().check_options()
        whole_number("bins", self.bins)

    def faults(self) -> Mapping[str, str | None]:
        return {**super().faults(), "nan_scores": None}

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"outcomes": kinds.Counts((self.bins, 2)), "confidence": kinds.Counts((self.bins,))}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        xp = batch.xp
        if self._labels(batch).has_one_score(pred):
            confidence, right = self._binary(batch, pred, target)
        else:
            chances, indices = self._multiclass(batch, pred, target)
            predicted, confidence, _ = top_class(batch, chances)
            right = predicted == indices
        batch.reject("nan_scores", xp.isnan(confidence))
        cell = bin_of(batch.ops, confidence, self.bins, 0, 1)
        return {
            "outcomes": 2 * cell + xp.astype(right, cell.dtype),
            "confidence": (cell, confidence),
        }

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        weight = ops.xp.sum(totals["outcomes"], axis=-1)
        return {
            "confidence": totals["confidence"] / weight,
            "accuracy": totals["outcomes"][:, 1] / weight,
            "share": weight / ops.xp.sum(weight),
        }


@built_in("calibration_error")
@dataclass(frozen=True)
class CalibrationError(ReliabilityCurve):
    """The gap between confidence and accuracy in the bins of a `ReliabilityCurve`.

    Args:
        norm: "l1" for the expected calibration error, "l2" for its root mean square, or "max".
    """

    norm: str = "l1"

    noise_inflates_result = True

    def check_options(self) -> None:
        super().check_options()
        one_of("norm", self.norm, ("l1", "l2", "max"))

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, curve = ops.xp, super().result(ops, totals)
        gaps = xp.where(curve["share"] == 0, 0.0, xp.abs(curve["confidence"] - curve["accuracy"]))
        if self.norm == "max":
            return xp.max(gaps)
        power = 1 if self.norm == "l1" else 2
        return xp.sum(curve["share"] * gaps**power) ** (1 / power)
