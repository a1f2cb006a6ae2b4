"""A step's loss of a whole batch with padding, which needs a `count` to be weighed rightly."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xutils._engine import Collection, Inputs, to_host
from xutils._util import InputError, is_array
from xutils.backend import Array, arrays_for

_IGNORED_LABEL = -100  # torch's and Hugging Face's
_WEIGHING = ("loss", "count", "mask", "weights")


def lacks_count(collection: Collection, given: Inputs) -> bool:
    """Whether a `Loss` gets one number for the batch, and nothing to say what it is a mean of."""
    if given.get("loss") is None or given.get("count") is not None:
        return False
    is_read_plainly = False
    for plan in collection.plans.values():
        if "loss" in plan.traits.inputs and "count" in plan.traits.inputs:
            is_read_plainly |= not any(name in plan.traits.sources for name in _WEIGHING)
    mask = given.get("mask")
    if not is_read_plainly or given.get("weights") is not None or getattr(mask, "ndim", 0) > 1:
        return False
    return any(getattr(leaf, "ndim", 0) == 0 for leaf in _losses(given["loss"]))


def _losses(loss: Any) -> list[Any]:
    entries = list(loss.values()) if isinstance(loss, Mapping) else [loss]
    return [entry for entry in entries if is_array(entry) or isinstance(entry, float)]


def has_ignored_labels(batch: Any, given: Inputs) -> Array:
    """A 0-d bool for whether the batch's labels hold -100, or None if it has no such labels."""
    labels = batch.get("labels") if isinstance(batch, Mapping) else None
    array: Array
    for array in (given.get("target"), labels):
        ops, like = arrays_for(array)
        is_array_of_rows = (like is not None or type(array) is np.ndarray) and array.ndim > 1
        if is_array_of_rows and array.dtype in (ops.xp.int16, ops.xp.int32, ops.xp.int64):
            return ops.xp.any(array == _IGNORED_LABEL)
    return None


class MeanLossCheck:
    """Gathers `has_ignored_labels` on the device, so that no batch waits for it."""

    def __init__(self) -> None:
        self._found: Array = None

    def add(self, found: Array) -> None:
        if found is not None:
            self._found = found if self._found is None else self._found | found

    def check(self) -> None:
        if self._found is not None and to_host(self._found):
            raise InputError(
                f"the labels hold {_IGNORED_LABEL}, so the step's loss is a mean over more tokens "
                'in some batches than in others: also return their number, as in "count": '
                f"(labels != {_IGNORED_LABEL}).sum(), or for a mean over rows, that of the rows"
            )
