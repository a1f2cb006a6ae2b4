"""Scoring folders of images, with checks of their size, bit depth and value range."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from xutils._engine import Metric, parse_metric_name
from xutils.cli._media.folders import FolderJob, Signal
from xutils.cli._media.image_files import configure_decoders, read_image
from xutils.cli._media.image_flags import ImageFlags
from xutils.cli._media.memory import Reserve
from xutils.cli._media.raster import Pixels
from xutils.metrics import luma

# Bounds on float pixels, in multiples of a scalar data_range. They leave room for noise, and for
# pixels in [-1, 1] with data_range=2.
_MIN_PIXEL, _MAX_PIXEL = -0.55, 2.0
_OF_RGB = ("lpips", "dists")  # these read a grey image as three equal channels
_GROWTH_IN_A_NETWORK = 40  # an image's features take this many times its size in float64


class ImageJob(FolderJob):
    medium = "images"
    metric_names = ("psnr", "ssim", "ms_ssim", *_OF_RGB, "mae", "mse", "rmse")
    fixed_options = ("channel_axis", "spatial_dims")
    takes_image_flags = True
    extensions = (
        *(".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff"),
        *(".bmp", ".webp", ".gif", ".ppm", ".pgm", ".pnm"),
    )

    def prepare(self) -> None:
        self._flags = ImageFlags(self.request, self.specs)
        self._of_rgb = {n for n, spec in self.specs.items() if parse_metric_name(spec) in _OF_RGB}
        super().prepare()
        configure_decoders()

    def create(self, spec: str, **options: Any) -> Metric:
        return super().create(spec, **options, **self._flags.options_for(spec))

    def footnotes(self) -> list[str]:
        return self._flags.footnotes()

    def read(self, path: str, reserve: Reserve) -> Signal:
        growth = _GROWTH_IN_A_NETWORK if self._of_rgb else 1
        pixels, white, orientation = read_image(path, lambda values: reserve(growth * values))
        height, width, bands = pixels.shape
        properties = {
            f"{width} x {height} pixels": "crop or resize one of the images",
            _bands(bands): "convert one of the images, or for a grey target give every -m luma",
            f"{_depth(pixels.dtype, white)} values": "save both with the same depth",
            # Some programs apply the EXIF rotation before a model sees the image, and some do not.
            f"the EXIF orientation {orientation}": "save both upright, without that tag",
        }
        options = (("data_range", white), ("channel_axis", -3))
        return Signal(np.ascontiguousarray(np.moveaxis(pixels, -1, 0)), properties, options)

    def check(self, path: str, target: Signal, metrics: Mapping[str, Metric]) -> None:
        for name, metric in metrics.items():
            if not hasattr(metric, "data_range"):
                first_path, depth = self._first_target
                if _depth_of(target) != depth:
                    raise ValueError(
                        f"{path} has {_depth_of(target)} values and {first_path} {depth}, so "
                        f"{name} would average different units: score each depth separately"
                    )
            elif metric.data_range is not None:
                _check_range(path, target.values, name, metric.data_range)

    def target_for(self, pred: Signal, target: Signal, metrics: Mapping[str, Metric]) -> Signal:
        """Expand a grey target to match a colour prediction, if every metric is of luma or RGB.

        The Y channel runs from 16 to 235, so the grey values must go through the same conversion as
        the prediction.
        """
        bands, height, width = target.values.shape
        is_grey_and_colour = bands == 1 and pred.values.shape == (3, height, width)
        others = [metric for name, metric in metrics.items() if name not in self._of_rgb]
        if not (is_grey_and_colour and all(getattr(m, "luma", False) for m in others)):
            return target
        first: Any = next(iter(metrics.values()))
        if _depth_of(pred) == _depth_of(target):
            _refuse_y_plane(pred.values, target.values, first.data_range)
        changed = {_bands(3) if k == _bands(1) else k: v for k, v in target.properties.items()}
        return target._replace(values=np.repeat(target.values, 3, axis=0), properties=changed)

    @functools.cached_property
    def _first_target(self) -> tuple[str, str]:
        path = next(iter(self.files.values()))[-1]
        return path, _depth_of(self.load(path))


def _bands(count: int) -> str:
    return {1: "grey pixels", 3: "colour"}.get(count, f"{count} bands")


def _depth(dtype: np.dtype[Any], white: int | None) -> str:
    """Name the bit depth. All float dtypes share one name, because their values share a scale."""
    if dtype.kind == "f":
        return "float"
    return f"uint{white.bit_length()}" if white else dtype.name


def _depth_of(image: Signal) -> str:
    return _depth(image.values.dtype, dict(image.options)["data_range"])


def _check_range(path: str, pixels: Pixels, name: str, data_range: Any) -> None:
    """Check every pixel against `data_range`. For speed, the metrics check only a few pixels."""
    if pixels.dtype.kind == "u":
        if pixels.max() > np.max(data_range):
            raise ValueError(
                f"{path} has values up to {pixels.max()}, beyond the data_range of {name}: give "
                "data_range in the file's units, or leave it out"
            )
    elif np.ndim(data_range) == 0:  # an explicit (black, white) pair is trusted
        least, most = float(pixels.min()), float(pixels.max())
        if least < _MIN_PIXEL * data_range or most > _MAX_PIXEL * data_range:
            raise ValueError(
                f"{path} has values from {least:g} to {most:g}, far outside data_range="
                f"{data_range} of {name}: state black and white, as in data_range=(-1, 1) or "
                "data_range=(0, 255)"
            )


def _refuse_y_plane(pred: Pixels, grey: Pixels, data_range: Any) -> None:
    """Raise if the grey target is the Y of a colour original, which would be converted twice."""
    if data_range is None:  # the metric will raise its own error
        return
    black, white = data_range if np.ndim(data_range) else (0, data_range)
    level = (white - black) / 255
    if grey.min() < black + 15 * level or grey.max() > black + 236 * level:
        return
    output, converted = (
        luma(image, data_range=(black, white)) for image in (pred, np.repeat(grey, 3, axis=0))
    )
    if np.mean((output - grey) ** 2) < np.mean((output - converted) ** 2):
        raise ValueError(
            "the grey target seems to be the Y channel of a colour image: give the colour "
            "original, or if the original is grey, save it as RGB"
        )
