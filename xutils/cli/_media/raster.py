"""A decoded image, and the checks that all image formats share."""

from typing import Any, NamedTuple

import numpy as np

MAX_PIXELS = 250_000_000
_MAX_VALUES = 1_000_000_000  # pixels times bands

Pixels = np.ndarray[Any, Any]


class Raster(NamedTuple):
    pixels: Pixels
    """The pixels, of shape (H, W, bands), without an alpha band."""
    white: int | None
    """The pixel value of white, or None if the bit depth does not define it."""
    orientation: int


def checked_size(width: int, height: int, bands: int) -> int:
    """Check the dimensions from a file's header against the limits, and return their product."""
    if width * height > MAX_PIXELS:
        raise pixel_limit_error(f"{width:,} x {height:,}")
    if width * height * bands > _MAX_VALUES:
        raise ValueError(
            f"it has {bands:,} bands of {width:,} x {height:,} pixels, and the limit is "
            f"{_MAX_VALUES:,} values: cut it into tiles"
        )
    return width * height * bands


def pixel_limit_error(count: str) -> ValueError:
    return ValueError(f"it has {count} pixels, and the limit is {MAX_PIXELS:,}: cut it into tiles")


def check_opaque(alpha: Pixels, opaque: float, other_cure: str = "") -> None:
    if alpha.min() < opaque:
        raise ValueError(f"it has transparent pixels: flatten it onto a background{other_cure}")
