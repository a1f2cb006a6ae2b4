"""How each library lays out a layer's weight, relative to torch's layout.

| role        | torch                 | Flax                       | Equinox                     |
|-------------|-----------------------|----------------------------|-----------------------------|
| linear      | (out, in)             | (*in, *out)                | as torch                    |
| convolution | (out, in / g, *space) | (*space, in / g, out)      | as torch                    |
| transposed  | (in, out / g, *space) | (*flipped space, in, out)  | (out, in / g, *flipped ...) |
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from xutils.backend import Layer, Role

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """How an array of `shape` converts to torch's layout: split, permute, flip and reshape."""

    shape: Shape
    split: Shape
    axes: Shape
    torch_shape: Shape
    flipped: Shape = ()

    @classmethod
    def plain(cls, shape: Shape) -> "Layout":
        return cls(shape, shape, tuple(range(len(shape))), shape)

    @classmethod
    def permuted(cls, shape: Shape, axes: Shape, flipped: Shape = ()) -> "Layout":
        return cls(shape, shape, axes, tuple(shape[axis] for axis in axes), flipped)

    def to_torch(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        return self._flip(array.reshape(self.split).transpose(self.axes)).reshape(self.torch_shape)

    def from_torch(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        permuted = self._flip(array.reshape([self.split[axis] for axis in self.axes]))
        return permuted.transpose(np.argsort(self.axes).tolist()).reshape(self.shape)

    def _flip(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        return np.flip(array, self.flipped) if self.flipped else array


def is_vector(shape: Shape) -> bool:
    return sum(size != 1 for size in shape) <= 1


def bias_layout(shape: Shape) -> Layout:
    """Flatten a bias. Equinox's convolutions and Flax's attention give it extra axes."""
    flat = (math.prod(shape),)
    return Layout(shape, flat, (0,), flat)


def weight_layout(layer: Layer, shape: Shape, is_kernel: bool) -> Layout:
    """Return the layout of a layer's weight. `is_kernel` means that the weight is Flax's."""
    last = len(shape) - 1
    if last < 1:
        return Layout.plain(shape)
    if (is_kernel or layer.inputs_first) and layer.role is Role.LINEAR:
        inputs, outputs = math.prod(shape[: layer.input_axes]), math.prod(shape[layer.input_axes :])
        return Layout(shape, (inputs, outputs), (1, 0), (outputs, inputs))
    if is_kernel and layer.flipped:
        space = tuple(range(2, last + 1))
        return Layout.permuted(shape, (last - 1, last, *range(last - 1)), flipped=space)
    if is_kernel:
        return Layout.permuted(shape, (last, last - 1, *range(last - 1)))
    if layer.flipped and shape[0] % layer.groups == 0:
        groups, (outputs, inputs, *sides) = layer.groups, shape
        space = tuple(range(3, last + 2))
        split = (groups, outputs // groups, inputs, *sides)
        torch_shape = (groups * inputs, outputs // groups, *sides)
        return Layout(shape, split, (0, 2, 1, *space), torch_shape, flipped=space)
    return Layout.plain(shape)
