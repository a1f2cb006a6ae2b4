"""Grids of cell centres, and images as lists of pixels."""

import math
from collections.abc import Sequence

from xutils._util import args_from, check_integer
from xutils.backend import Array, Kernels, arrays_for, arrays_like, with_any_sharding
from xutils.coords._arguments import channels_last, checked_sizes, is_channels_last


def make_coord(
    shape: Sequence[int],
    ranges: Sequence[Sequence[float]] | None = None,
    flatten: bool = True,
    *,
    like: Array | str | None = None,
) -> Array:
    """The float32 cell centres of an N-d grid.

    Args:
        shape: The number of cells along each axis.
        ranges: A (start, end) for each axis, -1 to 1 by default.
        flatten: Whether to return one row per cell.
        like: A backend's name, or an array whose library and device to use.

    Returns:
        An array of shape (prod(shape), N), or unflattened (*shape, N).

    >>> make_coord((2, 2)).tolist()
    [[-0.5, -0.5], [-0.5, 0.5], [0.5, -0.5], [0.5, 0.5]]
    """
    ops, like = arrays_like(like)
    xp, axes = ops.xp, checked_axes("make_coord", shape, ranges)
    centres = [cell_centres(ops, ops.arange(axis[0], like), *axis) for axis in axes]
    grid = xp.stack(xp.meshgrid(*centres, indexing="ij"), axis=-1)
    return xp.reshape(grid, (-1, len(centres))) if flatten else grid


def cell_centres(ops: Kernels, cells: Array, size: int, start: float, end: float) -> Array:
    """Return the float32 centres of the cells with indices `cells`, on an axis of `size` cells."""
    xp = ops.xp
    # Count from the middle, so that a symmetric range gives symmetric centres.
    half_cells = xp.astype(2 * cells + (1 - size), ops.widest_float(cells))
    return xp.astype((start + end) / 2 + half_cells / size * ((end - start) / 2), xp.float32)


@args_from(make_coord)
def make_cell(
    shape: Sequence[int],
    ranges: Sequence[Sequence[float]] | None = None,
    flatten: bool = True,
    *,
    like: Array | str | None = None,
) -> Array:
    """The size of the cell around each coordinate of `make_coord`.

    Returns:
        An array of the shape that `make_coord` gives.

    >>> make_cell((1, 2)).tolist()
    [[2.0, 1.0], [2.0, 1.0]]
    """
    ops, like = arrays_like(like)
    xp = ops.xp
    axes = checked_axes("make_cell", shape, ranges)
    sizes = [size for size, _, _ in axes]
    cells = (math.prod(sizes),) if flatten else tuple(sizes)
    sides = [
        xp.full(cells, abs(end - start) / size, dtype=xp.float32, device=ops.device(like))
        for size, start, end in axes
    ]
    return xp.stack(sides, axis=-1)


@with_any_sharding
def to_pixel_samples(
    image: Array, flatten: bool = True, *, channel_axis: int | None = -3, spatial_dims: int = 2
) -> tuple[Array, Array]:
    """Convert an image to pixel coordinates and values.

    Args:
        image: An image, or a batch of them.
        flatten: Whether to return one row per pixel.
        channel_axis: The channel axis, or None if there is none.
        spatial_dims: 1 for signals, and 3 for volumes.

    Returns:
        The (H * W, 2) coordinates, which a batch shares, and the (..., H * W, C) values. Without
        `flatten`, they are the (H, W, 2) grid and the unchanged image.

    >>> import numpy as np
    >>> coord, values = to_pixel_samples(np.zeros((8, 3, 4, 5)))
    >>> coord.shape, values.shape
    ((20, 2), (8, 20, 3))
    """
    ops, like = arrays_for(image)
    image = ops.asarray(image, like)
    check_integer("to_pixel_samples: spatial_dims", spatial_dims)
    pixels = channels_last("to_pixel_samples", ops, image, channel_axis, spatial_dims)
    coord = make_coord(pixels.shape[-spatial_dims - 1 : -1], flatten=flatten, like=image)
    return coord, flatten_pixels(ops, pixels, spatial_dims) if flatten else image


def flatten_pixels(ops: Kernels, pixels: Array, dims: int) -> Array:
    """Reshape (..., *spatial, C) to (..., pixels, C)."""
    *outer, channels = pixels.shape
    return ops.xp.reshape(pixels, (*outer[:-dims], math.prod(outer[-dims:]), channels))


@with_any_sharding
def from_pixel_samples(
    values: Array, shape: Sequence[int], *, channel_axis: int | None = -3
) -> Array:
    """The inverse of `to_pixel_samples`.

    Args:
        values: The pixels row by row, of shape (..., H * W, C).
        shape: (H, W), or the spatial shape of a signal or a volume.
        channel_axis: The channel axis of the result, or None to drop a single channel.

    Returns:
        The image.

    >>> import numpy as np
    >>> from_pixel_samples(np.zeros((8, 20, 3)), (4, 5)).shape
    (8, 3, 4, 5)
    """
    ops, like = arrays_for(values)
    values = ops.asarray(values, like)
    sides = checked_sizes("from_pixel_samples", "shape", shape)
    if values.ndim < 2 or values.shape[-2] != math.prod(sides):
        raise ValueError(
            f"from_pixel_samples: for shape {sides}, values must be "
            f"(..., {math.prod(sides)}, C), got {tuple(values.shape)}"
        )
    image = ops.xp.reshape(values, (*values.shape[:-2], *sides, values.shape[-1]))
    if channel_axis is None:
        if values.shape[-1] != 1:
            raise ValueError(
                "from_pixel_samples: channel_axis=None needs values with one channel, got "
                f"{tuple(values.shape)}: pass channel_axis=-3 or -1"
            )
        return image[..., 0]
    if is_channels_last("from_pixel_samples", image.ndim, channel_axis, len(sides)):
        return image
    return ops.xp.moveaxis(image, -1, -len(sides) - 1)


def checked_axes(
    caller: str, shape: Sequence[int], ranges: Sequence[Sequence[float]] | None
) -> list[tuple[int, float, float]]:
    """Validate `shape` and `ranges`, and return the size, start and end of each axis."""
    sizes = checked_sizes(caller, "shape", shape)
    if ranges is None:
        return [(size, -1.0, 1.0) for size in sizes]
    try:
        return [
            (size, float(start), float(end))
            for size, (start, end) in zip(sizes, ranges, strict=True)
        ]
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{caller}: ranges must have one (start, end) of plain numbers for each axis of "
            f"{sizes}, as in {[(0, 1)] * len(sizes)}, got {ranges!r}"
        ) from error
