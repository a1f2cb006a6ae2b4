"""The state of an `Evaluator`'s metrics."""

from typing import Any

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
from xutils.backend import Array, Kernels, arrays_for, host
from xutils.evaluation._deferred_histogram import DeferredHistogram
from xutils.evaluation._row_count import COUNT, RowCount, with_count

_ELSEWHERE = (-1,)  # stands for the ranks of a loaded replica that another process counts


class StateStore:
    """Holds the metrics' fields, on the host until a batch shows which device they belong on.

    A compiled step receives only `fixed`, whose structure never changes, so the step compiles once.
    Growing fields, keys found in the data, deferred histograms and host metrics are kept
    separately.

    State from a mesh of several processes is kept apart from this process's own state, since each
    of those processes has a replica and only one may count it.
    """

    def __init__(
        self,
        plans: dict[str, Plan],
        own: ByMetric | None = None,
        replicas: ByMetric | None = None,
        *,
        beside: "StateStore | None" = None,
    ) -> None:
        self._plans = plans
        self._ranks: tuple[int, ...] = ()
        self._inactive: ByReplicas = {_ELSEWHERE: replicas} if replicas else {}
        self._is_empty = not own
        self._load(own or {}, *((host(), None) if beside is None else (beside.ops, beside.like)))

    def move_to(self, arrays: list[Any]) -> tuple[Kernels, Array]:
        """Move the state to the backend and device of `arrays`. Return the new `(ops, like)`."""
        ops, like = arrays_for(*arrays, self.like)
        sharded = ops.compiler.first_sharded(arrays)
        like = like if sharded is None else sharded
        device = ops.device(like)
        if ops.is_traced(like) and device is None:
            raise ValueError(
                "an Evaluator compiles its own step and cannot be updated inside a compiled "
                "function: use the pure form there, state = collection.update(state, ...)"
            )
        if ops.xp is not self.ops.xp or (device is not None and device != self._device):
            ranks = replicas_of(ops, like)
            if not self._is_empty or ranks != self._ranks:
                self._inactive, self._ranks = self.by_replicas(), ranks
            self._load(self._inactive.pop(self._ranks, {}), ops, like)
        return ops, like

    def record(self, output: StepOutput) -> None:
        self._is_empty = False
        for name, fields in output.merged.items():
            if fields:
                (self.fixed.get(name) or self.on_host[name]).update(fields)
            if output.dynamic_deltas[name]:
                self._record_dynamic(name, output.dynamic_deltas[name])

    def saved(self) -> ByMetric:
        """Return the active state in NumPy, without the states of other meshes."""
        return {**{name: self._saved(name) for name in self._plans}, COUNT: self.rows.saved()}

    def saved_field(self, name: str, field: str) -> Any:
        """Return one fixed-shape field of one metric in NumPy."""
        plan, held = self._plans[name], self.fixed.get(name) or self.on_host[name]
        return plan.schema[field].save(self._place_of(plan)[0], held[field])

    def by_replicas(self) -> ByReplicas:
        """Return every state in NumPy, keyed by the ranks that hold a replica of it."""
        return {**self._inactive, self._ranks: self.saved()}

    def counted_and_replicas(self) -> tuple[list[ByMetric], list[ByMetric]]:
        """List the states that this process counts, and the replicas that another one counts."""
        states = self.by_replicas().items()
        counted = [saved for ranks, saved in states if is_first_replica(ranks)]
        return counted, [saved for ranks, saved in states if not is_first_replica(ranks)]

    def _record_dynamic(self, name: str, deltas: Fields) -> None:
        plan, histograms = self._plans[name], self._histograms[name]
        ops, like = self._place_of(plan)
        for field, delta in deltas.items():
            if field in histograms:
                histograms[field].add(ops, delta)
                continue
            schema = plan.schema if field in plan.schema else plan.schema_with(deltas)
            kind, chunks = schema[field], self._chunks[name].setdefault(field, [])
            if not kind.grows:
                held = chunks.pop()[1] if chunks else kind.empty(ops, like)
                delta = kind.merge(ops, held, delta)
            chunks.append((ops, delta))

    def _saved(self, name: str) -> Fields:
        plan, chunks = self._plans[name], self._chunks[name]
        schema = plan.schema_with(chunks)
        pieces = [{f: schema[f].save(ops, chunk)} for f in chunks for ops, chunk in chunks[f]]
        held = schema.save(self._place_of(plan)[0], self.fixed.get(name) or self.on_host[name])
        deferred = {field: histogram.saved() for field, histogram in self._histograms[name].items()}
        return plan.merge_saved(held | deferred, *pieces)

    def _load(self, saved: ByMetric, ops: Kernels, like: Array) -> None:
        self.ops, self.like, self._device = ops, ops.asarray(np.zeros(()), like), ops.device(like)
        self.fixed: ByMetric = {}
        self.on_host: ByMetric = {}
        self._histograms: dict[str, dict[str, DeferredHistogram]] = {n: {} for n in self._plans}
        self._chunks: dict[str, dict[str, list[tuple[Kernels, Any]]]] = {n: {} for n in self._plans}
        saved = merge_each(with_count(self._plans), [saved])
        self.rows = RowCount(saved.pop(COUNT))
        is_on_cpu = ops.on_host(self.like) and not ops.is_sharded(self.like)
        for name, fields in saved.items():
            plan = self._plans[name]
            held = self.on_host if plan.on_host else self.fixed
            for field, kind in plan.schema_with(fields).items():
                if isinstance(kind, SparseCounts) and (is_on_cpu or plan.on_host):
                    self._histograms[name][field] = DeferredHistogram(fields[field])
                    continue
                # Growing fields stay on the host, since only the host reads them again.
                field_ops, field_like = (host(), None) if kind.grows else self._place_of(plan)
                restored = kind.restore(field_ops, fields[field], field_like)
                if kind.grows or field not in plan.schema:
                    self._chunks[name][field] = [(field_ops, restored)]
                else:
                    held.setdefault(name, {})[field] = restored

    def _place_of(self, plan: Plan) -> tuple[Kernels, Array]:
        return (host(), None) if plan.on_host else (self.ops, self.like)
