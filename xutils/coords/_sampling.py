"""Reading a signal, an image or a volume at continuous coordinates.

Inside this module a position is in pixels: the first pixel's centre is at 0, the next at 1.
"""

import functools
import itertools
import math
import operator
from typing import Literal

from xutils.backend import Array, Kernels, arrays_for, with_any_sharding
from xutils.coords._arguments import channels_last, check_choice, check_real
from xutils.coords._grids import flatten_pixels


@with_any_sharding
def sample_at(
    image: Array,
    coord: Array,
    *,
    mode: Literal["linear", "bilinear", "trilinear", "nearest"] = "bilinear",
    padding: Literal["border", "zeros"] = "border",
    channel_axis: int | None = -3,
) -> Array:
    """Read a signal, an image or a volume at coordinates.

    Args:
        image: An array with N spatial axes, or a batch of them.
        coord: Coordinates from -1 to 1, in the order of the axes, such as (row, column). The shape
            is (..., Q, N): it starts with the image's batch axes, and Q may be several axes. A
            plain (Q, N), or a single point (N,), is shared by the whole batch.
        mode: "nearest" keeps the dtype. The other modes all interpolate linearly along each axis,
            and give at least float32.
        padding: What lies outside the image: its "border", or "zeros".
        channel_axis: The channel axis, or None if there is none.

    Returns:
        Values of shape (..., Q, C), or (..., C) at a single point.

    Notes:
        A batch can share a grid of shape (h, w, 2) if you pass it as (1, h, w, 2).

        A coordinate within rounding error of a pixel's centre or edge counts as exactly there.
        Sampling an image on its own grid therefore returns it bit for bit. On an edge, "nearest"
        always takes the pixel with the even index.

        Linear interpolation gives float64 for a float64 image, and float32 otherwise. A NaN
        coordinate gives NaN, or 0 if the result has an integer dtype.

    >>> import numpy as np
    >>> image = np.array([[[0.0, 10.0], [20.0, 30.0]]])
    >>> sample_at(image, np.array([[-0.5, 0.5], [0.0, 0.0]])).tolist()
    [[10.0], [15.0]]
    """
    check_choice("sample_at", "mode", mode, ("linear", "trilinear", "bilinear", "nearest"))
    check_choice("sample_at", "padding", padding, ("border", "zeros"))
    ops, pixels, coord = _prepare("sample_at", image, coord, channel_axis)
    # Beyond 3 there is only padding, whatever the image's size. Clipping also removes infinities.
    position = ops.fuse(_position)(ops, pixels, ops.xp.clip(coord, -3.0, 3.0))
    if padding == "border":
        position = ops.fuse(_clamp)(ops, pixels, position)
    return ops.fuse(_nearest if mode == "nearest" else _linear)(ops, pixels, position)


@with_any_sharding
def local_ensemble(
    features: Array, coord: Array, *, channel_axis: int | None = -3
) -> tuple[Array, Array, Array]:
    """The four feature vectors around each query, as in LIIF (Chen, Liu and Wang, CVPR 2021).

    The order is top left, top right, bottom left, bottom right. Past the outermost centres, the
    border's vectors repeat. To get cell sizes in the units of the offsets, multiply `make_cell` by
    the feature map's (H, W).

    Args:
        features: A feature map, or a batch of them.
        coord: As in `sample_at`.
        channel_axis: The channel axis, or None if there is none.

    Returns:
        Three arrays, which have an entry for each neighbour of each query. The feature vectors
        have shape (..., Q, 4, C). The offsets, (..., Q, 4, 2), are the query minus the vector's
        centre, times (H, W), so that a feature pixel spans -1 to 1. The weights, (..., Q, 4), are
        the relative areas of the diagonally opposite rectangles, and sum to 1. With N coordinates,
        there are 2 ** N neighbours.

    >>> import numpy as np
    >>> vectors, offsets, weights = local_ensemble(np.zeros((8, 2, 2)), np.array([[-0.25, 0.0]]))
    >>> offsets.tolist()
    [[[0.5, 1.0], [0.5, -1.0], [-1.5, 1.0], [-1.5, -1.0]]]
    >>> weights.tolist()
    [[0.375, 0.375, 0.125, 0.125]]
    """
    ops, pixels, coord = _prepare("local_ensemble", features, coord, channel_axis)
    return ops.fuse(_ensemble)(ops, pixels, coord)


def _prepare(
    caller: str, image: Array, coord: Array, channel_axis: int | None
) -> tuple[Kernels, Array, Array]:
    """Return the kernels, the image as (*batch, *spatial, C), and float (*batch, ..., N) points."""
    ops, like = arrays_for(image, coord)
    image, coord = (ops.materialize(ops.asarray(array, like)) for array in (image, coord))
    check_real(caller, "the image", ops, image)
    check_real(caller, "coord", ops, coord)
    given = tuple(coord.shape)
    dims = given[-1] if given else 0
    if not 0 < dims <= image.ndim - (channel_axis is not None):
        raise ValueError(
            f"{caller}: coord must be (Q, 2) for an image (C, H, W), (Q, 1) for a signal (C, L) "
            f"and (Q, 3) for a volume, got {given} for shape {tuple(image.shape)}; where there are "
            "no channels, pass channel_axis=None"
        )
    pixels = channels_last(caller, ops, image, channel_axis, dims)
    batch = tuple(pixels.shape[: -dims - 1])
    shape = (*batch, *given) if coord.ndim <= 2 else given
    if len(shape) < len(batch) + min(coord.ndim, 2) or any(
        shape[i] != 1 and shape[i] != size for i, size in enumerate(batch)
    ):
        wanted = ", ".join([*map(str, batch), "Q", str(dims)])
        raise ValueError(
            f"{caller}: for an image of shape {tuple(image.shape)}, coord must be ({wanted}), got "
            f"{given}; a whole batch can share a (Q, {dims}), or a grid as grid[None]"
        )
    return ops, pixels, ops.xp.broadcast_to(ops.floating(coord), (*batch, *shape[len(batch) :]))


def _sides(pixels: Array, points: Array) -> tuple[int, ...]:
    return tuple(pixels.shape[-points.shape[-1] - 1 : -1])


def _nearest(ops: Kernels, pixels: Array, position: Array) -> Array:
    return _read(ops, pixels, ops.xp.round(position))


def _linear(ops: Kernels, pixels: Array, position: Array) -> Array:
    xp = ops.xp
    before = xp.floor(ops.detach(position))
    values = _read(ops, ops.floating(pixels), _corners(ops, before, before + 1))
    weights = _opposite_areas(ops, xp.astype(position - before, values.dtype))
    return xp.sum(values * weights[..., None], axis=-2, dtype=values.dtype)


def _ensemble(ops: Kernels, pixels: Array, coord: Array) -> tuple[Array, Array, Array]:
    xp = ops.xp
    position = _position(ops, pixels, coord)
    floor = xp.floor(ops.detach(position))
    before, after = _clamp(ops, pixels, floor), _clamp(ops, pixels, floor + 1)
    corners = _corners(ops, before, after)
    # Past the outermost centres, both neighbours are the same pixel and get equal weights.
    fraction = xp.where(before == after, 0.5, position - before)
    offsets, weights = 2 * (position[..., None, :] - corners), _opposite_areas(ops, fraction)
    vectors = _gather(ops, pixels, corners)
    dtype = xp.float64 if vectors.dtype == xp.float64 else xp.float32
    return vectors, xp.astype(offsets, dtype), xp.astype(weights, dtype)


def _position(ops: Kernels, pixels: Array, coord: Array) -> Array:
    """Convert `coord` to a position in pixels.

    A position within rounding error of a pixel's centre or edge snaps to it. Sampling an image on
    its own grid is then exact, and ties break the same way on every backend.
    """
    xp = ops.xp
    epsilon = 2.0**-23 if coord.dtype == xp.float32 else 2.0**-52
    positions = []
    for axis, size in enumerate(_sides(pixels, coord)):
        position = coord[..., axis] * (size / 2) + (size - 1) / 2
        value = ops.detach(position)
        snapped = xp.round(2 * value) / 2
        is_close = xp.abs(value - snapped) <= size * epsilon
        positions.append(position + xp.where(is_close, snapped - value, 0.0))
    return xp.stack(positions, axis=-1)


def _corners(ops: Kernels, first: Array, second: Array) -> Array:
    """The (..., 2 ** N, N) corners of the box between two (..., N) points."""
    xp, dims = ops.xp, first.shape[-1]
    corners = list(itertools.product(*[(0, 1)] * dims))
    by_axis = [
        xp.stack([(first, second)[corner[axis]][..., axis] for corner in corners], axis=-1)
        for axis in range(dims)
    ]
    return xp.stack(by_axis, axis=-1)


def _opposite_areas(ops: Kernels, fraction: Array) -> Array:
    """Weight each corner of a unit box by the area between the point and the opposite corner."""
    sides = _corners(ops, 1 - fraction, fraction)
    return functools.reduce(operator.mul, [sides[..., axis] for axis in range(sides.shape[-1])])


def _clamp(ops: Kernels, pixels: Array, position: Array) -> Array:
    """Clamp a position to the outermost pixel centres. The gradient is 0 on and beyond them."""
    xp = ops.xp
    clamped = []
    for axis, size in enumerate(_sides(pixels, position)):
        along, last = position[..., axis], size - 1.0
        # Avoid xp.clip: its gradient at a bound differs between the frameworks.
        clamped.append(xp.where(along <= 0, 0.0, xp.where(along >= last, last, along)))
    return xp.stack(clamped, axis=-1)


def _read(ops: Kernels, pixels: Array, centres: Array) -> Array:
    """Read (..., C) values at (..., N) integer positions: 0 outside the image, and NaN at NaN."""
    xp = ops.xp
    clamped = _clamp(ops, pixels, centres)
    values = _gather(ops, pixels, clamped)
    inside = xp.all(clamped == centres, axis=-1, keepdims=True)
    filler = xp.zeros_like(inside, dtype=values.dtype)
    if ops.kind(values) == "float":
        filler = xp.where(xp.any(xp.isnan(centres), axis=-1, keepdims=True), math.nan, filler)
    return xp.where(inside, values, filler)


def _gather(ops: Kernels, pixels: Array, centres: Array) -> Array:
    """Gather (..., C) values at (..., N) integer positions in the image. NaN counts as index 0."""
    xp, sides = ops.xp, _sides(pixels, centres)
    tables = flatten_pixels(ops, pixels, len(sides))
    *batch, _, channels = tables.shape
    centres = xp.astype(xp.where(xp.isnan(centres), 0.0, centres), ops.index_dtype(pixels))
    index = centres[..., 0]
    for axis in range(1, len(sides)):
        index = index * sides[axis] + centres[..., axis]
    rows = xp.reshape(index, (*batch, math.prod(index.shape[len(batch) :]), 1))
    return xp.reshape(xp.take_along_axis(tables, rows, axis=-2), (*index.shape, channels))
