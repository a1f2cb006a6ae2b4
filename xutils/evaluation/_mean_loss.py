"""A step's loss of a whole batch with padding, which needs a `count` to be weighed rightly."""

from collections.abc import Mapping
from typing import Any

from xutils._engine import Collection, Inputs
from xutils._util import is_array

_WEIGHING = ("loss", "count", "mask", "weights")


def lacks_count(collection: Collection, given: Inputs) -> bool:
    """Whether a `Loss` gets one number for the batch, and nothing to say what it is a mean of."""
    if given.get("loss") is None or given.get("count") is not None:
        return False
    is_read_plainly = False
    for plan in collection.plans.values():
        if "loss" in plan.inputs.required and "count" in plan.inputs.required:
            is_read_plainly |= not any(name in plan.inputs.sources for name in _WEIGHING)
    mask = given.get("mask")
    if not is_read_plainly or given.get("weights") is not None or getattr(mask, "ndim", 0) > 1:
        return False
    return any(getattr(leaf, "ndim", 0) == 0 for leaf in _losses(given["loss"]))


def _losses(loss: Any) -> list[Any]:
    entries = list(loss.values()) if isinstance(loss, Mapping) else [loss]
    return [entry for entry in entries if is_array(entry) or isinstance(entry, float)]


def with_labels(batch: Any, given: Inputs) -> Inputs:
    """A loss that a step returns by itself gets the batch's labels, which show any padding."""
    labels = batch.get("labels") if isinstance(batch, Mapping) else None
    is_alone = given.get("pred") is None and given.get("target") is None
    return {**given, "target": labels} if is_alone and is_array(labels) else given
