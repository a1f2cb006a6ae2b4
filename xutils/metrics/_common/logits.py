"""Converting logits, and detecting that probabilities were passed in place of logits."""

import math
from typing import Any

from xutils._engine import Ambiguity, Batch, cast_votes, nan_where, shared, zero_padded
from xutils._util import InputError, check_choice
from xutils.backend import Array, Kernels, Parts, is_tracing
from xutils.metrics._common.labels import SUM_TOLERANCE

LOGITS = "votes_logits"
FEW_ROWS = 8
# A row of 10 logits is almost never exactly a distribution, and a row of 100 not even nearly.
_ENOUGH_CLASSES, _MANY_CLASSES = 10, 100
_ARE_PROBABILITIES = (
    "the rows of pred sum to 1, but would be read as logits: pass from_logits=False for "
    "probabilities, or from_logits=True if they are logits after all"
)


def sigmoid(xp: Any, logits: Array) -> Array:
    return 1 / (1 + xp.exp(-logits))


@shared
def log_odds(ops: Kernels, logits: Array) -> Array:
    """Return `logit(softmax(logits))`, which ranks like the softmax without ties at 0 and 1."""
    xp = ops.xp
    is_top = xp.argmax(logits, axis=-1)[..., None] == ops.last_axis_index(logits)
    below = logits - xp.max(logits, axis=-1, keepdims=True)
    others = xp.where(is_top, -xp.inf, below)
    second = xp.max(others, axis=-1, keepdims=True)
    second = xp.where(second == -xp.inf, 0.0, second)  # all other logits are -inf
    scaled = xp.exp(others - second)
    total = xp.sum(scaled, axis=-1, keepdims=True)
    log_rest = xp.log1p((total - scaled) * xp.exp(second))
    return below - xp.where(is_top, second + xp.log(total), log_rest)


def checked_from_logits(from_logits: object) -> bool | None:
    """Validate `from_logits`, and convert 0 and 1 to bools."""
    check_choice("from_logits", from_logits, (None, False, True))
    return None if from_logits is None else bool(from_logits)


def sample_rows(ops: Kernels, scores: Array, kept: Array, updates: int) -> tuple[Array, Array]:
    """Return a few rows of `scores` as floats, and their mask, or None if nothing is masked.

    `kept` is the mask of all rows, or None. Checking every row would double a metric's cost.
    Joined batches get a few rows for each of their `updates`.
    """
    xp, samples = ops.xp, tuple(scores.shape[:-1])
    scores, size, count = ops.detach(scores), math.prod(samples), FEW_ROWS * updates
    # Slicing is free, but on a mesh XLA would move whole shards for it. A gather avoids that.
    if size <= count or (kept is None and updates == 1 and not ops.is_traced(scores)):
        corner, wanted = [], count
        for length in samples:
            corner.append(slice(0, min(length, wanted)))
            wanted = -(-wanted // max(length, 1))
        return ops.floating(scores[(*corner, ...)]), kept
    if kept is None:
        row = ops.arange(count, scores) * size // count
    else:  # padding may be anywhere, so take the first unmasked row from each of a few chunks
        chunk = -(-size // count)
        flags = xp.astype(xp.reshape(xp.broadcast_to(kept, samples), (size,)), xp.int8)
        chunks = xp.reshape(zero_padded(ops, flags, chunk * count), (count, chunk))
        row = xp.argmax(chunks, axis=-1) + chunk * ops.arange(count, chunks)
        row, kept = xp.clip(row, max=size - 1), xp.max(chunks, axis=-1) != 0
    index = [row // math.prod(samples[i + 1 :]) % n for i, n in enumerate(samples)]
    return ops.floating(ops.rows_at(scores, index)), kept


def are_probabilities(ops: Kernels, rows: Array, tolerance: float = SUM_TOLERANCE) -> Array:
    xp = ops.xp
    return (xp.abs(xp.sum(rows, axis=-1) - 1) <= tolerance) & (xp.min(rows, axis=-1) >= 0)


def count_unmasked(ops: Kernels, flags: Array, kept: Array) -> Array:
    flags = flags if kept is None else flags & kept
    return ops.count_true(flags, flags.ndim)


# The rest is for metrics that read logits unless `from_logits` is False.


def logits_ambiguity(from_logits: bool | None) -> Ambiguity:
    """Declare the vote of `vote_on_logits`, which need not be unanimous.

    Some rows of logits sum to 1 by chance, and some rows of rounded probabilities do not.
    """
    if from_logits is False:
        message = "the rows of pred are not probabilities: for logits, leave out from_logits=False"
        return Ambiguity(message, share=0.5)
    return Ambiguity(None if from_logits else _ARE_PROBABILITIES, share=0.9)


def vote_on_logits(batch: Batch, scores: Array, from_logits: bool | None) -> None:
    if not from_logits:
        weights, masks = batch.weighting.weights, batch.weighting.masks
        matches, others = _row_counts(batch, scores, SUM_TOLERANCE, batch.updates, weights, *masks)
        cast_votes(
            batch, LOGITS, *((matches, others) if from_logits is None else (others, matches))
        )


def unless_probabilities(batch: Batch, scores: Array, values: Array) -> Array:
    """Return `values`, unless the `scores` that they were computed from are probabilities.

    Probabilities raise an error on the host, and give NaN on a device or in a trace. A loss runs
    at every training step, so the test is stricter for small batches, to avoid false alarms.
    """
    ops, xp, size, classes = batch.ops, batch.xp, math.prod(scores.shape[:-1]), scores.shape[-1]
    if size == 0 or (size == 1 and classes < _ENOUGH_CLASSES):
        return values
    tolerance = SUM_TOLERANCE if size >= 4 or classes >= _MANY_CLASSES else 1e-6
    matches, others = _row_counts(batch, scores, tolerance, 1, None, *batch.weighting.masks)
    is_mistake = (others == 0) & (matches >= min(size, 4))
    if size == 1 or (size < 4 and classes >= _MANY_CLASSES):  # (0, 0, 1) may well be logits
        positives = xp.sum(xp.astype(ops.floating(scores) > 0, xp.int32))
        is_mistake = is_mistake & (positives >= _ENOUGH_CLASSES)
    if ops.on_host(is_mistake) and not is_tracing(is_mistake) and is_mistake:
        raise InputError(_ARE_PROBABILITIES)
    return nan_where(xp, is_mistake, values)


@shared
def _row_counts(
    ops: Kernels, scores: Array, atol: float, updates: int, weights: Array, *masks: Array
) -> Parts:
    """Among a few unmasked rows, count how many are probabilities and how many are not."""
    kept, _ = Batch(ops, masks, weights).weighting.over(tuple(scores.shape[:-1]))
    rows, kept = sample_rows(ops, scores, kept, updates)
    flags = are_probabilities(ops, rows, atol)
    matches = count_unmasked(ops, flags, kept)
    return matches, math.prod(flags.shape) - matches if kept is None else count_unmasked(
        ops, ~flags, kept
    )
