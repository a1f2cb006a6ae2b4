"""The peak signal-to-noise ratio."""

import math

from xutils._engine import TINY, built_in, metric_function
from xutils._util import args_from
from xutils.backend import Array, Kernels
from xutils.metrics.image._image_mean import Images, RegionMean, Score, score_images
from xutils.metrics.image._pixels import ChannelAxis, DataRange, Luma
from xutils.metrics.image._sizes import pixel_count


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
    sizes: Array = None,
) -> Array:
    """The peak signal-to-noise ratio, in dB.

    `10 log10(span^2 / mean((pred - target)^2))`, where `span` is the width of `data_range`.

    Args:
        pred: The images to score.
        target: The originals.
        data_range: The value of white if black is 0, such as 1.0, or (black, white), such as
            (-1, 1). It is required, except for uint8. A target far outside it is an error; when
            traced or on an accelerator, a function gives NaN instead.
        channel_axis: The axis of the channels, or None for images without one. "auto" means -3,
            and is an error for a shape that plausibly has another layout.
        luma: Whether to score only BT.601 luma (Y). "rounded" also rounds Y to 8 bits.
        crop: The number of pixels to drop at each border.
        quantize: Whether to clamp and round the inputs to 8 bits. The gradient is then 0, so leave
            it out of a loss.
        spatial_dims: 1 for pixel samples `(..., Q, C)`, and 3 for volumes `(..., C, D, H, W)`.
        region: A bool for each pixel, without the channel axis. Only true pixels count, and an
            image without any scores NaN.
        sizes: The true (height, width) of targets that are padded at the bottom and right, as
            `(N, 2)`. An image scores NaN if its size is too small, or is beyond the array.

    Returns:
        Each image's ratio in dB; infinite for equal images, with a gradient of 0.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 8, 8), 0.4), np.full((1, 3, 8, 8), 0.5)
    >>> round(float(M.psnr(pred, target, data_range=1.0)[0]), 3)
    20.0
    """
    options = data_range, channel_axis, luma, crop, quantize, spatial_dims
    return score_images(_FOR_GRADIENTS, options, pred, target, region, sizes)


def _psnr(ops: Kernels, images: Images, is_differentiable: bool) -> Array:
    xp, pred, target, axis = ops.xp, images.pred, images.target, images.axis
    axes, channels = images.dims + (axis is not None), 1 if axis is None else pred.shape[axis]
    size = math.prod(pred.shape[-axes:])
    if images.region is not None:
        pred, target = [xp.where(images.region != 0, image, 0.0) for image in (pred, target)]
        size = xp.astype(images.region_size, pred.dtype) * channels
    elif images.extents is not None:  # the padding is equal in both images, and adds no error
        size = pixel_count(ops, images.extents, pred) * channels
    error = ops.squared_distance(pred, target, axes)
    with ops.ignore_float_errors():
        error = error / (size * float(images.span) ** 2)
        if not is_differentiable or ops.known_within(error, TINY, math.inf):
            return -10 * xp.log10(error)
        is_equal = error == 0  # the logarithm of 0 would make the gradient NaN
        return xp.where(is_equal, math.inf, -10 * xp.log10(xp.where(is_equal, 1.0, error)))


# A metric has no gradient, and saves the kernel launches that guard it.
_FOR_GRADIENTS = Score(_psnr, (True,), has_windows=False)
_FOR_VALUES = Score(_psnr, (False,), has_windows=False)


@args_from(psnr)
@built_in("psnr")
class PSNR(RegionMean):
    """The mean peak signal-to-noise ratio of the images, in dB.

    `10 log10(span^2 / mean((pred - target)^2))`, where `span` is the width of `data_range`.

    Each image is scored by `psnr`. With the extra `region`, only its true pixels count.
    For padded images, pass the extra `sizes`.

    >>> import numpy as np
    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 8, 8), 0.4), np.full((1, 3, 8, 8), 0.5)
    >>> evaluator = xu.Evaluator({"psnr": M.PSNR(data_range=1.0)})
    >>> evaluator.update(pred, target)
    >>> round(evaluator.compute()["psnr"], 3)
    20.0
    """

    def _score(self) -> Score:
        return _FOR_VALUES
