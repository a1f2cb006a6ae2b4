"""The state of an `Evaluator`'s metrics. It is immutable: each change gives a new store."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xutils._engine import (
    ByMetric,
    ByReplicas,
    Fields,
    Plan,
    SparseCounts,
    StepOutput,
    is_first_replica,
    merge_each,
    replicas_of,
)
from xutils._util import is_listed_data, tree_leaves
from xutils.backend import Array, Kernels, arrays_for, host
from xutils.evaluation._log import Log, logged, saved
from xutils.evaluation._row_count import COUNT, count_state

_ELSEWHERE = (-1,)  # stands for the ranks of a loaded replica that another process counts


class Place(NamedTuple):
    """A backend, and an array on the device."""

    ops: Kernels
    like: Array = None

    @property
    def is_cpu(self) -> bool:
        return self.ops.on_host(self.like) and not self.ops.is_sharded(self.like)

    def for_batch(self, batch: Any) -> "Place":
        """Find the place for a batch. It is this object, if the batch may come here."""
        arrays = tree_leaves(batch, is_listed_data)
        ops, like = arrays_for(*arrays, self.like)
        sharded = ops.compiler.first_sharded(arrays)
        like = like if sharded is None else sharded
        device = ops.device(like)
        if ops.is_traced(like) and device is None:
            raise ValueError(
                "an Evaluator compiles its own step and cannot be updated inside a compiled "
                "function: use the pure form there, state = collection.update(state, ...)"
            )
        is_same = ops.xp is self.ops.xp and (device is None or device == ops.device(self.like))
        return self if is_same else Place(ops, ops.asarray(np.zeros(()), like))


class _Held(NamedTuple):
    """One metric's state."""

    place: Place
    fixed: Fields
    """The fields that a step receives. Their shapes never change, so the step compiles once."""
    logs: dict[str, Log]


class Store(NamedTuple):
    """Holds each metric's fields where they were last used. A metric with no batch has none.

    State from a mesh of several processes is kept apart from this process's own state, since each
    of those processes has a replica and only one may count it.
    """

    plans: dict[str, Plan]
    on_host: Place
    place: Place
    """Where the batches are."""
    held: dict[str, _Held]
    ranks: tuple[int, ...]
    """The processes that have a replica of `held`."""
    inactive: ByReplicas
    rows: float = 0
    """The samples of batches without masks, which no step needs to count."""

    @staticmethod
    def empty(plans: dict[str, Plan]) -> "Store":
        on_host = Place(host())
        return Store(plans, on_host, on_host, {}, (), {})

    def moved_to(self, place: Place) -> "Store":
        if (ranks := replicas_of(*place)) == self.ranks:
            return self._replace(place=place)
        inactive = self.by_replicas()
        store = Store.empty(self.plans).merged([inactive.pop(ranks, {})], [])
        return store._replace(place=place, ranks=ranks, inactive=inactive)

    def placed(self, names: Iterable[str], place: Place) -> tuple["Store", ByMetric]:
        """Bring the named metrics' fields to `place`. Return the new store, and those fields."""
        store, fixed = self, {}
        for name in names:
            held = self.held.get(name)
            if held is None or held.place is not place:
                held = self._loaded(name, self._saved_but_for_growing(name), place)
                store = store._replace(held={**store.held, name: held})
            fixed[name] = held.fixed
        return store, fixed

    def blank(self, names: Iterable[str], place: Place) -> tuple["Store", ByMetric]:
        """As `placed` on an empty store. Sums need no empty field, so they are logged instead."""
        fixed = {
            name: {
                f: k.empty(*place)
                for f, k in self.plans[name].schema.items()
                if not (k.adds_up or k.grows)
            }
            for name in names
        }
        held = {name: _Held(place, fixed[name], {}) for name in fixed}
        return Store(*self[:3], self.held | held, *self[4:]), fixed

    def recorded(self, output: StepOutput, rows: float) -> "Store":
        held = dict(self.held)
        for name, merged in output.merged.items():
            place, fixed, logs = held[name]
            if deltas := output.dynamic_deltas[name]:
                kind_of, logs = self.plans[name].schema.kind_of, dict(logs)
                for field, delta in deltas.items():
                    logs[field] = logged(kind_of(field), logs.get(field), *place, delta)
            held[name] = _Held(place, {**fixed, **merged}, logs)
        return Store(*self[:3], held, self.ranks, self.inactive, self.rows + rows)

    def merged(self, counted: Sequence[ByMetric], replicas: Sequence[ByMetric]) -> "Store":
        """Add saved states. The samples that this store has kept are not copied."""
        if self.ranks:
            return self.moved_to(self.on_host).merged(counted, replicas)
        own = {name: self._saved_but_for_growing(name) for name in self.plans}
        merged, inactive = merge_each(self.plans, [own, *counted]), dict(self.inactive)
        held = {name: self._loaded(name, merged[name], self.on_host) for name in self.plans}
        if replicas:
            inactive[_ELSEWHERE] = merge_each(self.plans, [inactive.get(_ELSEWHERE, {}), *replicas])
        return self._replace(place=self.on_host, held=held, inactive=inactive)

    def saved(self) -> ByMetric:
        """Return the active state in NumPy, without the states of other meshes."""
        states = {name: self.saved_fields(name) for name in self.plans if name != COUNT}
        rows = self.saved_fields(COUNT, ["rows"])["rows"] if COUNT in self.held else 0
        return states | count_state(rows + self.rows)

    def saved_fields(self, name: str, fields: Iterable[str] | None = None) -> Fields:
        (ops, _), fixed, logs = self.held.get(name) or (self.on_host, {}, {})
        schema = self.plans[name].schema_with(logs)
        return {
            f: schema[f].save(ops, fixed[f]) if f in fixed else saved(schema[f], logs.get(f))
            for f in (schema if fields is None else fields)
        }

    def by_replicas(self) -> ByReplicas:
        """Return every state in NumPy, keyed by the ranks that hold a replica of it."""
        return {**self.inactive, self.ranks: self.saved()}

    def counted_and_replicas(self) -> tuple[list[ByMetric], list[ByMetric]]:
        """List the states that this process counts, and the replicas that another one counts."""
        states = self.by_replicas().items()
        counted = [saved for ranks, saved in states if is_first_replica(ranks)]
        return counted, [saved for ranks, saved in states if not is_first_replica(ranks)]

    def _saved_but_for_growing(self, name: str) -> Fields:
        if name not in self.held:
            return {}
        schema = self.plans[name].schema_with(self.held[name].logs)
        return self.saved_fields(name, [field for field in schema if not schema[field].grows])

    def _loaded(self, name: str, fields: Fields, place: Place) -> _Held:
        """Make a metric's state of saved `fields`, after the samples that it has kept already."""
        plan, (ops, like), fixed, logs = self.plans[name], place, {}, {}
        kept = self.held[name].logs if name in self.held else {}
        for field, kind in plan.schema_with([*fields, *kept]).items():
            if kind.grows or (isinstance(kind, SparseCounts) and place.is_cpu):
                # Only the host reads these fields again.
                log = kept.get(field) if kind.grows else None
                if log := Log(host(), fields[field], log) if field in fields else log:
                    logs[field] = log
                continue
            own = kind.restore(ops, fields[field], like) if field in fields else kind.empty(*place)
            if field in plan.schema:
                fixed[field] = own
            else:
                logs[field] = Log(ops, own)
        return _Held(place, fixed, logs)
