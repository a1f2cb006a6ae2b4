"""torch.compile, made to behave like jax.jit."""

import types
import warnings
from collections.abc import Callable
from typing import Any

import torch


class Compiled:
    """A function compiled whole, once for each set of shapes, whose own errors come through."""

    def __init__(self, function: Callable[..., Any]) -> None:
        def entry(*arguments: Any) -> Any:
            return function(*arguments)

        # torch allows a few compilations for each code object, so every function gets its own.
        self._entry = types.FunctionType(
            entry.__code__.replace(), entry.__globals__, closure=entry.__closure__
        )
        self._compiled = torch.compile(self._entry, fullgraph=True, dynamic=False)

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self._compiled(*arguments)
        except torch._dynamo.exc.FailOnRecompileLimitHit:
            # The compilations are used up: keep them, and run further variants eagerly.
            self._compiled = torch._dynamo.run(self._entry)
            return self._entry(*arguments)
        except torch._dynamo.exc.BackendCompilerFailed:
            raise
        except torch._dynamo.exc.TorchDynamoException as error:
            reason = str(error).partition("\n")[0]
        # The tracer wraps the errors that the function raises; an eager call raises them plainly.
        result = self._entry(*arguments)
        warnings.warn(
            f"torch.compile cannot trace the step as one graph ({reason}), so it is compiled in "
            "pieces. The results are the same; jit=False turns compiling off.",
            stacklevel=2,
        )
        self._compiled = torch.compile(self._entry, dynamic=False)
        return result
