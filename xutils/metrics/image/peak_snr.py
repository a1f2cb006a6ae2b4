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

    Reference: It equals scikit-image's `peak_signal_noise_ratio`.

    Args:
        pred: The images to score.
        target: The originals.
        data_range: The value of white if black is 0, such as 1.0, or (black, white), such as
            (-1, 1). It is required, except for uint8. A target far outside the range raises an
            error. Under compilation or on an accelerator, a function gives NaN instead.
        channel_axis: The axis of the channels, or None for images without one. "auto" means -3,
            and is an error for a shape that plausibly has another layout.
        luma: Whether to score only BT.601 luma (Y), as MATLAB computes it. "rounded" also rounds Y
            to 8 bits. Images with one channel are scored as they are.
        crop: The number of pixels to drop at each border.
        quantize: Whether to clamp the inputs to `data_range` and round them to 8 bits. The gradient
            is then 0, so do not use this option in a loss.
        spatial_dims: 1 for pixel samples `(..., Q, C)`, and 3 for volumes `(..., C, D, H, W)`.
        region: A bool for each pixel, without the channel axis. Only true pixels count, and an
            image whose region is empty scores NaN.
        sizes: The true (height, width) of targets that are padded at the bottom and right, as
            `(N, 2)`, or `(N, 3)` for volumes. If a size exceeds the array, or is too small for the
            crop and the window, a function gives NaN and a metric raises an error.

    Returns:
        Each image's ratio in dB; infinite for equal images, with a gradient of 0.

    Notes:
        All functions and metrics that compare two images check `data_range` against a few pixels
        from the middle row of each target. These cases raise an error:

        - The range is a single number, and a target lies far outside it, as a normalised image does
          under 1.0. If the range is right, state it as a pair, such as (0, 1).
        - The range is a single number of 255 or more, and all float targets lie roughly in [0, 1]
          without being only 0 and 1. If the images are that dark, state (0, 255).
        - The range is a single number of 255 or more, the targets are uint8, and all float
          predictions lie roughly in [0, 1]. The functions check this only on a CPU, and never in a
          loss. If the predictions are that dark, state (0, 255).
        - The range is a pair, and a target's pixels are on average more than four spans from its
          middle. In eager mode on an accelerator, PSNR, SSIM and MS-SSIM skip this check for a pair
          that starts at 0.
        - The range starts below 0, and an image is uint8.
        - The range is centred on 0, as (-1, 1) is, and no target in the whole evaluation has a
          negative pixel. Only the metrics check this. If the images are that bright, pass
          `(images + 1) / 2` with a range of 1.0.
        - The range is the single number 2, and the score depends on which value is black. Every
          score does, except PSNR without `quantize` or rounded luma. State (-1, 1) or (0, 2).

        With `channel_axis="auto"`, these shapes raise an error because they have two readings:

        - Three axes, of which the first does not have length 1 or 3. Pass `channel_axis=-3` for one
          image, or None for a batch of grey images. The same rule applies to a single volume, and
          to the last axis of pixel samples `(Q, C)`.
        - `(N, C, D, H, W)`, where C is 1, 3 or 4 and D is more than 4. Pass `spatial_dims=3` for
          volumes, or `channel_axis=-3` for images with D channels.
        - More than 4 channels, if the last axis could also hold the channels and the score uses
          windows or a crop. Pass `channel_axis=-3` or `channel_axis=-1`.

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

    Each image is scored by `psnr`, whose help lists the checks of ranges and layouts. To score
    padded images, pass their true `sizes=` to `update`. To score only some pixels, pass `region=`
    to `update`. An image whose region has no scored pixel raises an error. If one metric names the
    input, as in `.on(region="region")`, every other image metric must also state its `region` with
    `.on`.

    Reference: It equals scikit-image's `peak_signal_noise_ratio`.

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
