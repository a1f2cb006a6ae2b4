"""How many samples a report is of: the rows of the batches, without those that are masked whole."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xutils._engine import SLICE_SIZES, Batch, ByMetric, Fields, Kind, Metric, Plan, Sum, plan_of
from xutils._util import SETTLED, is_array, tree_leaves
from xutils.backend import Array, Kernels, arrays_for, host
from xutils.reports import Slicing

COUNT = "\0samples"
"""The name under which the count merges and syncs beside the metrics, as one of them."""

_TOTAL = Sum()


@dataclass(frozen=True)
class _Rows(Metric):
    def fields(self) -> Mapping[str, Kind]:
        return {"rows": _TOTAL}


_PLAN = plan_of(_Rows())


def with_count(plans: Mapping[str, Plan]) -> dict[str, Plan]:
    return {**plans, COUNT: _PLAN}


def as_share(rows: float) -> ByMetric:
    return {COUNT: {"rows": np.asarray(rows, np.float64)}}


def samples_in(saved: ByMetric) -> int | None:
    rows = saved[COUNT]["rows"]
    return None if np.isnan(rows) else int(rows)


def slicing_of(plan: Plan, saved: Fields) -> Slicing:
    is_uncounted, names = bool(plan.wrapping.window or plan.wrapping.regroup), plan.wrapping.slices
    sizes = [] if is_uncounted or names is None else saved[SLICE_SIZES][:, 1].tolist()
    return Slicing(is_uncounted, names, [None if n >= SETTLED else int(n) for n in sizes])


def hiders_in(given: Mapping[str, Any]) -> list[Any]:
    """The batch's mask and weights, where those are arrays and not a dict that a metric opens."""
    return [given[name] for name in ("mask", "weights") if _is_numbers(given.get(name))]


class RowCount:
    """NaN once a batch has not shown its rows. What a device's mask hides is counted there."""

    def __init__(self, saved: Fields) -> None:
        self._rows = float(saved["rows"])
        self._unmasked: tuple[Kernels, Array] | None = None

    def add(self, rows: int | None, hiders: list[Any]) -> None:
        if rows is None or not hiders:
            self._rows += math.nan if rows is None else rows
            return
        ops, like = arrays_for(*tree_leaves(hiders))
        if ops is host():
            self._rows += int(
                np.count_nonzero(_counts(ops, rows, [np.ma.filled(x, 0) for x in hiders]))
            )
            return
        hiders = [
            ops.asarray(x if arrays_for(x)[0] is not host() else np.ma.filled(x, 0), like)
            for x in hiders
        ]
        total = _TOTAL.empty(ops, like) if self._unmasked is None else self._unmasked[1]
        add = partial(ops.fuse(_with_unmasked, options=1), ops, rows)
        self._unmasked = ops, ops.compiler.on_mesh(add, total, *hiders)

    def saved(self) -> Fields:
        return {
            "rows": np.asarray(self._rows + (_TOTAL.save(*self._unmasked) if self._unmasked else 0))
        }


def _with_unmasked(ops: Kernels, rows: int, total: Array, *hiders: Array) -> Array:
    return _TOTAL.merge(ops, total, _TOTAL.delta(Batch(ops), _counts(ops, rows, list(hiders))))


def _counts(ops: Kernels, rows: int, hiders: list[Array]) -> Array:
    """For each row, whether anything in it counts."""
    xp, counts = ops.xp, None
    for hider in hiders:
        own = xp.astype(hider, xp.bool, copy=False)
        is_by_row = own.ndim > 0 and own.shape[0] == rows
        if own.ndim > is_by_row:
            own = xp.any(own, axis=tuple(range(is_by_row, own.ndim)))
        counts = own if counts is None else counts & own
    return xp.broadcast_to(counts, (rows,))


def _is_numbers(value: Any) -> bool:
    if is_array(value) and arrays_for(value)[0] is not host():
        return True
    if value is None or isinstance(value, Mapping):
        return False
    try:
        return np.asarray(value).dtype.kind in "biuf"
    except ValueError:  # lists of differing lengths
        return False
