"""Compiling with torch.compile, whose guards detect changes in the values that a step reads."""

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, cast

import torch

from xutils._util import with_own_code
from xutils.backend import Compiler, Function, cached_by_key


class TorchCompiler(Compiler):
    def jit(self, function: Function) -> Function:
        return cast(Function, partial(Compiled(), function))

    def trace(self, function: Function) -> Function:
        entry = with_own_code(lambda *arguments, **inputs: function(*arguments, **inputs))
        return cast(Function, torch.compile(entry, backend="eager", fullgraph=True, dynamic=False))

    def compile_step(self, step: Function, key: Hashable, runs_user_code: bool) -> Function:
        if not runs_user_code:
            return cast(Function, partial(cached_by_key(key, Compiled()), step))
        # Dynamo guards a module's hooks only on request, and never guards the global hooks.
        module = torch.nn.modules.module
        hooks = (*module._global_forward_pre_hooks, *module._global_forward_hooks)
        call = partial(cached_by_key((key, hooks), Compiled()), step)
        return cast(Function, torch._dynamo.config.patch(skip_nnmodule_hook_guards=False)(call))


class Compiled:
    """Calls a function compiled as one graph for each set of shapes. Its errors are not wrapped.

    The function is passed as an argument, so that Dynamo guards the function that is called.
    """

    def __init__(self) -> None:
        def entry(function: Callable[..., Any], *arguments: Any) -> Any:
            return function(*arguments)

        self._entry = with_own_code(entry)
        self._compiled: Any = None

    def __call__(self, *arguments: Any) -> Any:
        self._compiled = self._compiled or torch.compile(self._entry, fullgraph=True, dynamic=False)
        try:
            return self._compiled(*arguments)
        except torch._dynamo.exc.FailOnRecompileLimitHit:
            # At the recompilation limit, keep the compiled variants and run new ones eagerly.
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


COMPILER = TorchCompiler()
