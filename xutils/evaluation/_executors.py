"""Chooses how batches of one layout are run: eagerly, compiled or in NumPy, and now or later."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from xutils._engine import ByMetric, Collection, Extent, Inputs, Pipeline, Stage
from xutils.backend import Array, Kernels, host
from xutils.evaluation._buffering import Buffering, buffering_for, joined
from xutils.evaluation._layout import Layout, filled
from xutils.evaluation._row_count import COUNT, extent_of
from xutils.evaluation._store import Place, Store

MAX_SHAPES = 4
"""Compiling is costly, so only this many layouts get it, where there is another way to run."""


class Executor(NamedTuple):
    """Runs the metrics `now` on a batch, and hands on the inputs of those that run `later`."""

    run: Any
    """Takes the fields, blank fields or None, and the batch. Gives a `StepOutput`, those inputs,
    and what a `Source` carries to its next call. It is None if the batch is just those inputs."""
    place: Place
    """Where the fields must be."""
    now: tuple[str, ...]
    later: Buffering | None = None
    rows: float = 0
    """The samples that the batch adds, unless `COUNT` is among the metrics."""


class Source(NamedTuple):
    """Code that is compiled with the metrics, such as a model."""

    function: Callable[[Any, Any], tuple[Inputs, Any]]
    """Takes `weights` and a tree of arrays. Gives the arguments of `update`, and state to carry."""
    key: Hashable
    """Tells this source from the others of an evaluation."""
    weights: Any = None


class Executors:
    """Makes the executors for the batches of one device. A new instance traces user code anew."""

    def __init__(self, metrics: Collection, stages: Pipeline, store: Store, compiles: bool) -> None:
        self._metrics, self.stage, self._host_stage = metrics, stages.array_stage, stages.host_stage
        self.place, self._on_host, self.compiles = store.place, store.on_host, compiles
        self._ops, self._compiler = store.place.ops, store.place.ops.compiler
        plans = self.stage.plans.values()
        self._runs_user_code = any(p.has_functions or not p.inputs.is_built_in for p in plans)
        self._can_trace = self._compiler.can_trace_now(self.place.like)
        self._in_numpy = Place(host().for_state_of(*store.place))
        self._compiled: dict[Hashable, dict[bool, Executor]] = {}
        self._joining: dict[Hashable, Any] = {}
        self._last: tuple[Any, Executor | None] = None, None

    def on_host(self, extent: Extent) -> Executor:
        """Make the executor of the host metrics, which takes the arguments as they are."""
        stage, place = self._host_stage, self._on_host

        def run(fields: ByMetric, blank: Any, given: Inputs) -> Any:
            return stage.step(place.ops, extent, fields, given, blank), [], None

        return Executor(run, place, tuple(stage.plans))

    def for_routed(self, layout: Layout, may_wait: bool) -> tuple[Executor, bool]:
        """Choose for arrays that have been routed. Also tell whether later ones may reuse it."""
        if not self._compiler.compiles_each_operation:
            # Waiting gains nothing if each batch has another layout, so it starts at a repeat.
            last, executor = self._last
            is_repeat = last == (layout, may_wait)
            if not (is_repeat and executor):
                later = self._buffering(layout) if may_wait and is_repeat else None
                executor = self._eager(layout, self.place, later)
                if self.compiles and executor.now and self._has_room(layout):
                    executor = self._cached(layout, False, self._compile, layout, None, ())
                elif later and not executor.now and later.layout == layout:
                    executor = executor._replace(run=None)
                self._last = (layout, may_wait), executor if is_repeat else None
            return executor, is_repeat
        if not self.compiles:
            return self._eager(layout, self.place), True
        # User code may be written for one framework, so it never runs in NumPy.
        if self._has_room(layout) or self._runs_user_code or not self.place.is_cpu:
            may_wait = may_wait and self._can_trace
            return self._cached(layout, may_wait, self._compile, layout, None, ()), True
        return self._eager(layout, self._in_numpy), True

    def for_source(
        self, source: Source, tree: Any, rows: int | None, may_wait: bool
    ) -> tuple[Executor, Any] | None:
        """Compile `source` and the routes with the metrics. Also give the executor's argument.

        Returns None if there is no room, and an uncompiled run is quicker than compiling.
        """
        arrays, structure = self._compiler.flatten(tree)
        layouts = [self._ops.layout(x) or (type(x), getattr(x, "shape", None)) for x in arrays]
        key: Any = source.key, rows, structure, *layouts
        if not self._can_trace:
            if not (self._compiler.compiles_each_operation or self._has_room(key)):
                return None
            return self._cached(key, False, self._compile_whole, source, rows, key), tree
        return self._cached(key, may_wait, self._trace, source, rows, arrays, structure), arrays

    def for_buffer(
        self, buffering: Buffering, buffer: list[Any], count: int, may_sync: bool
    ) -> list[tuple[Executor, Any]]:
        """Choose for the `count` batches that have waited, and give each executor's argument.

        Where each shape costs a compilation, NumPy measures them, unless that would wait for an
        accelerator. Then a full buffer is joined there, and fewer batches run one at a time.
        """
        place, is_full = self.place, count == buffering.capacity
        is_compiled = self._compiler.compiles_each_operation
        if is_compiled and (place.is_cpu or (may_sync and not is_full)):
            place, is_compiled = self._in_numpy, False
        size = 1 if is_compiled and not is_full else count
        run = partial(_run_joined, self.stage, place.ops, buffering.layout, size)
        if is_compiled:
            step = self._compiler.compile_step(
                run, (self._metrics, buffering, size), self._runs_user_code
            )
            run = self._joining.setdefault((buffering, size), step)
        executor = Executor(run, place, tuple(buffering.names))
        return [(executor, [x[i : i + size] for x in buffer]) for i in range(0, count, size)]

    def _has_room(self, key: Hashable) -> bool:
        return key in self._compiled or len(self._compiled) < MAX_SHAPES

    def _cached(self, key: Hashable, may_wait: bool, make: Any, *arguments: Any) -> Executor:
        if (executor := self._compiled.get(key, {}).get(may_wait)) is None:
            executor = self._compiled.setdefault(key, {})[may_wait] = make(*arguments, may_wait)
        return executor

    def _buffering(self, layout: Layout) -> Buffering | None:
        return buffering_for(self.stage.plans, layout, *self.place)

    def _eager(
        self, layout: Layout, place: Place, later: Buffering | None = None, front: Any = None
    ) -> Executor:
        now = [name for name in self.stage.plans if not (later and name in later.names)]
        run = partial(_run, self.stage, place.ops, front, layout, later.indices if later else ())
        if COUNT not in now or any(key in self.stage.plans[COUNT].keys for key, _ in layout.places):
            return Executor(run, place, tuple(now), later)
        rows = math.nan if layout.extent.rows is None else layout.extent.rows
        return Executor(run, place, tuple([name for name in now if name != COUNT]), later, rows)

    def _compile(self, layout: Layout, front: Any, front_key: Hashable, may_wait: bool) -> Executor:
        """Compile the metrics behind `front`, a traced function that gives the routed arrays."""
        later = self._buffering(layout) if may_wait else None
        later = None if later and later.names == {COUNT} else later  # not worth a step of its own
        executor = self._eager(layout, self.place, later, front)
        key = None if front_key is None else (self._metrics, self._ops.xp, front_key, layout, later)
        step = self._compiler.compile_step(executor.run, key, self._runs_user_code)
        return executor._replace(run=self._with_parameters(step))

    def _with_parameters(self, step: Any) -> Any:
        """Pass the metrics' networks as an argument, since a compiler would freeze them in."""
        parameters = self.stage.parameters(*self.place)
        return (lambda *call: step(*call, parameters)) if parameters else step

    def _trace(
        self, source: Source, rows: int | None, arrays: list[Array], structure: Any, may_wait: bool
    ) -> Executor:
        """Trace only the source and the routes. If they are unchanged, the whole step is reused."""
        weights, of_weights = self._compiler.flatten(source.weights)
        found: list[Any] = []

        def front(both: list[Array]) -> tuple[list[Array], list[Array]]:
            tree = structure.unflatten(both[len(weights) :])
            given, carried = source.function(of_weights.unflatten(both[: len(weights)]), tree)
            given, extent = validated(self._metrics.pipeline, given, rows)
            layout, routed = Layout.of(self.stage.route(self._ops, given, None), extent)
            carried, of_carried = self._compiler.flatten(carried)
            found.extend([layout, of_carried])
            return routed, carried

        traced, key = self._compiler.trace_now(front, weights + arrays)
        layout, of_carried = found
        executor = self._compile(layout, traced, key, may_wait)

        def run(fields: ByMetric, blank: Any, arrays: list[Array]) -> Any:
            output, copies, carried = executor.run(fields, blank, weights + arrays)
            return output, copies, of_carried.unflatten(carried)

        return executor._replace(run=run)

    def _compile_whole(self, source: Source, rows: int | None, key: Hashable, _: bool) -> Executor:
        pipeline = self._metrics.pipeline
        run = partial(_run_whole, self.stage, self._ops, pipeline, source.function, rows)
        step = self._compiler.compile_step(run, (self._metrics, key), True)
        step = self._with_parameters(step)
        return Executor(partial(step, source.weights), self.place, tuple(self.stage.plans))


def validated(pipeline: Pipeline, arguments: Inputs, rows: int | None) -> tuple[Inputs, Extent]:
    given = pipeline.validate_arguments(arguments)
    return given, extent_of(pipeline, given, rows)


# The steps. A compiler caches them, so they hold no arrays and no `Executors`. `call` is what
# `Executor.run` is given, and then the metrics' parameters if the step is compiled and has any.


def _run(
    stage: Stage, ops: Kernels, front: Any, layout: Layout, buffered: tuple[int, ...], *call: Any
) -> Any:
    (fields, blank, arrays, *parameters), carried, output = call, None, None
    if front is not None:
        arrays, carried = front(arrays)
    if fields:
        like = next(iter(fields.values()))["bad_weights"]
        routed = filled(layout.places, [ops.detach(ops.asarray(array, like)) for array in arrays])
        output = stage.step(ops, layout.extent, fields, routed, blank, True, *parameters)
    return output, ops.to_buffer(arrays, buffered), carried


def _run_joined(stage: Stage, ops: Kernels, layout: Layout, count: int, *call: Any) -> Any:
    fields, _, buffer = call
    routed, extent = joined(ops, layout, count, buffer)
    return stage.step(ops, extent, fields, routed, is_routed=True), [], None


def _run_whole(
    stage: Stage, ops: Kernels, pipeline: Pipeline, source: Any, rows: int | None, *call: Any
) -> Any:
    weights, fields, blank, tree, *parameters = call
    arguments, carried = source(weights, tree)
    given, extent = validated(pipeline, arguments, rows)
    return stage.step(ops, extent, fields, given, blank, False, *parameters), [], carried
