"""Means of what a training step has already computed."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xutils._engine import (
    Ambiguity,
    Batch,
    InputSpec,
    Metric,
    OptionalTokens,
    SampleMean,
    Weighted,
    built_in,
    is_invalid_weight,
)
from xutils._util import InputError, is_array, tree_leaves
from xutils.backend import Array
from xutils.metrics._common.bounds import NOT_NEGATIVE

_IGNORED_LABEL = -100  # torch's and Hugging Face's
_PADDING = "votes_padding"


@dataclass(frozen=True)
class _Reported(SampleMean):
    """The mean of an extra.

    Args:
        keys: The keys of a dict of values. An `Evaluator` finds them by itself.
    """

    keys: tuple[str, ...] | None = None

    may_be_proportion = False  # as its keys may be found only in the data

    def check_options(self) -> None:
        keys = () if self.keys is None else self.keys
        if not isinstance(keys, tuple) or not all(isinstance(key, str) for key in keys):
            raise InputError(f"keys must be a tuple of strings, got {self.keys!r}")

    def faults(self) -> Mapping[str, str | None]:
        return {"bad_counts": "samples had a count that is negative, infinite or NaN"}

    def result_keys(self) -> tuple[str, ...] | None:
        return self.keys

    def _input_spec(self) -> InputSpec:
        return dataclasses.replace(
            super()._input_spec(),
            forms=dict.fromkeys(("loss", "grad_norm"), "array or dict"),
            with_keys=self._with_keys if self.keys is None else None,
        )

    def _with_keys(self, keys: tuple[str, ...]) -> Metric:
        return dataclasses.replace(self, keys=keys)

    def _weigh(self, batch: Batch, reported: Any, count: Array) -> Any:
        if count is not None:
            if math.prod(count.shape) != 1:
                raise InputError(f"count must be one number, got shape {tuple(count.shape)}")
            sizes = [math.prod(leaf.shape) for leaf in tree_leaves(reported) if is_array(leaf)]
            if min(sizes, default=1) > 1:
                raise InputError(
                    "count weighs a batch-level scalar, but got per-sample values: pass weights= "
                    "for those, or drop count by .on(count=None)"
                )
            count = batch.xp.reshape(count, ())
            batch.reject("bad_counts", is_invalid_weight(batch, count))
        if not isinstance(reported, dict):
            if self.keys is not None:
                raise InputError(f"expects a dict with the keys {self.keys}, got a single value")
            return self._weigh_one(batch, reported, count)
        for key in reported:
            if self.keys is not None and str(key) not in self.keys:
                raise InputError(f"{key!r} is not among keys={self.keys}: add it")
        return {str(key): self._weigh_one(batch, value, count) for key, value in reported.items()}

    def _weigh_one(self, batch: Batch, value: Array, count: Array) -> Array | Weighted:
        xp = batch.xp
        if math.prod(value.shape) != 1:
            return value
        scalar, weighting = xp.reshape(value, ()), batch.weighting
        if count is not None:
            return Weighted(scalar, count)
        each = xp.broadcast_to(scalar, () if batch.length is None else (batch.length,))
        each = weighting.spread(each)
        if value.ndim and math.prod(each.shape) == 1:
            return value  # of a batch of one sample
        if weighting.is_even:
            return Weighted(each, None)
        return Weighted(scalar, weighting.total(each))


@built_in("loss")
@dataclass(frozen=True)
class Loss(_Reported):
    """The mean of the extra `loss`: a number, an array of per-sample values, or a dict of them.

    A batch-level scalar weighs as much as the extra `count` (tokens, say), else the unmasked
    entries, else the batch's length. Beside a `target` of tokens that holds -100, it needs `count`
    or a mask. An `Evaluator` finds a dict's keys; `update` needs `keys`.

    >>> import xutils as xu
    >>> evaluator = xu.Evaluator({"loss": xu.metrics.Loss()})
    >>> evaluator.update(loss={"kl": 1.0}, count=3)
    >>> evaluator.update(loss={"kl": 0.0}, count=1)
    >>> evaluator.compute()["loss/kl"]
    0.75
    """

    def per_sample(self, batch: Batch, loss: Any, count: Array = None, target: Array = None) -> Any:
        if count is None and target is not None and target.ndim > 1:
            _vote_on_padding(batch, loss, target)
        return self._weigh(batch, loss, count)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        kept = f"labels != {_IGNORED_LABEL}"
        message = (
            f"the labels hold {_IGNORED_LABEL}, which the loss must not count. Beside a mean over "
            f"tokens pass count=({kept}).sum(), beside a loss for each token mask={kept}, and "
            "beside a mean over rows their number as count (in evaluate, return it from step=)"
        )
        return {_PADDING: Ambiguity(message, share=0.0)}

    def _input_spec(self) -> InputSpec:
        spec = super()._input_spec()
        if spec.required.get("target") is not False or self._is_users:
            return spec
        return dataclasses.replace(spec, encoders={"target": OptionalTokens()})


def _vote_on_padding(batch: Batch, loss: Any, target: Array) -> None:
    """Batches with more padding would weigh too much, unless a mask or weights say what counts."""
    weighting, rows = batch.weighting, target.shape[0]
    sizes = [math.prod(leaf.shape) for leaf in tree_leaves(loss) if is_array(leaf)]
    is_by_row = all([size == rows > 1 for size in sizes])  # noqa: C419
    has_own_shares = any([math.prod(mask.shape) != rows for mask in weighting.masks])  # noqa: C419
    if is_by_row or has_own_shares or weighting.weights is not None:
        return
    kept, _ = weighting.over(tuple(target.shape))
    is_ignored = batch.xp.astype(target, batch.xp.int32, copy=False) == _IGNORED_LABEL
    batch.vote(_PADDING, batch.xp.any(is_ignored if kept is None else is_ignored & kept), 0)


@built_in("grad_norm")
@dataclass(frozen=True)
class GradNorm(_Reported):
    """The mean of the extra `grad_norm`, weighed as `Loss` weighs its own."""

    result_bounds = NOT_NEGATIVE

    def per_sample(self, batch: Batch, grad_norm: Any, count: Array = None) -> Any:
        return self._weigh(batch, grad_norm, count)
