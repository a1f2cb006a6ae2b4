"""The state that an Evaluator owns."""

from typing import Any

import numpy as np

from xutils._engine import (
    Advance,
    ByMetric,
    ByReplicas,
    Fields,
    Plan,
    counts_here,
    merge_each,
    replicas_of,
)
from xutils.backend import Array, Kernels, arrays_for, host

_ELSEWHERE = (-1,)  # the ranks of a loaded state that another process counts


class StateStore:
    """Holds the fields on the host until a batch shows where they belong.

    A compiled step is given only `fixed`, whose structure never changes, so that it compiles once.
    Growing fields, keys found in the data and host metrics are kept beside it. What came from a
    mesh of several processes is kept apart from this process's own, as only one may count it.
    """

    def __init__(
        self, plans: dict[str, Plan], own: ByMetric | None = None, replicas: ByMetric | None = None
    ) -> None:
        self._plans = plans
        self._ranks: tuple[int, ...] = ()
        self._aside: ByReplicas = {_ELSEWHERE: replicas} if replicas else {}
        self._load(own or {}, host(), None)

    def follow(self, arrays: list[Any]) -> tuple[Kernels, Array]:
        """Move to the backend and device of a batch's `arrays`, and tell where that is."""
        ops, like = arrays_for(*arrays, self.like)
        sharded = ops.compiler.first_sharded(arrays)
        like = like if sharded is None else sharded
        device = ops.device(like)
        if ops.is_traced(like) and device is None:
            raise ValueError(
                "an Evaluator cannot be updated inside a compiled function, and compiles its own "
                "step; there, use the pure form: state = collection.update(state, ...)"
            )
        if ops.xp is not self.ops.xp or (device is not None and device != self._device):
            self._aside, self._ranks = self.by_replicas(), replicas_of(ops, like)
            self._load(self._aside.pop(self._ranks, {}), ops, like)
        return ops, like

    def record(self, advance: Advance) -> None:
        for name, fields in advance.merged.items():
            if fields:
                self.fixed[name].update(fields)
            if advance.dynamic_deltas[name]:
                self._record_dynamic(name, advance.dynamic_deltas[name])

    def by_replicas(self) -> ByReplicas:
        return {**self._aside, self._ranks: {name: self._saved(name) for name in self._plans}}

    def shares(self) -> tuple[list[ByMetric], list[ByMetric]]:
        """The states that this process counts, and its replicas of those that another counts."""
        states = self.by_replicas().items()
        counted = [saved for ranks, saved in states if counts_here(ranks)]
        return counted, [saved for ranks, saved in states if not counts_here(ranks)]

    def _record_dynamic(self, name: str, deltas: Fields) -> None:
        plan = self._plans[name]
        schema, (ops, like) = plan.schema_with(deltas), self._place_of(plan)
        for field, delta in deltas.items():
            kind, chunks = schema[field], self._chunks[name].setdefault(field, [])
            if not kind.grows:
                held = chunks.pop()[1] if chunks else kind.empty(ops, like)
                delta = kind.merge(ops, held, delta)
            chunks.append((ops, delta))

    def _saved(self, name: str) -> Fields:
        plan, chunks = self._plans[name], self._chunks[name]
        schema = plan.schema_with(chunks)
        pieces = [{f: schema[f].save(ops, chunk)} for f in chunks for ops, chunk in chunks[f]]
        return plan.merge_saved(schema.save(self.ops, self.fixed.get(name, {})), *pieces)

    def _load(self, saved: ByMetric, ops: Kernels, like: Array) -> None:
        self.ops, self.like, self._device = ops, ops.asarray(np.zeros(()), like), ops.device(like)
        self.fixed: ByMetric = {}
        self._chunks: dict[str, dict[str, list[tuple[Kernels, Any]]]] = {n: {} for n in self._plans}
        for name, fields in merge_each(self._plans, [saved]).items():
            plan = self._plans[name]
            for field, kind in plan.schema_with(fields).items():
                # What grows is only read again on the host.
                own, beside = (host(), None) if kind.grows else self._place_of(plan)
                restored = kind.restore(own, fields[field], beside)
                if kind.grows or plan.traits.on_host or field not in plan.schema:
                    self._chunks[name][field] = [(own, restored)]
                else:
                    self.fixed.setdefault(name, {})[field] = restored

    def _place_of(self, plan: Plan) -> tuple[Kernels, Array]:
        return (host(), None) if plan.traits.on_host else (self.ops, self.like)
