"""Image quality: PSNR, SSIM and MS-SSIM."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from xutils._engine import (
    READ_AS,
    Ambiguity,
    Batch,
    InputSpec,
    SampleMean,
    as_arrays,
    built_in,
    metric_function,
    nan_where,
    shared,
)
from xutils._util import InputError, args_from, one_of
from xutils.backend import Array, Kernels, shifted_sum
from xutils.metrics._common.bounds import CORRELATION, FRACTION
from xutils.metrics.image._pixel_range import RangeCheck, ambiguities
from xutils.metrics.image._pixels import ChannelAxis, DataRange, Luma, PixelOptions

_BELL = [math.exp(-0.5 * (offset / 1.5) ** 2) for offset in range(-5, 6)]
_WINDOW = tuple(height / sum(_BELL) for height in _BELL)
_WINDOW_DIMS = (2, 3)
_SCALE_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)

Scores = tuple[Array, Array]
"""Each image's score, and whether its region is bad, or None if it has none."""


@metric_function
def psnr(
    pred: Array,
    target: Array,
    *,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
    luma: Luma = False,
    crop: int = 0,
    quantize: bool = False,
    spatial_dims: int = 2,
    region: Array = None,
) -> Array:
    """The peak signal-to-noise ratio.

    Args:
        pred: The images to score.
        target: The originals.
        data_range: The value of white if black is 0, such as 1.0; or both, such as (-1, 1). It is
            required, except for uint8. A target far outside a plain number is an error; under a
            trace or on an accelerator, a function gives NaN instead.
        channel_axis: Where the channels are, or None for images without. "auto" is -3, and an
            error for a shape that could well mean something else.
        luma: Whether to score BT.601 Y alone; "rounded" rounds that to 8 bits.
        crop: The pixels to drop at each border.
        quantize: Whether to clamp and round the inputs to 8 bits.
        spatial_dims: 1 for pixel samples `(..., Q, C)`, and 3 for volumes `(..., C, D, H, W)`.
        region: A bool for each pixel, without the channel axis: only the true ones count. An
            image that has none scores NaN.

    Returns:
        Each image's ratio in dB; infinite for equal images.

    >>> import numpy as np
    >>> psnr(np.zeros((2, 3, 8, 8)), np.full((2, 3, 8, 8), 0.1), data_range=1.0).round(6).tolist()
    [20.0, 20.0]
    """
    options = data_range, channel_axis, luma, crop, quantize, spatial_dims
    return _of_images(_psnr, pred, target, region, *options)


def _of_images(
    score: Callable[..., Scores], pred: Array, target: Array, region: Array, *options: Any
) -> Array:
    regions = {} if region is None else {"region": region}
    ops, arrays = as_arrays(pred=pred, target=target, **regions)
    values = score(PixelOptions(*options), *arrays)[0]
    is_outside = _range_check(score, options).flags(ops, *arrays)
    return values if is_outside is None else nan_where(ops.xp, is_outside, values)


def _range_check(score: Callable[..., Scores], options: tuple[Any, ...]) -> RangeCheck:
    pixels = PixelOptions(*options)
    return RangeCheck(pixels, pixels.needs_black(has_windows=score is not _psnr))


def _psnr(options: PixelOptions, pred: Array, target: Array, region: Array = None) -> Scores:
    ops, images, axis, data_range = options.prepare(pred, target)
    xp, axes = ops.xp, options.spatial_dims + (axis is not None)
    size, is_bad = math.prod(images[0].shape[-axes:]), None
    if region is not None:
        region = options.region_of(ops, region, pred, target)
        images = [xp.where(region != 0, image, 0.0) for image in images]
        pixels, is_bad = _pixels_in(ops, region, axes)
        size = xp.astype(pixels, images[0].dtype) * (1 if axis is None else images[0].shape[axis])
    error = ops.squared_distance(images[0], images[1], axes)
    with ops.quiet():
        mean_error = _unless(xp, is_bad, error / (size * float(data_range) ** 2), 1.0)
        return _unless(xp, is_bad, -10 * xp.log10(mean_error), math.nan), is_bad


def _pixels_in(ops: Kernels, region: Array, ndim: int) -> tuple[Array, Array]:
    """How many each region has, at least 1; and whether it is empty, or is not of 0 and 1."""
    xp, axes = ops.xp, tuple(range(-ndim, 0))
    pixels = xp.count_nonzero(region, axis=axes)
    is_bad = (pixels == 0) | xp.any((region != 0) & (region != 1), axis=axes)
    return xp.clip(pixels, min=1), is_bad


def _unless(xp: Any, is_bad: Array, values: Array, filler: float) -> Array:
    return values if is_bad is None else xp.where(is_bad, filler, values)


@args_from(psnr)
@metric_function
def ssim(
    pred: Array,
    target: Array,
    *,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
    luma: Luma = False,
    crop: int = 0,
    quantize: bool = False,
    spatial_dims: int = 2,
    region: Array = None,
) -> Array:
    """The structural similarity (Wang et al., 2004).

    The window is a Gaussian of sigma 1.5 over 11 pixels of each axis, with no padding and
    population variances.

    Args:
        spatial_dims: 3 for volumes `(..., C, D, H, W)`.
        region: A bool for each pixel, without the channel axis: only the windows that are centred
            on a true one count. An image that has none scores NaN.

    Returns:
        Each image's score, averaged over its channels.
    """
    options = data_range, channel_axis, luma, crop, quantize, spatial_dims
    return _of_images(_ssim, pred, target, region, *options)


def _ssim(options: PixelOptions, *inputs: Array) -> Scores:
    one_of("spatial_dims", options.spatial_dims, _WINDOW_DIMS)
    score = _mean_similarity if len(inputs) == 2 else _similarity_within
    return _mean_over_planes(score, options, len(_WINDOW), *inputs)


@args_from(psnr)
@metric_function
def ms_ssim(
    pred: Array,
    target: Array,
    *,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
    luma: Luma = False,
    crop: int = 0,
    quantize: bool = False,
) -> Array:
    """`ssim` over five scales (Wang et al., 2003), for images of at least 161 x 161.

    Returns:
        Each image's score, averaged over its channels.
    """
    return _of_images(_ms_ssim, pred, target, None, data_range, channel_axis, luma, crop, quantize)


def _ms_ssim(options: PixelOptions, pred: Array, target: Array) -> Scores:
    smallest = (len(_WINDOW) - 1) * 2 ** (len(_SCALE_EXPONENTS) - 1) + 1
    return _mean_over_planes(_multiscale, options, smallest, pred, target)


def _mean_over_planes(
    score: Callable[..., Array],
    options: PixelOptions,
    smallest: int,
    pred: Array,
    target: Array,
    region: Array = None,
) -> Scores:
    """A plane is one channel of an image or of a volume."""
    ops, images, axis, data_range = options.prepare(pred, target, has_windows=True)
    xp, dims = ops.xp, options.spatial_dims
    images += [] if region is None else [options.region_of(ops, region, pred, target)]
    images = [_channels_first(ops, image, axis, dims) for image in images]
    leading, sides = tuple(images[0].shape[:-dims]), tuple(images[0].shape[-dims:])
    if min(sides) < smallest:
        raise InputError(
            f"images are {' x '.join(map(str, sides))} after the crop, but need at least "
            f"{' x '.join([str(smallest)] * dims)} for the window: use larger ones or a smaller "
            "crop, or check channel_axis"
        )
    is_bad = None
    if region is not None:
        is_bad = _pixels_in(ops, images[2][_centres(dims)], dims + 1)[1]
        images[2] = xp.broadcast_to(images[2], images[0].shape)
    planes = [xp.reshape(image, (math.prod(leading), *sides)) for image in images]
    by_plane = xp.reshape(ops.map_blocks(score, tuple(planes), data_range), leading)
    return _unless(xp, is_bad, xp.mean(by_plane, axis=-1), math.nan), is_bad


def _channels_first(ops: Kernels, images: Array, axis: int | None, dims: int) -> Array:
    if axis is None:
        return ops.xp.expand_dims(images, axis=-dims - 1)
    if axis != -1:
        return images
    return ops.channels_first(images) if dims == 2 else ops.xp.moveaxis(images, -1, -dims - 1)


def _centres(dims: int) -> tuple[Any, ...]:
    """The index of the pixels that a whole window fits around."""
    reach = len(_WINDOW) // 2
    return (..., *[slice(reach, -reach)] * dims)


def _mean_similarity(
    ops: Kernels, x: Array, y: Array, data_range: float, luminance: bool = True
) -> Array:
    scores = _similarities(ops, x, y, data_range, luminance)
    return ops.xp.mean(scores, axis=tuple(range(1, x.ndim)))


def _similarity_within(ops: Kernels, x: Array, y: Array, region: Array, data_range: float) -> Array:
    xp, region = ops.xp, region[_centres(x.ndim - 1)]
    scores = xp.where(region != 0, _similarities(ops, x, y, data_range), 0.0)
    pixels = xp.astype(_pixels_in(ops, region, x.ndim - 1)[0], scores.dtype)
    return xp.sum(scores, axis=tuple(range(1, x.ndim))) / pixels


def _similarities(
    ops: Kernels, x: Array, y: Array, data_range: float, luminance: bool = True
) -> Array:
    """The SSIM of each window in each plane, or its contrast and structure terms alone.

    It is written in the sum and the difference of the planes. That needs four filtered maps and not
    five, cannot exceed 1, and is precise where the planes nearly agree.
    """
    sum_mean, sum_variance = _local_moments(ops, x + y)
    gap_mean, gap_variance = _local_moments(ops, x - y)
    score = _agreement(sum_variance + 2 * (0.03 * data_range) ** 2, gap_variance)
    if luminance:
        score = score * _agreement(sum_mean**2 + 2 * (0.01 * data_range) ** 2, gap_mean**2)
    return score


def _agreement(together: Array, apart: Array) -> Array:
    return (together - apart) / (together + apart)


def _local_moments(ops: Kernels, planes: Array) -> tuple[Array, Array]:
    # Without the plane's offset, the two terms of the variance are small and do not cancel.
    offset = ops.detach(ops.xp.mean(planes, axis=tuple(range(1, planes.ndim)), keepdims=True))
    centred = planes - offset
    mean = _windowed(ops, centred)
    variance = _windowed(ops, centred * centred) - mean * mean
    return mean + offset, ops.xp.clip(variance, min=0.0)


def _windowed(ops: Kernels, planes: Array) -> Array:
    means = ops.separable_filter(planes, _WINDOW)
    return means if planes.ndim == 3 else shifted_sum(means, _WINDOW, axis=-3)


def _multiscale(ops: Kernels, x: Array, y: Array, data_range: float) -> Array:
    xp, product = ops.xp, 1.0
    for scale, exponent in enumerate(_SCALE_EXPONENTS, start=1):
        is_last = scale == len(_SCALE_EXPONENTS)
        score = _mean_similarity(ops, x, y, data_range, luminance=is_last)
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
    data_range: DataRange = None
    channel_axis: ChannelAxis = field(default="auto", metadata={READ_AS: -3})
    luma: Luma = False
    crop: int = 0
    quantize: bool = False

    def check_options(self) -> None:
        PixelOptions(*self._options()).check()

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return ambiguities(self.data_range)

    def _input_spec(self) -> InputSpec:
        spec = super()._input_spec()
        message = "cannot score a region: to score whole images, write .on(region=None)"
        return spec if "region" in spec.required else replace(spec, refused={"region": message})

    def _is_one_sample(self, ndim: int) -> bool:
        return ndim == getattr(self, "spatial_dims", 2) + (self.channel_axis is not None)

    def _options(self) -> tuple[Any, ...]:
        return self.data_range, self.channel_axis, self.luma, self.crop, self.quantize

    def _scores(
        self,
        batch: Batch,
        score: Callable[..., Scores],
        pred: Array,
        target: Array,
        region: Array = None,
    ) -> Array:
        regions = () if region is None else (region,)
        scores, is_bad = _scores(batch, score, self._options(), pred, target, *regions)
        if is_bad is not None:
            batch.reject("bad_regions", is_bad)
        _range_check(score, self._options()).vote(batch, pred, target, region)
        return scores


@shared
def _scores(ops: Kernels, score: Callable[..., Scores], options: Any, *inputs: Array) -> Scores:
    return score(PixelOptions(*options), *inputs)


@dataclass(frozen=True, kw_only=True)
class _RegionMean(_ImageMean):
    spatial_dims: int = 2

    def _options(self) -> tuple[Any, ...]:
        return *super()._options(), self.spatial_dims

    def faults(self) -> Mapping[str, str | None]:
        message = (
            "regions have no pixel that is scored, or hold other values than 0 and 1: compare "
            "them to make them bool, and hide the images that have none with mask="
        )
        return {"bad_regions": message}


@args_from(psnr)
@built_in("psnr")
@dataclass(frozen=True)
class PSNR(_RegionMean):
    """The mean `psnr` of the images. With the extra `region`, only its true pixels count."""

    def per_sample(self, batch: Batch, pred: Array, target: Array, region: Array = None) -> Array:
        return self._scores(batch, _psnr, pred, target, region)


@args_from(ssim)
@built_in("ssim")
@dataclass(frozen=True)
class SSIM(_RegionMean):
    """The mean `ssim` of the images. With the extra `region`, only its true pixels count."""

    result_bounds = CORRELATION

    def check_options(self) -> None:
        one_of("spatial_dims", self.spatial_dims, _WINDOW_DIMS)
        super().check_options()

    def per_sample(self, batch: Batch, pred: Array, target: Array, region: Array = None) -> Array:
        return self._scores(batch, _ssim, pred, target, region)


@args_from(psnr)
@built_in("ms_ssim")
@dataclass(frozen=True)
class MSSSIM(_ImageMean):
    """The mean `ms_ssim` of the images."""

    result_bounds = FRACTION

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        return self._scores(batch, _ms_ssim, pred, target)
