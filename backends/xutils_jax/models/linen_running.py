"""Running a Linen module with some of its layers tapped."""

from collections.abc import Collection
from functools import partial
from typing import Any

from flax import linen

from xutils.backend import Call, Tap, dotted
from xutils_jax.models.linen_modes import in_eval_mode
from xutils_jax.models.running import JaxRunner


class LinenRunner(JaxRunner):
    def __init__(self, model: linen.Module, variables: Any) -> None:
        self._model, self._variables = model, variables

    def output(self, call: Call, paths: Collection[str], tap: Tap) -> Any:
        is_in_a_tap = False

        def tapping(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            nonlocal is_in_a_tap
            module = context.module
            is_call = context.method_name == "__call__" and module.scope is not None
            if is_in_a_tap or not is_call or dotted(module.path) not in paths:
                return in_eval_mode(method, args, kwargs, context)
            # A compact method declares its weights, so it cannot run twice in one scope.
            layer, variables = module.unbind()
            is_in_a_tap = True
            try:
                return tap(dotted(module.path), partial(layer.apply, variables), args, kwargs)
            finally:
                is_in_a_tap = False

        with linen.intercept_methods(tapping):
            return self._model.apply(self._variables, *call.args, **call.kwargs)
