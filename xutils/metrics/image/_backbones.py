"""The convolutional parts of VGG16 and AlexNet, whose features the perceptual metrics compare."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from xutils.backend import Array, Kernels
from xutils.metrics.image._sizes import is_inside, pixel_count

Net = Literal["vgg", "alex"]

_HANN = (0.25, 0.5, 0.25)


class Conv(NamedTuple):
    """A convolution, and the ReLU after it."""

    place: int
    """Its place in torchvision's `features`, which names its weights."""
    channels: int
    size: int = 3
    stride: int = 1
    padding: int = 1


class Block(NamedTuple):
    """The layers up to a feature map that is compared."""

    pool: int
    """The size of the window with which the block first halves its input, or 0 if it does not."""
    convs: tuple[Conv, ...]


BLOCKS: dict[str, tuple[Block, ...]] = {
    "vgg": (
        Block(0, (Conv(0, 64), Conv(2, 64))),
        Block(2, (Conv(5, 128), Conv(7, 128))),
        Block(2, (Conv(10, 256), Conv(12, 256), Conv(14, 256))),
        Block(2, (Conv(17, 512), Conv(19, 512), Conv(21, 512))),
        Block(2, (Conv(24, 512), Conv(26, 512), Conv(28, 512))),
    ),
    "alex": (
        Block(0, (Conv(0, 64, size=11, stride=4, padding=2),)),
        Block(3, (Conv(3, 192, size=5, padding=2),)),
        Block(3, (Conv(6, 384),)),
        Block(0, (Conv(8, 256),)),
        Block(0, (Conv(10, 256),)),
    ),
}


def shapes_of(net: str) -> dict[str, tuple[int, ...]]:
    """The shape that `conv_relu` takes for each of a network's weights, by torchvision's name."""
    shapes: dict[str, tuple[int, ...]] = {}
    inputs = 3
    for block in BLOCKS[net]:
        for conv in block.convs:
            shapes[f"features.{conv.place}.weight"] = conv.size, conv.size, inputs, conv.channels
            shapes[f"features.{conv.place}.bias"] = (conv.channels,)
            inputs = conv.channels
    return shapes


def smallest_side(net: str) -> int:
    """The side of the smallest image that has a pixel left after every maximum pooling."""
    side = 1
    for block in BLOCKS[net][::-1]:
        for conv in block.convs[::-1]:
            side = (side - 1) * conv.stride + conv.size - 2 * conv.padding
        side = (side - 1) * 2 + block.pool if block.pool else side
    return side


class Maps:
    """Images or their features, as `(N, H, W, C)`, with zeros beyond each image's `extents`.

    A convolution then sees the same zeros at an image's edge as it would if the image were alone.
    """

    def __init__(self, ops: Kernels, values: Array, extents: Array) -> None:
        self.ops, self.extents, self._inside = ops, extents, None
        if extents is not None:
            self._inside = is_inside(ops, values, extents, channels_last=True)
        self.values = self.within(values)

    def within(self, values: Array) -> Array:
        """Zero `values` beyond the extents."""
        return values if self._inside is None else self.ops.xp.where(self._inside, values, 0.0)

    def mean(self, values: Array) -> Array:
        """Each channel's mean over an image, as `(N, C)`. `values` must be zero beyond it."""
        xp = self.ops.xp
        total = xp.sum(xp.sum(values, axis=2), axis=1)  # NumPy would add millions in one sequence
        if self.extents is None:
            return total / (values.shape[1] * values.shape[2])
        return total / pixel_count(self.ops, self.extents, values)[:, None]

    def after(self, values: Array, size: int, stride: int, padding: int) -> "Maps":
        """Wrap `values`, which a layer with such a window has made of these maps."""
        if self.extents is None:
            return Maps(self.ops, values, None)
        return Maps(self.ops, values, (self.extents + (2 * padding - size)) // stride + 1)


def max_pooled(maps: Maps, size: int) -> Maps:
    return maps.after(maps.ops.max_pool(maps.values, size, 2), size, 2, 0)


def l2_pooled(maps: Maps, size: int) -> Maps:
    """The root of a blurred square, which DISTS has in place of the maximum to avoid aliasing."""
    energy = maps.ops.weighted_pool(maps.values * maps.values, _HANN, 2)
    return maps.after(maps.ops.xp.sqrt(energy + 1e-12), len(_HANN), 2, len(_HANN) // 2)


def compared_by_block(
    compare: Callable[[Maps, Maps], Array],
    pooled: Callable[[Maps, int], Maps],
    net: str,
    weights: Sequence[Array],
    pair: list[Maps],
) -> list[Array]:
    """Run the network on both sides in step, so that only the current features are held."""
    results, at = [], 0
    for block in BLOCKS[net]:
        for side in range(2):
            if block.pool:
                pair[side] = pooled(pair[side], block.pool)
            for number, conv in enumerate(block.convs):
                filters, bias = weights[at + 2 * number], weights[at + 2 * number + 1]
                pair[side] = _convolved(pair[side], conv, filters, bias)
        at += 2 * len(block.convs)
        results.append(compare(pair[0], pair[1]))
    return results


def _convolved(maps: Maps, conv: Conv, filters: Array, bias: Array) -> Maps:
    features = maps.ops.conv_relu(maps.values, filters, bias, conv.stride, conv.padding)
    return maps.after(features, conv.size, conv.stride, conv.padding)
