"""Finishes a metric's state into the `Outcome` that a report keeps."""

import dataclasses
from typing import Any

import numpy as np

from xutils._engine import CHECKSUM, POSITIONS, ROWS, Fields, Plan, describe
from xutils._statistics import Replicates, with_intervals
from xutils._util import tree_map
from xutils.backend import host
from xutils.evaluation._row_count import slicing_of
from xutils.reports import Outcome, Pairing


def outcome_of(plan: Plan, saved: Fields, resamples: int | None = None) -> Outcome:
    """Compute a metric's result. `resamples` overrides the count of a percentile bootstrap."""
    description, has_own_rows = describe(plan.metric), plan.wrapping.regroup is not None
    slicing = slicing_of(plan, saved)
    plan, saved = plan.regrouped(saved)
    if plan.wrapping.resampling is None:
        # Copy, since the result may be a view of the state.
        result, pairing = tree_map(np.array, plan.finish(saved)), None
    else:
        result, pairing = _resampled(plan, saved, resamples)
    return Outcome(description, result, pairing, slicing, has_own_rows, plan.wrapping.not_compared)


def reported(outcome: Outcome) -> Any:
    """Return the result as a report shows it, with confidence intervals under a bootstrap."""
    if (pairing := outcome.pairing) is None:
        return outcome.result
    with host().ignore_float_errors():
        result = with_intervals(host(), outcome.result, pairing.level, pairing.is_percentile)
    return tree_map(np.array, result)


def _resampled(plan: Plan, saved: Fields, resamples: int | None) -> tuple[Any, Pairing]:
    ops, (plan, totals) = host(), plan.validated_totals(saved)
    resampling = plan.wrapping.resampling
    assert resampling is not None
    if resamples is not None and resampling.is_percentile:
        resampling = dataclasses.replace(resampling, resamples=resamples)

    def unless_faulty(leaf: Replicates) -> Replicates:
        value, resampled = plan.nan_if_faulty(ops, totals, (leaf.value, leaf.resampled))
        return dataclasses.replace(leaf, value=np.array(value), resampled=resampled)

    with ops.ignore_float_errors():
        return tree_map(unless_faulty, resampling.replicates(ops, totals)), Pairing(
            resampling.block_fingerprints(totals),
            saved[ROWS],
            saved[CHECKSUM],
            bool(saved[POSITIONS]),
            resampling.resamples,
            resampling.level,
            resampling.is_percentile,
        )
