"""Means of what a training step has already computed."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xutils._engine import Batch, Metric, SampleMean, Traits, Weighted, built_in, not_a_weight
from xutils._util import InputError, is_array, tree_leaves
from xutils.backend import Array


@dataclass(frozen=True)
class _Reported(SampleMean):
    """The mean of an extra.

    Args:
        keys: The keys of a dict of values. An `Evaluator` finds them by itself.
    """

    keys: tuple[str, ...] | None = None

    def check_options(self) -> None:
        keys = () if self.keys is None else self.keys
        if not isinstance(keys, tuple) or not all(isinstance(key, str) for key in keys):
            raise InputError(f"keys must be a tuple of strings, got {self.keys!r}")

    def faults(self) -> Mapping[str, str | None]:
        return {"bad_counts": "samples had a count that is negative, infinite or NaN"}

    def result_keys(self) -> tuple[str, ...] | None:
        return self.keys

    def _traits(self) -> Traits:
        return dataclasses.replace(
            super()._traits(),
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
            batch.reject("bad_counts", not_a_weight(batch, count))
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
    entries, else the batch's length. An `Evaluator` finds a dict's keys; `update` needs `keys`.

    >>> import xutils as xu
    >>> evaluator = xu.Evaluator({"loss": xu.metrics.Loss()})
    >>> evaluator.update(loss={"kl": 1.0}, count=3)
    >>> evaluator.update(loss={"kl": 0.0}, count=1)
    >>> evaluator.compute()["loss/kl"]
    0.75
    """

    def per_sample(self, batch: Batch, loss: Any, count: Array = None) -> Any:
        return self._weigh(batch, loss, count)


@built_in("grad_norm")
@dataclass(frozen=True)
class GradNorm(_Reported):
    """The mean of the extra `grad_norm`, weighed as `Loss` weighs its own."""

    def per_sample(self, batch: Batch, grad_norm: Any, count: Array = None) -> Any:
        return self._weigh(batch, grad_norm, count)
