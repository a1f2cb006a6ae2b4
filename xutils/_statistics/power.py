"""The variance of a difference by its sources, and the differences that a test can detect."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from xutils._statistics.distributions import student_quantile
from xutils._statistics.intervals import Uncertainty
from xutils.backend import Array, host


@dataclass(frozen=True)
class Variance:
    """How much each number of a difference varies with the test set's units and with the seeds."""

    of_units: Array
    unit_freedom: Array
    step: Array
    """What one unit adds to a difference in which other units tie, or 0 if none tie."""
    of_seeds: Any = 0.0
    seed_freedom: Any = 1.0
    of_both: Any = 0.0
    """The part that comes from each run's luck on each unit. Both other variances include it."""

    def uncertainty(self) -> Uncertainty:
        """Add the sources, as Obuchowski and Rockette do for readers and cases.

        The degrees of freedom are averaged harmonically, which approximates Cochran and Cox's
        critical value. With three seeds, Satterthwaite's rule makes small p-values too frequent.
        """
        total = self.of_seeds + np.maximum(self.of_units - self.of_both, 0)
        share = self.of_seeds / np.where(total > 0, total, 1)
        freedom = 1 / (share / self.seed_freedom + (1 - share) / np.fmax(self.unit_freedom, 1))
        return Uncertainty(np.sqrt(total), freedom, freedom + 1)

    @property
    def std_error(self) -> Array:
        return np.maximum(self.uncertainty().std_error, np.sqrt(self.of_units))

    def detectable(self, alpha: float, power: float) -> Array:
        """Find the least true difference that gives p < `alpha` with the probability `power`."""
        freedom, normal = np.fmax(self.uncertainty().freedom, 1), NormalDist()
        t, z = student_quantile(host(), freedom, 1 - alpha), normal.inv_cdf(power)
        # This is the normal approximation of the noncentral t distribution.
        factor = t * (1 - 1 / (4 * freedom)) + z * np.sqrt(1 + t * t / (2 * freedom))
        # Where units tie, an exact test needs one more step. And a gain is made of steps, so it
        # brings a variance of its own even if the two systems have agreed so far.
        by_count = self.step * (z - normal.inv_cdf(alpha / 2)) ** 2
        least = np.maximum(factor * self.std_error + self.step, by_count)
        return np.where((least > 0) & (least < np.inf), least, np.nan)

    def with_units(self, factor: float) -> "Variance":
        """Return the variance for `factor` times as many units, and the same seeds."""
        shrinking = np.minimum(self.of_seeds, self.of_both)
        return Variance(
            self.of_units / factor,
            (self.unit_freedom + 1) * factor - 1,
            self.step / factor,
            self.of_seeds - shrinking + shrinking / factor,
            self.seed_freedom,
            self.of_both / factor,
        )
