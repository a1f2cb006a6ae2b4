"""A result beside its values on other versions of the data, and the error that those show."""

from dataclasses import dataclass
from typing import Any

from xutils._statistics.intervals import (
    Bounds,
    Uncertainty,
    confidence_interval,
    normalized,
    percentile_interval,
    spread_of,
)
from xutils._util import tree_map
from xutils.backend import Array, Kernels

_RARE = 16


@dataclass(frozen=True)
class Jackknife:
    """What leaving out each block of units does. The blocks run along the first axis."""

    pulls: Array
    """The result less that without the block."""
    sizes: Array
    """How much of the data each block has."""
    all_count: bool
    """Whether each block is known to count. Otherwise those do that move the result."""

    def shares(self, ops: Kernels) -> Array:
        """For each number of the result, each block's share of the data that it rests on."""
        xp = ops.xp
        sizes = xp.reshape(self.sizes, (self.sizes.shape[0], *[1] * (self.pulls.ndim - 1)))
        sizes = xp.where((self.pulls != 0) | self.all_count, sizes, 0.0)
        total = xp.sum(sizes, axis=0, keepdims=True)
        return sizes / xp.where(total == 0, 1.0, total)


@dataclass(frozen=True)
class Replicates:
    """Of one array of a metric's result. It has either a `jackknife` or `resampled` results."""

    value: Array
    bounds: Bounds
    jackknife: Jackknife | None
    resampled: Array
    bias: Array
    support: Array
    """How many units each number rests on, at least. NaN if too few samples bear it out."""

    def undefined(self, ops: Kernels) -> Array:
        each = self.resampled if self.jackknife is None else self.jackknife.pulls
        return ops.xp.count_nonzero(ops.xp.isnan(each), axis=0)


def with_intervals(ops: Kernels, replicates: Any, level: float, by_percentiles: bool) -> Any:
    """A tree of `Replicates` as the result of a bootstrap."""

    def with_interval(own: Replicates) -> dict[str, Array]:
        if by_percentiles:
            return {"value": own.value, **percentile_interval(ops, own.resampled, level)}
        return {"value": own.value, **_interval(ops, own, level)}

    return tree_map(with_interval, replicates)


def _interval(ops: Kernels, own: Replicates, level: float) -> dict[str, Array]:
    xp, value = ops.xp, ops.xp.astype(own.value, own.bias.dtype)
    if own.jackknife is None:
        error = by_resamples(ops, own.resampled, value, own.support)
    else:
        error = by_jackknife(ops, own.jackknife.pulls, own.jackknife.shares(ops), own.support)
    is_told = own.jackknife is not None and not own.jackknife.all_count
    error = Uncertainty(
        std_error=xp.where(xp.isfinite(value), error.std_error, xp.nan),
        freedom=error.freedom,
        units=xp.where((error.units > 0) & is_told, error.units, own.support),
        skewness=_skewness(ops, value, error, own.bounds),
        bias=own.bias,
        is_of_mean=own.jackknife is not None and own.jackknife.all_count,
    )
    low, high = confidence_interval(ops, value, error, own.bounds, level)
    return {"low": low, "high": high, "std_error": error.std_error, "undefined": own.undefined(ops)}


def _skewness(ops: Kernels, value: Array, error: Uncertainty, bounds: Bounds) -> Array:
    """Few units hide a long tail. Near a bound, it is taken to be at least that of a count."""
    xp, (least, most) = ops.xp, bounds
    of_count = error.std_error / (value - least) - error.std_error / (most - value)
    return xp.where(xp.abs(of_count) > xp.abs(error.skewness), of_count, error.skewness)


def influences(ops: Kernels, pulls: Array, shares: Array) -> Array:
    """Each block's part in the error of the result. They sum to zero."""
    parts = (1 - shares) * pulls
    return parts - shares * ops.xp.sum(parts, axis=0, keepdims=True)


def by_jackknife(ops: Kernels, pulls: Array, shares: Array, support: Array) -> Uncertainty:
    xp, parts = ops.xp, influences(ops, pulls, shares)
    blocks = xp.sum(xp.astype(shares > 0, pulls.dtype), axis=0)
    std_error, parts = normalized(ops, parts / xp.sqrt(1 - shares))
    # If all blocks pull alike, only rounding is left.
    is_rounding = std_error < 1000 * xp.finfo(pulls.dtype).eps * ops.largest(xp.abs(pulls), axis=0)
    std_error = xp.where(is_rounding, 0.0, std_error)
    squares = parts * parts
    skewness = xp.sum(squares * parts, axis=0)
    # Satterthwaite's rule: a variance that a few blocks make is unsure. What goes with the skewness
    # is left out, as the interval allows for that, and coin flips have no other doubt.
    doubt = xp.sum(squares * squares, axis=0) - skewness**2 - 1 / blocks
    most = 1 / xp.sum(shares * shares, axis=0) - 1  # as blocks of unequal size count for fewer
    freedom = xp.where(doubt * most > 2, 2 / doubt, most)
    # A few positives among many negatives may agree by chance, which their pulls would hide.
    is_rare = (support < _RARE) & (6 * support < blocks)
    freedom = xp.where(is_rare, xp.minimum(freedom, support - 1), freedom)
    std_error = xp.where(blocks == 1, xp.nan, std_error)
    return Uncertainty(std_error=std_error, freedom=freedom, units=blocks, skewness=skewness)


def by_resamples(ops: Kernels, each: Array, value: Array, units: Array) -> Uncertainty:
    xp, (spread, skewness) = ops.xp, spread_of(ops, each, value)
    spread = xp.where(spread <= rounding(ops, value), 0.0, spread)
    std_error = spread * xp.sqrt(units / xp.where(units > 1, units - 1, xp.nan))
    return Uncertainty(std_error=std_error, freedom=units - 1, units=units, skewness=skewness)


def rounding(ops: Kernels, value: Array) -> Array:
    """How far two results may lie apart that are equal but for the order of their sums."""
    return max(1e-13, 8 * float(ops.xp.finfo(value.dtype).eps)) * ops.xp.abs(value)
