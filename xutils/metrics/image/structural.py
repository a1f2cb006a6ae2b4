"""The structural similarity index, at one scale and at several."""

from dataclasses import KW_ONLY

from xutils._engine import built_in, metric_function
from xutils._util import InputError, args_from, check_choice, check_integer, check_positive
from xutils.backend import Array
from xutils.metrics._common.bounds import CORRELATION, FRACTION
from xutils.metrics.image._image_mean import ImageMean, RegionMean, Score, score_images
from xutils.metrics.image._pixels import ChannelAxis, DataRange, Luma
from xutils.metrics.image._ssim_planes import gaussian, mean_over_planes, mean_ssim, multiscale
from xutils.metrics.image.peak_snr import psnr

_WINDOW, _SIGMA = 11, 1.5
_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_TAPS = gaussian(_WINDOW, _SIGMA)
_SHORTEST_SIDES = tuple((_WINDOW - 1) * 2**halvings + 1 for halvings in range(len(_EXPONENTS)))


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
    sizes: Array = None,
    window: int = _WINDOW,
    sigma: float = _SIGMA,
) -> Array:
    """The structural similarity index.

    `mean((2 mx my + C1) (2 cxy + C2) / ((mx^2 + my^2 + C1) (vx + vy + C2)))` over all windows.
    `mx` and `my` are a window's means in the two images, `vx` and `vy` its variances, and `cxy` the
    covariance. `C1 = (0.01 span)^2` and `C2 = (0.03 span)^2`, for the span of `data_range`.

    The window is a Gaussian. Images are not padded, so no window is centred within `window // 2`
    pixels of the border. The variances are population variances.

    `window` and `sigma` correspond to pytorch-msssim's `win_size` and `win_sigma`. The score equals
    scikit-image's with `gaussian_weights=True, use_sample_covariance=False` if
    `window = 2 * int(3.5 * sigma + 0.5) + 1`, which holds for the defaults.

    Reference: Wang, Bovik, Sheikh and Simoncelli, "Image Quality Assessment: From Error Visibility
    to Structural Similarity", 2004.

    Args:
        spatial_dims: 3 for volumes `(..., C, D, H, W)`.
        region: A bool for each pixel, without the channel axis. Only windows centred on a true
            pixel count, and an image without such a window scores NaN.
        window: The window's side, an odd number of pixels.
        sigma: The standard deviation of the window's Gaussian weights, in pixels.

    Returns:
        Each image's score, averaged over its channels.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 11, 11), 0.25), np.full((1, 3, 11, 11), 0.5)
    >>> round(float(M.ssim(pred, target, data_range=1.0)[0]), 3)
    0.8
    """
    options = data_range, channel_axis, luma, crop, quantize, spatial_dims
    return score_images(_ssim(spatial_dims, window, sigma), options, pred, target, region, sizes)


def _ssim(spatial_dims: int, window: int, sigma: float) -> Score:
    check_choice("spatial_dims", spatial_dims, (2, 3))
    check_integer("window", window, least=3)
    if window % 2 == 0:
        raise InputError(f"window must be odd, so that it has a centre, got {window}")
    check_positive("sigma", sigma)
    taps = _TAPS if (window, sigma) == (_WINDOW, _SIGMA) else gaussian(window, sigma)
    return Score(mean_over_planes, (mean_ssim, taps), smallest=len(taps), cure=_window_that_fits)


def _window_that_fits(side: int) -> str:
    return f"window={side - 1 + side % 2}" if side >= 3 else ""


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
    sizes: Array = None,
    scales: int = 5,
) -> Array:
    """The multi-scale structural similarity index.

    `cs1^0.0448 * cs2^0.2856 * cs3^0.3001 * cs4^0.2363 * ssim5^0.1333`, where each scale halves the
    images, and `cs` is `ssim` without its luminance term. A negative factor counts as 0.

    Reference: Wang, Simoncelli and Bovik, "Multiscale Structural Similarity for Image Quality
    Assessment", 2003.

    Args:
        scales: The number of scales. 1 to 5 scales need sides of 11, 21, 41, 81 and 161 pixels.
            Fewer than five scales use the first exponents divided by their sum, as piq does with
            its `scale_weights`, and the last scale has the luminance term. Scores with different
            numbers of scales are not comparable.

    Returns:
        Each image's score, averaged over its channels.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 161, 161), 0.25), np.full((1, 3, 161, 161), 0.5)
    >>> round(float(M.ms_ssim(pred, target, data_range=1.0)[0]), 3)
    0.971
    """
    options = data_range, channel_axis, luma, crop, quantize
    return score_images(_ms_ssim(scales), options, pred, target, None, sizes)


def _ms_ssim(scales: int) -> Score:
    check_integer("scales", scales)
    if scales > len(_EXPONENTS):
        raise InputError(f"scales must be at most 5, as only five have an exponent, got {scales}")
    # The five published exponents add up to 1.0001, and are used as they are.
    total = 1.0 if scales == len(_EXPONENTS) else sum(_EXPONENTS[:scales])
    settings = multiscale, _TAPS, tuple([exponent / total for exponent in _EXPONENTS[:scales]])
    smallest = _SHORTEST_SIDES[scales - 1]
    return Score(mean_over_planes, settings, smallest=smallest, cure=_scales_that_fit)


def _scales_that_fit(side: int) -> str:
    scales = len([shortest for shortest in _SHORTEST_SIDES if shortest <= side])
    return f"scales={scales}" if scales else ""


@args_from(ssim)
@built_in("ssim")
class SSIM(RegionMean):
    """The mean structural similarity index of the images.

    `mean((2 mx my + C1) (2 cxy + C2) / ((mx^2 + my^2 + C1) (vx + vy + C2)))` over all windows.
    `mx` and `my` are a window's means in the two images, `vx` and `vy` its variances, and `cxy` the
    covariance. `C1 = (0.01 span)^2` and `C2 = (0.03 span)^2`, for the span of `data_range`.

    Each image is scored by `ssim`, whose help relates it to other tools. To score padded images,
    pass their true `sizes=` to `update`. To score only the windows that are centred on some pixels,
    pass `region=` to `update`. An image whose region has no scored pixel raises an error. If one
    metric names the input, as in `.on(region="region")`, every other image metric must also state
    its `region` with `.on`.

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

    _: KW_ONLY
    window: int = _WINDOW
    sigma: float = _SIGMA

    result_bounds = CORRELATION

    def _score(self) -> Score:
        return _ssim(self.spatial_dims, self.window, self.sigma)


@args_from(ms_ssim)
@built_in("ms_ssim")
class MSSSIM(ImageMean):
    """The mean multi-scale structural similarity index of the images, each scored by `ms_ssim`.

    `cs1^0.0448 * cs2^0.2856 * cs3^0.3001 * cs4^0.2363 * ssim5^0.1333`, where each scale halves the
    images, and `cs` is `ssim` without its luminance term. A negative factor counts as 0.

    To score padded images, pass their true `sizes=` to `update`.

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

    _: KW_ONLY
    scales: int = 5

    result_bounds = FRACTION

    def _score(self) -> Score:
        return _ms_ssim(self.scales)
