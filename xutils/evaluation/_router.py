"""Routes the arguments of `update` to executors, and remembers the way for batches like them."""

from collections.abc import Hashable
from functools import partial
from itertools import count
from typing import Any

from xutils._engine import Extent, Inputs, Pipeline, to_backend
from xutils._util import InputError, tree_map
from xutils.backend import Array
from xutils.evaluation._executors import Executor, Executors, Source, validated
from xutils.evaluation._layout import Layout, signature_of, with_arrays

_MAX_SHORTCUTS = 32

Run = tuple[Executor, Any]
"""An executor, with the argument that it takes for a batch."""


class Router:
    """Routes the batches of one device."""

    def __init__(self, pipeline: Pipeline, executors: Executors) -> None:
        self._pipeline, self.executors, self._ops = pipeline, executors, executors.place.ops
        self._has_functions = any(plan.has_functions for plan in pipeline.plans.values())
        self._last: tuple[Hashable, Extent] = None, Extent()
        """The signature and the extent of the last plain arguments that passed the checks."""
        self._shortcuts: dict[Hashable, tuple[Executor, list[int] | None]] = {}
        """For a signature of arguments: the executor, and the arrays that it takes, if not all."""

    def runs_for(self, arguments: Inputs, rows: int | None, may_wait: bool) -> list[Run] | None:
        """List what must run for a batch, or give None if the batch is on another device."""
        arrays: list[Any] = []
        from_host: list[tuple[int, str]] = []
        signature = signature_of(self._ops, arguments, arrays, from_host)
        if from_host and signature:
            signature = self._move_from_host(signature, arrays, from_host)
        if shortcut := self._shortcuts.get(key := (signature, rows, may_wait)):
            executor, indices = shortcut
            return [(executor, arrays if indices is None else [arrays[i] for i in indices])]

        (ops, like), executors = self.executors.place, self.executors
        if key == self._last[0] and self._has_functions and not (from_host or executors.compiles):
            given = {name: value for name, value in arguments.items() if value is not None}
            return [self._routed(given, self._last[1], may_wait)[0]]  # it has no shortcut
        if signature:
            arrays = [ops.detach(ops.asarray(x, like) if type(x) is float else x) for x in arrays]
        if key != self._last[0]:
            is_here = signature and ops.are_in_place(arrays, like)
            if not is_here and executors.place.for_batch(arguments) is not executors.place:
                return None
            is_plain = is_here or (signature and all(ops.asarray(x, like) is x for x in arrays))
            given, extent = validated(self._pipeline, arguments, rows)
            if self._pipeline.host_stage.plans:  # last, so that the device works beside them
                first = [self._routed(given, extent, may_wait)[0]] if executors.stage.plans else []
                return [*first, (executors.on_host(extent), given)]
            if not is_plain:
                return [self._routed(given, extent, may_wait)[0]]
            self._last = key, extent
        return [self._of_plain(key, arguments, arrays, self._last[1])]

    def _of_plain(self, key: Any, arguments: Inputs, arrays: list[Array], extent: Extent) -> Run:
        """Route valid `arguments`, whose `arrays` are on the device. Look for a shortcut."""
        signature, rows, may_wait = key
        given = {n: x for n, x in with_arrays(arguments, iter(arrays)).items() if x is not None}
        if self.executors.compiles and (self._has_functions or self._pipeline.encodes(given)):
            source = Source(partial(_arguments_from, with_arrays(arguments, count())), signature)
            if run := self.executors.for_source(source, arrays, rows, may_wait):
                self._remember(key, run[0], None)
                return run
        (executor, routed), is_final = self._routed(given, extent, may_wait)
        if is_final and not self._has_functions:
            # Routes that only pick among the arrays would pick the same in every batch like it.
            index_of = {id(array): index for index, array in enumerate(arrays)}
            if len(index_of) == len(arrays) and all(id(array) in index_of for array in routed):
                indices = [index_of[id(array)] for array in routed]
                self._remember(key, executor, None if indices == [*index_of.values()] else indices)
        return executor, routed

    def _routed(self, given: Inputs, extent: Extent, may_wait: bool) -> tuple[Run, bool]:
        (ops, like), route = self.executors.place, self.executors.stage.route
        with ops.ignore_float_errors():
            if self._has_functions and ops.compiler.has_explicit_axes([like]):
                routed = ops.compiler.on_mesh(partial(route, ops, like=like), given)
            else:
                routed = route(ops, given, like)
        layout, arrays = Layout.of(routed, extent)
        may_wait = may_wait and all(map(self._ops.layout, arrays))
        executor, is_final = self.executors.for_routed(layout, may_wait)
        return (executor, arrays), is_final

    def _remember(self, key: Hashable, executor: Executor, indices: list[int] | None) -> None:
        if len(self._shortcuts) >= _MAX_SHORTCUTS:
            self._shortcuts.clear()
        self._shortcuts[key] = executor, indices

    def _move_from_host(
        self, signature: Any, arrays: list[Any], from_host: list[tuple[int, str]]
    ) -> Any:
        """Move the numbers and NumPy arrays in `arrays`, and add their layouts to `signature`.

        Returns None if the routes must see them first.
        """
        ops, like = self.executors.place
        if any(self._pipeline.needs_host(name) for _, name in from_host):
            return None
        takes_floats = not self.executors.compiles and ops.keeps_float64(like)
        for index, _ in from_host:
            if type(arrays[index]) is float and takes_floats:
                continue  # it can be written straight into a buffer
            try:
                arrays[index] = to_backend(ops, arrays[index], like)
            except InputError:  # only the routes know whether a rejected array is read
                return None
            if not (layout := ops.layout(arrays[index])):
                return None
            signature += (layout,)
        return signature


def _arguments_from(places: Inputs, weights: None, arrays: list[Array]) -> tuple[Inputs, None]:
    return tree_map(lambda index: arrays[index], places), None
