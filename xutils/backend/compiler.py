"""Compiling, and running on a mesh of devices. The defaults are for a library that does neither."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from xutils._util import tree_leaves
from xutils.backend.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


class Compiler:
    """One framework's way to compile functions of trees of arrays."""

    is_on_by_default = False

    compiles_each_operation = False
    """Whether eager operations are compiled too, so that each new shape costs compilations."""

    def jit(self, function: Function) -> Function:
        """Compile `function`, once for each set of shapes."""
        return function

    def trace(self, function: Function) -> Function:
        """Like `jit`, but only to check that `function` traces, so it may skip code generation."""
        return self.jit(function)

    def compile_step(self, step: Function, key: Hashable, runs_user_code: bool) -> Function:
        """Compile `step`, reusing an earlier compilation if the program is the same.

        Steps with equal keys are the same program, unless they run user code, which may read any
        outside state. With `runs_user_code`, the compiled step reflects the current state of that
        code, and its arguments may contain strings.
        """
        return step

    def can_trace_now(self, like: Array) -> bool:
        """Whether `trace_now` works for the device of `like`."""
        return False

    def trace_now(self, function: Function, arrays: list[Array]) -> tuple[Function, Hashable]:
        """Trace `function`, from a list of arrays to lists of arrays, without compiling it.

        Returns a function that repeats the traced operations, and a key that is equal only for the
        same operations on the same constants. The key is None if they cannot be compared.
        """
        raise NotImplementedError

    def flatten(self, tree: Any) -> tuple[list[Any], Any]:
        """Give a tree's leaves and structure. With `can_trace_now`, that can `unflatten` them."""
        return tree_leaves(tree), None

    def has_explicit_axes(self, values: Iterable[Any]) -> bool:
        """Whether any value is on a mesh with explicit axes, which reject sharding-unaware code."""
        return False

    def first_sharded(self, values: Iterable[Any]) -> Array:
        """The first value that spans several devices, or None. The others must use its mesh."""
        return None

    def on_mesh(self, function: Callable[..., Result], *trees: Any, like: Array = None) -> Result:
        """Call `function(*trees)` on arrays that are sharded in any way.

        The result is sharded like `like`, or without `like`, replicated over the mesh.
        """
        return function(*trees)


class EagerCompiler(Compiler):
    """The compiler of a library that runs every operation at once."""


def cached_by_key(key: Hashable, compiled: Function) -> Function:
    """Return the function cached under `key`. If there is none, cache and return `compiled`.

    Nothing is cached under None.
    """
    return compiled if key is None else _slot(key).setdefault(0, compiled)


@functools.lru_cache(maxsize=128)
def _slot(key: Hashable) -> dict[int, Any]:
    return {}
