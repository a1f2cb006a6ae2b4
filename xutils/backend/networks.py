"""The primitives of convolutional networks whose weights are fixed.

Images are `(N, H, W, C)`, and filters are `(height, width, inputs, outputs)`.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from xutils.backend.arrays import Array, Arrays

Loader: TypeAlias = Callable[..., tuple[str, Sequence[np.ndarray[Any, Any]]]]
"""Gives a network's weights, after an identifier that no other weights have."""

PIXELS_ON_HOST, PIXELS_ON_DEVICE = 2**16, 2**20
"""How many pixels go through a network at once, unless one image has more."""


class Networks(Arrays):
    """No weight gets a gradient, and no product is rounded to TF32 or to half precision."""

    def fixed_weights(self, load: Loader, options: tuple[Any, ...], like: Array) -> Sequence[Array]:
        """The weights of `load(*options)` on the device of `like`, where a backend keeps them."""
        return tuple(self.asarray(array, like) for array in load(*options)[1])

    def conv_relu(
        self, images: Array, filters: Array, bias: Array, stride: int, padding: int
    ) -> Array:
        """Correlate the zero-padded images with `filters`, add `bias`, and rectify."""
        size = filters.shape[0]
        taps = zip(_places(size), self._windows(images, size, stride, padding), strict=True)
        total = sum(shifted @ filters[row, column, ...] for (row, column), shifted in taps) + bias
        return self.xp.where(total <= 0, 0.0, total)

    def max_pool(self, images: Array, size: int, stride: int) -> Array:
        """The largest value of each whole window. The first of equal values gets the gradient.

        A NaN may be lost.
        """
        largest, *others = self._windows(images, size, stride, 0)
        for other in others:  # `maximum` would split the gradient among equal values
            largest = self.xp.where(other > largest, other, largest)
        return largest

    def weighted_pool(self, images: Array, taps: tuple[float, ...], stride: int) -> Array:
        """Blur each channel with `taps` along both axes, under zero padding, and subsample it."""
        size = len(taps)
        windows = zip(_places(size), self._windows(images, size, stride, size // 2), strict=True)
        return sum(shifted * (taps[row] * taps[column]) for (row, column), shifted in windows)

    def _windows(self, images: Array, size: int, stride: int, padding: int) -> list[Array]:
        """For each place in a window, the pixels that all windows have at that place."""
        xp, device = self.xp, self.device(images)
        for axis in (1, 2) if padding else ():
            shape = tuple(padding if i == axis else side for i, side in enumerate(images.shape))
            border = xp.zeros(shape, dtype=images.dtype, device=device)
            images = xp.concat([border, images, border], axis=axis)
        height, width = (side - size + 1 for side in images.shape[1:3])
        return [
            images[:, i : i + height : stride, j : j + width : stride, :] for i, j in _places(size)
        ]

    def map_images(
        self,
        function: Callable[..., Array],
        weights: Sequence[Array],
        arrays: Sequence[Array],
        pixels: int,
        *options: Hashable,
    ) -> Array:
        """Call `function(self, weights, blocks, *options)` on a few rows of `arrays` at a time.

        Each row is an image of `pixels` pixels, and gets one float like the weights. `function`
        is at the top of its module and `options` are literals, so that a backend can name the call.
        """
        rows, count = self._images_at_once(arrays[0], pixels), arrays[0].shape[0]
        if count <= rows:
            return function(self, weights, arrays, *options)
        rows = math.ceil(count / math.ceil(count / rows))  # so that the last block is not tiny
        spans = [slice(start, min(start + rows, count)) for start in range(0, count, rows)]
        blocks = [[array[span, ...] for array in arrays] for span in spans]
        return self.xp.concat([function(self, weights, block, *options) for block in blocks])

    def _images_at_once(self, like: Array, pixels: int) -> int:
        return max(1, (PIXELS_ON_HOST if self.on_host(like) else PIXELS_ON_DEVICE) // pixels)


def _places(size: int) -> list[tuple[int, int]]:
    return list(itertools.product(range(size), range(size)))
