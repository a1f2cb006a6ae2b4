"""Compiling, and running on a mesh of devices. The defaults are for a library that does neither."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from xutils.backend.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


class Compiler:
    """One framework's way to compile functions of trees of arrays."""

    is_on_by_default = False

    compiles_each_operation = False
    """Whether even an uncompiled function costs compilations for each new shape."""

    def jit(self, function: Function) -> Function:
        """`function`, compiled once for each set of shapes."""
        return function

    def compile_step(self, step: Function, key: Hashable, runs_user_code: bool) -> Function:
        """`step` compiled, from what was compiled before wherever that is the same program.

        Steps with an equal `key` are the same program, unless they run a user's code, which may
        read anything. Then the step is as that code is now, and its arguments may hold text.
        """
        return step

    def has_explicit_axes(self, values: Iterable[Any]) -> bool:
        """Whether any of `values` lies on a mesh that refuses code that knows no sharding."""
        return False

    def first_sharded(self, values: Iterable[Any]) -> Array:
        """The first of `values` that spans several devices, whose mesh the others must follow."""
        return None

    def on_mesh(self, function: Callable[..., Result], *trees: Any, like: Array = None) -> Result:
        """`function(*trees)`, however they are sharded.

        The result is whole on each device of their mesh, or is sharded as `like` is.
        """
        return function(*trees)


class EagerCompiler(Compiler):
    """The compiler of a library that runs every operation at once."""


def cached_by_key(key: Hashable, compiled: Function) -> Function:
    """What was offered under `key` before, if that was recent, or else `compiled`."""
    return _slot(key).setdefault(0, compiled)  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=128)
def _slot(key: Hashable) -> dict[int, Any]:
    return {}
