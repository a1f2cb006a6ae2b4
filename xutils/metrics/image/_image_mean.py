"""Runs a score of pairs of images, for its function and for its metric."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from xutils._engine import (
    READ_AS,
    Ambiguity,
    Batch,
    InputSpec,
    SampleMean,
    as_arrays,
    nan_where,
    shared,
)
from xutils._util import InputError
from xutils.backend import Array, Kernels
from xutils.metrics.image._pixel_range import RangeCheck, ambiguities
from xutils.metrics.image._pixels import ChannelAxis, DataRange, Luma, PixelOptions, sides_of
from xutils.metrics.image._sizes import refuse_collated, zero_padding

# A stored state of any version may lack a counter whose name starts with "bad_indices_".
_BAD_SIZES = "bad_indices_sizes"
_IF_NOT_READ = {
    "region": "cannot score a region: to score whole images, write .on(region=None)",
    "sizes": "does not take sizes: to score the padding too, write .on(sizes=None)",
}
_IF_UNSTATED = {
    "region": 'give it .on(region=None) for whole images, or .on(region="region")',
    "sizes": 'give it .on(sizes="sizes") for padded images, or .on(sizes=None)',
}
_SIZES_AS_MASK = (
    "mask hides whole images, but has the shape of their sizes: pass those as sizes=. In evaluate, "
    'the third entry of a tuple is a mask, so pass a step= that returns "sizes"'
)


class Images(NamedTuple):
    """What a formula gets: floats after the crop, quantisation and luma, with finite padding."""

    pred: Array
    target: Array
    axis: int | None
    """The channel axis, counted from the end."""
    span: float
    dims: int
    """The number of spatial axes."""
    extents: Array
    """Each image's true sides, as in `_sizes.py`, or None if the images are not padded."""
    region: Array
    """Not 0 for each window that counts, with the axes of the images. None without a region."""
    region_size: Array
    """Each region's number of windows, at least 1."""


class Score(NamedTuple):
    """A score of pairs of images."""

    formula: Callable[..., Array]
    """`formula(ops, images, *settings)` gives a value for each image."""
    settings: tuple[Any, ...] = ()
    has_windows: bool = True
    """Whether it reads more than each pixel's error. If so, it gets images whose black is 0."""
    smallest: int = 1
    """The shortest side that it can score. For a score that takes regions, this is its window."""
    cure: Callable[[int], str] | None = None
    """Gives the options that would fit a side that is too short, or "" if none would."""
    prepares_in_blocks: bool = False
    """Whether the formula takes the images as they came, to `prepare` a few of them at a time. The
    arguments of `PixelOptions` then precede its settings."""


def score_images(
    score: Score,
    options: tuple[Any, ...],
    pred: Array,
    target: Array,
    region: Array = None,
    sizes: Array = None,
) -> Array:
    """The body of a public function. `options` are the arguments of `PixelOptions`."""
    pixels = PixelOptions(*options)
    pixels.check()
    refuse_collated(sizes, pixels.spatial_dims)
    extras = {name: x for name, x in (("region", region), ("sizes", sizes)) if x is not None}
    ops, (pred, target, *arrays) = as_arrays(pred=pred, target=target, **extras)
    region, sizes = None if region is None else arrays[0], None if sizes is None else arrays[-1]
    values, extents, _, _ = _scored(ops, score, options, pred, target, region, sizes)
    is_outside = _range_check(score, pixels).flags(ops, pred, target, region, extents)
    return values if is_outside is None else nan_where(ops.xp, is_outside, values)


def _range_check(score: Score, pixels: PixelOptions) -> RangeCheck:
    return RangeCheck(pixels, pixels.needs_black(score.has_windows), score.prepares_in_blocks)


def _scored(
    ops: Kernels,
    score: Score,
    options: tuple[Any, ...],
    pred: Array,
    target: Array,
    region: Array,
    sizes: Array,
) -> tuple[Array, Array, Array, Array]:
    """Each image's score and extents, and whether its size and its region are invalid."""
    pixels = PixelOptions(*options)
    extents, has_bad_size, region_size, has_bad_region = None, None, None, None
    if sizes is not None:
        extents, has_bad_size = pixels.extents_of(ops, sizes, pred, target, score.smallest)
    dims, settings = pixels.spatial_dims, score.settings
    if score.prepares_in_blocks:
        (x, y), axis, span = pixels.validated(ops, pred, target, score.has_windows)
        sides, settings = sides_of(pixels.cropped(x, axis), axis, dims), (options, *settings)
    else:
        (x, y), axis, span = pixels.prepare(ops, pred, target, score.has_windows, extents)
        sides = sides_of(x, axis, dims)
    _check_sides(score, sides)
    if region is not None:
        region = pixels.region_of(ops, region, pred, target)
        region = _window_centres(ops, region, extents, score.smallest // 2, axis, dims)
        region_size, has_bad_region = _region_size(ops, region, dims + (axis is not None))
    images = Images(x, y, axis, span, dims, extents, region, region_size)
    values = score.formula(ops, images, *settings)
    for is_bad in (has_bad_size, has_bad_region):
        values = values if is_bad is None else ops.xp.where(is_bad, math.nan, values)
    return values, extents, has_bad_size, has_bad_region


_scored_once = shared(_scored)


def _check_sides(score: Score, sides: tuple[int, ...]) -> None:
    if min(sides) < score.smallest:
        cure = "" if score.cure is None else score.cure(min(sides))
        raise InputError(
            f"images are {' x '.join(map(str, sides))} after the crop, but need at least "
            f"{' x '.join([str(score.smallest)] * len(sides))}: "
            + (f"pass {cure}, " if cure else "")
            + "use larger images or a smaller crop, or check channel_axis"
        )


def _window_centres(
    ops: Kernels, region: Array, extents: Array, reach: int, axis: int | None, dims: int
) -> Array:
    """Keep the part of `region` whose pixels have `reach` true pixels on every side."""
    if reach:
        channels = [slice(None)] if axis == -1 else []
        region = region[(..., *[slice(reach, -reach)] * dims, *channels)]
    return region if extents is None else zero_padding(ops, region, extents - 2 * reach, axis == -1)


def _region_size(ops: Kernels, region: Array, ndim: int) -> tuple[Array, Array]:
    """Each region's number of pixels, at least 1, and whether it is empty or not binary."""
    xp, axes = ops.xp, tuple(range(-ndim, 0))
    pixels = xp.count_nonzero(region, axis=axes)
    is_bad = (pixels == 0) | xp.any((region != 0) & (region != 1), axis=axes)
    return xp.clip(pixels, min=1), is_bad


@dataclass(frozen=True, kw_only=True)
class ImageMean(SampleMean):
    """The abstract base of a mean over images. A subclass defines `_score`."""

    data_range: DataRange = None
    channel_axis: ChannelAxis = field(default="auto", metadata={READ_AS: -3})
    luma: Luma = False
    crop: int = 0
    quantize: bool = False

    higher_is_better = True

    def check_options(self) -> None:
        PixelOptions(*self._options()).check()

    def faults(self) -> Mapping[str, str | None]:
        score = self._score()
        least = score.smallest + 2 * self.crop
        cure = "" if score.cure is None else score.cure(score.smallest - 1)
        message = (
            f"images have sizes that are not whole numbers from {least} to the padded size: pass "
            "each image's true (height, width), and hide empty rows with mask="
        )
        return {_BAD_SIZES: message + (f". Smaller images need {cure} or less" if cure else "")}

    def per_sample(self, batch: Batch, pred: Array, target: Array, sizes: Array = None) -> Array:
        return self._scores(batch, self._score(), pred, target, None, sizes)

    def _score(self) -> Score:
        """The score under this metric's options. It raises for options that are invalid."""
        raise NotImplementedError

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return ambiguities(self.data_range)

    def _input_spec(self) -> InputSpec:
        spec = super()._input_spec()
        refused = {name: error for name, error in _IF_NOT_READ.items() if name not in spec.required}
        spec = replace(spec, refused=refused, padded_by="sizes")
        return replace(spec, state_if_named=_IF_UNSTATED, state_if_read=("sizes",))

    def _is_one_sample(self, ndim: int) -> bool:
        return ndim == getattr(self, "spatial_dims", 2) + (self.channel_axis is not None)

    def _options(self) -> tuple[Any, ...]:
        return self.data_range, self.channel_axis, self.luma, self.crop, self.quantize

    def _scores(
        self, batch: Batch, score: Score, pred: Array, target: Array, region: Array, sizes: Array
    ) -> Array:
        options = self._options()
        pixels = PixelOptions(*options)
        scores, extents, has_bad_size, has_bad_region = _scored_once(
            batch, score, options, pred, target, region, sizes
        )
        for fault, is_bad in ((_BAD_SIZES, has_bad_size), ("bad_regions", has_bad_region)):
            if is_bad is not None:
                batch.reject(fault, is_bad)
        for mask in batch.weighting.masks:
            if scores.ndim == 1 < pixels.spatial_dims and mask.shape[1:] == (pixels.spatial_dims,):
                raise InputError(_SIZES_AS_MASK)
        _range_check(score, pixels).vote(batch, pred, target, region, extents)
        return scores


@dataclass(frozen=True, kw_only=True)
class RegionMean(ImageMean):
    """The abstract base of a mean over images or volumes, which may be scored within a region."""

    spatial_dims: int = 2

    def faults(self) -> Mapping[str, str | None]:
        message = (
            "regions have no pixel that is scored, or hold values other than 0 and 1: pass bool "
            "regions, and hide the images whose region is empty with mask="
        )
        return {**super().faults(), "bad_regions": message}

    def per_sample(  # type: ignore[override]
        self, batch: Batch, pred: Array, target: Array, region: Array = None, sizes: Array = None
    ) -> Array:
        scores = self._scores(batch, self._score(), pred, target, region, sizes)
        for mask in batch.weighting.masks:
            if mask.ndim > scores.ndim and math.prod(mask.shape) > math.prod(scores.shape) > 0:
                raise InputError("mask hides whole images: pass a mask of pixels as region=")
        return scores

    def _options(self) -> tuple[Any, ...]:
        return *super()._options(), self.spatial_dims
