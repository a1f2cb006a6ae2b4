"""Making XLA round an array once, for all of its uses.

XLA may skip the rounding to half precision in one use and not in another, and may join a product
with a later sum into one multiply-add.
"""

from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from xutils.backend import Array

HUGE = 2**26
"""The size from which a copy may not fit on an accelerator, as with a language model's logits."""

EXEMPT: WeakValueDictionary[int, Array] = WeakValueDictionary()
"""Traced views of arrays that have already passed a barrier, keyed by id."""


def materialize(array: Array) -> Array:
    if id(array) in EXEMPT:
        return array
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return jax.lax.optimization_barrier(array)
    return _traced_once(array)


@jax.custom_jvp
def _of_floats(array: Array) -> Array:
    on_cpu = _through_a_call if array.dtype.itemsize >= 4 else jax.lax.optimization_barrier
    elsewhere = _through_its_bits if array.size >= HUGE else jax.lax.optimization_barrier
    if on_cpu is elsewhere:
        return on_cpu(array)
    return jax.lax.platform_dependent(cpu=lambda: on_cpu(array), default=lambda: elsewhere(array))


_of_floats.defjvps(lambda tangent, result, array: tangent)
_traced_once = jax.jit(_of_floats, inline=True)  # the same operations, from a cache


def _through_a_call(array: Array) -> Array:
    """Use a non-inlined call, because on a CPU XLA drops a plain barrier before fusing."""
    return set_xla_metadata(_barrier(array), inlineable="false")


@jax.jit
def _barrier(array: Array) -> Array:
    return jax.lax.optimization_barrier(array)


def _through_its_bits(array: Array) -> Array:
    """Force rounding by a bitcast. A barrier would store the array, even a mere slice or cast."""
    bits = jax.lax.bitcast_convert_type(array, f"uint{8 * array.dtype.itemsize}")
    hidden_zero = jax.lax.optimization_barrier(jnp.zeros((), bits.dtype))
    return jax.lax.bitcast_convert_type(bits ^ hidden_zero, array.dtype)
