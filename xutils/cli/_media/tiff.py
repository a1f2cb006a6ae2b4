"""Decoding TIFF files: tifffile returns the raw samples, and this module applies the tags."""

import itertools
import logging
import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

import numpy as np

from xutils._util import require
from xutils.cli._media.memory import Reserve
from xutils.cli._media.raster import Pixels, Raster, check_opaque, checked_size

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF's

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_JPEG = (6, 7)  # values of the tag Compression
_ALPHA = (1, 2)  # values of the tag ExtraSamples
_MAX_DIRECTORIES = 100  # far more than one image has with its pyramid, masks and thumbnail
# For these formats, tifffile would open other files that the metadata names.
_THIS_FILE_ONLY = {"is_ome": False, "is_mmstack": False, "is_ndtiff": False}

_logged_errors: ContextVar[list[str]] = ContextVar("logged_errors")


def read_tiff(file: IO[bytes], reserve: Reserve) -> Raster:
    tifffile = require("tifffile", "cli")
    with _raising_logged_errors():
        tiff = tifffile.TiffFile(file, **_THIS_FILE_ONLY)
        pages = _directories(tiff)
    page = _only_frame(tiff, pages)
    _check_supported(page)
    reserve(checked_size(page.imagewidth, page.imagelength, page.samplesperpixel))
    pixels, white = _samples_of(page), _white_of(page)
    for mask in pages:
        if mask.is_mask and mask.shape == pixels.shape[:2]:
            check_opaque(_samples_of(mask), 1)
    _refuse_nodata(pixels, page)
    pixels = _without_alpha(pixels, page, white)
    if page.photometric == _PALETTE:
        pixels = _colours_of(pixels[..., 0], page.colormap)
        white = np.iinfo(pixels.dtype).max
    elif white:
        if _is_inverted(page):
            pixels[..., 0] = white - pixels[..., 0]
        if white in (1, 3, 15):  # widen 1, 2 and 4 bits to 8, as for PNG and BMP
            pixels, white = pixels * np.uint8(255 // white), 255
    return Raster(pixels, white, int(page.tags.valueof("Orientation") or 1))


@contextmanager
def _capture_errors() -> Iterator[list[str]]:
    """Collect the errors that tifffile logs in this thread, and keep its log off the terminal."""
    logging.getLogger("tifffile").addFilter(_collect)
    errors: list[str] = []
    token = _logged_errors.set(errors)
    try:
        yield errors
    finally:
        _logged_errors.reset(token)


def _collect(record: logging.LogRecord) -> bool:
    errors = _logged_errors.get(None)
    if errors is not None and record.levelno >= logging.ERROR:
        errors.append(record.getMessage())
    return errors is None


@contextmanager
def _raising_logged_errors() -> Iterator[None]:
    """Raise the errors that tifffile only logs, such as a broken tag or directory that it skips."""
    with _capture_errors() as errors:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            errors.append(str(error))
    if errors:
        raise ValueError(f"it is damaged, or a TIFF that tifffile cannot decode ({errors[0]})")


def _directories(tiff: Any) -> list[Any]:
    nested = (sub for page in tiff.pages for sub in (page.aspage(), *(page.aspage().pages or ())))
    pages = list(itertools.islice(nested, _MAX_DIRECTORIES + 1))
    if not pages:
        raise ValueError("no image")
    return pages


def _only_frame(tiff: Any, pages: list[Any]) -> Any:
    """Return the directory of the only image, ignoring thumbnails, masks and pyramid levels."""
    first, *others = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
    if (
        len(pages) > _MAX_DIRECTORIES
        or not all(_is_pyramid_level(page, first) for page in others)
        or first.imagedepth > 1
        or _has_frames_without_directories(tiff, first)
    ):
        raise ValueError("it has several frames: save each as a file, or as a band of one image")
    return first


def _is_pyramid_level(page: Any, image: Any) -> bool:
    """Some writers of pyramids do not mark the smaller levels as reduced."""
    return bool((page.is_tiled or page.is_subifd) and page.imagewidth < image.imagewidth)


def _has_frames_without_directories(tiff: Any, page: Any) -> bool:
    """ImageJ and MetaMorph may store a whole stack under one directory."""
    with _capture_errors():  # a frame that was split from a stack may keep the stack's description
        return any(series.size > page.size for series in tiff.series)


def _check_supported(page: Any) -> None:
    if page.dtype is None or page.dtype.kind == "c":
        kind = "of an unknown type" if page.dtype is None else "complex"
        raise ValueError(f"its samples are {kind}: save integers or floats")
    # tifffile's JPEG decoder turns YCbCr into RGB, if a pixel has just those three samples.
    becomes_rgb = page.compression in _JPEG and page.shaped[-1] == 3
    known = (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, *[_YCBCR] * becomes_rgb)
    if page.photometric not in known:
        name = getattr(page.photometric, "name", page.photometric)
        raise ValueError(
            f"its colours are {str(name).replace('SEPARATED', 'CMYK')}: convert it to RGB"
        )
    if _is_inverted(page) and not _white_of(page):
        raise ValueError(
            f"it stores white as zero, but {page.dtype} has no value for black: save it with "
            "black as zero"
        )


def _is_inverted(page: Any) -> bool:
    """tifffile reports white-is-zero also for a file that lacks the tag."""
    return page.photometric == _WHITE_IS_ZERO and "PhotometricInterpretation" in page.tags


def _white_of(page: Any) -> int | None:
    """Return the value of white, or None for signed, 32-bit and float samples (measurements)."""
    bits = page.bitspersample
    if isinstance(bits, tuple):  # tifffile widens RGB of 5, 6 and 5 bits to 8
        bits = 8 * page.dtype.itemsize
    return 2**bits - 1 if page.dtype.kind in "bu" and bits < 32 else None


def _samples_of(page: Any) -> Pixels:
    """Decode to shape (H, W, samples), whether the samples are interleaved or stored in planes."""
    if page.is_tiled:  # a tile is decoded whole, however small the image is
        checked_size(page.tilewidth, page.tilelength * page.tiledepth, page.shaped[-1])
    with _raising_logged_errors():
        if _lacks_data(page):
            raise ValueError("it is cut short")
        samples = page.asarray(squeeze=False, maxworkers=1)
    planes, _, height, width, interleaved = page.shaped
    samples = np.moveaxis(samples, 0, -1).reshape(height, width, planes * interleaved)
    return samples.astype(np.uint8) if samples.dtype == bool else np.asarray(samples)


def _lacks_data(page: Any) -> bool:
    """Whether strips or tiles are missing. The decoder would fill them with zeros or grey."""
    if page.is_contiguous:  # tifffile then reads by the image's size, and checks that itself
        return False
    ends = list(map(operator.add, page.dataoffsets, page.databytecounts))
    return len(ends) < math.prod(page.chunked) or max(ends) > page.parent.filehandle.size


def _refuse_nodata(pixels: Pixels, page: Any) -> None:
    """Reject pixels with GDAL's no-data value, which would be scored as real measurements."""
    if "GDAL_NODATA" in page.tags and (pixels == page.nodata).all(axis=-1).any():
        raise ValueError(
            f"it has pixels with no data, marked by {page.nodata}: crop them away, or score it in "
            "Python with a mask"
        )


def _without_alpha(pixels: Pixels, page: Any, white: int | None) -> Pixels:
    """Check and remove the bands that the ExtraSamples tag marks as alpha."""
    first_extra = pixels.shape[-1] - len(page.extrasamples)
    alphas = [band for band, kind in enumerate(page.extrasamples, first_extra) if kind in _ALPHA]
    if not alphas:
        return pixels
    opaque = 1 if pixels.dtype.kind == "f" else white or np.iinfo(pixels.dtype).max
    cure = ", or if its alpha band holds data, save that with ExtraSamples unspecified"
    check_opaque(pixels[..., alphas], opaque, cure)
    return np.delete(pixels, alphas, axis=-1)


def _colours_of(indices: Pixels, colormap: Pixels | None) -> Pixels:
    """Look up the palette. It has 16 bits, and writers scale 8-bit colours by 257, 256 or 1."""
    if colormap is None:
        raise ValueError("it is damaged: its palette is missing")
    colours = colormap.T
    if colours.max() < 256:
        colours = colours.astype(np.uint8)
    elif not (colours % 257).any() or not (colours % 256).any():
        colours = (colours >> 8).astype(np.uint8)
    is_grey = (colours == colours[:, :1]).all()
    return np.asarray((colours[:, :1] if is_grey else colours)[indices])
