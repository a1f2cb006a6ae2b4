"""The test of two systems that each have one or more training runs, on the same units."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from xutils._statistics.intervals import std_and_skewness
from xutils._statistics.paired import largest_difference, student_test
from xutils._statistics.power import Variance
from xutils._statistics.replicates import Jackknife, Replicates, by_jackknife, rounding
from xutils.backend import Array, host

Runs = Sequence[Replicates]


def over_runs(
    test: Callable[[Replicates, Replicates], dict[str, Array]], a: Runs, b: Runs, level: float
) -> tuple[dict[str, Array], Variance]:
    """Apply a paired `test` to the means of the runs, and widen it by the spread between the runs.

    A difference must pass both that test and Student's test with the variance of seeds and units.
    """
    mean_a, mean_b = _mean(a), _mean(b)
    result = test(mean_a, mean_b)
    variance = Variance(result["std_error"] ** 2, result.pop("freedom"), result.pop("step"))
    if len(a) == len(b) == 1:
        return result, variance
    variance = _with_seeds(variance, (a, mean_a), (b, mean_b))
    error, span = variance.uncertainty(), largest_difference(mean_a, mean_b)
    student = student_test(mean_b.value - mean_a.value, error, level)
    widened = {
        "low": np.maximum(np.fmin(result["low"], student.low), -span),
        "high": np.minimum(np.fmax(result["high"], student.high), span),
        "p_value": np.maximum(result["p_value"], student.p_value),
        "std_error": variance.std_error,
    }
    is_constant = error.std_error == 0
    return result | {k: np.where(is_constant, result[k], x) for k, x in widened.items()}, variance


def _mean(runs: Runs) -> Replicates:
    first = runs[0]
    if len(runs) == 1:
        return first

    def mean(of_run: Callable[[Replicates], Array]) -> Array:
        return np.asarray(np.mean([of_run(run) for run in runs], axis=0, dtype=np.float64))

    least, most = zip(*[run.bounds for run in runs], strict=True)
    common = replace(first, value=mean(lambda run: run.value), bounds=(min(least), max(most)))
    if first.support is not None:
        common = replace(common, support=np.min([run.support for run in runs], axis=0))
    each = mean(lambda run: run.each)
    if first.jackknife is None:
        return replace(common, resampled=each)
    return replace(common, jackknife=replace(first.jackknife, pulls=each))


def _with_seeds(variance: Variance, *sides: tuple[Runs, Replicates]) -> Variance:
    """Add each system's variance between runs. A single run is taken to vary as the other's do."""
    seeded = [(runs, mean) for runs, mean in sides if len(runs) > 1]
    of_each, of_both = [], 0.0
    for runs, mean in seeded:
        freedom = len(runs) - 1
        scale = (1 / len(runs) + (1 if len(seeded) == 1 else 0)) / freedom
        gaps = np.array([run.value - mean.value for run in runs])
        gaps = np.where(np.abs(gaps) <= rounding(host(), mean.value), 0, gaps)
        of_each.append((scale * np.sum(gaps * gaps, axis=0), freedom))
        of_both = of_both + scale * sum(_std_error_of_gap(run, mean) ** 2 for run in runs)
    of_seeds = sum(own for own, _ in of_each)
    welch = np.fmax(1 / sum((own / of_seeds) ** 2 / freedom for own, freedom in of_each), 1)
    return replace(variance, of_seeds=of_seeds, seed_freedom=welch, of_both=of_both)


def _std_error_of_gap(run: Replicates, mean: Replicates) -> Array:
    """Estimate how much the gap between a run and its system's mean varies with the units."""
    ops, gaps = host(), run.each - mean.each
    if mean.jackknife is None:
        return std_and_skewness(ops, gaps, run.value - mean.value)[0]
    shares = Jackknife(gaps, mean.jackknife.sizes, mean.jackknife.all_count).shares(ops)
    return by_jackknife(ops, gaps, shares, mean.support).std_error
