"""Detecting that a causal language model's labels were neither shifted nor given `shift=True`.

Such a model predicts the next label much better than the label at its own position. Each position
between two neighbours votes on that. Two valid inputs would look the same, and are told apart:

- An untrained model echoes its input, the previous label. So a next label that equals the previous
  one is no evidence.
- A segmentation's boundaries may all be early. So a position within a run of one label is evidence
  that the labels are aligned.
"""

import math

from xutils._engine import Ambiguity, Batch, cast_votes, shared
from xutils._util import check_choice
from xutils.backend import Array, Kernels, Parts
from xutils.metrics._common.next_tokens import rotated

_SHIFT = "votes_shift"
_MESSAGE = (
    "each position predicts the next label better than its own. If the labels are a causal "
    "language model's input tokens, pass shift=True, with inputs of shape (batch, length, ...). If "
    "you or a trainer already shifted them, or they need no shift, pass shift=False to the metric"
)
_VOCABULARY = 4096  # this many classes suggest tokens, and make the check cheap in comparison
_MISSES_PER_VOTE = 8  # a language model predicts more than a fifth of its tokens


def checked_shift(shift: object) -> bool | None:
    check_choice("shift", shift, (None, False, True))
    return None if shift is None else bool(shift)


def forgotten_shift_ambiguity(shift: bool | None) -> dict[str, Ambiguity]:
    """Declare the votes below. Independent random votes raise less than once in 100,000 runs."""
    message = _MESSAGE if shift is None else None
    return {} if shift else {_SHIFT: Ambiguity(message, share=0.6, margin=30)}


def may_be_tokens(scores: Array) -> bool:
    """Whether `scores`, with their classes last, have the shape of a language model's."""
    return bool(scores.ndim == 3 or (scores.ndim == 2 and scores.shape[-1] >= _VOCABULARY))


def vote_on_scores(batch: Batch, scores: Array, labels: Array, are_logits: bool) -> None:
    """Compare each position's scores of two labels. Probabilities work unless `are_logits`."""
    if labels.ndim and labels.shape[-1] > 2:
        flags = _compared(batch, scores, labels, are_logits)
        cast_votes(batch, _SHIFT, *_counts(batch, labels, *flags))


def vote_on_predictions(batch: Batch, predicted: Array, labels: Array) -> None:
    """Compare each position's predicted label with two labels, which needs no pass over scores."""
    if labels.shape[-1] > 2:
        predicted = predicted[..., 1:-1]
        is_miss = predicted != labels[..., 1:-1]
        is_early = is_miss & (predicted == labels[..., 2:])
        early, hits, misses = _counts(batch, labels, is_early, ~is_miss, is_miss)
        cast_votes(batch, _SHIFT, early, hits + misses // _MISSES_PER_VOTE)


@shared
def _compared(ops: Kernels, scores: Array, labels: Array, are_logits: bool) -> Parts:
    """Flag where the next label is e times as likely as the position's, and where it is behind."""
    scores, following = ops.detach(scores), rotated(Batch(ops), labels, 1)
    of_own, of_next = [ops.take_last_axis(scores, x)[..., 1:-1] for x in (labels, following)]
    is_early = of_next > of_own + 1
    if not are_logits:
        is_early = is_early | ((of_own >= 0) & (of_next > math.e * of_own))
    # Among tokens, a run of one label is padding or white space, and shows nothing.
    return is_early, of_next < of_own if scores.shape[-1] >= _VOCABULARY else of_next <= of_own


def _counts(batch: Batch, labels: Array, is_early: Array, *others: Array) -> list[Array]:
    """Count each array of flags over the positions that are unmasked, as are their neighbours."""
    shape, flags = tuple(labels.shape), [is_early & (labels[..., 2:] != labels[..., :-2]), *others]
    if (kept := batch.weighting.over(shape)[0]) is not None:
        kept = batch.xp.broadcast_to(kept, shape)
        voters = kept[..., :-2] & kept[..., 1:-1] & kept[..., 2:]
        flags = [own & voters for own in flags]
    return [batch.ops.count_true(own, len(shape)) for own in flags]
