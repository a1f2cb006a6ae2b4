"""Telling whether two traces are the same program, so that it is compiled only once."""

import enum
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
import xxhash
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun
from jax.sharding import AbstractMesh, Mesh, PartitionSpec, Sharding

# A lowered program that contains one of these words depends on values that its text omits.
_HIDDEN_DEPENDENCIES = ("callback", "host_transfer", "jax.const")
# These parameters hold the rules for derivatives, which a step that only runs does not use.
_UNUSED = {
    "custom_jvp_call": ("jvp_jaxpr_fun", "jvp_jaxpr_thunk"),
    "custom_vjp_call": ("fwd_jaxpr_thunk", "bwd", "out_trees"),
}
_IMMUTABLE = (enum.Enum, Sharding, PartitionSpec, Mesh, AbstractMesh)


class _UnknownValueError(Exception):
    """A program holds a value that equality does not describe, such as a function."""


def key_of(jaxpr: ClosedJaxpr, arrays: list[Any]) -> Any:
    """Make a key that is equal only for the same operations on the same constants, or give None.

    Reading the operations is much quicker than lowering them for `arrays`, so that is tried first.
    """
    if jaxpr.effects:
        return None
    try:
        return _value_key(jaxpr)
    except _UnknownValueError:
        pass
    # Keep unused arguments, or two programs that read different arguments would look alike.
    text = jax.jit(jaxpr_as_fun(jaxpr), keep_unused=True).lower(*arrays).as_text()
    if any(word in text for word in _HIDDEN_DEPENDENCIES):
        return None
    return xxhash.xxh3_128_digest(text.encode()), *jaxpr.in_avals, *jaxpr.out_avals


def _jaxpr_key(jaxpr: Jaxpr) -> Hashable:
    numbers = {var: n for n, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}

    def operand(var: Any) -> Hashable:
        return (_scalar_key(var.val), var.aval) if isinstance(var, Literal) else numbers[var]

    key: list[Hashable] = [var.aval for var in numbers]
    for equation in jaxpr.eqns:
        unused = _UNUSED.get(equation.primitive.name, ())
        parameters = {name: x for name, x in equation.params.items() if name not in unused}
        settings = _value_key(parameters), repr(equation.ctx)
        operands, results = map(operand, equation.invars), [x.aval for x in equation.outvars]
        key.append((equation.primitive, settings, *operands, *results))
        for var in equation.outvars:
            numbers[var] = len(numbers)
    return *key, *map(operand, jaxpr.outvars)


def _value_key(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, np.dtype)):
        return type(value), value
    if isinstance(value, (tuple, list)):
        return type(value), *map(_value_key, value)
    if isinstance(value, dict):
        return dict, *map(_value_key, value.items())
    if isinstance(value, ClosedJaxpr):
        return _jaxpr_key(value.jaxpr), *map(_scalar_key, value.consts)
    if isinstance(value, Jaxpr):
        return _jaxpr_key(value)
    if isinstance(value, (float, np.generic, np.ndarray)):
        return _scalar_key(value)
    if isinstance(value, _IMMUTABLE) or type(value).__name__ == "UnspecifiedValue":
        return value
    raise _UnknownValueError


def _scalar_key(value: Any) -> Hashable:
    """Describe a constant. Only the lowered text shows whether JAX has frozen a larger array."""
    if isinstance(value, jax.Array) or np.ndim(value):
        raise _UnknownValueError
    return np.asarray(value).dtype, np.asarray(value).tobytes()
