"""A collection's steps, compiled where that pays, on a state that is held for the user."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any, cast

import numpy as np

from xutils._comm import Communicator
from xutils._engine import (
    POSITIONS,
    SLICE_SIZES,
    ByMetric,
    Collection,
    Inputs,
    Metric,
    Plan,
    StepOutput,
    batch_length,
    batch_rows,
    for_each,
    given_to,
    is_numeric,
    is_one_sample,
    merge_each,
    only_clear,
    sync_saved,
    to_backend,
)
from xutils._util import InputError, is_array, is_listed_text, tree_leaves, tree_map
from xutils.backend import Array, Kernels, host
from xutils.evaluation._compiling import CompiledSteps
from xutils.evaluation._outcome import outcome_of, reported
from xutils.evaluation._pool import Pool
from xutils.evaluation._row_count import hiders_in, samples_in, slicing_of, with_count
from xutils.evaluation._store import StateStore
from xutils.reports import Outcome, Report, build_report


class Updater:
    """What `Evaluator` and `evaluate` have in common. A new one reads a user's code anew."""

    def __init__(self, metrics: Mapping[str, Metric], jit: bool | None) -> None:
        self.collection = metrics if isinstance(metrics, Collection) else Collection(metrics)
        for name, metric in self.collection.items():
            try:
                hash(metric)
            except TypeError as error:
                raise ValueError(
                    f"the options of {name!r} must be hashable ({error}): use numbers and tuples"
                ) from None
        self.jit = jit
        self.hold(StateStore(self.collection.plans))
        plans = self.collection.array_stage.plans.values()
        self._steps = CompiledSteps(self.collection, any(map(_runs_user_code, plans)))

    def hold(self, store: StateStore) -> None:
        """Replace the state."""
        self._store, self._pool = store, Pool(self.collection)

    @property
    def store(self) -> StateStore:
        """The state of all batches so far."""
        store, pool = self._store, self._pool
        while pool:
            with store.ops.quiet():
                joined, count = pool.oldest(store.ops)
                advance = self.collection.array_stage.step(store.ops, None, store.fixed, joined)
            pool.drop(count)
            store.record(advance)
            store.rows.add(next(iter(joined.values())).shape[0], hiders_in(joined))
        return store

    def compiles(self, ops: Kernels) -> bool:
        return ops.compiler.is_on_by_default if self.jit is None else self.jit

    def update(self, arguments: Mapping[str, Any], rows: int | None = None) -> None:
        """Add a batch, whole or not at all. `rows` is its length, if its arguments may not tell."""
        pool = self._pool
        store = self.store if pool.is_full else self._store
        given = {name: value for name, value in arguments.items() if value is not None}
        are_arrays = store.ops.are_in_place(given.values(), store.like)
        if are_arrays and pool.takes(store.ops, given):
            return
        given = given_to(self.collection, given)
        ops, like = self._make_way(given, are_arrays)
        advances = self._advances(ops, like, given, are_arrays, rows)
        rows = self._rows_of(given, rows)
        _record(store, advances, rows, given)
        if ops.compiler.compiles_each_operation:
            return
        if are_arrays or ops.are_in_place(given.values(), store.like):  # as the state has moved
            pool.expect(ops, given, rows)

    def step(self, arguments: Mapping[str, Any]) -> Report:
        """Add a batch, whole or not at all, and report on it alone."""
        plans, store = self.collection.plans, self._store
        given = given_to(self.collection, arguments)
        are_arrays = store.ops.are_in_place(given.values(), store.like)
        ops, like = self._make_way(given, are_arrays)
        alone, rows = StateStore(plans, beside=store), self._rows_of(given)
        advances = self._advances(ops, like, given, are_arrays, blank=alone)
        _record(alone, [each._replace(merged=each.alone) for each in advances], rows, given)
        saved = alone.saved()
        # Earlier batches may have settled how this one is read, but their doubts are not its own.
        for name, plan in plans.items():
            for votes in plan.ambiguities.keys() - {SLICE_SIZES}:
                saved[name][votes] = saved[name][votes] + only_clear(store.saved_field(name, votes))
        results = for_each(plans, Plan.finish_batch, saved, {name: name for name in plans})
        slicings = for_each(plans, slicing_of, saved)
        report = build_report(tree_map(np.array, results), slicings, samples_in(saved))
        _record(store, advances, rows, given)  # last, as all of the above may raise
        return report

    def outcomes(
        self, comm: Communicator | None, resamples: int | None = None
    ) -> tuple[dict[str, Outcome], int | None]:
        """Those of all batches, of this process or of all; and how many samples they had."""
        plans = self.collection.plans
        if comm is None:
            saved = merge_each(with_count(plans), list(self.store.by_replicas().values()))
        else:
            saved = sync_saved(comm, with_count(plans), self.store.by_replicas)
        return for_each(plans, partial(outcome_of, resamples=resamples), saved), samples_in(saved)

    def report(self, comm: Communicator | None) -> Report:
        outcomes, samples = self.outcomes(comm)
        results = {name: reported(own) for name, own in outcomes.items()}
        report = build_report(
            results, {name: own.slicing for name, own in outcomes.items()}, samples
        )
        report.__outcomes__ = outcomes
        return report

    def _make_way(self, given: Inputs, are_arrays: bool) -> tuple[Kernels, Array]:
        """Empty the pool, and move the state to where the batch is."""
        store = self.store
        self._pool.close()
        if are_arrays:
            return store.ops, store.like
        return store.follow(tree_leaves(given, is_listed_text))

    def _advances(
        self,
        ops: Kernels,
        like: Array,
        given: Inputs,
        are_arrays: bool,
        rows: int | None = None,
        blank: StateStore | None = None,
    ) -> list[StepOutput]:
        """That of each stage that has metrics. Nothing is changed yet."""
        store, advances = self._store, []
        length = batch_length(self.collection, given, rows)
        fixed, on_host = (None, None) if blank is None else (blank.fixed, blank.on_host)
        # The array metrics first, so that the device works while the host does.
        if (stage := self.collection.array_stage).plans:
            with ops.quiet():
                if self.compiles(ops):
                    advances.append(self._compiled(ops, like, length, given, are_arrays, fixed))
                else:
                    advances.append(stage.step(ops, length, store.fixed, given, fixed))
        if (stage := self.collection.host_stage).plans:
            with host().quiet():
                advances.append(stage.step(host(), length, store.on_host, given, on_host))
        return advances

    def _rows_of(self, given: Inputs, known: int | None = None) -> int | None:
        if is_one_sample(self.collection, given):
            return 1
        if known is not None:
            return known
        target: Any = given.get("target")
        first = target if len(given) != 1 else next(iter(given.values()))
        if is_array(first) and first.ndim:  # as it mostly is
            return int(first.shape[0])
        if is_array(target) or isinstance(target, Real):
            return 1
        return batch_rows(self.collection, given, ("target", "pred", *given))

    def _compiled(
        self,
        ops: Kernels,
        like: Array,
        length: int | None,
        given: Inputs,
        are_arrays: bool,
        blank: ByMetric | None,
    ) -> StepOutput:
        stage, state = self.collection.array_stage, self.store.fixed
        step: Callable[..., StepOutput]
        # Some routes must see the host's values before those go to the device.
        needs_routes = self.collection.encodes or self.collection.checks_order
        is_plain = are_arrays or (is_numeric(given) and not needs_routes)
        step, inputs = stage.step, None
        if is_plain and not self.collection.host_stage.plans:
            with suppress(InputError):  # only the routes know whether a refused array matters
                inputs = given if are_arrays else to_backend(ops, given, like)
        if inputs is None:
            step, inputs = stage.step_routed, stage.route(ops, given, like)  # which leaves arrays
        runs_eagerly = not ops.compiler.compiles_each_operation
        # A user's code may be written for one framework, so it never leaves that.
        may_use_numpy = not self._steps.runs_user_code

        def may_decline() -> bool:
            return runs_eagerly or (
                may_use_numpy and ops.on_host(like) and not ops.is_sharded(like)
            )

        leaves = given.values() if inputs is given else tree_leaves(inputs)
        if compiled := self._steps.get(step, ops, length, leaves, may_decline):
            return cast(StepOutput, compiled(state, inputs, blank))
        if runs_eagerly:
            return step(ops, length, state, inputs, blank)
        with host().quiet():
            routed = tree_map(ops.to_numpy, stage.route(ops, given, like))
            held = {
                name: {POSITIONS: stage.plans[name].schema[POSITIONS].save(ops, fields[POSITIONS])}
                for name, fields in state.items()
                if POSITIONS in fields
            }
            saved = stage.measure(host().for_state_of(ops, like), length, routed, held)
        deltas = {
            n: p.schema_with(saved[n]).restore(ops, saved[n], like) for n, p in stage.plans.items()
        }
        return stage.merge(ops, state, deltas, blank)


def communicator(sync: bool, group: Any) -> Communicator | None:
    if not sync and group is not None:
        raise ValueError("group chooses the processes to sync with: pass sync=True too")
    return Communicator("compute(sync=True)", group) if sync else None


def _record(store: StateStore, advances: list[StepOutput], rows: int | None, given: Inputs) -> None:
    for advance in advances:
        store.record(advance)
    store.rows.add(rows, hiders_in(given))


def _runs_user_code(plan: Plan) -> bool:
    return not plan.inputs.is_built_in or any(callable(route.source) for route in plan.routes)
