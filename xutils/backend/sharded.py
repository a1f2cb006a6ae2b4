"""A decorator that lets public functions take arrays that are sharded in any way."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from xutils._util import tree_leaves, with_own_code
from xutils.backend.lookup import arrays_for

P = ParamSpec("P")
R = TypeVar("R")


def with_any_sharding(function: Callable[P, R]) -> Callable[P, R]:
    """If the pure `function` fails on a mesh with explicit axes, retry it with automatic axes.

    After a retry the result is replicated. Otherwise it is sharded as the axes imply.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Exception:
            leaves = tree_leaves([args, kwargs])
            compilers = [arrays_for(leaf)[0].compiler for leaf in leaves]
            explicit = [compiler for compiler in compilers if compiler.has_explicit_axes(leaves)]
            if not explicit:
                raise
        return explicit[0].on_mesh(lambda args, kwargs: function(*args, **kwargs), args, kwargs)

    return with_own_code(call)
