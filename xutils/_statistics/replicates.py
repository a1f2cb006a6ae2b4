"""A result's bootstrap or jackknife replicates, and the uncertainty estimated from them."""

import math
from dataclasses import dataclass, replace
from typing import Any

from xutils._statistics.distributions import unseen_rate
from xutils._statistics.intervals import (
    Bounds,
    Uncertainty,
    confidence_interval,
    normalized,
    percentile_interval,
    std_and_skewness,
    within,
)
from xutils._util import tree_map
from xutils.backend import Array, Kernels

_RARE_SUPPORT = 16


@dataclass(frozen=True)
class Jackknife:
    """The effect of leaving out each block of units. The blocks run along the first axis."""

    pulls: Array
    """The result minus the result without the block."""
    sizes: Array
    """The amount of data in each block."""
    all_count: bool
    """Whether every block contributes. If False, only blocks that change the result count."""

    def shares(self, ops: Kernels) -> Array:
        """Compute each block's fraction of the data behind each number of the result."""
        xp = ops.xp
        sizes = xp.reshape(self.sizes, (self.sizes.shape[0], *[1] * (self.pulls.ndim - 1)))
        sizes = xp.where((self.pulls != 0) | self.all_count, sizes, 0.0)
        total = xp.sum(sizes, axis=0, keepdims=True)
        return sizes / xp.where(total == 0, 1.0, total)


@dataclass(frozen=True)
class Replicates:
    """One array of a metric's result, with either a `jackknife` or `resampled` values."""

    value: Array
    bounds: Bounds
    jackknife: Jackknife | None
    resampled: Array
    bias: Array
    support: Array
    """A lower bound on the units behind each number. It is NaN if too few samples support it."""
    is_exponential: bool = False
    """Whether the value is the exponential of a mean, whose interval is found for its logarithm."""
    unseen: tuple[Array, Array] | None = None
    """Margins below and above the value, for errors that the replicates cannot show."""
    slice_steps: Array = None
    """For a plain mean over slices, the most that one unit of each slice can move it."""
    limits: Bounds | None = None
    """Confidence limits that hold for any distribution, to which the interval is cut."""

    @property
    def each(self) -> Array:
        """The result of each resample, or the pull of each block."""
        return self.resampled if self.jackknife is None else self.jackknife.pulls

    def undefined(self, ops: Kernels) -> Array:
        return ops.xp.count_nonzero(ops.xp.isnan(self.each), axis=0)


def as_mean_of(
    ops: Kernels, mean: Replicates, slices: list[Replicates], level: float
) -> Replicates:
    """Complete the replicates of a plain mean over `slices`, by what the slices alone show.

    A block of the data has no such mean unless it holds every slice, which hides the mean's
    support. And a slice at one of its bounds has no spread, although it is uncertain.
    """
    xp, (least, most) = ops.xp, mean.bounds
    values = xp.astype(xp.stack([x.value for x in slices]), mean.support.dtype)
    units = xp.clip(xp.stack([x.support for x in slices]), min=1.0)
    # Satterthwaite's rule, if each slice's variance is inverse to its units.
    support = xp.sum(1 / units, axis=0) ** 2 / xp.sum(units**-3, axis=0)
    steps = (most - least) / units / len(slices)
    margins = (most - least) * unseen_rate(units, level) / len(slices)

    def margin_from(bound: Any) -> Array:
        is_there = (xp.abs(values - bound) <= 1e-6 * (most - least)) & xp.isfinite(margins)
        return xp.sqrt(xp.sum(xp.where(is_there, margins, 0.0) ** 2, axis=0))

    unseen = margin_from(most), margin_from(least)
    support, steps = xp.maximum(mean.support, support), xp.where(xp.isfinite(steps), steps, 0.0)
    return replace(mean, support=support, unseen=unseen, slice_steps=steps)


def with_intervals(ops: Kernels, replicates: Any, level: float, by_percentiles: bool) -> Any:
    """Replace each `Replicates` in a tree by a dict of its value and its confidence interval."""

    def with_interval(leaf: Replicates) -> dict[str, Array]:
        if by_percentiles:
            return {"value": leaf.value, **percentile_interval(ops, leaf.resampled, level)}
        interval = _interval(ops, leaf, level)
        if leaf.is_exponential and leaf.jackknife is not None:
            ends = _interval(ops, _logarithm(ops, leaf, leaf.jackknife), level)
            interval |= {end: ops.xp.exp(ends[end]) for end in ("low", "high")}
        return {"value": leaf.value, **interval}

    return tree_map(with_interval, replicates)


def _logarithm(ops: Kernels, leaf: Replicates, jackknife: Jackknife) -> Replicates:
    xp, value = ops.xp, ops.xp.astype(leaf.value, leaf.bias.dtype)
    pulls = -xp.log1p(-jackknife.pulls / value[None, ...])
    return replace(
        leaf,
        value=xp.log(value),
        bounds=(0.0, math.inf),
        jackknife=replace(jackknife, pulls=pulls),
        bias=xp.zeros_like(leaf.bias),
    )


def _interval(ops: Kernels, leaf: Replicates, level: float) -> dict[str, Array]:
    xp, value = ops.xp, ops.xp.astype(leaf.value, leaf.bias.dtype)
    if leaf.jackknife is None:
        error = by_resamples(ops, leaf.resampled, value, leaf.support)
    else:
        error = by_jackknife(ops, leaf.jackknife.pulls, leaf.jackknife.shares(ops), leaf.support)
    counts_blocks = leaf.jackknife is not None and not leaf.jackknife.all_count
    error = Uncertainty(
        std_error=xp.where(xp.isfinite(value), error.std_error, xp.nan),
        freedom=error.freedom,
        units=xp.where((error.units > 0) & counts_blocks, error.units, leaf.support),
        skewness=_skewness(ops, value, error, leaf.bounds),
        bias=leaf.bias,
        is_of_mean=leaf.jackknife is not None and leaf.jackknife.all_count,
    )
    low, high = confidence_interval(ops, value, error, leaf.bounds, level)
    if leaf.unseen is not None:
        # Independent errors add as squares. Without any spread, only the unseen ones are left.
        is_flat = error.std_error == 0
        below = xp.hypot(xp.where(is_flat, 0.0, value - low), leaf.unseen[0])
        above = xp.hypot(xp.where(is_flat, 0.0, high - value), leaf.unseen[1])
        wider = within(ops, value, value - below, value + above, leaf.bounds)
        is_exact = is_flat & (low < high)  # all slices lie at the same bound
        low, high = xp.where(is_exact, low, wider[0]), xp.where(is_exact, high, wider[1])
    if leaf.limits is not None:
        low, high = within(ops, value, low, high, leaf.limits)
    undefined = leaf.undefined(ops)
    return {"low": low, "high": high, "std_error": error.std_error, "undefined": undefined}


def _skewness(ops: Kernels, value: Array, error: Uncertainty, bounds: Bounds) -> Array:
    """Near a bound, assume at least the skewness of a count, since few units hide a long tail."""
    xp, (least, most) = ops.xp, bounds
    count_skewness = error.std_error / (value - least) - error.std_error / (most - value)
    return xp.where(xp.abs(count_skewness) > xp.abs(error.skewness), count_skewness, error.skewness)


def influences(ops: Kernels, pulls: Array, shares: Array) -> Array:
    """Compute each block's contribution to the result's error. The contributions sum to zero."""
    parts = (1 - shares) * pulls
    return parts - shares * ops.xp.sum(parts, axis=0, keepdims=True)


def by_jackknife(ops: Kernels, pulls: Array, shares: Array, support: Array) -> Uncertainty:
    """Estimate the uncertainty from a jackknife whose blocks may differ in size."""
    xp, parts = ops.xp, influences(ops, pulls, shares)
    blocks = xp.sum(xp.astype(shares > 0, pulls.dtype), axis=0)
    std_error, parts = normalized(ops, parts / xp.sqrt(1 - shares))
    # If all blocks have the same effect, the remaining spread is only rounding error.
    is_rounding = std_error < 1000 * xp.finfo(pulls.dtype).eps * ops.max_or_nan(
        xp.abs(pulls), axis=0
    )
    std_error = xp.where(is_rounding, 0.0, std_error)
    squares = parts * parts
    skewness = xp.sum(squares * parts, axis=0)
    # Satterthwaite's rule: a variance dominated by a few blocks has few degrees of freedom. The
    # interval handles skewness, so its part of the kurtosis (all, for Bernoulli data) is removed.
    kurtosis = xp.sum(squares * squares, axis=0) - skewness**2 - 1 / blocks
    maximum = 1 / xp.sum(shares * shares, axis=0) - 1  # lower if the blocks differ in size
    freedom = xp.where(kurtosis * maximum > 2, 2 / kurtosis, maximum)
    # A few positives among many negatives may agree by chance, which understates the variance.
    is_rare = (support < _RARE_SUPPORT) & (6 * support < blocks)
    freedom = xp.where(is_rare, xp.minimum(freedom, support - 1), freedom)
    std_error = xp.where(blocks == 1, xp.nan, std_error)
    return Uncertainty(std_error=std_error, freedom=freedom, units=blocks, skewness=skewness)


def by_resamples(ops: Kernels, resampled: Array, value: Array, units: Array) -> Uncertainty:
    """Estimate the uncertainty from bootstrap resamples."""
    xp, (spread, skewness) = ops.xp, std_and_skewness(ops, resampled, value)
    spread = xp.where(spread <= rounding(ops, value), 0.0, spread)
    std_error = spread * xp.sqrt(units / xp.where(units > 1, units - 1, xp.nan))
    return Uncertainty(std_error=std_error, freedom=units - 1, units=units, skewness=skewness)


def rounding(ops: Kernels, value: Array) -> Array:
    """Bound the difference between two results that differ only in the order of summation."""
    return max(1e-13, 8 * float(ops.xp.finfo(value.dtype).eps)) * ops.xp.abs(value)
