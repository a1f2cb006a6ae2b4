"""The difference of two systems on the same units: its interval and its p-value, on the host."""

import math
from dataclasses import replace

import numpy as np

from xutils._statistics.distributions import normal_quantile, student_p_value, student_quantile
from xutils._statistics.intervals import Uncertainty, kept_by, percentile_interval, skewed_student
from xutils._statistics.replicates import (
    Jackknife,
    Replicates,
    by_jackknife,
    by_resamples,
    influences,
    rounding,
)
from xutils._statistics.sign_flips import Verdict, flips_for, sign_flip_test
from xutils._util import InputError, tree_map
from xutils.backend import Array, host

_FEWEST_TO_FLIP = 6  # of fewer units, no flip is as rare as 0.05
_NUMBERS_AT_ONCE, _MOST_NUMBERS = 2**17, 2**28
_NEGLIGIBLE = 0.1  # of the variance


def paired_test(
    a: Replicates, b: Replicates, are_alike: Array, resamples: int, level: float
) -> dict[str, Array]:
    """Of b - a. The interval leaves out zero just where the p-value is below 1 - `level`.

    `are_alike` flags the blocks of the jackknife in which both systems have the same state.
    """
    blocks = 0 if a.jackknife is None else len(a.jackknife.pulls)
    size, flips = a.value.size, flips_for(resamples, blocks)
    if flips * size > _MOST_NUMBERS:
        raise InputError(
            f"{resamples:,} resamples of a result of {size:,} numbers would take too long: ask "
            f"for at most {_MOST_NUMBERS // size // 4:,}"
        )
    step = max(1, _NUMBERS_AT_ONCE // flips)
    parts = [
        _tested(_columns(a, start, step), _columns(b, start, step), are_alike, flips, level)
        for start in range(0, max(size, 1), step)
    ]
    return dict(tree_map(lambda *x: np.concatenate(x).reshape(a.value.shape), *parts))


def _columns(own: Replicates, start: int, count: int) -> Replicates:
    """That many numbers of the result, in a row."""

    def cut(each: Array) -> Array:
        return each.reshape(len(each), own.value.size)[:, start : start + count]

    value, support = (cut(x[None])[0].astype(np.float64) for x in (own.value, own.support))
    if own.jackknife is None:
        return replace(own, value=value, support=support, resampled=cut(own.resampled))
    jackknife = replace(own.jackknife, pulls=cut(own.jackknife.pulls))
    return replace(own, value=value, support=support, jackknife=jackknife)


def _tested(
    a: Replicates, b: Replicates, are_alike: Array, flips: int, level: float
) -> dict[str, Array]:
    ops, first, second = host(), a.value, b.value
    noise = rounding(ops, np.abs(first) + np.abs(second))
    difference, support = _beyond(second - first, noise), np.minimum(a.support, b.support)
    if a.jackknife is None or b.jackknife is None:
        each = _beyond(b.resampled - a.resampled, noise)
        error = by_resamples(ops, each, difference, support)
        verdict = _student(difference, error, level)
    else:
        each = _beyond(b.jackknife.pulls - a.jackknife.pulls, noise)
        shares = _shares(a.jackknife, b.jackknife)
        error = by_jackknife(ops, each, shares, support)
        parts = _without_ties(influences(ops, each, shares) + shares * difference, are_alike)
        verdict = _of_parts(difference, error, parts, shares, flips, level)
        if not a.jackknife.all_count:
            verdict = _weaker(verdict, _student(difference, error, level))
            support = np.where(error.units > 0, error.units, support)

    least, most = zip(*[kept_by(ops, own.value, own.bounds) for own in (a, b)], strict=True)
    span = np.maximum(*most) - np.minimum(*least)
    constant = _of_constant(difference, support, span, flips, level)
    low, high, p_value = np.where(error.std_error == 0, constant, verdict)
    low, high = np.maximum(low, -span), np.minimum(high, span)
    has_test = np.isfinite(difference) & np.isfinite(error.std_error)
    has_ends = has_test & (low < high) & np.isfinite(high - low)
    return {
        "low": np.where(has_ends, np.minimum(low, second - first), np.nan),
        "high": np.where(has_ends, np.maximum(high, second - first), np.nan),
        "std_error": np.where(has_test, error.std_error, np.nan),
        "p_value": np.where(has_test, p_value, np.nan),
        "undefined": np.count_nonzero(np.isnan(each), axis=0),
    }


def paired_percentiles(
    a: Replicates, b: Replicates, resamples: int, level: float
) -> dict[str, Array]:
    """Of b - a, from the results of the same resamples."""
    first, second = a.resampled[:resamples], b.resampled[:resamples]
    each = _beyond(second - first, 1e-12 * np.abs(first))
    interval = percentile_interval(host(), each, level)
    undefined = interval.pop("undefined")
    # The level at which the interval would reach zero, with the result itself as one resample.
    beyond = np.minimum(np.sum(each <= 0, axis=0), np.sum(each >= 0, axis=0))
    p_value = np.minimum(1, (2 * beyond + 1) / (len(each) - undefined + 1))
    p_value = np.where(np.isnan(interval["low"]), np.nan, p_value)
    return {**interval, "p_value": p_value, "undefined": undefined}


def _shares(a: Jackknife, b: Jackknife) -> Array:
    """A block counts if it does for either system."""
    sizes = a.sizes / np.sum(a.sizes) + b.sizes / np.sum(b.sizes)
    return Jackknife((a.pulls != 0) | (b.pulls != 0), sizes, a.all_count).shares(host())


def _without_ties(parts: Array, are_alike: Array) -> Array:
    """Where the systems did the same, a block has no part in their difference.

    The jackknife leaves it a small one, which would break the ties that an exact test counts.
    A large one stays: it shows that the same answers count differently for the two.
    """
    if not np.any(are_alike):
        return parts
    squares = parts * parts
    are_ties = np.sum(squares[are_alike], axis=0) < _NEGLIGIBLE * np.sum(squares, axis=0)
    sizes = np.where(are_alike[:, None], 0, np.abs(parts))
    rest = np.sum(parts[are_alike], axis=0) * sizes / np.sum(sizes, axis=0)
    return np.where(are_ties, np.where(are_alike[:, None], 0, parts + rest), parts)


def _of_parts(
    difference: Array, error: Uncertainty, parts: Array, shares: Array, flips: int, level: float
) -> Verdict:
    """Sign flips; or Student's test, for too few units of which more than the signs is known."""
    largest = np.max(np.abs(parts), axis=0, initial=0)
    steps = np.abs(parts) / largest
    are_signs = np.all(np.minimum(steps, 1 - steps) < 1e-4, axis=0)
    is_few = (error.units < _FEWEST_TO_FLIP) | (2 ** (1 - error.units) >= 1 - level)
    are_flipped = (error.std_error > 0) & (are_signs | ~is_few)
    verdict = _student(difference, error, level)
    if not np.any(are_flipped):
        return verdict
    by_flips = np.array(verdict)
    by_flips[:, are_flipped] = sign_flip_test(
        parts[:, are_flipped], shares[:, are_flipped], flips, level
    )
    flipped = Verdict(*by_flips)

    # Flips never go beyond the differences that were seen, which falls short if few units differ.
    # Then one more unit is taken to differ, as in Agresti and Min's interval.
    t = student_quantile(host(), np.maximum(error.freedom, 1), level)
    low, high = skewed_student(host(), difference, error, t, normal_quantile(host(), t, level))
    has_ties = np.any((steps < 1e-4) & (shares > 0), axis=0)
    reach = t * np.hypot(error.std_error, np.where(has_ties, largest, 0))
    low, high = np.minimum(low, difference - reach), np.maximum(high, difference + reach)
    low = np.where((flipped.low > 0) & (low <= 0), flipped.low, np.minimum(low, flipped.low))
    high = np.where((flipped.high < 0) & (high >= 0), flipped.high, np.maximum(high, flipped.high))
    return Verdict(*np.where(are_flipped, (low, high, flipped.p_value), verdict))


def _weaker(flipped: Verdict, student: Verdict) -> Verdict:
    """Only a mean is exactly the sum of its parts. Of other metrics, both tests must agree."""
    low, high = np.minimum(flipped.low, student.low), np.maximum(flipped.high, student.high)
    return Verdict(low, high, np.maximum(flipped.p_value, student.p_value))


def _student(difference: Array, error: Uncertainty, level: float) -> Verdict:
    freedom = np.maximum(error.freedom, 1)
    reach = error.std_error * student_quantile(host(), freedom, level)
    p_value = student_p_value(host(), freedom, difference / error.std_error)
    return Verdict(difference - reach, difference + reach, p_value)


def _of_constant(difference: Array, units: Array, span: Array, flips: int, level: float) -> Verdict:
    """The sign test, for a difference that is the same in every unit.

    It has an interval only if it is none, or all that the bounds allow: that of a rate of 0.
    """
    unseen = 1 - ((1 - level) / 2) ** (1 / units)
    has_ends = (difference == 0) | np.isclose(np.abs(difference), span)
    low, high = (
        np.where(has_ends, difference + unseen * (end - difference), math.nan)
        for end in (-span, span)
    )
    p_value = np.where(difference == 0, 1, np.clip(2 ** (1 - units), 2 / flips, 1))
    return Verdict(low, high, p_value)


def _beyond(differences: Array, noise: Array) -> Array:
    return np.where(np.abs(differences) <= noise, 0.0, differences)
