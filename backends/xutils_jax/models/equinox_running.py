"""Running an Equinox model with some of its layers tapped."""

import inspect
from collections.abc import Collection
from typing import Any

import equinox as eqx
import jax

from xutils.backend import Call, Tap
from xutils_jax.models.equinox_weights import modules_by_path
from xutils_jax.models.running import JaxRunner, tap_modules


class EquinoxRunner(JaxRunner):
    may_take_one_sample = True

    def __init__(self, model: Any, state: Any) -> None:
        self._model, self._state = eqx.nn.inference_mode(model), state

    def output(self, call: Call, paths: Collection[str], tap: Tap) -> Any:
        # `State.set` invalidates the state that it is called on, so the state is copied too.
        model, state = jax.tree.map(lambda leaf: leaf, (self._model, self._state))
        parameters = inspect.signature(model.__call__).parameters
        key = parameters.get("key")
        further = {"key": jax.random.key(0)} if key and key.default is key.empty else {}
        if state is not None and "state" in parameters:
            further["state"] = state
        last = [] if state is None or "state" in further else [state]
        tap_modules(modules_by_path(model), paths)

        def output(args: Any, kwargs: Any) -> Any:
            result = model(*args, *last, **further | kwargs)
            return result[:-1] if state is not None and isinstance(result, tuple) else result

        mapped = eqx.filter_vmap(output, axis_name="batch") if call.per_sample else output
        return mapped(call.args, call.kwargs)
