"""Instance masks as COCO's run-length codes, whose overlaps pycocotools works out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xutils._util import InputError, require
from xutils.backend import Array, in_numpy
from xutils.metrics.detection._matching import places_among_equals

Code = dict[str, Any]

_POLYGONS = "for COCO's polygons, use what COCO.annToRLE makes of them"


def codes_of(masks: Any) -> list[Code]:
    """Compressed codes, from an array of masks, or a list of masks or of codes of either kind."""
    if isinstance(masks, (Mapping, str, bytes)) or not hasattr(masks, "__len__"):
        raise InputError(f"masks must list a mask for each label, got {masks!r:.60}")
    return [_compressed(own) if isinstance(own, Mapping) else _encoded(own) for own in masks]


def areas_of(codes: list[Code]) -> Array:
    """It checks that each code's runs fill its image, for on others pycocotools never returns."""
    ends = np.cumsum([len(code["counts"]) for code in codes], dtype=np.int64)
    digits = np.frombuffer(b"".join([code["counts"] for code in codes]), np.uint8) - np.int64(48)
    # A number has five bits a character, the lowest first. A sixth says that it goes on.
    is_last = digits < 32
    if np.any((digits < 0) | (digits > 63)) or not is_last[ends - 1].all():
        raise _damaged()
    number: Array = np.cumsum(is_last) - is_last
    signed = np.where(is_last, (digits ^ 16) - 16, digits & 31)
    values = np.bincount(number, signed * 32.0 ** places_among_equals(number))
    # From the fourth on, a number is what its run adds to the one two before.
    code_of = np.searchsorted(ends, np.flatnonzero(is_last), side="right")
    place, count = places_among_equals(code_of), np.bincount(code_of)[code_of]
    pixels = values * np.where(place == 0, 1, (count - 1 - place) // 2 + 1)
    if np.any(
        np.bincount(code_of, pixels) != [code["size"][0] * code["size"][1] for code in codes]
    ):
        raise _damaged()
    return np.bincount(code_of, pixels * (place % 2))


def overlaps(detected: list[Code], true: list[Code], is_crowd: Array) -> Array:
    """The IoU of each pair. With a crowd, it is the share of the detection that lies within."""
    return _coco().iou(detected, true, is_crowd.astype(np.uint8))


def _encoded(mask: Any) -> Code:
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


def _compressed(code: Mapping[str, Any]) -> Code:
    if code.get("counts") is None or np.shape(code.get("size", ())) != (2,):
        raise InputError(
            f"a run-length code needs 'counts', and as 'size' [height, width], got {code!r:.60}"
        )
    counts, size = code["counts"], [int(side) for side in code["size"]]
    if len(counts) == 0:
        raise _damaged()
    if isinstance(counts, (str, bytes)):
        return {"size": size, "counts": counts.encode() if isinstance(counts, str) else counts}
    if np.min(counts) < 0:
        raise _damaged()
    return dict(_coco().frPyObjects({"size": size, "counts": counts}, *size))


def _damaged() -> InputError:
    return InputError(
        "a code's runs do not add up to its size, so it is cut short or damaged: encode it again"
    )


def _coco() -> Any:
    return require("pycocotools.mask", "vision")
