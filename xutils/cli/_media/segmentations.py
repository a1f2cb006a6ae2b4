"""Converting COCO segmentations to run-length encodings.

pycocotools checks neither its input nor its allocations, and crashes if either is bad, so this
module validates everything first.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xutils._util import require

_MAX_PIXELS = 500_000_000  # pycocotools has room for runs below 2**29
_MAX_VERTICES = 100_000
_MAX_OUTLINE = _MAX_COORDINATE = 1_000_000  # in pixels
# The bytes that pycocotools allocates per outline pixel to draw, and per image pixel to merge.
_BYTES_TO_DRAW, _BYTES_TO_MERGE = 100, 4


def run_length_code(segmentation: Any, image: Mapping[str, Any]) -> Any:
    """Return the run-length encoding of a segmentation, converting polygons with pycocotools."""
    if isinstance(segmentation, dict):
        _check_code(segmentation)
        return segmentation
    # Drop polygons of fewer than three points. They have no area, and pycocotools would read a
    # first polygon of four numbers as a box.
    polygons = [polygon for polygon in segmentation if len(polygon) >= 6]
    if not polygons:
        raise ValueError("an object has no polygon: use box_ap")
    height, width = _checked_size([image["height"], image["width"]])
    needed = _BYTES_TO_DRAW * _checked_outline(polygons)
    needed += _BYTES_TO_MERGE * height * width if len(polygons) > 1 else 0
    masks = require("pycocotools.mask", "vision")
    np.empty(needed, np.uint8)  # NumPy raises a MemoryError where pycocotools would crash
    return masks.merge(masks.frPyObjects(polygons, height, width))


def _check_code(code: Mapping[str, Any]) -> None:
    height, width = _checked_size(code["size"])
    runs = code["counts"]
    if not isinstance(runs, str) and sum(runs) != height * width:
        raise ValueError(f"a mask's runs do not add up to {height} x {width}: encode it again")


def _checked_size(size: Any) -> tuple[int, int]:
    sides = np.array(size, np.float64).ravel().tolist()
    if len(sides) != 2 or not all(side >= 1 and side.is_integer() for side in sides):
        raise ValueError(f"a height and a width must be positive whole numbers, got {size!r:.60}")
    height, width = map(int, sides)
    if height * width > _MAX_PIXELS:
        raise ValueError(
            f"a mask has {width:g} x {height:g} pixels, and the limit is {_MAX_PIXELS:,}: cut "
            "the image into tiles"
        )
    return height, width


def _checked_outline(polygons: list[Any]) -> int:
    """Validate an object's polygons, and return the length of their outline in pixels."""
    if (count := sum(len(polygon) // 2 for polygon in polygons)) > _MAX_VERTICES:
        raise ValueError(
            f"an object has {count:,} vertices, and the limit is {_MAX_VERTICES:,}: give its mask "
            "as a run-length code"
        )
    outline = 0.0
    for polygon in polygons:
        numbers = np.array(polygon, np.float64)
        if numbers.ndim != 1:
            raise ValueError(f"a polygon must be a flat list of x, y, x, y, got {polygon!r:.60}")
        if not (is_near := np.abs(numbers) <= _MAX_COORDINATE).all():
            raise ValueError(
                f"a polygon has the coordinate {polygon[is_near.argmin()]}, and the limit is "
                f"{_MAX_COORDINATE:,} pixels from the origin: fix what wrote it"
            )
        vertices = numbers[: len(numbers) // 2 * 2].reshape(-1, 2)
        edges = vertices - np.concatenate([vertices[1:], vertices[:1]])
        outline += np.abs(edges).max(axis=1).sum()
    if outline > _MAX_OUTLINE:
        raise ValueError(
            f"an object's outline is {outline:,.0f} pixels long, and the limit is "
            f"{_MAX_OUTLINE:,}: give its mask as a run-length code"
        )
    return int(outline) + count
