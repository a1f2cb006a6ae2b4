"""Detects a wrong `data_range` from a few pixels of each target.

A (low, high) pair gets far more room than a single number. A model may overshoot, so predictions
are checked only for being floats in [0, 1] beside uint8 targets.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xutils._engine import Ambiguity, Batch, as_float, cast_votes
from xutils._util import InputError
from xutils.backend import Array, Kernels, Parts
from xutils.metrics.image._pixels import DataRange, PixelOptions, sides_of
from xutils.metrics.image._sizes import places_along, side_of, zero_padding

# These limits are multiples of the range's span. They leave room for resized or noisy targets.
_LOW, _HIGH = -0.25, 1.5
_FAR_FROM_PAIR = 4.0  # for the pixels' mean distance from the middle of a pair
# A score that needs only the span allows any offset. These two limits detect images in [-1, 1].
_MAX_STD = 0.6  # the standard deviation of values within the range is at most 0.5
_DARKEST_OF_SIGNED = (-1.05, -0.55)
_FEW_PIXELS, _MANY_PIXELS = 16, 256  # PSNR samples few, or the check would slow it noticeably
_EIGHT_BITS = 255


def ambiguities(data_range: DataRange) -> dict[str, Ambiguity]:
    return {
        "votes_outside_range": Ambiguity(_far_outside(data_range), share=0.0, by_sample=True),
        "votes_dark": Ambiguity(_too_dark(data_range), by_sample=True),
    }


def _too_dark(data_range: DataRange) -> str:
    if isinstance(data_range, (tuple, list)):
        return (
            f"no target has a negative pixel, but data_range={data_range}: pass data_range=1.0 for "
            "images in [0, 1]. If they are that bright, shift them to start at 0 and pass their "
            "span, as in (images + 1) / 2 with data_range=1.0"
        )
    return (
        "the targets, or the predictions of uint8 targets, seem to lie in [0, 1], but "
        f"data_range={data_range}: divide any uint8 images by 255 and pass data_range=1.0, or "
        f"data_range=(0, {data_range}) if they are that dark"
    )


def _far_outside(data_range: DataRange) -> str:
    return (
        f"targets have values far outside data_range={data_range}: undo their normalisation, or "
        "pass their true range, as in data_range=(-1, 1) or data_range=(0, 255)"
    )


def _raise_or_flag(
    ops: Kernels, is_bad: Array, message: Callable[[Any], str], given: DataRange
) -> Array:
    """Raise if any of `is_bad` is set and reading it needs no device sync. Otherwise return it.

    The message is made only then, since torch.compile cannot format a range that is a symbol.
    """
    if is_bad is None or ops.is_traced(is_bad):
        return is_bad

    def refuse() -> Parts:
        if ops.xp.any(is_bad):
            raise InputError(message(given))
        return is_bad, ~is_bad

    return ops.with_fast_path(refuse, lambda: is_bad, is_bad)


@dataclass(frozen=True)
class RangeCheck:
    options: PixelOptions
    needs_black: bool
    """Whether the score depends on where the range starts, and not only on its span."""
    has_network: bool
    """Whether the score runs a network, beside which the check costs nothing."""

    def vote(self, batch: Batch, pred: Array, target: Array, region: Array, extents: Array) -> None:
        if not self._applies(batch.ops, target):
            return
        ops, rows = batch.ops, self._middle_rows(batch.ops, pred, target, region, extents)
        if (is_outside := self._are_outside(ops, rows)) is not None:
            cast_votes(batch, "votes_outside_range", is_outside, ~is_outside)
        # One image proves nothing, so `compute` raises only if no image at all clears the range.
        if self.options.has_bounds and self._centre == 0:
            darkest = self._extreme(ops, rows, pred, target, extents, is_darkest=True)
            cast_votes(batch, "votes_dark", darkest >= 0, darkest < 0)
        elif shades := (
            self._dark_and_bright(ops, rows, pred, target, extents)
            or self._shades_of_pred(ops, pred, target, region, extents)
        ):
            cast_votes(batch, "votes_dark", *shades)

    def flags(
        self, ops: Kernels, pred: Array, target: Array, region: Array, extents: Array
    ) -> Array:
        """The check for metric functions: raise, or if that needs a device sync, flag bad images.

        Returns a bool for each image, or None if no image is bad.
        """
        if not self._applies(ops, target):
            return None
        rows, given = self._middle_rows(ops, pred, target, region, extents), self.options.data_range
        is_bad = _raise_or_flag(ops, self._are_outside(ops, rows), _far_outside, given)
        if shades := self._dark_and_bright(ops, rows, pred, target, extents):
            is_dark = _raise_or_flag(ops, shades[0] & ~ops.xp.any(shades[1]), _too_dark, given)
            return is_dark if is_bad is None else is_bad | is_dark
        # An untrained model's output may be that dark, so a loss is never refused or made NaN.
        is_score = ops.on_host(pred) and not ops.is_traced(pred) and ops.detach(pred) is pred
        if is_score and (shades := self._shades_of_pred(ops, pred, target, region, extents)):
            _raise_or_flag(ops, shades[0] & ~ops.xp.any(shades[1]), _too_dark, given)
        return is_bad

    @property
    def _centre(self) -> float:
        """What sampled pixels are measured from: the middle of a pair, and else 0."""
        return self.options.low + self.options.span / 2 if self.options.has_bounds else 0.0

    def _may_be_dark(self, ops: Kernels, image: Array) -> bool:
        is_wide = self.options.span >= _EIGHT_BITS and not self.options.has_bounds
        return is_wide and ops.kind(image) == "float"

    def _shades_of_pred(
        self, ops: Kernels, pred: Array, target: Array, region: Array, extents: Array
    ) -> Parts:
        """As `_dark_and_bright`, for the predictions of uint8 targets."""
        if target.dtype != ops.xp.uint8 or not self._may_be_dark(ops, pred):
            return ()
        rows = self._middle_rows(ops, target, pred, region, extents)
        return self._dark_and_bright(ops, rows, target, pred, extents)

    def _dark_and_bright(
        self, ops: Kernels, rows: Array, pred: Array, target: Array, extents: Array
    ) -> Parts:
        """Flag the images that seem to lie in [0, 1], and the images that clearly do not.

        Returns () unless the targets are floats under a single number of at least 255. An image of
        only 0 and 1 gets neither flag, because it may be a black 8-bit frame.
        """
        if not self._may_be_dark(ops, target):
            return ()
        brightest = self._extreme(ops, rows, pred, target, extents, is_darkest=False)
        has_fractions = ops.xp.any((rows > 0) & (rows < 1), axis=(-2, -1))
        is_dark = (brightest > 0) & (brightest <= _HIGH) & ((brightest != 1) | has_fractions)
        return is_dark, brightest > _HIGH

    def _extreme(
        self,
        ops: Kernels,
        rows: Array,
        pred: Array,
        target: Array,
        extents: Array,
        is_darkest: bool,
    ) -> Array:
        """Each target's minimum or maximum, or a sampled value that proves it negative or bright.

        If the sampled pixels prove nothing, all are read: the sample may miss a small object.
        """
        extreme = ops.xp.min if is_darkest else ops.xp.max
        sampled = extreme(rows, axis=(-2, -1))

        def of_all_pixels() -> Array:
            image = self.options.paired(ops, pred, target)[1]
            if extents is not None:
                axis = self.options.axis_of(image)
                image = zero_padding(ops, self.options.cropped(image, axis), extents, axis == -1)
            return ops.floating(extreme(image, axis=tuple(range(sampled.ndim, image.ndim))))

        def of_sample() -> Parts:
            return sampled, sampled < 0 if is_darkest else sampled > _HIGH

        return ops.with_fast_path(of_sample, of_all_pixels, sampled)

    def _applies(self, ops: Kernels, target: Array) -> bool:
        options = self.options
        if options.data_range is None or 0 in target.shape:
            return False
        # A pair from 0 spares an eager accelerator the check's launches, unless a network runs too.
        is_spared = options.has_bounds and options.low == 0 and not self.has_network
        return not is_spared or ops.on_host(target) or ops.is_traced(target)

    def _are_outside(self, ops: Kernels, rows: Array) -> Array:
        """Whether each image is far outside the range, or None if a fast test clears them all."""
        xp, span = ops.xp, self.options.span
        reach = _FAR_FROM_PAIR * span
        if ops.known_within(rows, *((-reach, reach) if self.options.has_bounds else (0, span))):
            return None
        if not self.options.is_ordinary:
            rows, span = rows / float(span), 1.0
        with ops.ignore_float_errors():
            if self.options.has_bounds:
                return xp.mean(xp.abs(rows), axis=(-2, -1)) > _FAR_FROM_PAIR * span
            if not self.needs_black:
                darkest, (low, high) = xp.min(rows, axis=(-2, -1)), _DARKEST_OF_SIGNED
                is_signed = (darkest > low * span) & (darkest < high * span)
                return is_signed | (xp.std(rows, axis=(-2, -1)) > _MAX_STD * span)
            least, most = _LOW * span, _HIGH * span
            distance = xp.max(xp.abs(rows - (least + most) / 2), axis=(-2, -1))
            return distance > (most - least) / 2

    def _middle_rows(
        self, ops: Kernels, pred: Array, target: Array, region: Array, extents: Array
    ) -> Array:
        """Sample pixels from each target's middle row, as `(..., C, W)` or `(..., W, C)`."""
        xp, options = ops.xp, self.options
        image = options.paired(ops, pred, target)[1]
        axis = options.axis_of(image)
        rows = self._middle(ops, options.cropped(image, axis), axis, extents)
        rows = as_float(ops, ops.detach(rows))
        rows = rows - self._centre if self._centre else rows
        if extents is not None:  # an image of an invalid size has no true pixel to sample
            rows = xp.where(side_of(extents, 0, rows.ndim) > 0, rows, 0.0)
        if region is None:
            return rows
        # Pixels outside the region may hold anything, so they are replaced by the others' mean.
        inside = self._middle(ops, options.region_of(ops, region, pred, target), axis, extents) != 0
        inside = xp.broadcast_to(inside, rows.shape)
        total, count = (
            xp.sum(x, axis=(-2, -1), keepdims=True)
            for x in (xp.where(inside, rows, 0.0), xp.astype(inside, rows.dtype))
        )
        return xp.where(inside, rows, total / xp.clip(count, min=1.0))

    def _middle(self, ops: Kernels, image: Array, axis: int | None, extents: Array) -> Array:
        count = _MANY_PIXELS if self.needs_black else _FEW_PIXELS
        if extents is not None:
            image = _true_middle(ops, image, extents, axis == -1, count)
        channels = (slice(None),) if axis == -1 else ()
        *outer, width = sides_of(image, axis, self.options.spatial_dims)
        step = max(1, width // count)
        across = slice(step // 2, None, step)
        missing = (None,) if axis is None else ()
        return image[(..., *missing, *[size // 2 for size in outer], across, *channels)]


def _true_middle(
    ops: Kernels, image: Array, extents: Array, channels_last: bool, most: int
) -> Array:
    """Shrink each padded image to at most `most` pixels, spread along its true middle row."""
    dims = extents.shape[-1]
    for i in range(dims):
        axis, side = i - dims - channels_last, side_of(extents, i, image.ndim)
        count = min(most, image.shape[axis]) if i == dims - 1 else 1
        # The product of `side` and a place could overflow 32 bits, so `side` is divided first.
        odd, parts = 2 * places_along(ops, image, axis, count) + 1, 2 * count
        places = side // parts * odd + side % parts * odd // parts
        image = ops.xp.take_along_axis(image, places, axis=axis)
    return image
