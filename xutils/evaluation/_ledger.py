"""The state that an Evaluator owns."""

from typing import Any

from xutils.backend import Array, Arrays
from xutils.distributed._sync import Holdings, counts_here, holders_of, merge_each
from xutils.evaluation._suite import Advance, ByMetric, Suite, any_array
from xutils.metrics._saved import merge_saved, schema_of
from xutils.metrics._schema import Fields, host

_ELSEWHERE = (-1,)  # the holders of a loaded state that another process counts


class Ledger:
    """Holds the fields on the host until a batch shows where they belong.

    A step is given only `fixed`, whose structure never changes, so that it compiles once. Growing
    fields, and those of keys found in the data, are kept beside it. What came from a mesh of
    several processes is kept apart from this process's own, since only one of them may count it.
    """

    def __init__(
        self, suite: Suite, saved: ByMetric | None = None, echo: ByMetric | None = None
    ) -> None:
        self._metrics = dict(suite.metrics)
        self._holders: tuple[int, ...] = ()
        self._aside: Holdings = {_ELSEWHERE: echo} if echo else {}
        self._load(saved or {name: {} for name in self._metrics}, host(), None)

    @property
    def like(self) -> Array:
        return any_array(self.fixed)

    def follow(self, ops: Arrays, like: Array) -> None:
        """Move to the backend and device of a batch."""
        device = ops.device(like)
        if ops.xp is not self.ops.xp or (device is not None and device != self._device):
            self._aside, self._holders = self.holdings(), holders_of(ops, like)
            nothing = merge_each(self._metrics, [])
            self._load(self._aside.pop(self._holders, nothing), ops, like)

    def record(self, advance: Advance) -> None:
        for name, fields in advance.merged.items():
            self.fixed[name].update(fields)
            if advance.loose[name]:
                self._record_loose(name, advance.loose[name])

    def holdings(self) -> Holdings:
        present = {name: self._saved_fields(name) for name in self._metrics}
        return {**self._aside, self._holders: present}

    def saved(self) -> ByMetric:
        return merge_each(self._metrics, list(self.holdings().values()))

    def shares(self) -> tuple[list[ByMetric], list[ByMetric]]:
        """The states that this process counts, and its echoes of those that another one counts."""
        holdings = self.holdings().items()
        counted = [saved for holders, saved in holdings if counts_here(holders)]
        return counted, [saved for holders, saved in holdings if not counts_here(holders)]

    def _record_loose(self, name: str, deltas: Fields) -> None:
        schema, found = schema_of(self._metrics[name], deltas), self._found[name]
        for field, delta in deltas.items():
            kind = schema[field]
            if kind.grows:
                self._chunks[name].setdefault(field, []).append((self.ops, delta))
            else:
                held = found[field] if field in found else kind.empty(self.ops, self.like)
                found[field] = kind.merge(self.ops, held, delta)

    def _saved_fields(self, name: str) -> Fields:
        metric, held, chunks = self._metrics[name], self._found[name], self._chunks[name]
        schema = schema_of(metric, [*held, *chunks])
        pieces = [{f: schema[f].save(ops, chunk)} for f in chunks for ops, chunk in chunks[f]]
        return merge_saved(metric, schema.save(self.ops, {**self.fixed[name], **held}), *pieces)

    def _load(self, saved: ByMetric, ops: Arrays, like: Array) -> None:
        self.ops, self._device = ops, ops.device(like)
        self.fixed: ByMetric = {name: {} for name in saved}
        self._found: ByMetric = {name: {} for name in saved}
        self._chunks: dict[str, dict[str, list[tuple[Arrays, Any]]]] = {name: {} for name in saved}
        for name, metric in self._metrics.items():
            fields = merge_saved(metric, saved[name])
            for field, kind in schema_of(metric, fields).items():
                if kind.grows:  # only read again on the host
                    self._chunks[name][field] = [
                        (host(), kind.restore(host(), fields[field], None))
                    ]
                else:
                    place = self.fixed if field in metric._schema else self._found
                    place[name][field] = kind.restore(ops, fields[field], like)
