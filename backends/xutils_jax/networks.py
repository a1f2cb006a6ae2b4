"""Convolutional networks on JAX."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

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
        features = lax.conv_general_dilated(
            images,
            filters,
            (stride, stride),
            [(padding, padding)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision="highest",
        )
        return jax.nn.relu(features + bias[None, None, None])

    def max_pool(self, images: Array, size: int, stride: int) -> Array:
        window, strides = (1, size, size, 1), (1, stride, stride, 1)
        return lax.reduce_window(images, -jnp.inf, lax.max, window, strides, "VALID")

    def map_images(
        self,
        function: Callable[..., Array],
        weights: Sequence[Array],
        arrays: Sequence[Array],
        pixels: int,
        *options: Hashable,
    ) -> Array:
        mesh, count = jax.typeof(arrays[0]).sharding.mesh, len(arrays[0])
        devices = math.prod(n for axis, n in mesh.shape.items() if axis not in mesh.manual_axes)
        on_cpu, elsewhere = (
            _rows_at_once(count, math.gcd(count, devices), most // pixels)
            for most in (PIXELS_ON_HOST, PIXELS_ON_DEVICE)
        )
        run = functools.partial(_in_turn, self, function, options, weights, arrays)
        if on_cpu != elsewhere and self.is_traced(arrays[0]):
            return lax.platform_dependent(cpu=lambda: run(on_cpu), default=lambda: run(elsewhere))
        return run(on_cpu if self.on_host(arrays[0]) else elsewhere)


def _rows_at_once(count: int, devices: int, most_each: int) -> int:
    """Divide the rows evenly, since a shorter last block would compile the network again."""
    each = count // devices
    return devices * max((n for n in range(1, most_each + 1) if each % n == 0), default=1)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 5))
def _in_turn(
    ops: Networks, function: Any, options: Any, weights: Any, arrays: Any, rows: int
) -> Array:
    if (turns := len(arrays[0]) // rows) <= 1:
        return function(ops, weights, arrays, *options)
    # A block is rows that lie far apart, so each device has its share of a sharded batch's block.
    tables = [array.reshape(rows, turns, *array.shape[1:]) for array in arrays]

    def of_turn(turn: Array) -> Array:
        blocks = [lax.dynamic_index_in_dim(table, turn, 1, keepdims=False) for table in tables]
        return function(ops, weights, blocks, *options)

    return lax.map(of_turn, jnp.arange(turns)).T.ravel()
