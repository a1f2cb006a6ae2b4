"""Detects a wrong `data_range` from a few pixels of each target.

Only a single number is checked; a (low, high) pair is trusted. Predictions are never checked,
because a model may overshoot.
"""

from dataclasses import dataclass

from xutils._engine import Ambiguity, Batch, as_float
from xutils._util import InputError
from xutils.backend import Array, Kernels, Parts
from xutils.metrics.image._pixels import DataRange, PixelOptions, sides_of
from xutils.metrics.image._sizes import places_along, side_of, zero_padding

# These limits are multiples of the range's span. They leave room for resized or noisy targets.
_LOW, _HIGH = -0.25, 1.5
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
    return (
        f"the targets seem to lie in [0, 1], but data_range={data_range}: pass data_range=1.0, or "
        f"data_range=(0, {data_range}) if they are that dark"
    )


def _far_outside(data_range: DataRange) -> str:
    return (
        f"targets have values far outside data_range={data_range}: undo their normalisation, or "
        "pass their true range, as in data_range=(-1, 1) or data_range=(0, 255)"
    )


def _raise_or_flag(ops: Kernels, is_bad: Array, message: str) -> Array:
    """Raise if any of `is_bad` is set and reading it needs no device sync. Otherwise return it."""
    if is_bad is None or ops.is_traced(is_bad):
        return is_bad

    def refuse() -> Parts:
        if ops.xp.any(is_bad):
            raise InputError(message)
        return is_bad, ~is_bad

    return ops.with_fast_path(refuse, lambda: is_bad, is_bad)


@dataclass(frozen=True)
class RangeCheck:
    options: PixelOptions
    needs_black: bool
    """Whether the score depends on where the range starts, and not only on its span."""

    def vote(self, batch: Batch, pred: Array, target: Array, region: Array, extents: Array) -> None:
        if not self._applies(target):
            return
        ops, rows = batch.ops, self._middle_rows(batch.ops, pred, target, region, extents)
        if (is_outside := self._are_outside(ops, rows)) is not None:
            batch.vote("votes_outside_range", is_outside, ~is_outside)
        # One dark image proves nothing, so `compute` raises only if no image at all was bright.
        if shades := self._dark_and_bright(ops, rows, pred, target, extents):
            batch.vote("votes_dark", *shades)

    def flags(
        self, ops: Kernels, pred: Array, target: Array, region: Array, extents: Array
    ) -> Array:
        """The check for metric functions: raise, or if that needs a device sync, flag bad images.

        Returns a bool for each image, or None if no image is bad.
        """
        if not self._applies(target):
            return None
        rows, given = self._middle_rows(ops, pred, target, region, extents), self.options.data_range
        is_bad = _raise_or_flag(ops, self._are_outside(ops, rows), _far_outside(given))
        if shades := self._dark_and_bright(ops, rows, pred, target, extents):
            is_dark = _raise_or_flag(ops, shades[0] & ~ops.xp.any(shades[1]), _too_dark(given))
            return is_dark if is_bad is None else is_bad | is_dark
        return is_bad

    def _dark_and_bright(
        self, ops: Kernels, rows: Array, pred: Array, target: Array, extents: Array
    ) -> Parts:
        """Flag the images that seem to lie in [0, 1], and the images that clearly do not.

        Returns () unless the targets are floats and the span is at least 255. An image of only
        0 and 1 gets neither flag, because it may be a black 8-bit frame.
        """
        if self.options.span < _EIGHT_BITS or ops.kind(target) != "float":
            return ()
        brightest = self._brightest(ops, rows, pred, target, extents)
        has_fractions = ops.xp.any((rows > 0) & (rows < 1), axis=(-2, -1))
        is_dark = (brightest > 0) & (brightest <= _HIGH) & ((brightest != 1) | has_fractions)
        return is_dark, brightest > _HIGH

    def _brightest(
        self, ops: Kernels, rows: Array, pred: Array, target: Array, extents: Array
    ) -> Array:
        """Each target's maximum, or any sampled value that already proves the image bright.

        If the sampled pixels are dark, all pixels are read: the sample may miss a small object.
        """
        sampled = ops.xp.max(rows, axis=(-2, -1))

        def full_maximum() -> Array:
            image = self.options.paired(ops, pred, target)[1]
            if extents is not None:
                axis = self.options.axis_of(image)
                image = zero_padding(ops, self.options.cropped(image, axis), extents, axis == -1)
            return ops.floating(ops.xp.max(image, axis=tuple(range(sampled.ndim, image.ndim))))

        return ops.with_fast_path(lambda: (sampled, sampled > _HIGH), full_maximum, sampled)

    def _applies(self, target: Array) -> bool:
        return not (self.options.data_range is None or self.options.has_bounds or 0 in target.shape)

    def _are_outside(self, ops: Kernels, rows: Array) -> Array:
        """Whether each image is far outside the range, or None if a fast test clears them all."""
        xp, span = ops.xp, self.options.span
        if ops.known_within(rows, 0, span):
            return None
        if not self.options.is_ordinary:
            rows, span = rows / float(span), 1.0
        with ops.ignore_float_errors():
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
