"""Image quality: PSNR, SSIM and MS-SSIM."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xutils._engine import Batch, SampleMean, as_arrays, built_in, metric_function, shared
from xutils._util import InputError, Unstated, args_from, value_of
from xutils.backend import Array, Kernels, warn
from xutils.metrics._pixels import CHANNELS_FIRST, Luma, PixelOptions

_BELL = [math.exp(-0.5 * (offset / 1.5) ** 2) for offset in range(-5, 6)]
_WINDOW = tuple(height / sum(_BELL) for height in _BELL)
_SCALE_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


@metric_function
def psnr(
    pred: Array,
    target: Array,
    *,
    data_range: float | None = None,
    channel_axis: int | None = CHANNELS_FIRST,
    luma: Luma = False,
    crop: int = 0,
    quantize: bool = False,
    spatial_dims: int = 2,
) -> Array:
    """The peak signal-to-noise ratio.

    Args:
        pred: The images to score.
        target: The originals.
        data_range: The span of the values, such as 1.0. It is required, except for uint8.
        channel_axis: Where the channels are, or None for images without.
        luma: Whether to score BT.601 Y alone; "rounded" rounds that to 8 bits.
        crop: The pixels to drop at each border.
        quantize: Whether to clamp and round the inputs to 8 bits.
        spatial_dims: 1 for pixel samples `(..., Q, C)`, and 3 for volumes `(..., C, D, H, W)`.

    Returns:
        Each image's ratio in dB; infinite for equal images.

    >>> import numpy as np
    >>> psnr(np.zeros((2, 3, 8, 8)), np.full((2, 3, 8, 8), 0.1), data_range=1.0).round(6).tolist()
    [20.0, 20.0]
    """
    return _of_images(
        _psnr, pred, target, data_range, channel_axis, luma, crop, quantize, spatial_dims
    )


def _of_images(
    score: Callable[..., Array],
    pred: Array,
    target: Array,
    data_range: float | None,
    channel_axis: int | None,
    *others: Any,
) -> Array:
    _, (pred, target) = as_arrays(pred=pred, target=target)
    options = PixelOptions(data_range, value_of(channel_axis), *others)
    values = score(options, pred, target)
    if isinstance(channel_axis, Unstated) and (doubt := options.doubt(pred, target)):
        warn(doubt)
    return values


def _psnr(options: PixelOptions, pred: Array, target: Array) -> Array:
    ops, (pred, target), axis, data_range = options.prepare(pred, target)
    xp, axes = ops.xp, options.spatial_dims + (axis is not None)
    error, size = ops.squared_distance(pred, target, axes), math.prod(pred.shape[-axes:])
    with ops.quiet():
        return -10 * xp.log10(error / (size * float(data_range) ** 2))


@args_from(psnr)
@metric_function
def ssim(
    pred: Array,
    target: Array,
    *,
    data_range: float | None = None,
    channel_axis: int | None = CHANNELS_FIRST,
    luma: Luma = False,
    crop: int = 0,
    quantize: bool = False,
) -> Array:
    """The structural similarity (Wang et al., 2004).

    The window is an 11 x 11 Gaussian of sigma 1.5, with no padding and population variances.

    Returns:
        Each image's score, averaged over its channels.
    """
    return _of_images(_ssim, pred, target, data_range, channel_axis, luma, crop, quantize)


def _ssim(options: PixelOptions, pred: Array, target: Array) -> Array:
    return _mean_over_planes(_similarity, options, pred, target, smallest=len(_WINDOW))


@args_from(psnr)
@metric_function
def ms_ssim(
    pred: Array,
    target: Array,
    *,
    data_range: float | None = None,
    channel_axis: int | None = CHANNELS_FIRST,
    luma: Luma = False,
    crop: int = 0,
    quantize: bool = False,
) -> Array:
    """`ssim` over five scales (Wang et al., 2003), for images of at least 161 x 161.

    Returns:
        Each image's score, averaged over its channels.
    """
    return _of_images(_ms_ssim, pred, target, data_range, channel_axis, luma, crop, quantize)


def _ms_ssim(options: PixelOptions, pred: Array, target: Array) -> Array:
    smallest = (len(_WINDOW) - 1) * 2 ** (len(_SCALE_EXPONENTS) - 1) + 1
    return _mean_over_planes(_multiscale, options, pred, target, smallest)


def _mean_over_planes(
    score: Callable[..., Array], options: PixelOptions, pred: Array, target: Array, smallest: int
) -> Array:
    ops, images, axis, data_range = options.prepare(pred, target)
    xp = ops.xp
    if axis != -3:
        images = [x[..., None, :, :] if axis is None else ops.channels_first(x) for x in images]
    *leading, height, width = images[0].shape
    if min(height, width) < smallest:
        raise InputError(
            f"images are {height} x {width} after the crop, but need at least {smallest} x "
            f"{smallest} for the window: use larger ones or a smaller crop, or check channel_axis"
        )
    planes = [xp.reshape(image, (math.prod(leading), height, width)) for image in images]
    by_plane = ops.map_blocks(score, tuple(planes), data_range)
    return xp.mean(xp.reshape(by_plane, tuple(leading)), axis=-1)


def _similarity(
    ops: Kernels, x: Array, y: Array, data_range: float, luminance: bool = True
) -> Array:
    """The mean SSIM of each plane, or of its contrast and structure terms alone.

    It is written in the sum and the difference of the planes. That needs four filtered maps and not
    five, cannot exceed 1, and is precise where the planes nearly agree.
    """
    xp = ops.xp
    sum_mean, sum_variance = _local_moments(ops, x + y)
    gap_mean, gap_variance = _local_moments(ops, x - y)
    score = _agreement(sum_variance + 2 * (0.03 * data_range) ** 2, gap_variance)
    if luminance:
        score = score * _agreement(sum_mean**2 + 2 * (0.01 * data_range) ** 2, gap_mean**2)
    return xp.mean(score, axis=(-2, -1))


def _agreement(together: Array, apart: Array) -> Array:
    return (together - apart) / (together + apart)


def _local_moments(ops: Kernels, planes: Array) -> tuple[Array, Array]:
    # Without the plane's offset, the two terms of the variance are small and do not cancel.
    offset = ops.detach(ops.xp.mean(planes, axis=(-2, -1), keepdims=True))
    centred = planes - offset
    mean = ops.separable_filter(centred, _WINDOW)
    variance = ops.separable_filter(centred * centred, _WINDOW) - mean * mean
    return mean + offset, ops.xp.clip(variance, min=0.0)


def _multiscale(ops: Kernels, x: Array, y: Array, data_range: float) -> Array:
    xp, product = ops.xp, 1.0
    for scale, exponent in enumerate(_SCALE_EXPONENTS, start=1):
        is_last = scale == len(_SCALE_EXPONENTS)
        score = _similarity(ops, x, y, data_range, luminance=is_last)
        # A negative score has no root, and counts as 0; the inner where keeps its gradient finite.
        product = product * xp.where(score <= 0, 0.0, xp.where(score <= 0, 1.0, score) ** exponent)
        x, y = (x, y) if is_last else (_halved(xp, x), _halved(xp, y))
    return product


def _halved(xp: Any, planes: Array) -> Array:
    """Means of 2 x 2 pixels. An odd last row or column is repeated, as in the authors' code."""
    if planes.shape[-2] % 2:
        planes = xp.concat([planes, planes[:, -1:, :]], axis=-2)
    if planes.shape[-1] % 2:
        planes = xp.concat([planes, planes[:, :, -1:]], axis=-1)
    rows = planes[:, 0::2, :] + planes[:, 1::2, :]
    return (rows[:, :, 0::2] + rows[:, :, 1::2]) / 4


@dataclass(frozen=True, kw_only=True)
class _ImageMean(SampleMean):
    data_range: float | None = None
    channel_axis: int | None = CHANNELS_FIRST
    luma: Luma = False
    crop: int = 0
    quantize: bool = False

    def check_options(self) -> None:
        PixelOptions(*self._options()).check()

    def _options(self) -> tuple[Any, ...]:
        return self.data_range, self.channel_axis, self.luma, self.crop, self.quantize

    def _scores(self, batch: Batch, score: Callable[..., Array], *images: Array) -> Array:
        if doubt := PixelOptions(*self._options()).doubt(*images):
            batch.doubts.append(("channel_axis", doubt))
        return _scores(batch, score, self._options(), *images)


@shared
def _scores(ops: Kernels, score: Callable[..., Array], options: Any, *images: Array) -> Array:
    return score(PixelOptions(*options), *images)


@args_from(psnr)
@built_in("psnr")
@dataclass(frozen=True, kw_only=True)
class PSNR(_ImageMean):
    """The mean `psnr` of the images."""

    spatial_dims: int = 2

    def _options(self) -> tuple[Any, ...]:
        return *super()._options(), self.spatial_dims

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        return self._scores(batch, _psnr, pred, target)


@args_from(psnr)
@built_in("ssim")
@dataclass(frozen=True)
class SSIM(_ImageMean):
    """The mean `ssim` of the images."""

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        return self._scores(batch, _ssim, pred, target)


@args_from(psnr)
@built_in("ms_ssim")
@dataclass(frozen=True)
class MSSSIM(_ImageMean):
    """The mean `ms_ssim` of the images."""

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        return self._scores(batch, _ms_ssim, pred, target)
