"""The formulas of LPIPS and DISTS, and the way from a batch of images to them."""

import math
from collections.abc import Sequence
from typing import Any

from xutils._util import InputError
from xutils.backend import Array, Kernels
from xutils.metrics.image._backbone_weights import CALIBRATED, load_network
from xutils.metrics.image._backbones import (
    BLOCKS,
    Maps,
    compared_by_block,
    l2_pooled,
    max_pooled,
    shapes_of,
    smallest_side,
)
from xutils.metrics.image._image_mean import Images, Score
from xutils.metrics.image._pixels import PixelOptions

# ImageNet's statistics. LPIPS states the same numbers for images in [-1, 1].
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_STABILISER = 1e-6


def network_score(
    distance: str, net: str, path: Any = None, digest: str | None = None, arrays: Any = None
) -> Score:
    """The score "lpips" or "dists". Its weights are `arrays`, or else those of `load_network`."""
    smallest = smallest_side(net) if distance == "lpips" else 1
    settings = distance, net, (net, path, digest), arrays
    return Score(_of_batch, settings, smallest=smallest, prepares_in_blocks=True)


def _of_batch(
    ops: Kernels, images: Images, options: Any, distance: str, net: str, source: Any, weights: Any
) -> Array:
    xp, axis, shape = ops.xp, images.axis, tuple(images.pred.shape)
    channels, leading = (1, shape[:-2]) if axis is None else (shape[axis], shape[:-3])
    if channels not in (1, 3):
        raise InputError(
            f"the network takes RGB or grey images, but shape {shape} has {channels} channels on "
            f"axis {axis}: drop the extra channels, or correct channel_axis"
        )
    if weights is None:
        weights = ops.fixed_weights(load_network, source, images.pred)
    else:
        weights = _validated(ops, net, weights, images.pred)
    arrays = [images.pred, images.target] + ([] if images.extents is None else [images.extents])
    arrays = [ops.flatten_leading(array, len(leading)) for array in arrays]
    # A first layer with a stride leaves smaller features, so more images fit into a block.
    pixels = max(1, math.prod(shape[len(leading) :]) // (channels * BLOCKS[net][0].convs[0].stride))
    data_range, _, *others = options
    options = data_range, axis, *others  # a positive axis would be another one in a block
    return xp.reshape(
        ops.map_images(_of_block, weights, arrays, pixels, distance, net, options), leading
    )


def _validated(ops: Kernels, net: str, weights: Sequence[Array], like: Array) -> list[Array]:
    wanted = list(shapes_of(net).values())
    shapes = [tuple(getattr(array, "shape", ())) for array in weights]
    if shapes[: len(wanted)] != wanted or len(shapes) != len(wanted) + len(CALIBRATED[net]):
        raise InputError(f'weights must be a path, or what perceptual_weights("{net}") gave')
    weights = [ops.detach(ops.asarray(array, like)) for array in weights]
    if weights[0].dtype not in (ops.xp.float32, ops.xp.float64):
        raise InputError("weights are not float32: leave them out when you cast the model's")
    return weights


def _of_block(
    ops: Kernels,
    weights: Sequence[Array],
    block: Sequence[Array],
    distance: str,
    net: str,
    options: Any,
) -> Array:
    images, axis, span = PixelOptions(*options).prepare(ops, block[0], block[1], has_windows=True)
    extents = block[2] if len(block) > 2 else None
    colours = [
        Maps(ops, _as_rgb(ops, image / span, axis, weights[0].dtype), extents) for image in images
    ]
    pair = [Maps(ops, _standardised(ops, maps.values), extents) for maps in colours]
    calibration = weights[len(shapes_of(net)) :]
    if distance == "lpips":
        terms, by_channel = (
            compared_by_block(_unit_gaps, max_pooled, net, weights, pair),
            calibration[0],
        )
    else:
        terms = [_texture_and_structure(*colours)]
        terms += compared_by_block(_texture_and_structure, l2_pooled, net, weights, pair)
        by_channel = calibration[1] / ops.xp.sum(calibration[1])
    products = ops.xp.concat(terms, axis=-1) * by_channel[None, ...]
    return ops.xp.sum(products, axis=tuple(range(1, products.ndim)))


def _as_rgb(ops: Kernels, images: Array, axis: int | None, dtype: Any) -> Array:
    """Put the channels last. As for the authors, grey serves as all three colours."""
    xp = ops.xp
    images = images[..., None] if axis is None else xp.moveaxis(images, axis, -1)
    return xp.broadcast_to(xp.astype(images, dtype, copy=False), (*images.shape[:3], 3))


def _standardised(ops: Kernels, images: Array) -> Array:
    channels = [(images[..., i] - _MEAN[i]) / _STD[i] for i in range(3)]
    return ops.xp.stack(channels, axis=-1)


def _unit_gaps(x: Maps, y: Maps) -> Array:
    """Each channel's mean squared gap, after each pixel's features are scaled to unit length."""
    gaps = x.values * _inverse_length(x) - y.values * _inverse_length(y)
    return x.mean(gaps * gaps)


def _inverse_length(maps: Maps) -> Array:
    xp = maps.ops.xp
    squares = xp.sum(maps.values * maps.values, axis=-1, keepdims=True)
    is_zero = squares == 0  # where a root has no gradient
    return xp.where(is_zero, 0.0, 1 / (xp.sqrt(xp.where(is_zero, 1.0, squares)) + 1e-10))


def _texture_and_structure(x: Maps, y: Maps) -> Array:
    """One minus each of DISTS's two similarities, as `(N, 2, C)`.

    They are written in terms of the gap between the maps, so they are exactly 0 for equal images.
    """
    xp, (x_mean, y_mean) = x.ops.xp, (x.mean(x.values), y.mean(y.values))
    texture = (x_mean - y_mean) ** 2 / (x_mean**2 + y_mean**2 + _STABILISER)
    spread = _variance(x, x.values, x_mean) + _variance(y, y.values, y_mean)
    structure = _variance(x, x.values - y.values, x_mean - y_mean) / (spread + _STABILISER)
    return xp.stack([texture, structure], axis=1)


def _variance(maps: Maps, values: Array, mean: Array) -> Array:
    centred = maps.within(values - mean[:, None, None, :])
    return maps.mean(centred * centred)
