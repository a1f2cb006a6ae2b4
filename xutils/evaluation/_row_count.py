"""Counts a report's samples: the rows of the batches, except rows that are entirely masked."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from xutils._engine import SLICE_SIZES, Batch, ByMetric, Fields, Kind, Metric, Plan, Sum, plan_of
from xutils._util import SETTLED, is_array, tree_leaves
from xutils.backend import Array, Kernels, arrays_for, host
from xutils.reports import Slicing

COUNT = "\0samples"
"""The name of the pseudo-metric that lets the count merge and sync with the real metrics."""

_TOTAL = Sum()


class _Rows(Metric):
    def fields(self) -> Mapping[str, Kind]:
        return {"rows": _TOTAL}


_PLAN = plan_of(_Rows())


def with_count(plans: Mapping[str, Plan]) -> dict[str, Plan]:
    return {**plans, COUNT: _PLAN}


def count_state(rows: float) -> ByMetric:
    return {COUNT: {"rows": np.asarray(rows, np.float64)}}


def samples_in(saved: ByMetric) -> int | None:
    rows = saved[COUNT]["rows"]
    return None if np.isnan(rows) else int(rows)


def slicing_of(plan: Plan, saved: Fields) -> Slicing:
    is_uncounted, names = bool(plan.wrapping.window or plan.wrapping.regroup), plan.wrapping.slices
    sizes = [] if is_uncounted or names is None else saved[SLICE_SIZES][:, 1].tolist()
    return Slicing(is_uncounted, names, [None if n >= SETTLED else int(n) for n in sizes])


def masks_and_weights(given: Mapping[str, Any]) -> list[Any]:
    """List the batch's mask and weights, if they are numeric (not a dict that a metric indexes)."""
    return [given[name] for name in ("mask", "weights") if _is_numeric(given.get(name))]


class RowCount:
    """The number of unmasked rows, or NaN if any batch's length is unknown.

    Masks that are on a device are counted on that device, so that `add` never waits for it.
    """

    def __init__(self, saved: Fields) -> None:
        self._rows = float(saved["rows"])
        self._on_device: tuple[Kernels, Array] | None = None

    def add(self, rows: int | None, masks: list[Any]) -> None:
        if rows is None or not masks:
            self._rows += math.nan if rows is None else rows
            return
        ops, like = arrays_for(*tree_leaves(masks))
        if ops is host():
            masks = [np.ma.filled(x, 0) for x in masks]
            self._rows += int(np.count_nonzero(_unmasked_rows(ops, rows, masks)))
            return
        masks = [
            ops.asarray(x if arrays_for(x)[0] is not host() else np.ma.filled(x, 0), like)
            for x in masks
        ]
        total = _TOTAL.empty(ops, like) if self._on_device is None else self._on_device[1]
        add = partial(ops.fuse(_add_unmasked, options=1), ops, rows)
        self._on_device = ops, ops.compiler.on_mesh(add, total, *masks)

    def saved(self) -> Fields:
        on_device = _TOTAL.save(*self._on_device) if self._on_device else 0
        return {"rows": np.asarray(self._rows + on_device)}


def _add_unmasked(ops: Kernels, rows: int, total: Array, *masks: Array) -> Array:
    delta = _TOTAL.delta(Batch(ops), _unmasked_rows(ops, rows, list(masks)))
    return _TOTAL.merge(ops, total, delta)


def _unmasked_rows(ops: Kernels, rows: int, masks: list[Array]) -> Array:
    """Tell for each row whether any of its elements is unmasked and has a nonzero weight."""
    xp, unmasked = ops.xp, None
    for mask in masks:
        flags = xp.astype(mask, xp.bool, copy=False)
        is_by_row = flags.ndim > 0 and flags.shape[0] == rows
        if flags.ndim > is_by_row:
            flags = xp.any(flags, axis=tuple(range(is_by_row, flags.ndim)))
        unmasked = flags if unmasked is None else unmasked & flags
    return xp.broadcast_to(unmasked, (rows,))


def _is_numeric(value: Any) -> bool:
    if is_array(value) and arrays_for(value)[0] is not host():
        return True
    if value is None or isinstance(value, Mapping):
        return False
    try:
        return np.asarray(value).dtype.kind in "biuf"
    except ValueError:  # lists of differing lengths
        return False
