"""The interval and p-value of the difference between two systems on the same units, in NumPy."""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from xutils._statistics.distributions import student_p_value, student_quantile, unseen_rate
from xutils._statistics.intervals import (
    Uncertainty,
    bounds_for,
    percentile_interval,
    skewed_student,
)
from xutils._statistics.replicates import (
    Jackknife,
    Replicates,
    by_jackknife,
    by_resamples,
    influences,
    rounding,
)
from xutils._statistics.sign_flips import PairedTest, count_flips, sign_flip_test
from xutils._util import InputError, tree_map
from xutils.backend import Array, host

_MIN_UNITS_TO_FLIP = 6  # with fewer units, sign flips cannot reach p < 0.05
_CHUNK_SIZE, _MAX_NUMBERS = 2**17, 2**28
_FEW_DIFFERENCES = 2
_NEGLIGIBLE = 0.1  # as a fraction of the variance


class Agreement(NamedTuple):
    """Flags the blocks of the jackknife, along the first axis, in which all runs have one state."""

    of_slices: Array
    of_numbers: Array
    """The flags of the slices that each number of the result rests on."""


class _Options(NamedTuple):
    flips: int
    level: float
    family: int


class _Steps(NamedTuple):
    """The sizes of the blocks' parts in a difference."""

    largest: Array
    fractions: Array
    """Each part's size, as a fraction of the largest."""
    has_ties: Array

    @classmethod
    def of(cls, parts: Array, shares: Array) -> "_Steps":
        largest = np.max(np.abs(parts), axis=0, initial=0)
        fractions = np.abs(parts) / largest
        return cls(largest, fractions, np.any((fractions < 1e-4) & (shares > 0), axis=0))

    def typical(self) -> Array:
        """Find what one unit adds to a difference in which others tie, or 0 if none tie."""
        size = np.sum(self.fractions**3, axis=0) / np.sum(self.fractions**2, axis=0)
        return np.where(self.has_ties, self.largest * size, 0)


def paired_test(
    a: Replicates, b: Replicates, agreement: Agreement, resamples: int, level: float, family: int
) -> dict[str, Array]:
    """Test b - a. The interval excludes zero exactly where the p-value is below 1 - `level`.

    `family` is the number of tests that the p-value will be corrected for. The entries `freedom`
    and `step` of the result are for `Variance`, and `is_permutation` names the test.
    """
    blocks = 0 if a.jackknife is None else len(a.jackknife.pulls)
    size, flips = a.value.size, count_flips(max(resamples, math.ceil(1 / (1 - level))), blocks)
    if flips * size > _MAX_NUMBERS:
        raise InputError(
            f"{resamples:,} resamples of a result of {size:,} numbers would take too long: ask "
            f"for at most {_MAX_NUMBERS // size // 4:,}"
        )
    step = max(1, _CHUNK_SIZE // flips)
    are_alike, unseen = agreement.of_numbers, np.ravel(_unseen_error(a, agreement))
    if blocks:
        are_alike = np.broadcast_to(are_alike, (blocks, *a.value.shape)).reshape(blocks, size)
    parts = [
        _test_columns(
            _columns(a, start, step),
            _columns(b, start, step),
            are_alike[..., start : start + step],
            unseen[start : start + step],
            _Options(flips, level, family),
        )
        for start in range(0, max(size, 1), step)
    ]
    return dict(tree_map(lambda *x: np.concatenate(x).reshape(a.value.shape), *parts))


def _unseen_error(mean: Replicates, agreement: Agreement) -> Array:
    """Allow for one more differing unit in a small slice where the systems almost always agree.

    Such a slice shows too little spread, although it may weigh much in a plain mean of the slices.
    """
    if mean.slice_steps is None:
        return np.zeros(mean.value.shape)
    is_quiet = np.count_nonzero(~agreement.of_slices, axis=0) <= _FEW_DIFFERENCES
    return np.max(mean.slice_steps[is_quiet], axis=0, initial=0)


def _columns(side: Replicates, start: int, count: int) -> Replicates:
    """Flatten the result and select `count` of its numbers, beginning at `start`."""

    def cut(values: Array) -> Array:
        return values.reshape(len(values), side.value.size)[:, start : start + count]

    value, support = (cut(x[None])[0].astype(np.float64) for x in (side.value, side.support))
    if side.jackknife is None:
        return replace(side, value=value, support=support, resampled=cut(side.resampled))
    jackknife = replace(side.jackknife, pulls=cut(side.jackknife.pulls))
    return replace(side, value=value, support=support, jackknife=jackknife)


def _test_columns(
    a: Replicates, b: Replicates, are_alike: Array, unseen: Array, options: _Options
) -> dict[str, Array]:
    ops, first, second, level = host(), a.value, b.value, options.level
    noise = rounding(ops, np.abs(first) + np.abs(second))
    difference, support = _denoised(second - first, noise), np.minimum(a.support, b.support)
    if a.jackknife is None or b.jackknife is None:
        deltas = _denoised(b.resampled - a.resampled, noise)
        error = by_resamples(ops, deltas, difference, support)
        result, step = student_test(difference, error, level), np.zeros_like(difference)
        are_flipped = np.zeros(difference.shape, bool)
    else:
        deltas = _denoised(b.jackknife.pulls - a.jackknife.pulls, noise)
        shares = _shares(a.jackknife, b.jackknife)
        error = by_jackknife(ops, deltas, shares, support)
        error = replace(error, std_error=np.hypot(error.std_error, unseen * (error.std_error > 0)))
        parts = _without_ties(influences(ops, deltas, shares) + shares * difference, are_alike)
        steps = _Steps.of(parts, shares)
        are_flipped, step = _can_flip(error, steps, options), steps.typical()
        student = student_test(difference, error, level)
        flipped = _widened(
            _flip_where(are_flipped, parts, shares, options), difference, error, steps, level
        )
        flipped = flipped if a.jackknife.all_count else _conservative(flipped, student)
        result = PairedTest(*np.where(are_flipped, flipped, student))
        if not a.jackknife.all_count:
            support = np.where(error.units > 0, error.units, support)

    span = largest_difference(a, b)
    constant = _sign_test(difference, support, span, level)
    low, high, p_value = np.where(error.std_error == 0, constant, result)
    low, high = np.maximum(low, -span), np.minimum(high, span)
    has_test = np.isfinite(difference) & np.isfinite(error.std_error)
    has_ends = has_test & (low < high) & np.isfinite(high - low)
    return {
        "low": np.where(has_ends, np.minimum(low, second - first), np.nan),
        "high": np.where(has_ends, np.maximum(high, second - first), np.nan),
        "std_error": np.where(has_test, error.std_error, np.nan),
        "p_value": np.where(has_test, p_value, np.nan),
        "undefined": np.count_nonzero(np.isnan(deltas), axis=0),
        "freedom": np.where(error.std_error == 0, support - 1, error.freedom),
        "step": np.where((error.std_error == 0) & (span < np.inf), span / support, step),
        "is_permutation": are_flipped | (error.std_error == 0),
    }


def largest_difference(a: Replicates, b: Replicates) -> Array:
    """Compute the largest difference that the bounds of the results allow."""
    least, most = zip(*[bounds_for(host(), x.value, x.bounds) for x in (a, b)], strict=True)
    return np.maximum(*most) - np.minimum(*least)


def paired_percentiles(a: Replicates, b: Replicates, level: float) -> dict[str, Array]:
    """Test b - a by the percentile bootstrap, from both systems' results on the same resamples."""
    deltas = _denoised(b.resampled - a.resampled, 1e-12 * np.abs(a.resampled))
    interval = percentile_interval(host(), deltas, level)
    undefined = interval.pop("undefined")
    # p is the tail mass at which the interval reaches zero, counting the result as one resample.
    beyond = np.minimum(np.sum(deltas <= 0, axis=0), np.sum(deltas >= 0, axis=0))
    p_value = np.minimum(1, (2 * beyond + 1) / (len(deltas) - undefined + 1))
    p_value = np.where(np.isnan(interval["low"]), np.nan, p_value)
    power = {"freedom": np.full_like(p_value, np.inf), "step": np.zeros_like(p_value)}
    return {**interval, "p_value": p_value, "undefined": undefined, **power}


def _shares(a: Jackknife, b: Jackknife) -> Array:
    """Compute each block's fraction of the data. A block counts if it counts for either system."""
    sizes = a.sizes / np.sum(a.sizes) + b.sizes / np.sum(b.sizes)
    return Jackknife((a.pulls != 0) | (b.pulls != 0), sizes, a.all_count).shares(host())


def _without_ties(parts: Array, are_alike: Array) -> Array:
    """Move the contributions of blocks where both systems agree to the other blocks.

    The jackknife gives such blocks small contributions, which would break the ties that an exact
    test counts. Large contributions stay: they show that the same answers count differently for the
    two systems.
    """
    if not np.any(are_alike):
        return parts
    alike, others = np.where(are_alike, parts, 0), np.where(are_alike, 0, parts)
    are_ties = np.sum(alike * alike, axis=0) < _NEGLIGIBLE * np.sum(parts * parts, axis=0)
    rest = np.sum(alike, axis=0) * np.abs(others) / np.sum(np.abs(others), axis=0)
    return np.where(are_ties, others + rest, parts)


def _can_flip(error: Uncertainty, steps: _Steps, options: _Options) -> Array:
    """Choose sign flips over Student's test, unless too few units have unequal differences.

    The least p-value of n units is 2^(1 - n), and it must be able to pass the correction.
    """
    are_signs = np.all(np.minimum(steps.fractions, 1 - steps.fractions) < 1e-4, axis=0)
    cannot_pass = options.family * 2 ** (1 - error.units) >= 1 - options.level
    is_few = (error.units < _MIN_UNITS_TO_FLIP) | cannot_pass
    return (error.std_error > 0) & (are_signs | ~is_few)


def _flip_where(chosen: Array, parts: Array, shares: Array, options: _Options) -> PairedTest:
    """Run the sign-flip test on the chosen columns. The others get NaN."""
    result = np.full((3, len(chosen)), np.nan)
    if np.any(chosen):
        flips, level = options.flips, options.level
        result[:, chosen] = sign_flip_test(parts[:, chosen], shares[:, chosen], flips, level)
    return PairedTest(*result)


def _widened(
    flipped: PairedTest, difference: Array, error: Uncertainty, steps: _Steps, level: float
) -> PairedTest:
    """Widen the sign-flip interval as if one more unit differed, as in Agresti and Min's interval.

    That interval stays within the observed differences, so it is too narrow if few units differ.
    """
    t = student_quantile(host(), np.maximum(error.freedom, 1), level)
    low, high = skewed_student(host(), difference, error, t, NormalDist().inv_cdf((1 + level) / 2))
    margin = t * np.hypot(error.std_error, np.where(steps.has_ties, steps.largest, 0))
    low, high = np.minimum(low, difference - margin), np.maximum(high, difference + margin)
    low = np.where((flipped.low > 0) & (low <= 0), flipped.low, np.minimum(low, flipped.low))
    high = np.where((flipped.high < 0) & (high >= 0), flipped.high, np.maximum(high, flipped.high))
    return PairedTest(low, high, flipped.p_value)


def _conservative(flipped: PairedTest, student: PairedTest) -> PairedTest:
    """Combine two tests conservatively. Sign flips alone are exact only for a mean."""
    low, high = np.minimum(flipped.low, student.low), np.maximum(flipped.high, student.high)
    return PairedTest(low, high, np.maximum(flipped.p_value, student.p_value))


def student_test(difference: Array, error: Uncertainty, level: float) -> PairedTest:
    freedom = np.maximum(error.freedom, 1)
    margin = error.std_error * student_quantile(host(), freedom, level)
    p_value = student_p_value(host(), freedom, difference / error.std_error)
    return PairedTest(difference - margin, difference + margin, p_value)


def _sign_test(difference: Array, units: Array, span: Array, level: float) -> PairedTest:
    """Run the sign test, for a difference that is the same in every unit.

    There is an interval only if the difference is zero or the largest that the bounds allow. It is
    then derived from the Clopper-Pearson interval of a rate of 0.
    """
    unseen = unseen_rate(units, level)
    has_ends = (difference == 0) | np.isclose(np.abs(difference), span)
    low, high = (
        np.where(has_ends, difference + unseen * (end - difference), math.nan)
        for end in (-span, span)
    )
    p_value = np.where(difference == 0, 1, np.clip(2 ** (1 - units), np.finfo(float).tiny, 1))
    return PairedTest(low, high, p_value)


def _denoised(differences: Array, noise: Array) -> Array:
    """Set to zero the differences that are no larger than the rounding error `noise`."""
    return np.where(np.abs(differences) <= noise, 0.0, differences)
