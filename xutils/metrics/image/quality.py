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
from xutils._util import InputError, args_from, check_choice
from xutils.backend import Array, Kernels, shifted_sum
from xutils.metrics._common.bounds import CORRELATION, FRACTION
from xutils.metrics.image._pixel_range import RangeCheck, ambiguities
from xutils.metrics.image._pixels import ChannelAxis, DataRange, Luma, PixelOptions

_GAUSSIAN = [math.exp(-0.5 * (offset / 1.5) ** 2) for offset in range(-5, 6)]
_WINDOW = tuple(height / sum(_GAUSSIAN) for height in _GAUSSIAN)
_WINDOW_DIMS = (2, 3)
_SCALE_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)

Scores = tuple[Array, Array]
"""Each image's score, and whether each image's region is invalid (None without a region)."""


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
    """The peak signal-to-noise ratio, in dB.

    `10 log10(span^2 / mean((pred - target)^2))`, where `span` is the width of `data_range`.

    Args:
        pred: The images to score.
        target: The originals.
        data_range: The value of white if black is 0, such as 1.0, or (black, white), such as
            (-1, 1). It is required, except for uint8. If it is a single number, a target far
            outside it is an error; when traced or on an accelerator, a function gives NaN instead.
        channel_axis: The axis of the channels, or None for images without one. "auto" means -3,
            and is an error for a shape that plausibly has another layout.
        luma: Whether to score only BT.601 luma (Y). "rounded" also rounds Y to 8 bits.
        crop: The number of pixels to drop at each border.
        quantize: Whether to clamp and round the inputs to 8 bits.
        spatial_dims: 1 for pixel samples `(..., Q, C)`, and 3 for volumes `(..., C, D, H, W)`.
        region: A bool for each pixel, without the channel axis. Only true pixels count, and an
            image without any scores NaN.

    Returns:
        Each image's ratio in dB; infinite for equal images.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 8, 8), 0.4), np.full((1, 3, 8, 8), 0.5)
    >>> round(float(M.psnr(pred, target, data_range=1.0)[0]), 3)
    20.0
    """
    options = data_range, channel_axis, luma, crop, quantize, spatial_dims
    return _score_images(_psnr, pred, target, region, *options)


def _score_images(
    score: Callable[..., Scores], pred: Array, target: Array, region: Array, *options: Any
) -> Array:
    pixels, regions = PixelOptions(*options), {} if region is None else {"region": region}
    pixels.check()
    ops, arrays = as_arrays(pred=pred, target=target, **regions)
    values = score(ops, pixels, *arrays)[0]
    is_outside = _range_check(score, pixels).flags(ops, *arrays)
    return values if is_outside is None else nan_where(ops.xp, is_outside, values)


def _range_check(score: Callable[..., Scores], pixels: PixelOptions) -> RangeCheck:
    return RangeCheck(pixels, pixels.needs_black(has_windows=score is not _psnr))


def _psnr(
    ops: Kernels, options: PixelOptions, pred: Array, target: Array, region: Array = None
) -> Scores:
    images, axis, data_range = options.prepare(ops, pred, target)
    xp, axes = ops.xp, options.spatial_dims + (axis is not None)
    size, is_bad = math.prod(images[0].shape[-axes:]), None
    if region is not None:
        region = options.region_of(ops, region, pred, target)
        images = [xp.where(region != 0, image, 0.0) for image in images]
        pixels, is_bad = _region_size(ops, region, axes)
        size = xp.astype(pixels, images[0].dtype) * (1 if axis is None else images[0].shape[axis])
    error = ops.squared_distance(images[0], images[1], axes)
    with ops.ignore_float_errors():
        mean_error = _fill_bad(xp, is_bad, error / (size * float(data_range) ** 2), 1.0)
        return _fill_bad(xp, is_bad, -10 * xp.log10(mean_error), math.nan), is_bad


def _region_size(ops: Kernels, region: Array, ndim: int) -> tuple[Array, Array]:
    """Each region's number of pixels, at least 1, and whether it is empty or not binary."""
    xp, axes = ops.xp, tuple(range(-ndim, 0))
    pixels = xp.count_nonzero(region, axis=axes)
    is_bad = (pixels == 0) | xp.any((region != 0) & (region != 1), axis=axes)
    return xp.clip(pixels, min=1), is_bad


def _fill_bad(xp: Any, is_bad: Array, values: Array, filler: float) -> Array:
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
    """The structural similarity index.

    `mean((2 mx my + C1) (2 cxy + C2) / ((mx^2 + my^2 + C1) (vx + vy + C2)))` over all windows.
    `mx` and `my` are a window's means in the two images, `vx` and `vy` its variances, and `cxy` the
    covariance. `C1 = (0.01 span)^2` and `C2 = (0.03 span)^2`, for the span of `data_range`.

    The window is a Gaussian of sigma 1.5 over 11 pixels of each axis. Images are not padded, and
    the variances are population variances.

    Reference: Wang, Bovik, Sheikh and Simoncelli, "Image Quality Assessment: From Error Visibility
    to Structural Similarity", 2004.

    Args:
        spatial_dims: 3 for volumes `(..., C, D, H, W)`.
        region: A bool for each pixel, without the channel axis. Only windows centred on a true
            pixel count, and an image without such a window scores NaN.

    Returns:
        Each image's score, averaged over its channels.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 11, 11), 0.25), np.full((1, 3, 11, 11), 0.5)
    >>> round(float(M.ssim(pred, target, data_range=1.0)[0]), 3)
    0.8
    """
    options = data_range, channel_axis, luma, crop, quantize, spatial_dims
    return _score_images(_ssim, pred, target, region, *options)


def _ssim(ops: Kernels, options: PixelOptions, *inputs: Array) -> Scores:
    check_choice("spatial_dims", options.spatial_dims, _WINDOW_DIMS)
    score = _mean_ssim if len(inputs) == 2 else _mean_in_region
    return _mean_over_planes(ops, score, options, len(_WINDOW), *inputs)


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
    """The multi-scale structural similarity index, over five scales.

    `cs1^0.0448 * cs2^0.2856 * cs3^0.3001 * cs4^0.2363 * ssim5^0.1333`, where each scale halves the
    images, and `cs` is `ssim` without its luminance term. A negative factor counts as 0. Images
    must be at least 161 x 161.

    Reference: Wang, Simoncelli and Bovik, "Multiscale Structural Similarity for Image Quality
    Assessment", 2003.

    Returns:
        Each image's score, averaged over its channels.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 161, 161), 0.25), np.full((1, 3, 161, 161), 0.5)
    >>> round(float(M.ms_ssim(pred, target, data_range=1.0)[0]), 3)
    0.971
    """
    options = data_range, channel_axis, luma, crop, quantize
    return _score_images(_ms_ssim, pred, target, None, *options)


def _ms_ssim(ops: Kernels, options: PixelOptions, pred: Array, target: Array) -> Scores:
    smallest = (len(_WINDOW) - 1) * 2 ** (len(_SCALE_EXPONENTS) - 1) + 1
    return _mean_over_planes(ops, _multiscale, options, smallest, pred, target)


def _mean_over_planes(
    ops: Kernels,
    score: Callable[..., Array],
    options: PixelOptions,
    smallest: int,
    pred: Array,
    target: Array,
    region: Array = None,
) -> Scores:
    """Apply `score` to each plane, which is one channel of an image, and average by image."""
    images, axis, data_range = options.prepare(ops, pred, target, has_windows=True)
    xp, dims = ops.xp, options.spatial_dims
    images += [] if region is None else [options.region_of(ops, region, pred, target)]
    if axis is None:
        images = [xp.expand_dims(image, axis=-dims - 1) for image in images]
    shape, is_last = tuple(images[0].shape), axis == -1
    leading, sides = shape[: -dims - 1], shape[-dims - 1 : -1] if is_last else shape[-dims:]
    if min(sides) < smallest:
        raise InputError(
            f"images are {' x '.join(map(str, sides))} after the crop, but need at least "
            f"{' x '.join([str(smallest)] * dims)} for the window: use larger images or a "
            "smaller crop, or check channel_axis"
        )
    is_bad = None
    if region is not None:
        centres = (*_centres(dims), slice(None)) if is_last else _centres(dims)
        is_bad = _region_size(ops, images[2][centres], dims + 1)[1]
        images[2] = xp.broadcast_to(images[2], shape)
    rows = tuple([ops.flatten_leading(image, len(leading) + (not is_last)) for image in images])
    by_plane = (ops.map_planes if is_last else ops.map_blocks)(score, rows, data_range)
    by_plane = xp.reshape(by_plane, (*leading, shape[-1 if is_last else -dims - 1]))
    return _fill_bad(xp, is_bad, xp.mean(by_plane, axis=-1), math.nan), is_bad


def _centres(dims: int) -> tuple[Any, ...]:
    """An index that selects the pixels around which a whole window fits."""
    reach = len(_WINDOW) // 2
    return (..., *[slice(reach, -reach)] * dims)


def _mean_ssim(
    ops: Kernels, x: Array, y: Array, data_range: float, luminance: bool = True
) -> Array:
    scores = _ssim_map(ops, x, y, data_range, luminance)
    return ops.xp.mean(scores, axis=tuple(range(1, x.ndim)))


def _mean_in_region(ops: Kernels, x: Array, y: Array, region: Array, data_range: float) -> Array:
    xp, region = ops.xp, region[_centres(x.ndim - 1)]
    scores = xp.where(region != 0, _ssim_map(ops, x, y, data_range), 0.0)
    pixels = xp.astype(_region_size(ops, region, x.ndim - 1)[0], scores.dtype)
    return xp.sum(scores, axis=tuple(range(1, x.ndim))) / pixels


def _ssim_map(ops: Kernels, x: Array, y: Array, data_range: float, luminance: bool = True) -> Array:
    """The SSIM of each window in each plane. Without `luminance`, only contrast and structure.

    The formula is rewritten in terms of `x + y` and `x - y`. That form needs four filtered maps
    instead of five, cannot exceed 1, and is precise where the planes nearly agree.
    """
    sum_mean, sum_variance, diff_mean, diff_variance = ops.map_sum_and_gap(_local_moments, x, y)
    score = _ssim_term(sum_variance + 2 * (0.03 * data_range) ** 2, diff_variance)
    if luminance:
        score = score * _ssim_term(sum_mean**2 + 2 * (0.01 * data_range) ** 2, diff_mean**2)
    return score


def _ssim_term(of_sum: Array, of_difference: Array) -> Array:
    return (of_sum - of_difference) / (of_sum + of_difference)


def _local_moments(ops: Kernels, planes: Array) -> tuple[Array, Array]:
    # Subtracting the plane's mean first avoids catastrophic cancellation in the variance.
    offset = ops.detach(ops.xp.mean(planes, axis=tuple(range(1, planes.ndim)), keepdims=True))
    centred = planes - offset
    mean = _windowed(ops, centred)
    variance = ops.minus_product(_windowed(ops, centred * centred), mean, mean)
    return mean + offset, ops.xp.clip(variance, min=0.0)


def _windowed(ops: Kernels, planes: Array) -> Array:
    means = ops.separable_filter(planes, _WINDOW)
    return means if planes.ndim == 3 else shifted_sum(means, _WINDOW, axis=-3)


def _multiscale(ops: Kernels, x: Array, y: Array, data_range: float) -> Array:
    xp, product = ops.xp, 1.0
    for scale, exponent in enumerate(_SCALE_EXPONENTS, start=1):
        is_last = scale == len(_SCALE_EXPONENTS)
        score = _mean_ssim(ops, x, y, data_range, luminance=is_last)
        # A negative score has no root, and counts as 0; the inner where keeps its gradient finite.
        product = product * xp.where(score <= 0, 0.0, xp.where(score <= 0, 1.0, score) ** exponent)
        x, y = (x, y) if is_last else (_halved(xp, x), _halved(xp, y))
    return product


def _halved(xp: Any, planes: Array) -> Array:
    """Average 2 x 2 blocks. An odd last row or column is repeated, as in the authors' code."""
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

    higher_is_better = True

    def check_options(self) -> None:
        PixelOptions(*self._options()).check()

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return ambiguities(self.data_range)

    def _input_spec(self) -> InputSpec:
        spec = super()._input_spec()
        message = "cannot score a region: to score whole images, write .on(region=None)"
        if "region" not in spec.required:
            return replace(spec, refused={"region": message})
        cure = 'give it .on(region=None) for whole images, or .on(region="region")'
        return replace(spec, state_if_named={"region": cure})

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
        options, regions = self._options(), () if region is None else (region,)
        scores, is_bad = _scores(batch, score, options, pred, target, *regions)
        for mask in batch.weighting.masks if isinstance(self, _RegionMean) else ():
            if mask.ndim > scores.ndim and math.prod(mask.shape) > math.prod(scores.shape) > 0:
                raise InputError("mask hides whole images: pass a mask of pixels as region=")
        if is_bad is not None:
            batch.reject("bad_regions", is_bad)
        _range_check(score, PixelOptions(*options)).vote(batch, pred, target, region)
        return scores


@shared
def _scores(ops: Kernels, score: Callable[..., Scores], options: Any, *inputs: Array) -> Scores:
    return score(ops, PixelOptions(*options), *inputs)


@dataclass(frozen=True, kw_only=True)
class _RegionMean(_ImageMean):
    spatial_dims: int = 2

    def _options(self) -> tuple[Any, ...]:
        return *super()._options(), self.spatial_dims

    def faults(self) -> Mapping[str, str | None]:
        message = (
            "regions have no pixel that is scored, or hold values other than 0 and 1: pass bool "
            "regions, and hide the images whose region is empty with mask="
        )
        return {"bad_regions": message}


@args_from(psnr)
@built_in("psnr")
class PSNR(_RegionMean):
    """The mean peak signal-to-noise ratio of the images, in dB.

    `10 log10(span^2 / mean((pred - target)^2))`, where `span` is the width of `data_range`.

    Each image is scored by `psnr`. With the extra `region`, only its true pixels count.

    >>> import numpy as np
    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 8, 8), 0.4), np.full((1, 3, 8, 8), 0.5)
    >>> evaluator = xu.Evaluator({"psnr": M.PSNR(data_range=1.0)})
    >>> evaluator.update(pred, target)
    >>> round(evaluator.compute()["psnr"], 3)
    20.0
    """

    def per_sample(self, batch: Batch, pred: Array, target: Array, region: Array = None) -> Array:
        return self._scores(batch, _psnr, pred, target, region)


@args_from(ssim)
@built_in("ssim")
class SSIM(_RegionMean):
    """The mean structural similarity index of the images.

    `mean((2 mx my + C1) (2 cxy + C2) / ((mx^2 + my^2 + C1) (vx + vy + C2)))` over all windows.
    `mx` and `my` are a window's means in the two images, `vx` and `vy` its variances, and `cxy` the
    covariance. `C1 = (0.01 span)^2` and `C2 = (0.03 span)^2`, for the span of `data_range`.

    Each image is scored by `ssim`. With the extra `region`, only windows centred in it count.

    Reference: Wang, Bovik, Sheikh and Simoncelli, "Image Quality Assessment: From Error Visibility
    to Structural Similarity", 2004.

    >>> import numpy as np
    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 11, 11), 0.25), np.full((1, 3, 11, 11), 0.5)
    >>> evaluator = xu.Evaluator({"ssim": M.SSIM(data_range=1.0)})
    >>> evaluator.update(pred, target)
    >>> round(evaluator.compute()["ssim"], 3)
    0.8
    """

    result_bounds = CORRELATION

    def check_options(self) -> None:
        check_choice("spatial_dims", self.spatial_dims, _WINDOW_DIMS)
        super().check_options()

    def per_sample(self, batch: Batch, pred: Array, target: Array, region: Array = None) -> Array:
        return self._scores(batch, _ssim, pred, target, region)


@args_from(psnr)
@built_in("ms_ssim")
class MSSSIM(_ImageMean):
    """The mean multi-scale structural similarity index of the images, each scored by `ms_ssim`.

    `cs1^0.0448 * cs2^0.2856 * cs3^0.3001 * cs4^0.2363 * ssim5^0.1333`, where each scale halves the
    images, and `cs` is `ssim` without its luminance term. A negative factor counts as 0. Images
    must be at least 161 x 161.

    Reference: Wang, Simoncelli and Bovik, "Multiscale Structural Similarity for Image Quality
    Assessment", 2003.

    >>> import numpy as np
    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 161, 161), 0.25), np.full((1, 3, 161, 161), 0.5)
    >>> evaluator = xu.Evaluator({"ms_ssim": M.MSSSIM(data_range=1.0)})
    >>> evaluator.update(pred, target)
    >>> round(evaluator.compute()["ms_ssim"], 3)
    0.971
    """

    result_bounds = FRACTION

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        return self._scores(batch, _ms_ssim, pred, target)
