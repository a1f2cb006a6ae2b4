"""The bases of the metrics that compare two sets of features."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from xutils._engine import (
    Batch,
    Gaussian,
    Metric,
    Plan,
    WrapperSpec,
)
from xutils._util import InputError, check_integer, warn_caller
from xutils.backend import Array

SIDES = ("pred", "target")


@dataclass(frozen=True)
class FeatureMetric(Metric):
    """The abstract base of the metrics that compare the features of generated and real samples.

    Args:
        num_features: The length of each sample's feature vector.
    """

    num_features: int

    def check_options(self) -> None:
        check_integer("num_features", self.num_features)

    def measure(self, batch: Batch, pred: Array = None, target: Array = None) -> Mapping[str, Any]:
        given = {name: x for name, x in (("pred", pred), ("target", target)) if x is not None}
        if not given:
            raise InputError("needs features: pass generated ones as pred, or real ones as target")
        return {
            name: as_vectors(batch, name, x, "num_features", self.num_features)
            for name, x in given.items()
        }

    def _wrapper_spec(self) -> WrapperSpec:
        return replace(super()._wrapper_spec(), finish=_finish)


def _finish(plan: Plan, saved: dict[str, Any], _: int | None) -> tuple[Any, None]:
    """Explain the NaN of an empty side. It is no error, since a run may gather one side alone."""
    result = plan.finish(saved)
    if isinstance(plan.metric, FeatureMetric) and "target" in saved:
        totals = plan.validated_totals(saved)[1]
        empty = [side for side in SIDES if _is_empty(totals[side])]
        if len(empty) == 1:
            warn_caller(
                f"{type(plan.metric).__name__} is NaN, since {empty[0]} has no samples: write "
                "update(pred=generated) and update(target=real)"
            )
    return result, None


def _is_empty(total: Gaussian | Mapping[str, Array]) -> bool:
    return not (total.weight if isinstance(total, Gaussian) else total["weight"]).any()


class SampleMetric(FeatureMetric):
    """The abstract base of the feature metrics that keep every sample."""

    def measure(self, batch: Batch, pred: Array = None, target: Array = None) -> Mapping[str, Any]:
        return {name: {"value": x} for name, x in super().measure(batch, pred, target).items()}


def as_vectors(batch: Batch, name: str, array: Array, option: str, size: int) -> Array:
    """Reshape to (N, size), dropping the axes of length 1 that pooling may have left."""
    if array.ndim < 2 or size not in array.shape[1:] or math.prod(array.shape[1:]) != size:
        raise InputError(
            f"{name} has shape {tuple(array.shape)}, but {option}={size} needs (samples, {size}): "
            f"pass your network's outputs as one vector per sample, and its length as {option}"
        )
    return batch.xp.reshape(array, (array.shape[0], size))
