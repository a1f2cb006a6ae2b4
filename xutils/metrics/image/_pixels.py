"""The options that all image metrics share: range, layout, luma, crop and quantisation."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from xutils._engine import (
    Shape,
    as_arrays,
    as_float,
    in_one_dtype,
    metric_function,
    paired,
    shaped_like,
    shapes_match,
)
from xutils._util import InputError, check_choice, check_integer, check_positive
from xutils.backend import Array, Kernels
from xutils.metrics.image._sizes import read_sizes, zero_padding

Luma = bool | Literal["rounded"]
DataRange = float | tuple[float, float] | None
ChannelAxis = int | Literal["auto"] | None

_USUAL_CHANNELS = (1, 3, 4)
_ORDINARY_SPANS = (2.0**-20, 2.0**24)


@metric_function
def luma(image: Array, *, data_range: DataRange = None, channel_axis: int = -3) -> Array:
    """The luma (Y) channel of RGB images. Grey images keep their values.

    `Y = (16 + 65.481 R + 128.553 G + 24.966 B) / 255` for values in [0, 1].

    Reference: ITU-R BT.601, as in MATLAB's `rgb2ycbcr`.

    Args:
        image: RGB or grey images.
        data_range: The value of white, or (black, white). It is required, except for uint8.
        channel_axis: The axis of the channels.

    Returns:
        Y, unrounded, in the image's units and with one channel.

    >>> from xutils import metrics as M
    >>> red = [[[1.0]], [[0.0]], [[0.0]]]
    >>> round(M.luma(red, data_range=1.0).item(), 4)
    0.3195
    """
    ops, (image,) = as_arrays(image=image)
    options = PixelOptions(data_range, channel_axis, luma=True)
    options.check()
    options.refuse_span_of_two()
    axis, span = options.axis_of(image), options.range_of(ops, image)
    return _luma(ops.xp, ops.floating(image), axis, span, options.low)


def _luma(xp: Any, image: Array, axis: int | None, span: float, low: float = 0.0) -> Array:
    if axis is None or image.shape[axis] == 1:
        return image
    if image.shape[axis] != 3:
        raise InputError(
            f"luma needs 1 or 3 channels, but shape {tuple(image.shape)} has {image.shape[axis]} "
            f"on axis {axis}: drop the extra channels, or correct channel_axis"
        )
    red, green, blue = xp.unstack(image, axis=axis)
    # With integer weights the sum is exact for 8-bit inputs, so every backend rounds it alike.
    mixed = 299 * red + 587 * green + 114 * blue
    return xp.expand_dims(
        mixed * (219 / 255_000) + (16 * span + (255 - 219) * low) / 255, axis=axis
    )


@dataclass(frozen=True)
class PixelOptions:
    """The options of an image metric, and the preprocessing that they describe. See `psnr`."""

    data_range: DataRange
    channel_axis: ChannelAxis
    luma: Luma = False
    crop: int = 0
    quantize: bool = False
    spatial_dims: int = 2

    def check(self) -> None:
        if self.has_bounds:
            _check_bounds(self.data_range)
        elif self.data_range is not None:
            check_positive("data_range", self.data_range)
        if not isinstance(self.channel_axis, (int, np.integer)):
            check_choice("channel_axis", self.channel_axis, ("auto", -3, -1, None))
        check_choice("luma", self.luma, (False, True, "rounded"))
        if self.quantize:
            self.refuse_span_of_two()
        check_integer("crop", self.crop, least=0)
        check_choice("spatial_dims", self.spatial_dims, (1, 2, 3))
        if self.crop and self.spatial_dims == 1:
            raise InputError("pixel samples (spatial_dims=1) have no border: leave out crop")

    @property
    def has_bounds(self) -> bool:
        """Whether `data_range` is a pair."""
        return isinstance(self.data_range, (tuple, list))

    @property
    def low(self) -> float:
        """The value of black."""
        return float(self.data_range[0]) if isinstance(self.data_range, (tuple, list)) else 0.0

    @property
    def span(self) -> float:
        if isinstance(self.data_range, (tuple, list)):
            return float(self.data_range[1]) - self.low
        return 255 if self.data_range is None else self.data_range

    @property
    def is_ordinary(self) -> bool:
        """Whether the span is moderate enough for squared pixel values to fit float32."""
        return _ORDINARY_SPANS[0] <= self.span <= _ORDINARY_SPANS[1]

    def needs_black(self, has_windows: bool) -> bool:
        """Whether a score depends on where the range starts. A plain difference does not."""
        return has_windows or self.quantize or self.luma == "rounded"

    def refuse_span_of_two(self) -> None:
        """Raise for `data_range=2`, which usually means [-1, 1] but would be read as [0, 2]."""
        if not self.has_bounds and self.data_range == 2:
            raise InputError(
                "data_range=2 does not say which value is black, and the result depends on that: "
                "pass data_range=(-1, 1) for images in [-1, 1], or data_range=(0, 2)"
            )

    def validated(
        self, ops: Kernels, pred: Array, target: Array, has_windows: bool
    ) -> tuple[list[Array], int | None, float]:
        """As `prepare`, but only give the images one shape, which copies nothing."""
        pred, target = self.paired(ops, pred, target)
        axis, data_range = self.axis_of(pred), self.range_of(ops, pred, target)
        if self.channel_axis == "auto":
            self._refuse_other_layouts(tuple(pred.shape), has_windows)
        if self.needs_black(has_windows):
            self.refuse_span_of_two()
        return [pred, target], axis, data_range

    def prepare(
        self,
        ops: Kernels,
        pred: Array,
        target: Array,
        has_windows: bool = False,
        extents: Array = None,
    ) -> tuple[list[Array], int | None, float]:
        """Preprocess two arrays. Returns the images, the negative channel axis, and the span."""
        (pred, target), axis, data_range = self.validated(ops, pred, target, has_windows)
        xp = ops.xp
        pred, target = self.cropped(pred, axis), self.cropped(target, axis)
        if is_ordinary := self.is_ordinary:
            images = [ops.floating(pred), ops.floating(target)]
        else:
            images = [as_float(ops, pred), as_float(ops, target)]
        if self.needs_black(has_windows):
            images = [image - self.low for image in images] if self.low else images
        if extents is not None:
            images = [zero_padding(ops, image, extents, axis == -1) for image in images]
        if not is_ordinary:  # rescale, or squares would overflow or underflow float32
            images, data_range = [image / float(data_range) for image in images], 1
        images = list(in_one_dtype(ops, *images))
        if self.quantize or self.luma == "rounded":
            images, data_range = [image * (255 / data_range) for image in images], 255
        if self.quantize:
            images = [_round(xp, xp.clip(image, 0.0, 255.0)) for image in images]
        if self.luma and axis is not None and images[0].shape[axis] != 1:
            images = [_luma(xp, image, axis, data_range) for image in images]
            images = [_round(xp, image) for image in images] if self.luma == "rounded" else images
        return images, axis, data_range

    def region_of(self, ops: Kernels, region: Array, pred: Array, target: Array) -> Array:
        """`region` as floats, cropped and with the axes of the prepared images."""
        image, xp = self.paired(ops, pred, target)[0], ops.xp
        axis, shape = self.axis_of(image), list(image.shape)
        if axis is not None:
            shape[axis] = 1
        pixels = tuple([size for i, size in enumerate(shape) if i - len(shape) != axis])
        if not (shapes_match(region.shape, pixels) or tuple(region.shape) == tuple(shape)):
            raise InputError(
                f"region has shape {tuple(region.shape)}, but needs a bool for each pixel, "
                f"without the channel axis: {pixels}. Nothing is broadcast"
            )
        return self.cropped(xp.reshape(ops.floating(region), tuple(shape)), axis)

    def extents_of(
        self, ops: Kernels, sizes: Array, pred: Array, target: Array, smallest: int = 1
    ) -> tuple[Array, Array]:
        """Each padded image's true sides after the crop, and whether its size is invalid.

        A size is invalid if it is fractional, beyond the array, or below `smallest` after the crop.
        Such an image has no true pixel: its extents are 0.
        """
        image, dims = self.paired(ops, pred, target)[0], self.spatial_dims
        axis, border = self.axis_of(image), 2 * self.crop
        leading, sides = image.shape[: -dims - (axis is not None)], sides_of(image, axis, dims)
        sizes, is_valid = read_sizes(ops, sizes, tuple(leading), sides, smallest + border)
        return ops.xp.where(is_valid[..., None], sizes - border, 0), ~is_valid

    def range_of(self, ops: Kernels, *images: Array) -> float:
        is_uint8 = [image.dtype == ops.xp.uint8 for image in images]
        if any(is_uint8) and self.low < 0:
            raise InputError(
                f"uint8 images have no negative values, but data_range={self.data_range}: convert "
                "them to floats in that range, or leave out data_range if all images are uint8"
            )
        if any(is_uint8) and not all(is_uint8) and (self.data_range is None or self.span <= 2):
            raise InputError(
                f"one image is uint8 and the other is not, under data_range={self.data_range}: "
                "if the other is in [0, 1], divide the uint8 image by 255 and pass data_range=1.0. "
                "Pass data_range=255 only if both are in [0, 255]"
            )
        if self.data_range is not None or all(is_uint8):
            return self.span
        is_integer = ops.kind(images[0]) == "integer"
        widened = f", and these are {images[0].dtype} (mean_of widens uint8)" if is_integer else ""
        raise InputError(
            f"data_range is required unless the images are uint8{widened}: pass 1.0 for values in "
            "[0, 1], 255 for [0, 255], or (-1, 1) for [-1, 1]"
        )

    def axis_of(self, image: Array) -> int | None:
        shape, axis, first = tuple(image.shape), self.channel_axis, -self.spatial_dims - 1
        if len(shape) < self.spatial_dims + (axis is not None):
            raise InputError(
                f"shape {shape} has too few axes for channels and {self.spatial_dims} more; "
                "for images without channels, pass channel_axis=None"
            )
        if axis is None:
            return None
        if isinstance(axis, str) or axis == -3:  # the usual layout: (Q, C), (C, H, W), (C, D, H, W)
            axis = -1 if self.spatial_dims == 1 else first
        axis = axis - len(shape) if axis >= 0 else axis
        if axis not in (first, -1):
            raise InputError(
                f"channel_axis must be {first} or -1 for shape {shape}, got {self.channel_axis}"
            )
        other = first if axis == -1 else -1
        if self.spatial_dims > 1 and shape[axis] > 4 and shape[other] in _USUAL_CHANNELS:
            raise InputError(
                f"shape {shape} has {shape[axis]} channels on axis {axis}, and {shape[other]} "
                f"pixels on axis {other}: pass channel_axis={other}"
            )
        return axis

    def _refuse_other_layouts(self, shape: Shape, has_windows: bool) -> None:
        """Raise if `shape` plausibly has another layout, which would score differently."""
        dims, first = self.spatial_dims, -self.spatial_dims - 1
        axis = -1 if dims == 1 else first
        channels, option = shape[axis], f"channel_axis={-1 if dims == 1 else -3}"
        if len(shape) == dims + 1 and channels not in (1, 3):
            raise InputError(
                f"shape {shape} could be one image with {channels} channels, or a batch of grey "
                f"images: pass {option} for one image, or channel_axis=None for a batch"
            )
        if dims == 1 or channels <= max(_USUAL_CHANNELS):
            return
        if dims == 2 and len(shape) > 4 and shape[-4] in _USUAL_CHANNELS:
            raise InputError(
                f"shape {shape} could be images with {channels} channels, or have its channels on "
                f"axis -4: pass {option} for images. For volumes, PSNR and SSIM take "
                "spatial_dims=3; for the frames of videos, move the channels to axis -3"
            )
        # Without a crop or windows, the layout within an image does not affect the score.
        sides, last = shape[first:-1], shape[-1]
        if (has_windows or self.crop) and (last < min(sides) or min(sides) == max(sides) != last):
            raise InputError(
                f"shape {shape} could have {channels} channels first, or {last} channels last: "
                f"pass {option} or channel_axis=-1"
            )

    def paired(self, ops: Kernels, pred: Array, target: Array) -> list[Array]:
        """Give both images one shape. An unmatched axis of length 1 is the channel axis, if any."""
        if self.channel_axis is None:
            return list(paired(ops, pred, target))
        if pred.ndim < target.ndim and shapes_match(pred.shape, target.shape):
            return [shaped_like(ops, target, pred), target]
        return [pred, shaped_like(ops, pred, target)]

    def cropped(self, image: Array, axis: int | None) -> Array:
        if not self.crop and 0 not in image.shape:
            return image
        channels = (slice(None),) if axis == -1 else ()
        sizes = sides_of(image, axis, self.spatial_dims)
        if min(sizes) <= 2 * self.crop:
            raise InputError(
                f"crop={self.crop} leaves nothing of images of size {sizes}: lower it, or check "
                "channel_axis"
            )
        inner = [slice(self.crop, size - self.crop) for size in sizes]
        return image[(..., *inner, *channels)]


def sides_of(image: Array, axis: int | None, dims: int) -> Shape:
    """The lengths of the spatial axes."""
    return tuple(image.shape[-dims - 1 : -1] if axis == -1 else image.shape[-dims:])


def _check_bounds(bounds: Any) -> None:
    are_numbers = all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in bounds)
    if not (len(bounds) == 2 and are_numbers and -math.inf < bounds[0] < bounds[1] < math.inf):
        raise InputError(f"data_range must be a positive number or (low, high), got {bounds!r}")


def _round(xp: Any, values: Array) -> Array:
    """Round halves up, as MATLAB does."""
    return xp.floor(values + 0.5)
