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


def in_eval_mode(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
    """Gives a top-level Linen module the eval-mode arguments that it takes and was not given."""
    if context.module.scope is not None and not context.module.path:
        signature = inspect.signature(context.orig_method)
        missing = signature.parameters.keys() - signature.bind_partial(*args, **kwargs).arguments
        kwargs = {k: v for k, v in EVAL_ARGUMENTS.items() if k in missing} | kwargs
    return method(*args, **kwargs)
