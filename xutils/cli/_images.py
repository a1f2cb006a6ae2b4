"""Image files, with all the bits that they store."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xutils._engine import Metric
from xutils._util import require
from xutils.cli._folders import FolderJob, Signal

# Pillow opens more, but of those it may keep only 8 bits, and says nothing.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
_BITS_PER_SAMPLE, _ORIENTATION, _PLANAR_CONFIGURATION = 258, 274, 284  # TIFF's and EXIF's tags
_RANGES = {"uint8": 255, "uint16": 65535}

Pixels = np.ndarray[Any, Any]


class ImageJob(FolderJob):
    medium = "images"
    metric_names = ("psnr", "ssim", "ms_ssim", "mae", "mse", "rmse")
    fixed_options = ("channel_axis", "spatial_dims")
    suffixes = (
        *(".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff"),
        *(".bmp", ".webp", ".gif", ".ppm", ".pgm", ".pnm"),
    )

    def read(self, path: str) -> Signal:
        pixels, orientation = _decoded(path)
        height, width, channels = pixels.shape
        form = {
            f"{width} x {height} pixels": "crop or resize one",
            "grey pixels" if channels == 1 else "colour": "convert one",
            f"{pixels.dtype} values": "save both with the same depth",
            # Programs differ on whether they turn an image before a model sees it.
            f"the EXIF orientation {orientation}": "save both upright, without that tag",
        }
        options = (("data_range", _RANGES.get(pixels.dtype.name)), ("channel_axis", -3))
        return Signal(np.ascontiguousarray(np.moveaxis(pixels, -1, 0)), form, options)

    def check(self, path: str, target: Signal, metrics: Mapping[str, Metric]) -> None:
        pixels = target.values
        for name, metric in metrics.items():
            if not hasattr(metric, "data_range"):
                first_path, dtype = self._first_target
                if pixels.dtype != dtype:
                    raise ValueError(
                        f"{path} has {pixels.dtype} values and {first_path} {dtype}, so {name} "
                        "would be a mean of different units: score each depth by itself"
                    )
            elif pixels.dtype.kind == "u" and pixels.max() > np.max(metric.data_range or np.inf):
                raise ValueError(
                    f"{path} has values up to {pixels.max()}, beyond the data_range of {name}: "
                    "state that in the file's own units, or leave it out"
                )

    @functools.cached_property
    def _first_target(self) -> tuple[str, np.dtype[Any]]:
        path = next(iter(self.files.values()))[-1]
        return path, self.signal_of(path).values.dtype


def _decoded(path: str) -> tuple[Pixels, int]:
    """The pixels, as (H, W, 1) or (H, W, 3), and their orientation."""
    pillow = require("PIL.Image", "cli")
    try:
        image = pillow.open(path, formats=_FORMATS)
    except pillow.UnidentifiedImageError:
        raise ValueError(
            f"it is damaged, or none of {', '.join(_FORMATS)}, or a TIFF of floats that are not "
            "grey float32"
        ) from None
    with image:
        # The further frames of a camera's JPEG are previews and depth maps.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ValueError("it has several frames: save each as a file")
        pixels = _deep_colour(image, path) if _has_deep_colour(image) else _pixels_of(image)
        orientation = image.getexif().get(_ORIENTATION) or 1
    return _without_alpha(np.atleast_3d(pixels)), orientation


def _pixels_of(image: Any) -> Pixels:
    if image.format == "PPM" and image.mode != "1":
        codec, *_, arguments = image.tile[0]
        if codec != "raw" and arguments[-1] != (65535 if image.mode == "I" else 255):
            raise ValueError(f"Pillow would rescale its values up to {arguments[-1]}: use PNG")
    if image.mode in ("1", "P", "PA"):
        is_grey = image.mode == "1" or len(set(map(tuple, _palette(image).T))) == 1
        image = image.convert("LA" if is_grey else "RGBA")
    if image.mode not in ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16L", "I;16B", "F"):
        raise ValueError(f"its colours are {image.mode}: convert it to RGB")
    pixels = np.asarray(image)
    is_16_bit = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    return pixels.astype(np.uint16) if is_16_bit else pixels


def _palette(image: Any) -> Pixels:
    return np.reshape(image.getpalette("RGB"), (-1, 3))


def _has_deep_colour(image: Any) -> bool:
    """Whether it has several channels of 16 bits, of which Pillow drops the low 8."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return bool(max(image.tag_v2[_BITS_PER_SAMPLE]) > 8)
    return bool(image.format == "PNG" and image.tile[0].args.endswith(";16B"))


def _deep_colour(image: Any, path: str) -> Pixels:
    codecs, content = require("imagecodecs", "cli"), Path(path).read_bytes()
    if image.format == "PNG":
        return np.asarray(codecs.png_decode(content))
    pixels, is_planar = codecs.tiff_decode(content), image.tag_v2.get(_PLANAR_CONFIGURATION) == 2
    return np.moveaxis(pixels, 0, -1) if is_planar else np.asarray(pixels)


def _without_alpha(pixels: Pixels) -> Pixels:
    if pixels.shape[-1] in (1, 3):
        return pixels
    if pixels[..., -1].min() < _RANGES[pixels.dtype.name]:
        raise ValueError("it has transparent pixels: put it on the background that you mean")
    return pixels[..., :-1]
