"""Confidence intervals for means over samples."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any

from xutils._engine import (
    Ambiguity,
    Batch,
    Traits,
    Weighted,
    built_in,
    fields_by_key,
    result_by_key,
)
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._float_range import check_moments, limits_of_moments
from xutils.metrics._wrapper import check_level
from xutils.metrics.wrappers import ByRow


@built_in("interval")
@dataclass(frozen=True)
class Interval(ByRow):
    """`mean`, `low` and `high`: a confidence interval for a metric that is a mean over samples.

    The entries of the batch's first axis must be independent; the tokens or pixels within one need
    not be. It is Student's interval, and for fractions such as accuracy Wilson's, which stays
    within [0, 1].

    A weight counts as that many independent repeats. For any other weights, such as lengths or
    importance weights, this interval is far too narrow or too wide: use `Bootstrap`.

    Args:
        level: The confidence, between 0 and 1.

    >>> from xutils import metrics as M
    >>> metric = Interval(M.Mean())
    >>> result = metric.compute(metric.update(metric.init(), [4.0, 5.0, 6.0, 5.0, 4.0, 6.0]))
    >>> {key: round(float(value), 2) for key, value in result.items()}
    {'mean': 5.0, 'low': 4.06, 'high': 5.94}
    """

    level: float = 0.95

    def check_options(self) -> None:
        super().check_options()
        check_level(self.level)
        vars(self)["_normal_quantile"] = NormalDist().inv_cdf((1 + self.level) / 2)

    def _traits(self) -> Traits:
        inner = super()._traits()
        error = (
            "takes each row as independent, so with unit= it would be too narrow: use Bootstrap "
            "in its place, or if each unit is a single row, write Interval(...).on(unit=None)"
        )
        refused = {} if "unit" in inner.inputs else {"unit": error}
        ambiguities = {**inner.ambiguities, **self._ambiguities()}
        return dataclasses.replace(inner, refused=refused, ambiguities=ambiguities)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return {} if self._mean.is_fraction else limits_of_moments("means")

    def fields(self) -> Mapping[str, kinds.Kind]:
        declare = partial(fields_by_key, self._mean)
        return {
            **declare("mean", kinds.Mean()),
            **declare("spread", kinds.Moments()),
            **declare("sizes", kinds.Sum((2,))),
        }

    def measure(self, batch: Batch, **inputs: Any) -> Mapping[str, Any]:
        xp, measured = batch.xp, {}
        for suffix, (means, sizes, weights) in self._rows(batch, inputs).items():
            measured[f"mean{suffix}"] = Weighted(means, weights * sizes)
            measured[f"spread{suffix}"] = Weighted(means[:, None], weights * sizes * sizes)
            if not self._mean.is_fraction:
                check_moments(batch, "means", means, weights=weights * sizes * sizes)
            rows = xp.astype(sizes != 0, sizes.dtype)
            measured[f"sizes{suffix}"] = Weighted(xp.stack([rows, sizes], axis=-1), weights)
        return measured

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        def of_key(suffix: str) -> dict[str, Array]:
            xp, mean, spread = ops.xp, totals[f"mean{suffix}"], totals[f"spread{suffix}"]
            rows, size = xp.unstack(totals[f"sizes{suffix}"])
            # The variance of a ratio estimator: the sum of (row size * deviation)^2, over size^2.
            deviation = xp.clip(spread.covariance[0, 0], min=0.0) + (spread.mean[0] - mean) ** 2
            variance = deviation * (spread.weight / size) / size
            bounds = self._wilson if self._mean.is_fraction else self._student
            low, high = bounds(xp, mean, variance, xp.where(rows > 1, rows, xp.nan))
            ends = {"mean": mean, "low": low, "high": high}
            return {name: self._mean.from_mean(xp, value) for name, value in ends.items()}

        return result_by_key(self._mean, of_key)

    def _student(self, xp: Any, mean: Array, variance: Array, rows: Array) -> tuple[Array, Array]:
        reach = self._quantile(xp, rows - 1) * xp.sqrt(variance * rows / (rows - 1))
        return mean - reach, mean + reach

    def _wilson(self, xp: Any, mean: Array, variance: Array, rows: Array) -> tuple[Array, Array]:
        # One over the number of coin flips that would have this variance.
        of_one_flip = mean * (1 - mean)
        per_flip = xp.where(of_one_flip * variance > 0, variance / of_one_flip, 1 / rows)
        pull = self._quantile(xp, rows - 1) ** 2 * per_flip
        centre, reach = mean + pull / 2, xp.sqrt(pull * (xp.abs(of_one_flip) + pull / 4))
        return xp.clip((centre - reach) / (1 + pull), min=0.0), xp.clip(
            (centre + reach) / (1 + pull), max=1.0
        )

    def _quantile(self, xp: Any, freedom: Array) -> Array:
        """Of Student's t: exact for 1 and 2 degrees of freedom, then by Fisher's expansion."""
        z, level = vars(self)["_normal_quantile"], self.level
        terms = (
            (z**3 + z) / 4,
            (5 * z**5 + 16 * z**3 + 3 * z) / 96,
            (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
            (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
        )
        series = z + sum(term * (1 / freedom) ** power for power, term in enumerate(terms, start=1))
        series = xp.where(freedom < 3, level * math.sqrt(2 / (1 - level**2)), series)
        return xp.where(freedom < 2, math.tan(math.pi * level / 2), series)
