"""The option `shift`: each position of a causal language model predicts the next label.

The labels are moved to their predictions, and the per-token values are moved back. So the logits
are not copied, and masks, weights, groups and units stay with the labels that they describe.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from xutils._engine import (
    Ambiguity,
    Batch,
    Inputs,
    InputSpec,
    Shape,
    Source,
    Weighting,
    cast_votes,
    shapes_match,
    shared,
)
from xutils._util import InputError
from xutils.backend import Array, Kernels

_LEFT_PADDING, _IGNORED_STARTS = "votes_left_padding", "votes_ignored_starts"
_ENOUGH_REPEATS = 3  # a masked prompt does not consist of one token that is repeated this often


def shift_ambiguities(shift: bool | None) -> dict[str, Ambiguity]:
    """Declare the votes of `with_next_labels`."""
    message = (
        "the rows are padded on the left, so with shift=True the padding would predict each first "
        "token: pad on the right, or set the labels of the padding and of the first token to "
        "ignore_index"
    )
    mixed = (
        "the first label is hidden in some rows and not in others. If they are padded on the "
        "left, with shift=True the padding would predict each first token: pad on the right. If "
        "they hide a prompt or an overlap, set labels[:, 0] to ignore_index or mask[:, 0] to "
        "False in every row, as the first label is never scored"
    )
    votes = {
        _LEFT_PADDING: Ambiguity(message, share=0.9),
        _IGNORED_STARTS: Ambiguity(mixed, only_if_mixed=True),
    }
    return votes if shift else {}


def with_shift(spec: InputSpec, shift: bool | None, ignored: object) -> InputSpec:
    """Add the option `shift` to a metric's inputs."""
    needs_mask = shift and ignored is None
    return replace(spec, shifts_labels=bool(shift), complete=_check_masked if needs_mask else None)


def _check_masked(batch: Any, given: Inputs, sources: Mapping[str, Source]) -> Inputs:
    """In `evaluate`, refuse to score the padding of a tokenizer's batch."""
    parts = batch if isinstance(batch, (tuple, list)) else [batch]
    has_padding = any([isinstance(x, Mapping) and "attention_mask" in x for x in parts])  # noqa: C419
    if has_padding and not any([n in given or n in sources for n in ("mask", "weights")]):  # noqa: C419
        raise InputError(
            "the batch has an attention_mask, but the metrics got no mask, so they would score its "
            'padding: give it as the batch\'s third entry, or return it from step as "mask" (or '
            "None to score every token), or pass ignore_index="
        )
    return given


def with_next_labels(
    batch: Batch, shape: Shape, labels: Array, ignored: int | None, score: Callable[[Array], Array]
) -> Array:
    """Return each label's value from the position before it, and skip each row's first label.

    `shape` is that of the positions. `score` gets the label that each position should predict,
    returns a value for each position, and may skip or reject positions.
    """
    ops, xp, shape = batch.ops, batch.xp, tuple(shape)
    if len(shape) < 2 or not shapes_match(labels.shape, shape):
        raise InputError(
            f"shift=True needs a prediction and an integer label for each position of (batch, "
            f"length), but the positions have shape {shape} and the labels {tuple(labels.shape)}: "
            "neither flatten nor slice them, or if they are aligned already, pass shift=False"
        )
    labels = labels if labels.ndim == len(shape) else xp.reshape(labels, shape)
    outer, rejected = batch.weighting, batch.rejected
    unmasked = outer.all_of(outer.masks, shape)
    if (unmasked is not None or ignored is not None) and 0 not in shape:
        _vote_on_left_padding(batch, labels, unmasked, ignored)
    outer.masks.append(xp.broadcast_to(ops.last_axis_index(labels) > 0, shape))
    kept = rotated(batch, xp.broadcast_to(outer.over(shape)[0], shape), 1)

    batch.weighting, batch.rejected = Weighting(ops, [kept], None), {}
    values = score(rotated(batch, labels, 1))
    added_masks, added_faults = batch.weighting.masks[1:], batch.rejected
    batch.weighting, batch.rejected = outer, rejected

    outer.masks.extend([rotated(batch, mask, -1) for mask in added_masks])
    for fault, where in added_faults.items():
        batch.reject(fault, rotated(batch, where, -1))
    return rotated(batch, values, -1)


@shared
def rotated(ops: Kernels, array: Array, first: int) -> Array:
    """Rotate the last axis so that it starts with the entry at `first`."""
    if array.shape[-1] < 2:
        return array
    return ops.xp.concat([array[..., first:], array[..., :first]], axis=-1)


def _vote_on_left_padding(batch: Batch, labels: Array, kept: Array, ignored: int | None) -> None:
    """Hidden first labels may be a prompt, whose end predicts a real token, or may be padding.

    Short padding, or padding that is `ignored`, looks like a prompt. But every row has a prompt to
    hide, whereas the longest row of a batch has no padding.
    """
    ops, xp = batch.ops, batch.xp
    is_scored = xp.ones_like(labels, dtype=xp.bool) if ignored is None else labels != ignored
    starts_shown = is_scored[..., 0]
    starts_hidden = ~starts_shown
    if kept is not None:
        kept, labels = xp.broadcast_to(kept, labels.shape), ops.floating(labels)
        hidden, first = xp.argmax(xp.astype(kept, xp.int8), axis=-1), labels[..., 0]
        is_later = ops.last_axis_index(labels) >= hidden[..., None]
        is_repeated = xp.all(is_later | (labels == first[..., None]), axis=-1)
        hides_tokens = starts_shown & (first >= 0) & (hidden > 0)
        hides_many = hides_tokens & (hidden >= _ENOUGH_REPEATS)
        _vote_by_row(batch, _LEFT_PADDING, hides_many, is_repeated, ~is_repeated)
        # A mask that keeps several runs of a row selects tokens, and is no attention mask.
        has_holes = xp.sum(xp.astype(kept[..., 1:] & ~kept[..., :-1], xp.int32), axis=-1) > 1
        starts_hidden = starts_hidden | (hides_tokens & ~hides_many & is_repeated & ~has_holes)
        starts_shown, is_scored = starts_shown & (hidden == 0), is_scored & kept
    _vote_by_row(batch, _IGNORED_STARTS, xp.any(is_scored, axis=-1), starts_hidden, starts_shown)


def _vote_by_row(batch: Batch, field: str, voters: Array, ambiguous: Array, clear: Array) -> None:
    counts = [batch.ops.count_true(voters & own, voters.ndim) for own in (ambiguous, clear)]
    cast_votes(batch, field, *counts)
