"""Means of the loss and the gradient norm that a training step has already computed."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xutils._engine import (
    Ambiguity,
    Batch,
    Inputs,
    InputSpec,
    Source,
    Weighted,
    built_in,
    cast_votes,
    has_row_mask,
    is_invalid_weight,
)
from xutils._util import Direction, InputError, is_array, tree_leaves
from xutils.backend import Array
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.encoders import OptionalTokens
from xutils.metrics.aggregation._keys import KeyedMean

_IGNORED_LABEL = -100  # marks padding in torch and Hugging Face
_PADDING = "votes_padding"
_INPUTS = ("loss", "count", "mask", "weights")


@dataclass(frozen=True)
class _ExtraMean(KeyedMean):
    """Base of the means of an extra that is a scalar, an array of per-sample values, or a dict.

    Args:
        keys: The keys, if the input is a dict. An `Evaluator` infers them from the data, but the
            metric's own `update` needs them.
    """

    keys: tuple[str, ...] | None = None

    may_be_proportion = False  # the keys may be unknown until the first batch

    def faults(self) -> Mapping[str, str | None]:
        return {"bad_counts": "samples had a count that is negative, infinite or NaN"}

    def _input_spec(self) -> InputSpec:
        return dataclasses.replace(
            super()._input_spec(), forms=dict.fromkeys(("loss", "grad_norm"), "array or dict")
        )

    def _weighted(self, batch: Batch, values: Any, count: Array) -> Any:
        if count is not None:
            if not _is_scalar(batch, count):
                raise InputError(f"count must be one number, got shape {tuple(count.shape)}")
            sizes = [math.prod(leaf.shape) for leaf in tree_leaves(values) if is_array(leaf)]
            if min(sizes, default=0) > batch.updates:
                raise InputError(
                    "count weighs a batch-level scalar, but got per-sample values: drop count with "
                    ".on(count=None), and weight the samples with weights="
                )
            count = _for_each_update(batch, count)
            batch.reject("bad_counts", is_invalid_weight(batch, count))
        if not isinstance(values, dict):
            if self.keys is not None:
                raise InputError(f"expects a dict with the keys {self.keys}, got a single value")
            return self._weighted_leaf(batch, values, count)
        for key in values:
            if self.keys is not None and str(key) not in self.keys:
                raise InputError(f"{key!r} is not among keys={self.keys}: add it")
        return {str(key): self._weighted_leaf(batch, value, count) for key, value in values.items()}

    def _weighted_leaf(self, batch: Batch, value: Array, count: Array) -> Array | Weighted:
        """Give a scalar the weight of its batch. Per-sample values stay as they are."""
        if not _is_scalar(batch, value):
            return value
        xp, scalar, weighting = batch.xp, _for_each_update(batch, value), batch.weighting
        if count is not None:
            return Weighted(scalar, count)
        repeated = scalar
        if batch.length is not None and batch.updates == 1:
            repeated = xp.broadcast_to(scalar, (batch.length,))
        elif batch.length is not None:
            each = xp.broadcast_to(scalar[:, None], (batch.updates, batch.length // batch.updates))
            repeated = xp.reshape(each, (batch.length,))
        repeated = weighting.spread(repeated)
        has_batch_axis = value.ndim > (1 if batch.updates > 1 else 0)
        if has_batch_axis and math.prod(repeated.shape) == batch.updates:
            return value  # the per-sample value of a batch with one sample
        if weighting.is_even:
            return Weighted(repeated, None)
        return Weighted(scalar, weighting.totals(repeated, batch.updates))


def _is_scalar(batch: Batch, array: Array) -> bool:
    """Whether `array` has one number for each update of the batch."""
    return math.prod(array.shape) == batch.updates


def _for_each_update(batch: Batch, scalars: Array) -> Array:
    shape = () if batch.updates == 1 else (batch.updates,)
    return scalars if scalars.shape == shape else batch.xp.reshape(scalars, shape)


@built_in("loss")
class Loss(_ExtraMean):
    """The weighted mean of the keyword argument `loss`.

    `sum(count * loss) / sum(count)` over batches, if `loss` is one number per batch. The keyword
    argument `count` is the number of items that the loss is a mean over, such as tokens. It
    defaults to the number of unmasked entries, or else to the batch's length, or else to 1.

    `loss` may also be an array of per-sample values, or a dict of losses, which gives a result per
    key. If `target` holds token labels that include -100, `count` or a mask is required.

    The batch's length is the length of `target`, or else of `pred`. A list of arrays, or of dicts
    of arrays, is read as several outputs of one batch, unless a host metric in the same evaluator
    reads the list directly. If such a list has one entry per sample, pass `count`. A single image
    or audio clip without a batch axis counts as one sample if an image or audio metric reads it.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"loss": M.Loss()})
    >>> evaluator.update(loss={"kl": 1.0}, count=3)
    >>> evaluator.update(loss={"kl": 0.0}, count=1)
    >>> evaluator.compute()
    {'loss/kl': 0.75}
    """

    @property
    def higher_is_better(self) -> Direction:
        # A Loss that is routed to another input may be the mean of anything.
        return None if "loss" in dict(self._sources) else False

    def per_sample(self, batch: Batch, loss: Any, count: Array = None, target: Array = None) -> Any:
        if (
            count is None
            and target is not None
            and target.ndim
            and batch.ops.kind(target) == "integer"
        ):
            _vote_on_padding(batch, loss, target)
        return self._weighted(batch, loss, count)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        kept = f"labels != {_IGNORED_LABEL}"
        message = (
            f"the labels hold {_IGNORED_LABEL} (padding), which the loss must not count. For a "
            f"mean over tokens pass count=({kept}).sum(), for a loss per token mask={kept}, and "
            "for a mean over rows count=len(labels). In evaluate, return that extra from step="
        )
        return {_PADDING: Ambiguity(message, share=0.0)}

    def _input_spec(self) -> InputSpec:
        spec = dataclasses.replace(super()._input_spec(), complete=_complete_step)
        if self._is_users:  # a subclass's per_sample may read target for another purpose
            return spec
        return dataclasses.replace(spec, encoders={"target": OptionalTokens()})


def _complete_step(batch: Any, given: Inputs, sources: Mapping[str, Source]) -> Inputs:
    """Look for padding in the batch, if a step's loss is one number that nothing weighs."""
    loss, mask = given.get("loss"), given.get("mask")
    if given.get("count") is not None or given.get("weights") is not None:
        return given
    if getattr(mask, "ndim", 0) > 1 or any([name in sources for name in _INPUTS]):  # noqa: C419
        return given
    entries: list[Any] = list(loss.values()) if isinstance(loss, Mapping) else [loss]
    if not any([isinstance(x, float) or (is_array(x) and x.ndim == 0) for x in entries]):  # noqa: C419
        return given
    if mask is not None and _is_row_mask(batch, mask):
        raise ValueError(
            "the batch has a mask of its rows, but the loss is one number, which may include the "
            'padding: return a loss for each row (reduction="none"). If the loss is already the '
            'mean of the unmasked rows, return "count": mask.sum() too'
        )
    labels = batch.get("labels") if isinstance(batch, Mapping) else None
    is_alone = given.get("pred") is None and given.get("target") is None
    return {**given, "target": labels} if is_alone and is_array(labels) else given


def _is_row_mask(batch: Any, mask: Array) -> bool:
    """Whether a step returned a mask of padded rows, as `shard_indices` and `pad_batch` make."""
    is_last = isinstance(batch, (tuple, list)) and mask is batch[-1]
    return has_row_mask({"mask": mask} if is_last else batch)


def _vote_on_padding(batch: Batch, loss: Any, target: Array) -> None:
    """Flag labels of -100, unless a token mask or weights say how much the batch counts.

    Otherwise a batch with more padding would get too much weight. A loss per sequence is fine.
    """
    weighting, rows = batch.weighting, target.shape[0]
    sizes = [math.prod(leaf.shape) for leaf in tree_leaves(loss) if is_array(leaf)]
    is_per_row = target.ndim > 1 and all([size == rows > batch.updates for size in sizes])  # noqa: C419
    has_token_mask = any([math.prod(mask.shape) != rows for mask in weighting.masks])  # noqa: C419
    if is_per_row or has_token_mask or weighting.weights is not None:
        return
    kept, _ = weighting.over(tuple(target.shape))
    is_ignored = batch.xp.astype(target, batch.xp.int32, copy=False) == _IGNORED_LABEL
    cast_votes(batch, _PADDING, batch.xp.any(is_ignored if kept is None else is_ignored & kept), 0)


@built_in("grad_norm")
class GradNorm(_ExtraMean):
    """The weighted mean of the keyword argument `grad_norm`.

    `sum(count * grad_norm) / sum(count)` over batches. The keyword argument `count` has the same
    default as in `Loss`. `grad_norm` may also be an array of per-sample values, or a dict.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"grad_norm": M.GradNorm()})
    >>> evaluator.update(grad_norm=1.0)
    >>> evaluator.update(grad_norm=3.0)
    >>> evaluator.compute()
    {'grad_norm': 2.0}
    """

    result_bounds = NOT_NEGATIVE

    def per_sample(self, batch: Batch, grad_norm: Any, count: Array = None) -> Any:
        return self._weighted(batch, grad_norm, count)
