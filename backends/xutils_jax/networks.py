"""Convolutional networks on JAX."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from xutils.backend import PIXELS_ON_DEVICE, PIXELS_ON_HOST, Array, Loader, Networks

_ON_DEVICES: dict[Hashable, tuple[Array, ...]] = {}


class JaxNetworks(Networks):
    def fixed_weights(self, load: Loader, options: tuple[Any, ...], like: Array) -> Sequence[Array]:
        name, arrays = load(*options)
        device = self.device(like)
        if device is None and not jax.sharding.get_abstract_mesh().empty:
            return tuple(arrays)  # an array made now would be tied to the current mesh
        if (name, device) not in _ON_DEVICES:
            with jax.ensure_compile_time_eval():  # a cache must not hold tracers
                _ON_DEVICES[name, device] = tuple(self.asarray(array, like) for array in arrays)
        return _ON_DEVICES[name, device]

    def conv_relu(
        self, images: Array, filters: Array, bias: Array, stride: int, padding: int
    ) -> Array:
        filters, bias = lax.stop_gradient((filters, bias))
        features = _convolved(images, filters, stride, padding)
        return jax.nn.relu(features + bias[None, None, None])

    def map_images(
        self,
        function: Callable[..., Array],
        weights: Sequence[Array],
        arrays: Sequence[Array],
        pixels: int,
        *options: Hashable,
    ) -> Array:
        return _compiled(self, function, options, pixels, weights, list(arrays))


def _conv(images: Array, filters: Array, stride: int, padding: int, layout: str) -> Array:
    geometry = (stride, stride), [(padding, padding)] * 2
    axes = "NHWC", layout, "NHWC"
    return lax.conv_general_dilated(
        images, filters, *geometry, dimension_numbers=axes, precision="highest"
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _convolved(images: Array, filters: Array, stride: int, padding: int) -> Array:
    return _conv(images, filters, stride, padding, "HWIO")


@_convolved.defjvp
def _(stride: int, padding: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Swap the filters' channel axes, so that the backward pass has them as "HWIO" again.

    Within a loop on a CPU, XLA takes thirty times as long for any other layout.
    """
    swapped = jnp.swapaxes(primals[1], 2, 3)
    return _convolved(*primals, stride, padding), _conv(
        tangents[0], swapped, stride, padding, "HWOI"
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2, 3))
def _in_blocks(
    ops: Networks, function: Any, options: Any, pixels: int, weights: Any, arrays: Any
) -> Array:
    mesh, count = jax.typeof(arrays[0]).sharding.mesh, len(arrays[0])
    devices = math.prod(n for axis, n in mesh.shape.items() if axis not in mesh.manual_axes)
    on_cpu, elsewhere = (
        _rows_at_once(count, math.gcd(count, devices), most // pixels)
        for most in (PIXELS_ON_HOST, PIXELS_ON_DEVICE)
    )
    run = functools.partial(_in_turn, lambda block: function(ops, weights, block, *options), arrays)
    if on_cpu == elsewhere:
        return run(on_cpu)
    return lax.platform_dependent(cpu=lambda: run(on_cpu), default=lambda: run(elsewhere))


@functools.partial(_in_blocks.defjvp, symbolic_zeros=True)
def _at_once(
    ops: Networks, function: Any, options: Any, pixels: int, primals: Any, tangents: Any
) -> Any:
    """A backward pass keeps every block's features, so blocks would only add copies."""
    weights, arrays = primals
    moving = {i: x for i, x in enumerate(tangents[1]) if not isinstance(x, SymbolicZero)}

    def of_moving(own: dict[int, Array]) -> Array:
        return function(ops, weights, [own.get(i, x) for i, x in enumerate(arrays)], *options)

    return jax.jvp(of_moving, [{i: arrays[i] for i in moving}], [moving])


_compiled = jax.jit(_in_blocks, static_argnums=(0, 1, 2, 3))


def _rows_at_once(count: int, devices: int, most_each: int) -> int:
    """Divide the rows evenly, since a shorter last block would compile the network again."""
    each = count // devices
    return devices * max((n for n in range(1, most_each + 1) if each % n == 0), default=1)


def _in_turn(function: Callable[[Any], Array], arrays: Any, rows: int) -> Array:
    if (turns := len(arrays[0]) // rows) <= 1:
        return function(arrays)
    # A block is rows that lie far apart, so each device has its share of a sharded batch's block.
    tables = [array.reshape(rows, turns, *array.shape[1:]) for array in arrays]

    def of_turn(turn: Array) -> Array:
        return function([lax.dynamic_index_in_dim(x, turn, 1, keepdims=False) for x in tables])

    return lax.map(of_turn, jnp.arange(turns)).T.ravel()
