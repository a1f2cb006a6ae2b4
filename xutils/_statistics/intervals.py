"""Confidence intervals, from an estimate's standard error or from its resamples."""

import math
from dataclasses import dataclass
from typing import Any

from xutils._statistics.distributions import clopper_pearson, normal_quantile, student_quantile
from xutils.backend import Array, Kernels

Bounds = tuple[Any, Any]
"""The lowest and highest possible value of a result, as numbers or 0-d arrays."""

UNBOUNDED = (-math.inf, math.inf)
_FEW_UNITS = 128


@dataclass(frozen=True)
class Uncertainty:
    """The sampling error of each number in a result."""

    std_error: Array
    freedom: Array
    """The degrees of freedom of `std_error`."""
    units: Array
    """The number of independent units behind the estimate."""
    skewness: Any = 0.0
    """The skewness of the estimate, not of the individual units."""
    bias: Any = 0.0
    is_of_mean: bool = False
    """Whether the result is one mean over all the units."""


def confidence_interval(
    ops: Kernels, value: Array, error: Uncertainty, bounds: Bounds, level: float
) -> tuple[Array, Array]:
    """Compute Korn and Graubard's interval if both bounds are finite, and otherwise Student's.

    The interval is then widened by the bias, on the side where the bias puts the true value.
    """
    xp = ops.xp
    least, most = bounds_for(ops, value, bounds)
    t = student_quantile(ops, xp.clip(error.freedom, min=1.0), level)
    z = normal_quantile(ops, t, level)
    low, high = skewed_student(ops, value, error, t, z)

    span = most - least
    if ops.is_traced(span) or xp.any(span < math.inf):
        rate = xp.clip((value - least) / span, 0.0, 1.0)
        trials = _effective_size(ops, rate, span, error, z / t)
        # Rounding may leave a perfect score just short of its bound.
        rate = xp.where(error.std_error == 0, xp.round(rate), rate)
        ends = [least + span * end for end in clopper_pearson(ops, rate, trials, level)]
        low, high = xp.where(trials > 0, ends[0], low), xp.where(trials > 0, ends[1], high)

    bias = xp.where(low < high, error.bias + xp.zeros_like(low), 0.0)
    low, high = xp.minimum(low, low - bias), xp.maximum(high, high - bias)
    return within(ops, value, xp.where(error.units > 1, low, xp.nan), high, bounds)


def within(
    ops: Kernels, value: Array, low: Array, high: Array, bounds: Bounds
) -> tuple[Array, Array]:
    """Make an interval contain `value` and fit `bounds`. A zero or infinite width gives NaN."""
    xp, (least, most) = ops.xp, bounds_for(ops, value, bounds)
    low = xp.minimum(value, xp.maximum(least, low))
    high = xp.maximum(value, xp.minimum(most, high))
    has_width = (low < high) & (high - low < math.inf)
    return xp.where(has_width, low, xp.nan), xp.where(has_width, high, xp.nan)


def skewed_student(
    ops: Kernels, value: Array, error: Uncertainty, t: Array, z: Array
) -> tuple[Array, Array]:
    """Compute Student's interval, widened on the side of the longer tail.

    The widened end approximates the exact limit for a Poisson count of the same skewness. `t` and
    `z` are the quantiles of Student's distribution and of the normal distribution.
    """

    def margin(skewness: Array) -> Array:
        toward = ops.xp.clip(skewness + ops.xp.zeros_like(t), 0.0, 1.0)
        return error.std_error * (t + toward * (z**2 + 2) / 3 + toward**2)

    return value - margin(-error.skewness), value + margin(error.skewness)


def percentile_interval(ops: Kernels, resampled: Array, level: float) -> dict[str, Array]:
    """Compute the percentile interval and standard error of the resamples that are not NaN."""
    xp, is_defined = ops.xp, ~ops.xp.isnan(resampled)
    defined = xp.sum(xp.astype(is_defined, resampled.dtype), axis=0)
    ascending = xp.sort(xp.where(is_defined, resampled, xp.inf), axis=0, stable=False)

    def percentile(share: float) -> Array:
        place = xp.clip(defined - 1, min=0.0) * share
        dtype = ops.index_dtype(resampled)
        indices = [xp.astype(x, dtype)[None, ...] for x in (xp.floor(place), xp.ceil(place))]
        below, above = [xp.take_along_axis(ascending, x, axis=0)[0, ...] for x in indices]
        between = xp.where(below == above, below, below + (place % 1) * (above - below))
        return xp.where(defined > 1, between, xp.nan)

    return {
        "low": percentile((1 - level) / 2),
        "high": percentile((1 + level) / 2),
        "std_error": std_and_skewness(ops, resampled, percentile(0.5))[0],
        "undefined": xp.count_nonzero(~is_defined, axis=0),
    }


def std_and_skewness(ops: Kernels, resampled: Array, near: Array) -> tuple[Array, Array]:
    """Compute the standard deviation and the skewness of the resamples that are not NaN.

    `near` is subtracted first, so that resamples that all equal it have a spread of exactly zero.
    """
    xp, is_defined = ops.xp, ~ops.xp.isnan(resampled)
    defined = xp.sum(xp.astype(is_defined, resampled.dtype), axis=0)
    gaps = xp.where(is_defined, resampled - near[None, ...], 0.0)
    deviations = xp.where(is_defined, gaps - (xp.sum(gaps, axis=0) / defined)[None, ...], 0.0)
    length, shares = normalized(ops, deviations)
    spread = length / xp.sqrt(xp.where(defined > 1, defined - 1, xp.nan))
    return spread, xp.sum(shares * shares * shares, axis=0) * xp.sqrt(defined)


def normalized(ops: Kernels, rows: Array) -> tuple[Array, Array]:
    """Return the L2 norm along the first axis, and `rows` divided by it, without overflow."""
    xp, largest = ops.xp, ops.max_or_nan(ops.xp.abs(rows), axis=0)
    scaled = rows / xp.where(largest == 0, 1.0, largest)[None, ...]
    length = xp.sqrt(xp.sum(scaled * scaled, axis=0))
    return largest * length, scaled / xp.clip(length, min=1.0)[None, ...]


def _effective_size(
    ops: Kernels, rate: Array, span: Array, error: Uncertainty, z_by_t: Array
) -> Array:
    """Compute Korn and Graubard's effective sample size, or 0 if the rate has none.

    The effective size is the number of Bernoulli trials with the same variance. `z_by_t`, the
    normal quantile over Student's, lowers it where there are few degrees of freedom.
    """
    xp, trial_variance = ops.xp, rate * (1 - rate)
    std_error, units = error.std_error / span, error.units
    effective = trial_variance / std_error / std_error
    # Units with about the variance of Bernoulli trials are treated as such, which gives the exact
    # interval. The units of a bounded mean cannot have a larger variance.
    are_bernoulli = effective < 1.2 * units
    if not error.is_of_mean:
        are_bernoulli = are_bernoulli & (effective > 0.9 * (units - 1)) & (units <= _FEW_UNITS)
    trials = xp.where(are_bernoulli, units, effective * z_by_t**2)
    is_at_a_bound = trial_variance < 16 * xp.finfo(rate.dtype).eps
    trials = xp.where(std_error == 0, xp.where(is_at_a_bound, units, 0.0), trials)
    return xp.where((trials < math.inf) & (span < math.inf), trials, 0.0)


def bounds_for(ops: Kernels, value: Array, bounds: Bounds) -> Bounds:
    """Drop the bounds where `value` lies outside them, as when a subclass inherits wrong bounds."""
    xp, slack = ops.xp, 1e-4 * ops.xp.abs(value)
    least, most = [xp.zeros_like(value) + bound for bound in bounds]
    is_outside = (value + slack < least - 1e-6) | (value - slack > most + 1e-6)
    return xp.where(is_outside, -xp.inf, least), xp.where(is_outside, xp.inf, most)
