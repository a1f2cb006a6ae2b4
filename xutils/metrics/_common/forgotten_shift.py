"""Detecting that a causal language model's labels were neither shifted nor given `shift=True`.

Such a model predicts the next label much better than the label at its own position. An untrained
model prefers neither, and neighbouring labels that are equal, as in a segmentation, count as clear.
"""

import math

from xutils._engine import Ambiguity, Batch, cast_votes, shapes_match, shared
from xutils._util import check_choice
from xutils.backend import Array, Kernels, Parts
from xutils.metrics._common.labels import LabelReader
from xutils.metrics._common.next_tokens import rotated

_SHIFT = "votes_shift"
_MESSAGE = (
    "each position predicts the next label better than its own, as in a causal language model "
    "whose labels are not shifted: pass shift=True, with inputs of shape (batch, length, ...), or "
    "shift=False if the labels are aligned after all"
)
_VOCABULARY = 4096  # flat rows with this many classes may be tokens, and the check costs little
_MISSES_PER_VOTE = 8  # a language model predicts more than a fifth of its tokens


def checked_shift(shift: object) -> bool | None:
    check_choice("shift", shift, (None, False, True))
    return None if shift is None else bool(shift)


def forgotten_shift_ambiguity(shift: bool | None) -> dict[str, Ambiguity]:
    """Declare the votes below. Random scores raise in fewer than 1 of 100,000 evaluations."""
    message = _MESSAGE if shift is None else None
    return {} if shift else {_SHIFT: Ambiguity(message, share=0.6, margin=30)}


def vote_on_scores(labels: LabelReader, pred: Array, target: Array, are_tokens: bool) -> None:
    """Vote if `pred` may be the scores of sequences, or in any case if they `are_tokens`."""
    batch = labels.batch
    if pred.ndim < 2 or batch.ops.kind(pred) != "float" or labels.num_names:
        return
    scores = labels.classes_last(pred)
    may_be_tokens = pred.ndim == 3 or (pred.ndim == 2 and scores.shape[-1] >= _VOCABULARY)
    if (are_tokens or may_be_tokens) and shapes_match(target.shape, scores.shape[:-1]):
        _vote(batch, scores, target, True)


def vote_on_predicted_tokens(batch: Batch, pred: Array, target: Array) -> None:
    if pred.ndim == 2:
        _vote(batch, pred, target, False)


def _vote(batch: Batch, pred: Array, target: Array, are_scores: bool) -> None:
    if 0 not in pred.shape:
        weights, masks = batch.weighting.weights, batch.weighting.masks
        cast_votes(batch, _SHIFT, *_counts(batch, pred, target, are_scores, weights, *masks))


@shared
def _counts(
    ops: Kernels, pred: Array, target: Array, are_scores: bool, weights: Array, *masks: Array
) -> Parts:
    """Count the unmasked positions that favour the next label, and those that do not."""
    xp, shape = ops.xp, tuple(pred.shape[:-1] if are_scores else pred.shape)
    batch = Batch(ops, masks, weights)
    own = xp.reshape(xp.astype(target, ops.index_dtype(target), copy=False), shape)
    voters = xp.broadcast_to(ops.last_axis_index(own) < shape[-1] - 1, shape)
    if (kept := batch.weighting.over(shape)[0]) is not None:
        kept = xp.broadcast_to(kept, shape)
        voters = voters & kept & rotated(batch, kept, 1)

    def count(flags: Array) -> Array:
        return ops.count_true(voters & flags, len(shape))

    if not are_scores:
        is_hit = xp.astype(pred, own.dtype) == own
        is_early = ~is_hit & (xp.astype(pred, own.dtype) == rotated(batch, own, 1))
        return count(is_early), count(is_hit) + count(~is_hit) // _MISSES_PER_VOTE
    scores, own = ops.detach(pred), xp.clip(own, 0, pred.shape[-1] - 1)
    of_own = ops.floating(ops.take_last_axis(scores, own))
    of_next = ops.floating(ops.take_last_axis(scores, rotated(batch, own, 1)))
    # The next label must be e times as likely, whether the scores are logits or probabilities.
    is_early = (of_next > of_own + 1) | ((of_own >= 0) & (of_next > math.e * of_own))
    return count(is_early), count(of_next <= of_own)
