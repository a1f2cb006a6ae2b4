"""What a comparison knows of each test: its name, its level, and what it can detect."""

import bisect
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from xutils._statistics import CORRECTIONS, Variance
from xutils._util import pluralize
from xutils.backend import Array, host
from xutils.reports._outcome import Pairing

POWER = 0.8
_MOST_UNITS = 10**12
_OVER_SEEDS = "t-test over training seeds and the test set"
_PERMUTATION = "paired permutation test over the test set"
_BOOTSTRAP = "paired bootstrap test over the test set"
_STUDENT = "paired t-test over the test set"


@dataclass(frozen=True)
class Test:
    """The test of one array of a result, between two systems."""

    names: Array
    """The name of the test of each number."""
    level: float
    runs: tuple[int, int]
    """The number of training runs of each system."""
    units: int | None
    variance: Variance
    family: int = 1
    """The number of tests that the p-values are corrected for."""

    def detectable(self, power: float = POWER, factor: float = 1.0) -> Array:
        """Find the least difference that passes the correction, with `factor` times the units."""
        with host().ignore_float_errors():
            alpha = (1 - self.level) / self.family
            return self.variance.with_units(factor).detectable(alpha, power)

    def units_needed(self, position: int, difference: float, power: float, units: int) -> int:
        """Find the fewest units that detect `difference`, if this test was of `units` units."""

        def detectable(count: int) -> float:
            return float(np.ravel(self.detectable(power, count / units))[position])

        if not np.ravel(self.variance.std_error)[position] > 0:
            raise ValueError(
                "the difference does not vary over this test set, or is undefined, so it cannot "
                "show how many units are needed: compare on more samples first"
            )
        if not (least := detectable(_MOST_UNITS)) <= difference:
            raise ValueError(
                f"no test set is large enough: with these seeds, the least difference that can be "
                f"detected is {least:.2g}. Train more seeds"
            )
        counts = range(2, _MOST_UNITS + 1)
        return counts[bisect.bisect(counts, False, key=lambda n: detectable(n) <= difference)]


def names_of_tests(
    p_value: Array, is_permutation: Array, runs: tuple[int, int], is_percentile: bool
) -> Array:
    """Name the test of each number, or give "" if it has none."""
    if max(runs) > 1:
        names: Any = _OVER_SEEDS
    elif is_percentile:
        names = _BOOTSTRAP
    else:
        names = np.where(is_permutation, _PERMUTATION, _STUDENT)
    return np.where(np.isnan(p_value), "", names)


def resamples_needed(pairing: Pairing, resamples: int, family: int) -> int | None:
    """Choose more resamples if a percentile bootstrap's are too few to pass the correction."""
    alpha = 1 - pairing.level
    are_too_few = pairing.is_percentile and family > 1 and family / (resamples + 1) >= alpha
    return math.ceil(4 * family / alpha) if are_too_few else None


def described(tests: Collection[Test], correction: str | None, family: int) -> list[str]:
    """Write the sentences that say how p-values were found."""
    found = {name for test in tests for name in np.ravel(test.names).tolist()}
    names = [name for name in (_OVER_SEEDS, _PERMUTATION, _BOOTSTRAP, _STUDENT) if name in found]
    sentences = [f"Two-sided {', or '.join(names)}."] if names else []
    if any(min(test.runs) == 1 < max(test.runs) for test in tests):
        sentences.append("A single run is assumed to vary between seeds as the other system's do.")
    if len({max(test.runs) > 1 for test in tests}) > 1:
        sentences.append("The test between two single runs does not cover seeds.")
    if family > 1 and correction is not None:
        count = pluralize(family, "test")
        sentences.append(f"P-values are corrected for {count} by {CORRECTIONS[correction]}.")
    elif family > 1:
        sentences.append(f"The p-values of the {family} tests are not corrected.")
    return sentences
