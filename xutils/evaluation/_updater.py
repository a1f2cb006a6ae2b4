"""Runs a collection's steps on a `StateStore`, compiled or buffered where that is faster."""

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
    drop_ambiguous_votes,
    for_each,
    is_numeric,
    merge_each,
    sync_saved,
    to_backend,
)
from xutils._util import InputError, is_array, is_listed_text, tree_leaves, tree_map
from xutils.backend import Array, Kernels, host
from xutils.evaluation._batch_buffer import BatchBuffer
from xutils.evaluation._compiling import CompiledSteps
from xutils.evaluation._outcome import outcome_of, reported
from xutils.evaluation._row_count import masks_and_weights, samples_in, slicing_of, with_count
from xutils.evaluation._store import StateStore
from xutils.reports import Outcome, Report, build_report


class Updater:
    """The update logic shared by `Evaluator` and `evaluate`. A new instance retraces user code."""

    def __init__(self, metrics: Mapping[str, Metric], jit: bool | None) -> None:
        self.collection = metrics if isinstance(metrics, Collection) else Collection(metrics)
        self.pipeline = self.collection.pipeline
        for name, metric in self.collection.items():
            try:
                hash(metric)
            except TypeError as error:
                raise ValueError(
                    f"the options of {name!r} must be hashable ({error}): use numbers and tuples"
                ) from None
        self.jit = jit
        self.replace_state(StateStore(self.collection.plans))
        plans = self.pipeline.array_stage.plans.values()
        self._steps = CompiledSteps(self.collection, any(map(_runs_user_code, plans)))

    def replace_state(self, store: StateStore) -> None:
        self._store, self._buffer = store, BatchBuffer(self.collection)

    @property
    def store(self) -> StateStore:
        """The state of all batches so far. Reading this property flushes the buffered batches."""
        store, buffer = self._store, self._buffer
        while buffer:
            with store.ops.ignore_float_errors():
                batch, count = buffer.oldest(store.ops)
                output = self.pipeline.array_stage.step(store.ops, None, store.fixed, batch)
            buffer.drop(count)
            store.record(output)
            store.rows.add(next(iter(batch.values())).shape[0], masks_and_weights(batch))
        return store

    def compiles(self, ops: Kernels) -> bool:
        return ops.compiler.is_on_by_default if self.jit is None else self.jit

    def update(self, arguments: Mapping[str, Any], rows: int | None = None) -> None:
        """Add a batch atomically. `rows` is its length, for when the arguments may not show it."""
        buffer = self._buffer
        store = self.store if buffer.is_full else self._store
        given = {name: value for name, value in arguments.items() if value is not None}
        is_in_place = store.ops.are_in_place(given.values(), store.like)
        if is_in_place and buffer.try_add(store.ops, given):
            return
        given = self.pipeline.validate_arguments(given)
        ops, like = self._prepare(given, is_in_place)
        outputs = self._run_stages(ops, like, given, is_in_place, rows)
        rows = self._rows_of(given, rows)
        _commit(store, outputs, rows, given)
        if ops.compiler.compiles_each_operation:
            return
        if is_in_place or ops.are_in_place(given.values(), store.like):  # the state may have moved
            buffer.accept(ops, given, rows)

    def step(self, arguments: Mapping[str, Any]) -> Report:
        """Add a batch atomically, and report the results of that batch alone."""
        plans, store = self.collection.plans, self._store
        given = self.pipeline.validate_arguments(arguments)
        is_in_place = store.ops.are_in_place(given.values(), store.like)
        ops, like = self._prepare(given, is_in_place)
        alone, rows = StateStore(plans, beside=store), self._rows_of(given)
        outputs = self._run_stages(ops, like, given, is_in_place, blank=alone)
        _commit(alone, [each._replace(merged=each.alone) for each in outputs], rows, given)
        saved = alone.saved()
        # Earlier batches' clear votes count for this batch, but their ambiguous votes do not.
        for name, plan in plans.items():
            for votes in plan.ambiguities.keys() - {SLICE_SIZES}:
                saved[name][votes] = saved[name][votes] + drop_ambiguous_votes(
                    store.saved_field(name, votes)
                )
        results = for_each(plans, Plan.finish_batch, saved, {name: name for name in plans})
        slicings = for_each(plans, slicing_of, saved)
        report = build_report(tree_map(np.array, results), slicings, samples_in(saved))
        _commit(store, outputs, rows, given)  # last, since the lines above may raise
        return report

    def outcomes(
        self, comm: Communicator | None, resamples: int | None = None
    ) -> tuple[dict[str, Outcome], int | None]:
        """Finish each metric and count the samples, over all processes if `comm` is given."""
        plans = self.collection.plans
        if comm is None:
            saved = merge_each(with_count(plans), list(self.store.by_replicas().values()))
        else:
            saved = sync_saved(comm, with_count(plans), self.store.by_replicas)
        return for_each(plans, partial(outcome_of, resamples=resamples), saved), samples_in(saved)

    def report(self, comm: Communicator | None) -> Report:
        outcomes, samples = self.outcomes(comm)
        results = {name: reported(outcome) for name, outcome in outcomes.items()}
        slicings = {name: outcome.slicing for name, outcome in outcomes.items()}
        report = build_report(results, slicings, samples)
        report.__outcomes__ = outcomes
        return report

    def _prepare(self, given: Inputs, is_in_place: bool) -> tuple[Kernels, Array]:
        """Flush the buffered batches, and move the state to the batch's backend and device."""
        store = self.store
        self._buffer.close()
        if is_in_place:
            return store.ops, store.like
        return store.move_to(tree_leaves(given, is_listed_text))

    def _run_stages(
        self,
        ops: Kernels,
        like: Array,
        given: Inputs,
        is_in_place: bool,
        rows: int | None = None,
        blank: StateStore | None = None,
    ) -> list[StepOutput]:
        """Run each stage that has metrics, without committing its result."""
        store, outputs = self._store, []
        length = self.pipeline.batch_length(given, rows)
        fixed, on_host = (None, None) if blank is None else (blank.fixed, blank.on_host)
        # The array metrics run first, so that the device works while the host does.
        if (stage := self.pipeline.array_stage).plans:
            with ops.ignore_float_errors():
                if self.compiles(ops):
                    outputs.append(self._run_compiled(ops, like, length, given, is_in_place, fixed))
                else:
                    outputs.append(stage.step(ops, length, store.fixed, given, fixed))
        if (stage := self.pipeline.host_stage).plans:
            with host().ignore_float_errors():
                outputs.append(stage.step(host(), length, store.on_host, given, on_host))
        return outputs

    def _rows_of(self, given: Inputs, known: int | None = None) -> int | None:
        if self.pipeline.is_one_sample(given):
            return 1
        if known is not None:
            return known
        target: Any = given.get("target")
        first = target if len(given) != 1 else next(iter(given.values()))
        if is_array(first) and first.ndim:  # the usual case
            return int(first.shape[0])
        if is_array(target) or isinstance(target, Real):
            return 1
        return self.pipeline.batch_rows(given, ("target", "pred", *given))

    def _run_compiled(
        self,
        ops: Kernels,
        like: Array,
        length: int | None,
        given: Inputs,
        is_in_place: bool,
        blank: ByMetric | None,
    ) -> StepOutput:
        """Run the array stage compiled. After too many shapes, run it eagerly or in NumPy."""
        stage, state = self.pipeline.array_stage, self.store.fixed
        step: Callable[..., StepOutput]
        is_plain = is_in_place or (is_numeric(given) and not self.pipeline.needs_host(given))
        step, inputs = stage.step, None
        if is_plain and not self.pipeline.host_stage.plans:
            with suppress(InputError):  # only the routes know if a rejected array is read
                inputs = given if is_in_place else to_backend(ops, given, like)
        if inputs is None:
            step, inputs = stage.step_routed, stage.route(ops, given, like)
        runs_eagerly = not ops.compiler.compiles_each_operation
        # User code may be written for one framework, so it never falls back to NumPy.
        may_use_numpy = not self._steps.runs_user_code

        def may_skip() -> bool:
            return runs_eagerly or (
                may_use_numpy and ops.on_host(like) and not ops.is_sharded(like)
            )

        leaves = given.values() if inputs is given else tree_leaves(inputs)
        if compiled := self._steps.get(step, ops, length, leaves, may_skip):
            return cast(StepOutput, compiled(state, inputs, blank))
        if runs_eagerly:
            return step(ops, length, state, inputs, blank)
        with host().ignore_float_errors():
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


def _commit(store: StateStore, outputs: list[StepOutput], rows: int | None, given: Inputs) -> None:
    for output in outputs:
        store.record(output)
    store.rows.add(rows, masks_and_weights(given))


def _runs_user_code(plan: Plan) -> bool:
    return not plan.inputs.is_built_in or any(callable(route.source) for route in plan.routes)
