"""The cross-entropy, also called log loss or negative log-likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar

from xutils._engine import (
    READ_AS,
    Ambiguity,
    Batch,
    InputSpec,
    SampleMean,
    Table,
    built_in,
    metric_function,
    shapes_match,
    shared,
    values_and_mask,
)
from xutils._util import InputError
from xutils.backend import Array, Kernels, Parts
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.class_names import ClassNames, checked_class_names
from xutils.metrics._common.forgotten_shift import (
    checked_shift,
    forgotten_shift_ambiguity,
    may_be_tokens,
    vote_on_scores,
)
from xutils.metrics._common.labels import (
    MAX_CLASSES,
    LabelReader,
    bad_labels,
    function_result,
    to_float,
)
from xutils.metrics._common.logits import (
    LOGITS,
    are_probabilities,
    checked_from_logits,
    logits_ambiguity,
    unless_probabilities,
    vote_on_logits,
)
from xutils.metrics._common.next_tokens import shift_ambiguities, with_next_labels, with_shift
from xutils.metrics.classification._base import ClassificationMetric, function_inputs

BAD_SCORES = {
    "bad_scores": "samples have probabilities outside [0, 1]: for logits, pass from_logits=True"
}
_POSITIVE_LOGS = {
    "bad_scores": "tokens have a positive log-probability: negate losses, take the logarithm of "
    "probabilities, and for logits leave out token_log_probs"
}
_ROUNDING = 1e-3  # how far above 0 the saved log-probability of a certain token may be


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
    """Return the negative log-likelihood of each label.

    `loss = -log p[target]`, or `-sum(target * log p)` for soft labels, with `p = softmax(pred)`

    The function is differentiable. To catch probabilities that are passed as logits, it checks
    about 8 rows of `pred`. The check needs at least two rows, or one row with ten nonzero entries.

    Reference: PyTorch's `cross_entropy` with `reduction="none"`.

    Args:
        pred: Logits of shape (..., C), or probabilities with `from_logits=False`.
        target: Integer labels, or a probability for each class, such as a one-hot row.
        ignore_index: A label whose samples are left out, such as the padding label.
        class_axis: The axis of `pred` that has a score for each class. The default is the last
            axis, and it is an error if the shapes would fit another axis as well.
        from_logits: Whether `pred` holds logits. The default assumes so, and raises an error if the
            rows are probabilities. On an accelerator or in compiled code the result is NaN instead,
            because raising would have to wait for the values.
        names: The class names, in the order of their scores. Labels may then be these strings.

    Returns:
        Each sample's loss in nats: 0 for an ignored sample, and NaN for an invalid label.

    >>> from xutils import metrics as M
    >>> M.cross_entropy([[0.0, 0.0]], [1]).round(4).tolist()
    [0.6931]
    """
    from_logits = checked_from_logits(from_logits)
    reader = ClassNames(checked_class_names(names) or ())
    labels, pred, target = function_inputs(pred, target, reader, ignore_index, class_axis)
    batch = labels.batch
    with batch.ops.ignore_float_errors():
        scores, _, values = _losses(labels, pred, target, from_logits is not False)
        values = function_result(batch, values)
        return unless_probabilities(batch, scores, values) if from_logits is None else values


def _losses(labels: LabelReader, pred: Array, target: Array, are_logits: bool) -> Parts:
    """Return the scores with the class axis last, any hard labels, and each sample's loss."""
    batch = labels.batch
    check_class_scores(labels, pred, target)
    scores, target = labels.scores_and_target(pred, target, None)
    if not are_logits:
        batch.reject("bad_scores", outside_0_to_1(batch, to_float(batch, scores)))
    if target.ndim < scores.ndim:
        indices = labels.true_indices(target, scores.shape[-1])
        return scores, indices, _log_loss(batch, scores, indices, are_logits)
    ignored = labels.ignore_index
    ignored = ignored if ignored is not None and 0 <= ignored < scores.shape[-1] else None
    loss, is_ignored, is_invalid = _soft_log_loss(batch, scores, target, ignored, are_logits)
    if is_ignored is not None:
        batch.skip(is_ignored)
    batch.reject("bad_labels", is_invalid)
    return scores, None, loss


def check_class_scores(labels: LabelReader, pred: Array, target: Array) -> None:
    if (pred.ndim < 2 and pred.shape == target.shape) or labels.classes_last(pred).shape[-1] < 2:
        raise InputError(
            f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}, but pred must "
            "have a score for each of two or more classes: give a single logit x as (0, x)"
        )


@shared
def _log_loss(ops: Kernels, scores: Array, indices: Array, are_logits: bool) -> Array:
    if are_logits:
        return 0 - ops.map_scores(ops.log_softmax, scores, indices)  # never -0.0
    return 0 - ops.xp.log(ops.floating(ops.take_last_axis(scores, indices)))


@shared
def _soft_log_loss(
    ops: Kernels, scores: Array, target: Array, ignored: int | None, are_logits: bool
) -> Parts:
    """Return the loss for soft labels, and flags of the ignored and of the invalid rows."""
    xp = ops.xp
    if are_logits:
        neg_log = 0 - ops.log_softmax(scores)
    else:
        neg_log = 0 - xp.log(xp.where(ops.floating(target) == 0, 1.0, ops.floating(scores)))
    shares = xp.astype(target, neg_log.dtype, copy=False)
    # A class with probability 0 on both sides adds nothing, although 0 * inf is NaN.
    loss = xp.sum(shares * xp.where((shares == 0) & xp.isinf(neg_log), 0.0, neg_log), axis=-1)
    is_valid = are_probabilities(ops, shares)
    if ignored is None:
        return loss, None, ~is_valid
    return loss, shares[..., ignored] == 1, ~is_valid | (shares[..., ignored] != 0)


@shared
def outside_0_to_1(ops: Kernels, probs: Array) -> Array:
    return ops.any_outside(probs, 0, 1)


@dataclass(frozen=True)
class LikelihoodMetric(ClassificationMetric):
    """The base of metrics of the labels' negative log-likelihoods.

    Args:
        from_logits: Whether `pred` holds logits instead of probabilities. The default assumes so,
            and raises an error if the rows are probabilities.
        shift: Whether each position predicts the next label, as in a causal language model. Each
            row's first label is then not scored. Masks, weights and groups describe the labels.
            The labels must be `(batch, length)`. The default assumes no shift, and raises an error
            if the next labels fit much better. `False` turns that check off.
        token_log_probs: Whether `pred` holds only the natural log-probability of each true token:
            an array, or a list for each text. `target` is then needed only for `ignore_index`.
    """

    _: KW_ONLY
    from_logits: bool | None = field(default=None, metadata={READ_AS: True})
    shift: bool | None = field(default=None, metadata={READ_AS: False})
    token_log_probs: bool = False

    higher_is_better = False
    _is_of_tokens: ClassVar[bool] = False  # whether inputs of any shape are a language model's

    def check_options(self) -> None:
        super().check_options()
        object.__setattr__(self, "from_logits", checked_from_logits(self.from_logits))
        object.__setattr__(self, "shift", checked_shift(self.shift))
        stated = (self.shift or None, self.from_logits, self.class_axis)
        for name, value in zip(("shift", "from_logits", "class_axis"), stated, strict=True):
            if self.token_log_probs and value is not None:
                raise InputError(
                    f"with token_log_probs=True each value already belongs to its token, so {name} "
                    "does not apply: leave it out"
                )

    def faults(self) -> Mapping[str, str | None]:
        if self.token_log_probs:
            return {**bad_labels("a token's id, beside token_log_probs=True"), **_POSITIVE_LOGS}
        labels = bad_labels("a class index, or a row of probabilities that sums to 1")
        return {**labels, **(BAD_SCORES if self.from_logits is False else {})}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        own = {LOGITS: logits_ambiguity(self.from_logits), **shift_ambiguities(self.shift)}
        return {**super()._ambiguities(), **own, **forgotten_shift_ambiguity(self.shift)}

    def _input_spec(self) -> InputSpec:
        spec = with_shift(super()._input_spec(), self.shift, self.ignore_index)
        needs_target = not self.token_log_probs or self.ignore_index is not None
        return replace(
            spec,
            required={**spec.required, "target": needs_target},
            forms={"pred": "array or rows"} if self.token_log_probs else spec.forms,
        )

    def _log_losses(self, batch: Batch, pred: Table, target: Array) -> Array:
        """Return the negative log-likelihood of each label, in nats."""
        labels = self._label_reader(batch)
        if self.token_log_probs:
            return _saved_losses(labels, pred, target)

        def of_labels(true: Array) -> Array:
            are_logits = self.from_logits is not False
            scores, indices, values = _losses(labels, pred, true, are_logits)
            vote_on_logits(batch, scores, self.from_logits)
            are_tokens = indices is not None and (self._is_of_tokens or may_be_tokens(scores))
            if self.shift is None and are_tokens:
                vote_on_scores(batch, scores, indices, are_logits)
            return values

        if not self.shift:
            return of_labels(target)
        positions = labels.classes_last(pred).shape[:-1]
        return with_next_labels(batch, positions, target, labels.ignore_index, of_labels)


def _saved_losses(labels: LabelReader, pred: Table, target: Array) -> Array:
    batch, (logs, is_token) = labels.batch, values_and_mask(pred)
    if is_token is not None:
        batch.weighting.masks.append(is_token)
    # Without labels, a third axis is more likely to be the vocabulary than an axis of tokens.
    if logs.ndim > 2 if target is None else not shapes_match(logs.shape, target.shape):
        raise InputError(
            f"pred has shape {tuple(logs.shape)}, but token_log_probs=True takes one value for "
            "each true token, in the shape of target or as (texts, tokens): for a score of every "
            "token of the vocabulary, leave it out"
        )
    if target is not None:
        labels.true_indices(labels.shaped_like(logs, target), MAX_CLASSES)
    logs = batch.ops.floating(logs)
    batch.reject("bad_scores", logs > _ROUNDING)
    return batch.xp.clip(0 - logs, min=0.0)


@dataclass(frozen=True)
class LogLossMetric(LikelihoodMetric, SampleMean):
    """The base of metrics that average the negative log-likelihood of the labels."""

    def per_sample(self, batch: Batch, pred: Table, target: Array = None) -> Array:
        return self._log_losses(batch, pred, target)


@built_in("cross_entropy")
class CrossEntropy(LogLossMetric):
    """The mean negative log-likelihood, in nats, of all unmasked samples or tokens.

    `mean(-log p[target])`, or `mean(-sum(target * log p))` for soft labels; `p = softmax(pred)`

    `target` holds labels, or rows of probabilities that sum to 1 within 0.02. `pred` holds logits,
    unless `from_logits=False`. To catch probabilities that are passed as logits, the metric checks
    about 8 unmasked rows of each batch.

    Reference: PyTorch's `cross_entropy`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"nll": M.CrossEntropy()})
    >>> evaluator.update([[0.0, 0.0]], [1])
    >>> round(evaluator.compute()["nll"], 4)
    0.6931
    """

    result_bounds = NOT_NEGATIVE
