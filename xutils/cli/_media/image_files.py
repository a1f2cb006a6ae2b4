"""Decoding image files at their full bit depth."""

import io
import logging
import warnings
from pathlib import Path
from typing import IO, Any

import numpy as np

from xutils._util import require
from xutils.cli._media.memory import Reserve
from xutils.cli._media.raster import (
    MAX_PIXELS,
    Pixels,
    Raster,
    check_opaque,
    checked_size,
    pixel_limit_error,
)
from xutils.cli._media.tiff import TIFF_SIGNATURES, read_tiff

# Pillow opens other formats too, but may silently reduce those to 8 bits.
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "GIF", "PPM")
_ORIENTATION = 274  # EXIF's tag


def configure_decoders() -> None:
    """Set Pillow's pixel limit, and silence the decoders' warnings about readable files."""
    pillow = require("PIL.Image", "cli")
    vars(pillow)["MAX_IMAGE_PIXELS"] = MAX_PIXELS // 2  # Pillow raises at twice this number
    warnings.simplefilter("ignore", pillow.DecompressionBombWarning)
    logging.getLogger("imagecodecs").setLevel(logging.ERROR)


def read_image(path: str, reserve: Reserve) -> Raster:
    with Path(path).open("rb") as opened:
        file: IO[bytes] = opened if opened.seekable() else io.BytesIO(opened.read())
        is_tiff = file.read(4) in TIFF_SIGNATURES
        file.seek(0)
        return read_tiff(file, reserve) if is_tiff else _read_with_pillow(file, reserve)


def _read_with_pillow(file: IO[bytes], reserve: Reserve) -> Raster:
    pillow = require("PIL.Image", "cli")
    try:
        image = pillow.open(file, formats=_FORMATS)
    except pillow.UnidentifiedImageError:
        raise ValueError(
            f"it is damaged, or its format is none of {', '.join(_FORMATS)}, TIFF"
        ) from None
    except pillow.DecompressionBombError:
        raise pixel_limit_error("too many") from None
    except OSError as error:  # the WebP decoder reports both causes with the same message
        raise ValueError(f"it is damaged, or too large for the memory ({error})") from None
    with image:
        # In a camera's JPEG (MPO), the extra frames are only previews and depth maps.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ValueError("it has several frames: save each as a file")
        reserve(checked_size(image.width, image.height, len(image.getbands())))
        if _needs_libpng(image):
            file.seek(0)
            pixels = require("imagecodecs", "cli").png_decode(file.read())
        else:
            pixels = _pixels_of(image)
        orientation = image.getexif().get(_ORIENTATION) or 1
    pixels = np.atleast_3d(pixels)
    if pixels.dtype.kind == "f":  # a grey PFM, which Pillow reads as a kind of PPM
        return Raster(pixels, None, orientation)
    white = np.iinfo(pixels.dtype).max
    if pixels.shape[-1] in (2, 4):
        check_opaque(pixels[..., -1], white)
        pixels = pixels[..., :-1]
    return Raster(pixels, white, orientation)


def _needs_libpng(image: Any) -> bool:
    """Pillow drops the low 8 bits of 16-bit colour, and does not make a colour key into alpha."""
    if image.format != "PNG" or image.mode == "P":
        return False
    has_deep_colour = image.mode in ("RGB", "RGBA") and image.tile[0].args.endswith(";16B")
    return has_deep_colour or "transparency" in image.info


def _pixels_of(image: Any) -> Pixels:
    if image.format == "PPM" and image.mode != "1":
        codec, *_, arguments = image.tile[0]
        if codec != "raw" and arguments[-1] != (65535 if image.mode == "I" else 255):
            raise ValueError(f"Pillow would rescale its values up to {arguments[-1]}: use PNG")
    if image.mode in ("1", "P", "PA") or "transparency" in image.info:
        is_grey = image.mode in ("1", "L") or _has_grey_palette(image)
        image = image.convert("LA" if is_grey else "RGBA")
    if image.mode not in ("L", "LA", "RGB", "RGBA", "I", "I;16", "F"):
        raise ValueError(f"its colours are {image.mode}: convert it to RGB")
    pixels = np.asarray(image)
    return pixels.astype(np.uint16) if image.mode.startswith("I") else pixels


def _has_grey_palette(image: Any) -> bool:
    colours = np.reshape(image.getpalette("RGB"), (-1, 3))
    return bool((colours == colours[:, :1]).all())
