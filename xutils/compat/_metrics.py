"""The research helpers' metric functions, with their argument orders, units and conventions."""

import math
from collections.abc import Sequence

import numpy as np

from xutils import metrics as M
from xutils._engine import as_arrays, float_pair
from xutils._util import InputError, check_positive, with_function_name
from xutils.backend import Array, to_numpy
from xutils.metrics import PixelOptions


@with_function_name
def cal_snr(lbl: Array, est: Array) -> Array:
    """The signal-to-noise ratio, reference first.

    Unlike the original helper, this raises an error for unequal shapes, where broadcasting could
    pair each clip with every other clip.

    Args:
        lbl: The clean signals, with time last.
        est: Their estimates.

    Returns:
        Each clip's ratio in dB. Silence gives -80.
    """
    ops, est, lbl = float_pair(est, lbl, least_ndim=1)
    energy, error = ops.energy_and_error(lbl, est)
    return 10 * ops.xp.log10(energy / (error + 1e-8) + 1e-8)


@with_function_name
def calc_psnr(
    sr: Array, hr: Array, dataset: str | None = None, scale: float = 1, rgb_range: float = 1
) -> Array:
    """The PSNR of the mean squared error over the whole batch.

    Unlike the original helper, this accepts images of one channel, a dataset name in any letter
    case, and a float scale. A fractional scale is rounded up for the crop. Unequal shapes, an
    unknown dataset and an `hr` far outside `rgb_range` raise errors.

    Luma uses the exact weights of BT.601. The original's (65.738, 129.057, 25.064) / 256
    approximate them, which changes the result by less than 0.0001 dB.

    Args:
        sr: The restored images.
        hr: The originals.
        dataset: A benchmark's name, which sets the luma conversion and the crop. The images must
            then be NCHW.
        scale: The upscaling factor.
        rgb_range: The value of white.

    Returns:
        A scalar array, in dB.
    """
    check_positive("rgb_range", rgb_range)
    ops, sr, hr = float_pair(sr, hr)
    if dataset is not None:
        options = PixelOptions(rgb_range, -3, **M.benchmark_options(dataset, scale))
        options.check()
        try:
            (sr, hr), _, _ = options.prepare(ops, sr, hr)
        except InputError:  # the message would suggest an option that calc_psnr lacks
            raise InputError(
                f"{dataset} needs NCHW images of 1 or 3 channels that are larger than a crop of "
                f"{options.crop} on each side, got shape {tuple(sr.shape)}"
            ) from None
    # Flatten, so that dark images pass under any range. Dividing by a power of 2 is exact.
    unit = 2.0 ** math.frexp(rgb_range)[1]
    sr, hr = (ops.xp.reshape(image, (-1,)) / unit for image in (sr, hr))
    try:
        return M.psnr(sr, hr, data_range=rgb_range / unit, channel_axis=None, spatial_dims=1)
    except InputError as error:
        if "far outside" not in error.args[0]:
            raise
        raise InputError(  # psnr's message suggests a pair, which calc_psnr does not take
            f"hr has values far outside rgb_range={rgb_range}: undo its normalisation, or pass "
            "the span of its values, such as rgb_range=255"
        ) from None


def accuracy(output: Array, target: Array, topk: Sequence[int] = (1,)) -> list[Array]:
    """Top-k accuracy in percent.

    Unlike the original helper, this works for k > 1. On a tie, the lower index wins. A label that
    is out of range gives NaN, where the original counted a miss.

    Args:
        output: Scores of shape (N, C).
        target: The labels.
        topk: The values of k.

    Returns:
        For each k, the percentage of samples whose label is among the k highest scores.
    """
    ops, (output, target) = as_arrays(output=output, target=target)
    if target.ndim == 2 and target.shape[1] == 1:
        target = target[:, 0]
    return [100 * ops.xp.mean(M.accuracy(output, target, top_k=k)) for k in topk]


def average_precision(output: Array, target: Array) -> float:
    """The average precision of one class.

    Unlike in the original helper, tied scores count as in scikit-learn, whatever their order. A NaN
    score gives NaN.

    Args:
        output: A score for each sample.
        target: Exactly 1 for each positive.

    Returns:
        A fraction, or 0 if there is no positive.
    """
    scores, positive = to_numpy(output), to_numpy(target) == 1
    precision = M.average_precision(scores, positive)
    return float(precision) if positive.any() else 0.0


def mAP(targs: Array, preds: Array) -> float:
    """The mean `average_precision` of the columns.

    Args:
        targs: The targets, of shape (N, K).
        preds: The scores, of the same shape.

    Returns:
        A percentage.
    """
    targs, preds = to_numpy(targs), to_numpy(preds)
    if not preds.size:
        return 0.0
    if preds.ndim != 2 or preds.shape != targs.shape:
        raise ValueError(
            f"mAP: both must be (N, K), got targs {targs.shape} and preds {preds.shape}"
        )
    return 100 * float(np.mean(list(map(average_precision, preds.T, targs.T))))
