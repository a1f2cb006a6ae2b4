"""What a function can read from outside itself, all of which jit freezes."""

import gc
import sys
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np
import xxhash

_MOST_OBJECTS, _MOST_BYTES = 100_000, 2**24
# Their modules and classes hold nothing of the user's, though their instances and closures may.
_LIBRARIES = sys.stdlib_module_names | {"flax", "jax", "jaxlib", "numpy", "optax"}
_LIBRARIES |= {"xutils", "xutils_jax", "xutils_numpy"}
# Every tree leads to all registered classes, and every abstract class to the answers of isinstance.
_BOOKKEEPING = {"PyTreeRegistry", "_abc_data"}


def snapshot(function: Any) -> list[Any] | None:
    """A list that differs once anything within reach has changed, or None if that is unknowable.

    It keeps no array alive, so that weights which training has replaced are freed.
    """
    marks: list[Any] = []
    pending = [function]
    seen: dict[int, tuple[int, Any]] = {}  # holds each object, or its id could be reused
    while pending:
        value = pending.pop()
        kind = type(value)  # isinstance takes an NNX variable for the array in it
        if len(marks) > _MOST_OBJECTS:
            return None
        if kind in (bool, int, float, str, bytes, CodeType):
            marks.append((kind, value))
        elif issubclass(kind, jax.Array):
            reference = weakref.ref(value)
            marks.append((id(reference), reference))  # the id first, or == compares the arrays
        elif kind is np.ndarray and value.nbytes <= _MOST_BYTES and not value.dtype.hasobject:
            marks.append((value.shape, value.dtype, xxhash.xxh3_128_digest(value.tobytes())))
        elif hasattr(kind, "__dlpack__") and not issubclass(kind, np.generic):
            return None
        elif id(value) in seen:
            marks.append(seen[id(value)][0])
        else:
            seen[id(value)] = len(marks), value
            parts = _parts(value)
            marks.append((kind, len(parts)) if parts else repr(value))
            pending += parts
    return marks


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind.__name__ in _BOOKKEEPING:
        return []
    if kind is FunctionType:
        scope = {} if _is_library(value.__globals__.get("__name__")) else value.__globals__
        named = [scope[name] for name in _names(value.__code__) if name in scope]
        defaults = value.__defaults__, value.__kwdefaults__
        return [value.__code__, value.__closure__, vars(value), *defaults, *named]
    if issubclass(kind, ModuleType):
        scope = {} if _is_library(value.__name__) else vars(value).copy()
        return [part for name, part in scope.items() if not name.startswith("__")]
    if issubclass(kind, type):
        return [] if _is_library(value.__module__) else [*value.__bases__, *vars(value).values()]
    return [*gc.get_referents(value), *(dict.keys(value) if issubclass(kind, dict) else ())]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES
