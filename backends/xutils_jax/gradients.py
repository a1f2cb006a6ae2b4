"""Marking values that depend on other arrays but pass them no gradient."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from xutils._util import InputError
from xutils.backend import Array


def depending_on(value: Array, sources: Sequence[Any], refusal: str | None) -> Array:
    traced = [x for x in sources if isinstance(x, jax.core.Tracer) and _is_float(x)]
    return _depending_on(refusal, value, *traced) if traced and _is_float(value) else value


def _is_float(array: Array) -> bool:
    return isinstance(array, jax.Array) and bool(jnp.issubdtype(array.dtype, jnp.floating))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _depending_on(refusal: str | None, value: Array, *sources: Array) -> Array:
    return value


def _jvp(refusal: str | None, primals: Any, tangents: Any) -> tuple[Array, Array]:
    value = _depending_on(refusal, *primals)
    of_sources = [tangent for tangent in tangents[1:] if type(tangent) is not SymbolicZero]
    if not of_sources:
        return value, tangents[0]
    own = [] if type(tangents[0]) is SymbolicZero else [tangents[0]]
    return value, _tangent.bind(primals[0], *own, *of_sources, refusal=refusal)


_depending_on.defjvp(_jvp, symbolic_zeros=True)

# This primitive is the tangent of `like`, and is linear in its other operands. JAX transposes it
# only if the loss depends on it, so a metric that is merely reported (has_aux) raises nothing.
_tangent = Primitive("xutils_tangent")


def _filled(like: Array, *tangents: Array, refusal: str | None) -> Array:
    return jnp.full_like(like, 0 if refusal is None else jnp.nan)


def _transposed(cotangent: Any, *operands: Any, refusal: str | None) -> list[None]:
    if refusal is not None and type(cotangent) is not ad.Zero:
        raise InputError(refusal)
    return [None] * len(operands)


def _batched(axis_data: Any, operands: Any, axes: Any, refusal: str | None) -> tuple[Array, Any]:
    return _tangent.bind(*operands, refusal=refusal), axes[0]


def _second_order(operands: Any, tangents: Any, refusal: str | None) -> tuple[Array, Array]:
    nonzero = [tangent for tangent in tangents if type(tangent) is not ad.Zero]
    first = _tangent.bind(*operands, refusal=refusal)
    return first, _tangent.bind(operands[0], *nonzero, refusal=refusal)


_tangent.def_impl(_filled)
_tangent.def_abstract_eval(lambda like, *tangents, refusal: like)
mlir.register_lowering(_tangent, mlir.lower_fun(_filled, multiple_results=False))
ad.primitive_transposes[_tangent] = _transposed
ad.primitive_jvps[_tangent] = _second_order
batching.fancy_primitive_batchers[_tangent] = _batched
