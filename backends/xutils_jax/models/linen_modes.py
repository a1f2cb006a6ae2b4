"""Calling a Linen module for evaluation."""

import inspect
from typing import Any

# Linen has no eval mode; by convention a module takes one of these arguments.
EVAL_ARGUMENTS = {
    "train": False,
    "training": False,
    "is_training": False,
    "deterministic": True,
    "use_running_average": True,
}
_OPTIONS_OF_APPLY = {"rngs", "mutable"}


def in_eval_mode(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
    """An interceptor that passes a top-level module the eval-mode arguments that the call omits.

    A user's step receives a bound module, and may still call it with the options of `apply`.
    """
    module = context.module
    if module.scope is None or module.path:
        return method(*args, **kwargs)
    signature = inspect.signature(context.orig_method)
    if _OPTIONS_OF_APPLY & (kwargs.keys() - signature.parameters.keys()):
        unbound, variables = module.unbind()
        return unbound.apply(variables, *args, method=context.method_name, **kwargs)
    missing = signature.parameters.keys() - signature.bind_partial(*args, **kwargs).arguments
    for name in missing & EVAL_ARGUMENTS.keys():
        # Linen refuses a mode that is given both to the constructor and to the call.
        is_stated = getattr(module, name, None) is EVAL_ARGUMENTS[name]
        if not (is_stated and signature.parameters[name].default is None):
            kwargs = {**kwargs, name: EVAL_ARGUMENTS[name]}
    return method(*args, **kwargs)
