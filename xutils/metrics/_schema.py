"""A metric's fields taken together."""

from collections.abc import Mapping
from typing import Any

from xutils.backend import Array, Arrays, arrays_like
from xutils.metrics._checks import InputError
from xutils.metrics.kinds import Kind, Samples

State = dict[str, Array]
"""What users hold: a flat dict of arrays."""

Fields = dict[str, Any]
"""The same by field, where collected samples are a dict of columns."""


def host() -> Arrays:
    """The operations on saved forms."""
    return arrays_like(None)[0]


class Schema(dict[str, Kind]):
    """The kind of each field."""

    def empty(self, ops: Arrays, like: Array) -> Fields:
        return {name: kind.empty(ops, like) for name, kind in self.items()}

    def merge(self, ops: Arrays, first: Fields, second: Fields) -> Fields:
        """`second` may be a batch's deltas, which need not touch every field."""
        return {**first, **{n: self[n].merge(ops, first[n], part) for n, part in second.items()}}

    def save(self, ops: Arrays, fields: Fields) -> Fields:
        return {name: self[name].save(ops, field) for name, field in fields.items()}

    def restore(self, ops: Arrays, saved: Fields, like: Array) -> Fields:
        return {name: self[name].restore(ops, field, like) for name, field in saved.items()}


def pack(fields: Fields) -> State:
    state = {}
    for name, field in fields.items():
        if isinstance(field, dict):
            state.update({f"{name}.{part}": column for part, column in field.items()})
        else:
            state[name] = field
    return state


def unpack(kinds: Mapping[str, Kind], ops: Arrays, state: State) -> Fields:
    """The fields of a state that fits `kinds`."""
    keys = {
        name: {p: f"{name}.{p}" for p in kind.parts} if isinstance(kind, Samples) else name
        for name, kind in kinds.items()
    }
    if set(state) == set(pack(keys)):
        fields = {
            name: {p: state[k] for p, k in key.items()} if isinstance(key, dict) else state[key]
            for name, key in keys.items()
        }
        if all(kinds[name].fits(ops, field) for name, field in fields.items()):
            return fields
    shapes = {key: tuple(array.shape) for key, array in state.items()}
    raise InputError(
        f"the state, of shapes {shapes}, is another metric's or backend's: start from its own "
        'init(), given the backend that you update on, as in init("jax")'
    )
