"""The ends of an interval, from what is known of an estimate's error."""

import math
from dataclasses import dataclass
from typing import Any

from xutils._statistics.distributions import clopper_pearson, normal_quantile, student_quantile
from xutils.backend import Array, Kernels

Bounds = tuple[Any, Any]
"""The least and the most that a result can be: numbers, or arrays of no axes."""

UNBOUNDED = (-math.inf, math.inf)
_FEW_UNITS = 128


@dataclass(frozen=True)
class Uncertainty:
    """Of each number of a result."""

    std_error: Array
    freedom: Array
    """The degrees of freedom of `std_error`."""
    units: Array
    """How many independent units the number rests on."""
    skewness: Any = 0.0
    """Of the estimate, not of the units."""
    bias: Any = 0.0
    is_of_mean: bool = False
    """Whether the result is one mean over all the units."""


def confidence_interval(
    ops: Kernels, value: Array, error: Uncertainty, bounds: Bounds, level: float
) -> tuple[Array, Array]:
    """Between two finite bounds it is Korn and Graubard's, and otherwise Student's.

    Either reaches further by the bias, on the side where the truth then lies.
    """
    xp = ops.xp
    least, most = kept_by(ops, value, bounds)
    t = student_quantile(ops, xp.clip(error.freedom, min=1.0), level)
    z = normal_quantile(ops, t, level)
    low, high = skewed_student(ops, value, error, t, z)

    span = most - least
    if ops.is_traced(span) or xp.any(span < math.inf):
        rate = xp.clip((value - least) / span, 0.0, 1.0)
        trials = _trials(ops, rate, span, error, z / t)
        # Rounding may leave a perfect score just short of its bound.
        rate = xp.where(error.std_error == 0, xp.round(rate), rate)
        ends = [least + span * end for end in clopper_pearson(ops, rate, trials, level)]
        low, high = [
            xp.where(trials > 0, own, other) for own, other in zip(ends, (low, high), strict=True)
        ]

    bias = xp.where(low < high, error.bias + xp.zeros_like(low), 0.0)
    low, high = xp.minimum(low, low - bias), xp.maximum(high, high - bias)
    return within(ops, value, xp.where(error.units > 1, low, xp.nan), high, bounds)


def within(
    ops: Kernels, value: Array, low: Array, high: Array, bounds: Bounds
) -> tuple[Array, Array]:
    """The ends, around `value` and inside `bounds`. They are NaN if that leaves no finite width."""
    xp, (least, most) = ops.xp, kept_by(ops, value, bounds)
    low = xp.minimum(value, xp.maximum(least, low))
    high = xp.maximum(value, xp.minimum(most, high))
    has_width = (low < high) & (high - low < math.inf)
    return xp.where(has_width, low, xp.nan), xp.where(has_width, high, xp.nan)


def skewed_student(
    ops: Kernels, value: Array, error: Uncertainty, t: Array, z: Array
) -> tuple[Array, Array]:
    """Student's interval, reaching further on the side of the longer tail.

    There it is about the exact limit of a Poisson count of the same skewness. `t` and `z` are
    Student's quantile and the normal one.
    """

    def reach(skewness: Array) -> Array:
        toward = ops.xp.clip(skewness + ops.xp.zeros_like(t), 0.0, 1.0)
        return error.std_error * (t + toward * (z**2 + 2) / 3 + toward**2)

    return value - reach(-error.skewness), value + reach(error.skewness)


def percentile_interval(ops: Kernels, each: Array, level: float) -> dict[str, Array]:
    """The percentiles and the spread of the resamples that have a result."""
    xp, is_defined = ops.xp, ~ops.xp.isnan(each)
    defined = xp.sum(xp.astype(is_defined, each.dtype), axis=0)
    ascending = xp.sort(xp.where(is_defined, each, xp.inf), axis=0, stable=False)

    def percentile(share: float) -> Array:
        place = xp.clip(defined - 1, min=0.0) * share
        below, above = [
            xp.take_along_axis(
                ascending, xp.astype(index, ops.index_dtype(each))[None, ...], axis=0
            )[0, ...]
            for index in (xp.floor(place), xp.ceil(place))
        ]
        between = xp.where(below == above, below, below + (place % 1) * (above - below))
        return xp.where(defined > 1, between, xp.nan)

    return {
        "low": percentile((1 - level) / 2),
        "high": percentile((1 + level) / 2),
        "std_error": spread_of(ops, each, percentile(0.5))[0],
        "undefined": xp.count_nonzero(~is_defined, axis=0),
    }


def spread_of(ops: Kernels, each: Array, near: Array) -> tuple[Array, Array]:
    """The standard deviation and the skewness of the resamples that have a result.

    They are measured from `near`, so that those that all equal it have a spread of exactly zero.
    """
    xp, is_defined = ops.xp, ~ops.xp.isnan(each)
    defined = xp.sum(xp.astype(is_defined, each.dtype), axis=0)
    gaps = xp.where(is_defined, each - near[None, ...], 0.0)
    deviations = xp.where(is_defined, gaps - (xp.sum(gaps, axis=0) / defined)[None, ...], 0.0)
    length, shares = normalized(ops, deviations)
    spread = length / xp.sqrt(xp.where(defined > 1, defined - 1, xp.nan))
    return spread, xp.sum(shares * shares * shares, axis=0) * xp.sqrt(defined)


def normalized(ops: Kernels, rows: Array) -> tuple[Array, Array]:
    """The Euclidean length along the first axis, and `rows` over it. No square overflows."""
    xp, largest = ops.xp, ops.largest(ops.xp.abs(rows), axis=0)
    scaled = rows / xp.where(largest == 0, 1.0, largest)[None, ...]
    length = xp.sqrt(xp.sum(scaled * scaled, axis=0))
    return largest * length, scaled / xp.clip(length, min=1.0)[None, ...]


def _trials(ops: Kernels, rate: Array, span: Array, error: Uncertainty, trust: Array) -> Array:
    """Korn and Graubard's effective sample size, or 0 if the rate has none.

    It is the number of coin flips that would vary as much, lowered for few degrees of freedom.
    """
    xp, of_one_flip = ops.xp, rate * (1 - rate)
    std_error, units = error.std_error / span, error.units
    flips = of_one_flip / std_error / std_error
    # Units that vary about as coin flips do are taken for those, which gives the exact interval.
    # In a mean they cannot vary more.
    are_flips = flips < 1.2 * units
    if not error.is_of_mean:
        are_flips = are_flips & (flips > 0.9 * (units - 1)) & (units <= _FEW_UNITS)
    trials = xp.where(are_flips, units, flips * trust**2)
    is_at_a_bound = of_one_flip < 16 * xp.finfo(rate.dtype).eps
    trials = xp.where(std_error == 0, xp.where(is_at_a_bound, units, 0.0), trials)
    return xp.where((trials < math.inf) & (span < math.inf), trials, 0.0)


def kept_by(ops: Kernels, value: Array, bounds: Bounds) -> Bounds:
    """A subclass may inherit bounds that its own result does not keep. Those are dropped."""
    xp, slack = ops.xp, 1e-4 * ops.xp.abs(value)
    least, most = [xp.zeros_like(value) + bound for bound in bounds]
    is_outside = (value + slack < least - 1e-6) | (value - slack > most + 1e-6)
    return xp.where(is_outside, -xp.inf, least), xp.where(is_outside, xp.inf, most)
