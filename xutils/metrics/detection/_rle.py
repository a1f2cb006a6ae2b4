"""Instance masks in COCO's run-length encoding (RLE), whose IoU pycocotools computes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from xutils._util import InputError, require
from xutils.backend import Array, in_numpy
from xutils.metrics.detection._matching import index_in_group

RLE = dict[str, Any]

_POLYGONS = "for COCO's polygons, convert them with COCO.annToRLE"


def to_rles(masks: Any) -> list[RLE]:
    """Convert masks to compressed RLEs. Each mask is an array, or a compressed or plain RLE."""
    if isinstance(masks, (Mapping, str, bytes)) or not hasattr(masks, "__len__"):
        raise InputError(f"masks must list a mask for each label, got {masks!r:.60}")
    return [_compressed(m) if isinstance(m, Mapping) else _encoded(m) for m in masks]


def areas_of(rles: list[RLE]) -> Array:
    """Each mask's number of pixels.

    This also checks that each RLE's runs fill its image. pycocotools hangs if they do not.
    """
    ends = np.cumsum([len(rle["counts"]) for rle in rles], dtype=np.int64)
    digits = np.frombuffer(b"".join([rle["counts"] for rle in rles]), np.uint8) - np.int64(48)
    # Each character holds five bits of a number, lowest first. The sixth bit means "continued".
    is_last = digits < 32
    if np.any((digits < 0) | (digits > 63)) or not is_last[ends - 1].all():
        raise _damaged()
    number: Array = np.cumsum(is_last) - is_last
    signed = np.where(is_last, (digits ^ 16) - 16, digits & 31)
    values = np.bincount(number, signed * 32.0 ** index_in_group(number))
    # From the fourth run on, a number is the difference from the run two places earlier.
    rle_index = np.searchsorted(ends, np.flatnonzero(is_last), side="right")
    position, count = index_in_group(rle_index), np.bincount(rle_index)[rle_index]
    pixels = values * np.where(position == 0, 1, (count - 1 - position) // 2 + 1)
    if np.any(np.bincount(rle_index, pixels) != [math.prod(rle["size"]) for rle in rles]):
        raise _damaged()
    return np.bincount(rle_index, pixels * (position % 2))


def overlaps(detected: list[RLE], true: list[RLE], is_crowd: Array) -> Array:
    """The IoU of each pair. Against a crowd, the divisor is the detection's area instead."""
    return _coco().iou(detected, true, is_crowd.astype(np.uint8))


def _encoded(mask: Any) -> RLE:
    is_listed = isinstance(mask, (list, tuple))
    if is_listed and any(np.shape(row) != np.shape(mask[0]) for row in mask):
        raise InputError(f"a mask's rows differ in length: {_POLYGONS}")
    mask = in_numpy(mask)
    mask = mask[0] if mask.ndim == 3 and len(mask) == 1 else mask  # as Mask R-CNN gives it
    if mask.ndim != 2 or mask.size == 0:
        raise InputError(f"masks must have shape (N, H, W), but one has shape {mask.shape}")
    if mask.dtype != bool and not np.all((mask == 0) | (mask == 1)):
        raise InputError(f"masks must hold only 0 and 1: pass masks > 0.5, or {_POLYGONS}")
    return dict(_coco().encode(np.asfortranarray(mask, np.uint8)))


def _compressed(rle: Mapping[str, Any]) -> RLE:
    if rle.get("counts") is None or np.shape(rle.get("size", ())) != (2,):
        raise InputError(f"an RLE needs 'counts' and a 'size' of [height, width], got {rle!r:.60}")
    counts, size = rle["counts"], [int(side) for side in rle["size"]]
    if len(counts) == 0:
        raise _damaged()
    if isinstance(counts, (str, bytes)):
        return {"size": size, "counts": counts.encode() if isinstance(counts, str) else counts}
    if np.min(counts) < 0:
        raise _damaged()
    return dict(_coco().frPyObjects({"size": size, "counts": counts}, *size))


def _damaged() -> InputError:
    return InputError(
        "an RLE's runs do not add up to its size, so it is cut short or damaged: encode it again"
    )


def _coco() -> Any:
    return require("pycocotools.mask", "vision")
