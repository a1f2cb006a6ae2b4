"""Bicubic resizing as MATLAB's imresize does it, which super-resolution benchmarks assume."""

import math
import operator
from collections.abc import Sequence
from numbers import Real
from typing import Literal

import numpy as np

from xutils.backend import Array, Kernels, arrays_for, with_any_sharding
from xutils.coords._arguments import check_choice, check_real, checked_height_width, row_axis

# One gather per filter tap takes the least memory, but strong downscaling has hundreds of taps, and
# compilers unroll the loop. So the taps are gathered in at most this many groups.
_MAX_GATHERS = 8


@with_any_sharding
def resize(
    image: Array,
    size: Sequence[int] | None = None,
    *,
    scale: float | None = None,
    channel_axis: int | None = -3,
    edge: Literal["symmetric", "replicate"] = "symmetric",
) -> Array:
    """Resize with MATLAB's bicubic, antialiased when shrinking.

    Args:
        image: An image, or a batch of them.
        size: The new (H, W).
        scale: An alternative to `size`: a side of n pixels becomes ceil(n * scale).
        channel_axis: The channel axis, or None if there is none.
        edge: Whether the image is mirrored past its edge, or its last pixel is repeated.

    Returns:
        The resized image. uint8 is rounded after each axis and stays uint8. Any other dtype gives
        at least float32, and is neither rounded nor clamped.

    Notes:
        The kernel is Keys' cubic with a = -0.5, widened when shrinking. With `scale`, pixels are
        placed by that scale, and not by the ratio of the rounded sizes. The mirror of "symmetric"
        includes the border pixel. Memory use is proportional to the image.

        The axis with the smaller scale is resized first, and the height goes first on a tie. uint8
        is summed in float64 where the backend has it, and is rounded and clamped after each axis.
        float64 stays float64.

    >>> import numpy as np
    >>> resize(np.array([[[0, 100], [0, 100]]], dtype=np.uint8), (1, 4)).tolist()
    [[[0, 20, 80, 109]]]
    """
    check_choice("resize", "edge", edge, ("symmetric", "replicate"))
    ops, like = arrays_for(image)
    image = ops.materialize(ops.asarray(image, like))
    check_real("resize", "the image", ops, image)
    rows = row_axis("resize", image, channel_axis)
    sizes, scales = _output_size(image.shape[rows : rows + 2], size, scale)
    if image.dtype != ops.xp.uint8:
        image = ops.floating(image)
    # The axis that shrinks most goes first, as in MATLAB. The order affects uint8's rounding.
    for i in (0, 1) if scales[0] <= scales[1] else (1, 0):
        index, weights = _taps(image.shape[rows + i], sizes[i], scales[i], edge)
        image = _resize_axis(ops, image, rows + i, index, weights)
    return image


def _output_size(
    old: Sequence[int], size: Sequence[int] | None, scale: float | None
) -> tuple[Sequence[int], Sequence[float]]:
    """The new height and width, and the scale of each."""
    if size is not None and scale is None:
        height, width = checked_height_width("resize", "size", size)
        return (height, width), (height / old[0], width / old[1])
    if size is not None or scale is None:
        raise ValueError("resize: give either size=(height, width) or scale=, and not both")
    if not isinstance(scale, (int, float, Real)) or not 0 < scale < math.inf:
        raise ValueError(f"resize: scale must be one positive Python number, got {scale!r}")
    scale = float(scale)
    return [math.ceil(side * scale) for side in old], (scale, scale)


def _taps(old: int, new: int, scale: float, edge: str) -> tuple[Array, Array]:
    """Return the source indices and weights of each new pixel on one axis, as (taps, new) arrays.

    They are computed in NumPy's float64, since float32 would misplace the far pixels of a large
    image.
    """
    stretch = max(1.0, 1 / scale)  # widening the kernel is what antialiases
    # Making `taps` a constant and `last` an array lets torch.compile keep `old` symbolic.
    taps, last = operator.index(math.ceil(4 * stretch)), np.arange(old)[-1]
    centre = (np.arange(new, dtype=np.float64) + 0.5) / scale - 0.5
    source = np.floor(centre - 2 * stretch) + np.arange(1, taps + 1)[:, None]
    weights = _cubic(np.abs(source - centre) / stretch)
    if edge == "symmetric":
        source = source % (2 * last + 2)
        source = np.minimum(source, 2 * last + 1 - source)
    return np.clip(source, 0, last).astype(np.int32), weights / weights.sum(axis=0)


def _cubic(distance: Array) -> Array:
    """Keys' cubic kernel with a = -0.5."""
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0.0))


def _resize_axis(ops: Kernels, image: Array, axis: int, index: Array, weights: Array) -> Array:
    xp = ops.xp
    dtype = ops.widest_float(image) if image.dtype == xp.uint8 else image.dtype
    weights = weights if dtype == xp.float64 else weights.astype(np.float32)
    outer, inner = image.shape[:axis], image.shape[axis + 1 :]
    lines = xp.reshape(image, (*outer, image.shape[axis], math.prod(inner)))
    lines = ops.fuse(_weighted_sum)(
        ops, lines, ops.asarray(index, image), ops.asarray(weights, image)
    )
    return xp.reshape(lines, (*outer, index.shape[1], *inner))


def _weighted_sum(ops: Kernels, lines: Array, index: Array, weights: Array) -> Array:
    """Resample `lines` from (..., old, inner) to (..., new, inner), keeping the dtype."""
    xp = ops.xp
    (*outer, _, inner), (taps, new) = lines.shape, index.shape
    weights = xp.reshape(weights, (*[1] * len(outer), taps, new, 1))
    step = math.ceil(taps / _MAX_GATHERS)
    total: Array = 0
    for start in range(0, taps, step):
        stop = min(start + step, taps)
        sources = xp.take(lines, xp.reshape(index[start:stop, :], (-1,)), axis=-2)
        sources = xp.reshape(sources, (*outer, stop - start, new, inner))
        terms = xp.astype(sources, weights.dtype, copy=False) * weights[..., start:stop, :, :]
        total = total + (terms[..., 0, :, :] if step == 1 else xp.sum(terms, axis=-3))
    if lines.dtype == xp.uint8:  # round halves up; xp.round would round them to even
        return xp.astype(xp.clip(xp.floor(total + 0.5), 0.0, 255.0), xp.uint8)
    return total
