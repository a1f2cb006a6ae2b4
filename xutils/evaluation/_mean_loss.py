"""A loss that is one mean over a padded batch, and so needs a `count` to get the right weight."""

from collections.abc import Mapping
from typing import Any

from xutils._engine import Collection, Inputs
from xutils._util import is_array

_LOSS_INPUTS = ("loss", "count", "mask", "weights")


def lacks_count(collection: Collection, given: Inputs) -> bool:
    """Whether a `Loss` gets one number for the batch, with no count, weights or per-token mask."""
    if given.get("loss") is None or given.get("count") is not None:
        return False
    has_default_inputs = False
    for plan in collection.plans.values():
        if "loss" in plan.inputs.required and "count" in plan.inputs.required:
            has_default_inputs |= not any(name in plan.inputs.sources for name in _LOSS_INPUTS)
    mask = given.get("mask")
    if not has_default_inputs or given.get("weights") is not None or getattr(mask, "ndim", 0) > 1:
        return False
    return any(getattr(leaf, "ndim", 0) == 0 for leaf in _losses(given["loss"]))


def _losses(loss: Any) -> list[Any]:
    entries = list(loss.values()) if isinstance(loss, Mapping) else [loss]
    return [entry for entry in entries if is_array(entry) or isinstance(entry, float)]


def with_labels(batch: Any, given: Inputs) -> Inputs:
    """If a step returned no `pred` or `target`, add the batch's labels, which show any padding."""
    labels = batch.get("labels") if isinstance(batch, Mapping) else None
    is_alone = given.get("pred") is None and given.get("target") is None
    return {**given, "target": labels} if is_alone and is_array(labels) else given
