"""Counts a report's samples: the rows of the batches, except rows that are entirely masked."""

import dataclasses
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from xutils._engine import (
    SLICE_SIZES,
    Batch,
    ByMetric,
    Encoder,
    Extent,
    Fields,
    Inputs,
    InputSpec,
    Kind,
    Metric,
    Pipeline,
    Plan,
    Weighting,
    full,
    plan_of,
    total,
)
from xutils._util import SETTLED, is_array
from xutils.backend import Array, arrays_for, host, is_compiling
from xutils.reports import Slicing

COUNT = "\0samples"
"""The name of the metric that counts. It is committed, merged and synced with the real metrics."""


class _Rows(Kind):
    """The number of unmasked rows, or NaN if any batch's length is unknown."""

    adds_up = True

    def delta(self, batch: Batch, values: Array) -> Array:
        if batch.rows is None:
            return full(batch.ops, (), 0, batch.like) * math.nan
        return (
            full(batch.ops, (), batch.rows, batch.like)
            if values is None
            else total(batch.ops, values)
        )


class _NumericMask(Encoder):
    """Drops a mask or weights that are not numeric, such as a dict that a metric indexes."""

    needs_host = False

    def __call__(self, name: str, value: Any, may_be_padding: bool) -> Any:
        if is_array(value) and (arrays_for(value)[0] is not host() or is_compiling()):
            return value
        try:
            array = np.ma.filled(value, 0)
        except ValueError:  # lists of differing lengths
            return None
        return array if isinstance(array, np.ndarray) and array.dtype.kind in "biuf" else None


@dataclasses.dataclass(frozen=True)
class _RowCount(Metric):
    measures_on_host: bool  # type: ignore[misc]

    def fields(self) -> Mapping[str, Kind]:
        return {"rows": _Rows()}

    def measure(self, batch: Batch) -> Mapping[str, Any]:
        """Tell for each row whether any of its elements is unmasked and has a nonzero weight."""
        xp, given, rows, unmasked = batch.xp, batch.weighting, batch.rows or 0, None
        batch.weighting = Weighting(batch.ops, [], None)  # the real metrics check the weights
        for mask in [x for x in (*given.masks, given.weights) if rows and x is not None]:
            flags = xp.astype(mask, xp.bool, copy=False)
            is_by_row = flags.ndim > 0 and flags.shape[0] == rows
            parts = rows if is_by_row else batch.updates
            if not is_by_row:
                flags = xp.reshape(flags, (parts, -1))
            if flags.ndim > 1:
                flags = xp.any(flags, axis=tuple(range(1, flags.ndim)))
            if parts != rows:
                flags = xp.reshape(xp.broadcast_to(flags[:, None], (parts, rows // parts)), (rows,))
            unmasked = flags if unmasked is None else unmasked & flags
        return {"rows": unmasked}

    def _input_spec(self) -> InputSpec:
        encoders = dict.fromkeys(("mask", "weights"), _NumericMask())
        return dataclasses.replace(super()._input_spec(), encoders={**encoders})


_PLANS = {on_host: plan_of(_RowCount(on_host)) for on_host in (False, True)}


def with_count(plans: Mapping[str, Plan]) -> dict[str, Plan]:
    return {**plans, COUNT: _PLANS[all(plan.on_host for plan in plans.values())]}


def extent_of(pipeline: Pipeline, given: Inputs, known: int | None) -> Extent:
    """Measure a batch's size. `known` is its number of rows, if a data loader's batch showed it."""
    # If the samples are listed, as images or questions, no array's first axis need count them.
    if known is not None and (listed := pipeline.list_lengths(given, "target", "pred")):
        known = listed[0]
    length, target = pipeline.batch_length(given, known), given.get("target")
    first: Any = target if len(given) != 1 else next(iter(given.values()))
    if pipeline.is_one_sample(given):
        return Extent(length, 1)
    if known is not None:
        return Extent(length, known)
    if is_array(first) and first.ndim:  # the usual case
        return Extent(length, first.shape[0])
    if is_array(target) or isinstance(target, Real):
        return Extent(length, 1)
    return Extent(length, pipeline.batch_rows(given, ("target", "pred", *given)))


def count_state(rows: float) -> ByMetric:
    return {COUNT: {"rows": np.asarray(rows, np.float64)}}


def samples_in(saved: ByMetric) -> int | None:
    rows = saved[COUNT]["rows"]
    return None if math.isnan(rows) else int(rows)


def slicing_of(plan: Plan, saved: Fields) -> Slicing:
    is_uncounted, names = plan.wrapping.is_uncounted, plan.wrapping.slices
    sizes = [] if is_uncounted or names is None else saved[SLICE_SIZES][:, 1].tolist()
    return Slicing(is_uncounted, names, [None if n >= SETTLED else int(n) for n in sizes])
