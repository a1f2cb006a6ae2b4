"""NNX states, which share their variables with the model or optimizer that they were taken from."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax

from xutils._util import KeyPath
from xutils.backend import Holder


class VariableHolder(Holder):
    fixed = True
    overwrites = False

    def state(self) -> Any:
        return self.owner.get_raw_value()

    def load(self, state: Any) -> None:
        self.owner.set_raw_value(state)


class JaxLive:
    def holders(
        self,
        values: Mapping[KeyPath, Any],
        loaded: Sequence[Holder],
        instances_of: Callable[[type], list[Any]],
    ) -> dict[KeyPath, Holder]:
        if (nnx := sys.modules.get("flax.nnx")) is None:
            return {}
        variables = {keys: v for keys, v in values.items() if _is_concrete(nnx, v)}
        if not variables:
            return {}
        owners = [getattr(holder, "owner", None) for holder in loaded]
        taken = _variables_of(nnx, [owner for owner in owners if isinstance(owner, nnx.Pytree)])
        free = _variables_of(nnx, instances_of(nnx.Pytree)) - taken
        holders: dict[KeyPath, Holder] = {}
        for keys, variable in variables.items():
            if id(variable) in free:
                free.remove(id(variable))  # a second state, such as an average, is a copy
                holders[keys] = VariableHolder(variable)
        return holders


def _is_concrete(nnx: Any, value: Any) -> bool:
    """Whether `value` is a variable with real arrays. Abstract variables are reusable templates."""
    return isinstance(value, nnx.Variable) and not any(
        isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(value)
    )


def _variables_of(nnx: Any, owners: Iterable[Any]) -> set[int]:
    """The ids of the owners' variables. Unlike `nnx.state`, this accepts half-built objects."""
    found, seen, stack = set(), set(), list(owners)
    while stack:
        if id(value := stack.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, nnx.Variable):
            found.add(id(value))
        elif isinstance(value, nnx.Pytree):
            stack += vars(value).values()
        elif isinstance(value, nnx.State):
            stack += value.raw_mapping.values()
        elif isinstance(value, (dict, list, tuple)):
            stack += value.values() if isinstance(value, dict) else value
    return found


LIVE = JaxLive()
