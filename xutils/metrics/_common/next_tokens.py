"""The option `shift`: each position of a causal language model predicts the next label.

The labels are moved to their predictions, and the per-token values are moved back. So the logits
are not copied, and masks, weights, groups and units stay with the labels that they describe.
"""

from collections.abc import Callable

from xutils._engine import Ambiguity, Batch, Shape, Weighting, shapes_match, shared
from xutils._util import InputError
from xutils.backend import Array, Kernels

_LEFT_PADDING = "votes_left_padding"
_ENOUGH_REPEATS = 3  # a masked prompt does not consist of one token that is repeated this often


def shift_ambiguities(shift: bool) -> dict[str, Ambiguity]:
    """Declare the vote of `with_next_labels`."""
    message = (
        "the rows are padded on the left, so with shift=True the padding would predict each first "
        "token: pad on the right, or set the labels of the padding and of the first token to "
        "ignore_index"
    )
    return {_LEFT_PADDING: Ambiguity(message, share=0.9)} if shift else {}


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
            "neither flatten nor slice them, or if they are aligned already, leave out shift"
        )
    labels = labels if labels.ndim == len(shape) else xp.reshape(labels, shape)
    outer, rejected = batch.weighting, batch.rejected
    if (unmasked := outer.all_of(outer.masks, shape)) is not None and 0 not in shape:
        _vote_on_left_padding(batch, labels, xp.broadcast_to(unmasked, shape), ignored)
    outer.masks.append(xp.broadcast_to(ops.last_axis_index(labels) > 0, shape))
    kept = _rotated(batch, xp.broadcast_to(outer.over(shape)[0], shape), 1)

    batch.weighting, batch.rejected = Weighting(ops, [kept], None), {}
    values = score(_rotated(batch, labels, 1))
    added_masks, added_faults = batch.weighting.masks[1:], batch.rejected
    batch.weighting, batch.rejected = outer, rejected

    outer.masks.extend([_rotated(batch, mask, -1) for mask in added_masks])
    for fault, where in added_faults.items():
        batch.reject(fault, _rotated(batch, where, -1))
    return _rotated(batch, values, -1)


@shared
def _rotated(ops: Kernels, array: Array, first: int) -> Array:
    """Rotate the last axis so that it starts with the entry at `first`."""
    if array.shape[-1] < 2:
        return array
    return ops.xp.concat([array[..., first:], array[..., :first]], axis=-1)


def _vote_on_left_padding(batch: Batch, labels: Array, kept: Array, ignored: int | None) -> None:
    """A mask may hide a prompt, whose last position predicts a real token, or hide padding."""
    ops, xp, labels = batch.ops, batch.xp, batch.ops.floating(labels)
    hidden, first = xp.argmax(xp.astype(kept, xp.int8), axis=-1), labels[..., 0]
    is_later = ops.last_axis_index(labels) >= hidden[..., None]
    is_repeated = xp.all(is_later | (labels == first[..., None]), axis=-1)
    is_token = first >= 0 if ignored is None else (first >= 0) & (first != ignored)
    votes = is_token & (hidden >= _ENOUGH_REPEATS)
    counts = [ops.count_true(votes & own, votes.ndim) for own in (is_repeated, ~is_repeated)]
    batch.vote(_LEFT_PADDING, *counts)
