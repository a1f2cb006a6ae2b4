"""A decoded image, and the rules that hold for it in every format."""

from typing import Any, NamedTuple

import numpy as np

MOST_PIXELS = 250_000_000
_MOST_VALUES = 1_000_000_000  # pixels times bands

Pixels = np.ndarray[Any, Any]


class Raster(NamedTuple):
    pixels: Pixels
    """(H, W, bands), without alpha."""
    white: int | None
    """The value of white, if the file's depth gives one."""
    orientation: int


def checked_size(width: int, height: int, bands: int) -> int:
    """The number of values, from a header."""
    if width * height > MOST_PIXELS:
        raise too_many_pixels(f"{width:,} x {height:,}")
    if width * height * bands > _MOST_VALUES:
        raise ValueError(
            f"it has {bands:,} bands of {width:,} x {height:,} pixels, and the limit is "
            f"{_MOST_VALUES:,} values: cut it into tiles"
        )
    return width * height * bands


def too_many_pixels(count: str) -> ValueError:
    return ValueError(f"it has {count} pixels, and the limit is {MOST_PIXELS:,}: cut it into tiles")


def check_opaque(alpha: Pixels, opaque: float, other_cure: str = "") -> None:
    if alpha.min() < opaque:
        raise ValueError(
            f"it has transparent pixels: put it on the background that you mean{other_cure}"
        )
