"""A metric's fields taken together."""

from collections.abc import Collection
from typing import Any

from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.samples import Collected
from xutils._engine.kinds.votes import Votes
from xutils._util import InputError, initial_value, migrate_state
from xutils.backend import Array, Kernels

State = dict[str, Array]
"""What users hold: a flat dict of arrays."""

Fields = dict[str, Any]
"""A state by field. A field of collected samples is a dict of columns."""


ByMetric = dict[str, Fields]

KEY_SET = "votes_keys/"
"""Starts the name of a field that records a batch's keys, as in "votes_keys/em, f1".

The field holds zeros. Its name survives merging, syncing and saving, so `compute` can tell whether
all batches had the same keys.
"""
_OF_KEY_SET = Votes()


class Schema(dict[str, Kind]):
    """The kind of each field."""

    def kind_of(self, name: str) -> Kind:
        """Look up a field. A key found in the data, as in "mean/kl", has the kind of "mean"."""
        kind = self.get(name) or self.get(name.partition("/")[0])
        if kind is None and name.startswith(KEY_SET):
            return _OF_KEY_SET
        if kind is None:
            raise InputError(f"measure gave {name!r}, which fields() and faults() do not name")
        return kind

    def empty(self, ops: Kernels, like: Array) -> Fields:
        return {name: kind.empty(ops, like) for name, kind in self.items()}

    def merge(self, ops: Kernels, first: Fields, second: Fields) -> Fields:
        """Merge two sets of fields. `second` may be a batch's deltas, which can lack fields."""
        return {**first, **{n: self[n].merge(ops, first[n], part) for n, part in second.items()}}

    def read(self, ops: Kernels, fields: Fields) -> Fields:
        return {name: kind.read(ops, fields[name]) for name, kind in self.items()}

    def save(self, ops: Kernels, fields: Fields) -> Fields:
        return {name: self[name].save(ops, field) for name, field in fields.items()}

    def restore(self, ops: Kernels, saved: Fields, like: Array) -> Fields:
        return {name: self[name].restore(ops, field, like) for name, field in saved.items()}

    def migrate(self, ops: Kernels, state: State, names: Collection[str]) -> State:
        """Upgrade a stored state. `names` are the keys that it must have, packed or not."""

        def initial(name: str) -> Any:
            field, part = (name, "") if name in self else name.rsplit(".", 1)
            kind, like = self[field], state["bad_weights"]
            if isinstance(kind, Collected):
                return kind.empty(ops, like)[part] if part else kind.empty(ops, like)
            return kind.restore(ops, initial_value(name, kind.saved_shape), like)

        return dict(migrate_state(state, names, initial))

    def unpack(self, ops: Kernels, state: State) -> Fields:
        """Convert a user's state to fields, and raise if it does not fit this schema."""
        keys = {
            name: {p: f"{name}.{p}" for p in kind.parts} if isinstance(kind, Collected) else name
            for name, kind in self.items()
        }
        if set(state) != set(wanted := pack(keys)):
            state = self.migrate(ops, state, wanted)
        if set(state) == set(wanted):
            fields = {
                name: {p: state[k] for p, k in key.items()} if isinstance(key, dict) else state[key]
                for name, key in keys.items()
            }
            if all(self[name].fits(ops, field) for name, field in fields.items()):
                return fields
        shapes = {key: tuple(array.shape) for key, array in state.items()}
        raise InputError(
            f"the state, of shapes {shapes}, is another metric's or backend's: start from this "
            'metric\'s init(), with the backend that you update on, as in init("jax")'
        )


def pack(fields: Fields) -> State:
    """Flatten fields to a state, in which a column is named "field.column"."""
    state = {}
    for name, field in fields.items():
        if isinstance(field, dict):
            state.update({f"{name}.{part}": column for part, column in field.items()})
        else:
            state[name] = field
    return state
