"""What a comparison knows of each test: its name, its level, and what it can detect."""

import bisect
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from xutils._statistics import CORRECTIONS, MIN_UNITS_TO_FLIP, Variance
from xutils._util import pluralize
from xutils.backend import Array, host
from xutils.reports._outcome import Pairing

POWER = 0.8
_MOST_UNITS = 10**12


@dataclass(frozen=True)
class Test:
    """The test of one array of a result, between two systems."""

    name: str
    level: float
    runs: tuple[int, int]
    """The number of training runs of each system."""
    least_p_value: float
    units: int | None
    variance: Variance
    family: int = 1
    """The number of tests that the p-values are corrected for."""

    @classmethod
    def of(
        cls,
        pairing: Pairing,
        runs: tuple[int, int],
        is_smooth: bool,
        resamples: int,
        variance: Variance,
    ) -> "Test":
        units = pairing.units()
        if max(runs) > 1:
            name = "t-test over training seeds and the test set"
        elif pairing.is_percentile:
            name = "paired bootstrap test over the test set"
        elif is_smooth and (units is None or units >= MIN_UNITS_TO_FLIP):
            name = "paired permutation test over the test set"
        else:
            name = "paired t-test over the test set"
        least_p_value = 1 / (resamples + 1) if pairing.is_percentile else 0.0
        return cls(name, pairing.level, runs, least_p_value, units, variance)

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
        if (least := detectable(_MOST_UNITS)) > difference:
            raise ValueError(
                f"no test set is large enough: with these seeds, the least difference that can be "
                f"detected is {least:.2g}. Train more seeds"
            )
        counts = range(2, _MOST_UNITS + 1)
        return counts[bisect.bisect(counts, False, key=lambda n: detectable(n) <= difference)]


def resamples_needed(tests: Collection[Test], family: int) -> int | None:
    """Choose more resamples if a percentile bootstrap's are too few to pass the correction."""
    levels = [x.level for x in tests if family > 1 and x.least_p_value * family >= 1 - x.level]
    return math.ceil(4 * family / (1 - max(levels))) if levels else None


def too_few_resamples(needed: int, family: int) -> ValueError:
    return ValueError(
        f"a percentile bootstrap has too few resamples to find a difference among {family:,} "
        f'tests: give its Bootstrap resamples={needed}, or leave out method="percentile"'
    )


def described(tests: Collection[Test], correction: str | None, family: int) -> list[str]:
    """Write the sentences that say how p-values were found."""
    names = dict.fromkeys(test.name for test in tests)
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
