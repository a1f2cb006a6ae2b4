"""The formulas of SSIM and MS-SSIM. They work on planes, each one channel of an image."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from xutils.backend import Array, Kernels, shifted_sum
from xutils.metrics.image._image_mean import Images
from xutils.metrics.image._sizes import is_inside, mean_inside, places_along, side_of

Taps = tuple[float, ...]


def gaussian(window: int, sigma: float) -> Taps:
    """The weights of a window along one axis, which add up to 1."""
    offsets = [(i - window // 2) / float(sigma) for i in range(window)]
    # torch.compile may make sigma symbolic, and then cannot raise a negative offset to a power.
    heights = [math.exp(-0.5 * offset * offset) for offset in offsets]
    total = sum(heights)
    return tuple([height / total for height in heights])


def mean_over_planes(
    ops: Kernels, images: Images, score: Callable[..., Array], *settings: Any
) -> Array:
    """Apply `score(ops, x, y, span, *settings)` to the planes, and average by image.

    If the images have a `region` or `extents`, `score` gets those of each plane by name.
    """
    xp, dims, is_last = ops.xp, images.dims, images.axis == -1
    arrays = [images.pred, images.target] + ([] if images.region is None else [images.region])
    if images.axis is None:
        arrays = [xp.expand_dims(array, axis=-dims - 1) for array in arrays]
    axis = -1 if is_last else -dims - 1
    leading, channels = tuple(arrays[0].shape[: -dims - 1]), arrays[0].shape[axis]
    names = [] if images.region is None else ["region"]
    if images.extents is not None:
        names.append("extents")
        arrays.append(xp.expand_dims(images.extents, axis=-1 if is_last else -2))
    for i in range(2, len(arrays)):  # all channels of an image have its region and extents
        shape = list(arrays[i].shape)
        shape[-1 if is_last else len(leading)] = channels
        arrays[i] = xp.broadcast_to(arrays[i], tuple(shape))
    rows = tuple([ops.flatten_leading(array, len(leading) + (not is_last)) for array in arrays])
    options = score, tuple(names), (images.span, *settings)
    by_plane = (ops.map_planes if is_last else ops.map_blocks)(_with_names, rows, *options)
    return xp.mean(xp.reshape(by_plane, (*leading, channels)), axis=-1)


def _with_names(ops: Kernels, x: Array, y: Array, *others: Any) -> Array:
    score, names, settings = others[-3:]
    return score(ops, x, y, *settings, **{name: others[i] for i, name in enumerate(names)})


def mean_ssim(
    ops: Kernels,
    x: Array,
    y: Array,
    span: float,
    taps: Taps,
    luminance: bool = True,
    region: Array = None,
    extents: Array = None,
) -> Array:
    """Each plane's mean over the windows that are in its region, and reach no padding."""
    xp, axes = ops.xp, tuple(range(1, x.ndim))
    if extents is not None:
        x, y = _padded_with_mean(ops, x, extents), _padded_with_mean(ops, y, extents)
    scores = _ssim_map(ops, x, y, span, taps, luminance)
    if region is not None:
        count = xp.astype(xp.clip(xp.count_nonzero(region, axis=axes), min=1), scores.dtype)
        return xp.sum(xp.where(region != 0, scores, 0.0), axis=axes) / count
    if extents is not None:
        return mean_inside(ops, scores, extents - (len(taps) - 1))
    return xp.mean(scores, axis=axes)


def _padded_with_mean(ops: Kernels, planes: Array, extents: Array) -> Array:
    """Make the mean of each plane that of its true pixels, since `_local_moments` centres on it."""
    mean = mean_inside(ops, ops.detach(planes), extents)[(..., *[None] * (planes.ndim - 1))]
    return ops.xp.where(is_inside(ops, planes, extents), planes, mean)


def _ssim_map(ops: Kernels, x: Array, y: Array, span: float, taps: Taps, luminance: bool) -> Array:
    """The SSIM of each window in each plane. Without `luminance`, only contrast and structure.

    The formula is rewritten in terms of `x + y` and `x - y`. That form needs four filtered maps
    instead of five, cannot exceed 1, and is precise where the planes nearly agree.
    """
    moments = partial(_local_moments, taps=taps)
    sum_mean, sum_variance, diff_mean, diff_variance = ops.map_sum_and_gap(moments, x, y)
    score = _ssim_term(sum_variance + 2 * (0.03 * span) ** 2, diff_variance)
    if luminance:
        score = score * _ssim_term(sum_mean**2 + 2 * (0.01 * span) ** 2, diff_mean**2)
    return score


def _ssim_term(of_sum: Array, of_difference: Array) -> Array:
    return (of_sum - of_difference) / (of_sum + of_difference)


def _local_moments(ops: Kernels, planes: Array, taps: Taps) -> tuple[Array, Array]:
    # Subtracting the plane's mean first avoids catastrophic cancellation in the variance.
    offset = ops.detach(ops.xp.mean(planes, axis=tuple(range(1, planes.ndim)), keepdims=True))
    centred = planes - offset
    mean = _windowed(ops, centred, taps)
    variance = ops.minus_product(_windowed(ops, centred * centred, taps), mean, mean)
    return mean + offset, ops.xp.clip(variance, min=0.0)


def _windowed(ops: Kernels, planes: Array, taps: Taps) -> Array:
    means = ops.separable_filter(planes, taps)
    return means if planes.ndim == 3 else shifted_sum(means, taps, axis=-3)


def multiscale(
    ops: Kernels,
    x: Array,
    y: Array,
    span: float,
    taps: Taps,
    exponents: tuple[float, ...],
    extents: Array = None,
) -> Array:
    """Each plane's MS-SSIM, with a scale for each of `exponents`."""
    xp, product = ops.xp, 1.0
    for scale, exponent in enumerate(exponents, start=1):
        is_last = scale == len(exponents)
        score = mean_ssim(ops, x, y, span, taps, luminance=is_last, extents=extents)
        # A negative score has no root, and counts as 0; the inner where keeps its gradient finite.
        product = product * xp.where(score <= 0, 0.0, xp.where(score <= 0, 1.0, score) ** exponent)
        if not is_last:
            x, y = _halved(ops, x, extents), _halved(ops, y, extents)
            extents = None if extents is None else (extents + 1) // 2
    return product


def _halved(ops: Kernels, planes: Array, extents: Array) -> Array:
    """Average 2 x 2 blocks. An odd last row or column is repeated, as in the authors' code."""
    xp = ops.xp
    if planes.shape[-2] % 2:
        planes = xp.concat([planes, planes[:, -1:, :]], axis=-2)
    if planes.shape[-1] % 2:
        planes = xp.concat([planes, planes[:, :, -1:]], axis=-1)
    rows = _sum_of_pairs(ops, planes[:, 0::2, :], planes[:, 1::2, :], extents, axis=-2)
    return _sum_of_pairs(ops, rows[:, :, 0::2], rows[:, :, 1::2], extents, axis=-1) / 4


def _sum_of_pairs(ops: Kernels, even: Array, odd: Array, extents: Array, axis: int) -> Array:
    if extents is not None:  # the last true pixel stands in for a neighbour in the padding
        places = places_along(ops, odd, axis, odd.shape[axis])
        odd = ops.xp.where(places < side_of(extents, axis, odd.ndim) // 2, odd, even)
    return even + odd
