"""Turns a store into a `Report`."""

from collections.abc import Mapping
from functools import partial
from typing import cast

import numpy as np

from xutils._comm import Communicator
from xutils._engine import (
    SLICE_SIZES,
    Fields,
    Metric,
    Plan,
    describe,
    drop_ambiguous_votes,
    for_each,
    merge_each,
    sync_saved,
)
from xutils.evaluation._row_count import samples_in, slicing_of
from xutils.evaluation._store import Store
from xutils.evaluation._updater import Updater
from xutils.reports import Outcome, Report, build_report


def communicator(sync: bool, group: object) -> Communicator | None:
    if not sync and group is not None:
        raise ValueError("group chooses the processes to sync with: pass sync=True too")
    return Communicator("compute(sync=True)", group) if sync else None


def outcomes_of(
    updater: Updater, comm: Communicator | None, resamples: int | None = None
) -> tuple[dict[str, Outcome], int | None]:
    """Finish each metric and count the samples, over all processes if `comm` is given."""
    if comm is not None:
        saved = sync_saved(comm, updater.plans, lambda: updater.flush().by_replicas())
    else:
        states = list(updater.flush().by_replicas().values())
        saved = merge_each(updater.plans, states) if len(states) > 1 else states[0]
    outcomes = for_each(updater.collection.plans, partial(_outcome, resamples=resamples), saved)
    return outcomes, samples_in(saved)


def report_of(updater: Updater, comm: Communicator | None) -> Report:
    outcomes, samples = outcomes_of(updater, comm)
    results = {name: outcome.reported() for name, outcome in outcomes.items()}
    report = build_report(results, {name: own.slicing for name, own in outcomes.items()}, samples)
    report.__outcomes__ = outcomes
    return report


def report_of_batch(plans: dict[str, Plan], alone: Store, before: Store) -> Report:
    """Report on one batch. Of the earlier batches' votes, only the clear ones count for it."""
    saved = alone.saved()
    for name, plan in plans.items():
        cast = [
            f for f in plan.ambiguities if f != SLICE_SIZES and np.count_nonzero(saved[name][f])
        ]
        for field, earlier in before.saved_fields(name, cast).items() if cast else ():
            saved[name][field] = saved[name][field] + drop_ambiguous_votes(earlier)
    results = for_each(plans, Plan.finish_batch, saved, {name: name for name in plans})
    slicings = {name: slicing_of(plan, saved[name]) for name, plan in plans.items()}
    return build_report(results, slicings, samples_in(saved))


def _outcome(plan: Plan, saved: Fields, resamples: int | None) -> Outcome:
    spec = plan.wrapping
    result, pairing = spec.finish(plan, saved, resamples)
    direction = cast(Metric, plan.metric).higher_is_better
    return Outcome(
        describe(plan.metric),
        result,
        pairing,
        slicing_of(plan, saved),
        spec.has_own_rows,
        spec.not_compared,
        dict(direction) if isinstance(direction, Mapping) else direction,  # a dict pickles
        spec.level,
    )
