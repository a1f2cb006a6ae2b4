"""The research helpers that wrap `xutils.coords`."""

from collections.abc import Sequence

from xutils import coords
from xutils.backend import Array, imported_backends


def make_coord(
    shape: Sequence[int],
    ranges: Sequence[Sequence[float]] | None = None,
    flatten: bool = True,
    *,
    like: Array | str | None = None,
) -> Array:
    """The cell centres of a grid.

    This rounds once, where the original helper rounds at each step. The results can differ by one
    float32 rounding (1.2e-7), and at some sizes by 1.8e-7.

    Args:
        shape: The number of cells along each axis.
        ranges: A (start, end) for each axis, -1 to 1 by default.
        flatten: Whether to return one row per cell.
        like: A backend's name or an array. By default torch if imported, else JAX, else NumPy.

    Returns:
        The coordinates.
    """
    if like is None:
        numpy, *frameworks = imported_backends()
        like = next(iter(frameworks), numpy).name
    return coords.make_coord(shape, ranges, flatten, like=like)


def to_pixel_samples(img: Array, flatten: bool = True) -> tuple[Array, Array]:
    """Convert an image to pixel coordinates and values.

    Unlike the original helper, this accepts any number of channels and any strides. The coordinates
    are on the image's device.

    Args:
        img: An image of shape (C, H, W).
        flatten: Whether to return one row per pixel.

    Returns:
        The coordinates, and the (H * W, C) values.
    """
    return coords.to_pixel_samples(img, flatten, channel_axis=max(img.ndim - 3, 0))
