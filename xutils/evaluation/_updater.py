"""The one path of a batch into the state: route it, run its executors, and commit the result."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from xutils._engine import Collection, Inputs, Metric, Pipeline
from xutils.backend import Kernels
from xutils.evaluation._buffering import Buffering
from xutils.evaluation._executors import Executor, Executors, Source
from xutils.evaluation._router import Router, Run
from xutils.evaluation._row_count import with_count
from xutils.evaluation._store import Store
from xutils.reports import Report

_Waiting = tuple[Buffering | None, list[Any], int]
"""What is buffered, the buffer, and how many of its batches have yet to be measured."""


class Updater:
    """The state of an `Evaluator` or of `evaluate`.

    One assignment replaces the state, and what it has committed is never changed in place. So after
    an error or an interrupt, a batch counts for all metrics or for none.
    """

    def __init__(self, metrics: Mapping[str, Metric], jit: bool | None) -> None:
        self.collection = metrics if isinstance(metrics, Collection) else Collection(metrics)
        for name, metric in self.collection.items():
            try:
                hash(metric)
            except TypeError as error:
                raise ValueError(
                    f"the options of {name!r} must be hashable ({error}): use numbers and tuples"
                ) from None
        self.jit, self.plans = jit, with_count(self.collection.plans)
        self._counting = Pipeline(self.plans)
        self.replace(Store.empty(self.plans))

    def compiles(self, ops: Kernels) -> bool:
        return ops.compiler.is_on_by_default if self.jit is None else self.jit

    def replace(self, store: Store) -> None:
        """Start again from `store`. User code will be traced anew."""
        compiles = self.compiles(store.place.ops)
        executors = Executors(self.collection, self._counting, store, compiles)
        router = Router(self.collection.pipeline, executors)
        self._state: tuple[Store, _Waiting, Router] = store, (None, [], 0), router

    def move_to(self, batch: Any) -> None:
        """Make the backend and device of `batch` those of the state."""
        own = self._state[0].place
        if (place := own.for_batch(batch)) is not own:
            self.replace(self.flush().moved_to(place))

    def flush(self, may_sync: bool = True) -> Store:
        """Measure the batches that wait, and return the state of all batches."""
        store, (buffering, buffer, count), router = self._state
        if buffering and count:
            for executor, batches in router.executors.for_buffer(
                buffering, buffer, count, may_sync
            ):
                store = _run_and_record(executor, batches, store, None)[0]
            self._state = store, (buffering, buffer, 0), router
        return store

    def update(self, arguments: Inputs, rows: int | None = None) -> None:
        """Add a batch. `rows` is its length, for when the arguments may not show it."""
        runs = self._state[2].runs_for(arguments, rows, True)
        self._add(runs or self._after_moving(arguments, rows, True))

    def step(self, arguments: Inputs, report: Callable[[Store, Store], Report]) -> Report:
        """Add a batch, if `report` succeeds for the stores of that batch and of those before it."""
        runs = self._state[2].runs_for(arguments, None, False)
        runs = runs or self._after_moving(arguments, None, False)
        self.flush()
        return cast(Report, self._add(runs, report))

    def update_from(self, source: Source, tree: Any, rows: int) -> tuple[Any] | None:
        """Add what a compiled `source` makes of `tree`, and return what it carries, in a tuple.

        Returns None, and adds nothing, if the source must run uncompiled.
        """
        run = self._state[2].executors.for_source(source, tree, rows, True)
        return run and (self._add([run]),)

    def _after_moving(self, arguments: Inputs, rows: int | None, may_wait: bool) -> list[Run]:
        self.move_to(arguments)
        return cast(list[Run], self._state[2].runs_for(arguments, rows, may_wait))

    def _add(self, runs: list[Run], report: Any = None) -> Any:
        """Run a batch and commit it. Return its `report`, or else what its source carries."""
        store, (buffering, buffer, count), router = self._state
        later = runs[0][0].later  # host metrics never wait, and they come last
        if (
            buffering
            and count
            and (count == buffering.capacity or (later is not buffering and later != buffering))
        ):
            store, count = self.flush(may_sync=False), 0
        if later and later is not buffering and later != buffering:
            ops, like = store.place
            buffer = [ops.buffer_for(later.capacity, *array, like) for array in later.layout.arrays]
        before, alone, carried = store, report and Store.empty(self.plans), None
        for executor, arrays in runs:
            if executor.run:
                store, alone, arrays, carried = _run_and_record(executor, arrays, store, alone)
            if executor.later:
                executor.place.ops.put_batch(buffer, count, arrays)  # beyond the committed batches
        result = report(alone, before) if report else carried
        self._state = store, (later, buffer, count + 1) if later else (buffering, buffer, 0), router
        return result


def _run_and_record(
    executor: Executor, argument: Any, store: Store, alone: Any
) -> tuple[Store, Any, Any, Any]:
    """Record an executor's step in `store`, and in the store `alone` unless that is None."""
    run, place, now, _, rows = executor
    if not now:
        _, arrays, carried = run(None, None, argument)
        return store, alone, arrays, carried
    store, fields = store.placed(now, place)
    alone, blank = alone.blank(now, place) if alone else (None, None)
    with place.ops.ignore_float_errors():
        output, arrays, carried = run(fields, blank, argument)
        alone = alone and alone.recorded(output.alone, rows)
        return store.recorded(output, rows), alone, arrays, carried
