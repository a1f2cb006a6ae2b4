"""The mean, sum, extremes and standard deviation of all unmasked elements of `values`."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar

from xutils._engine import RESULT_ONLY, Ambiguity, Batch, Metric, SampleMean, built_in
from xutils._util import InputError, check_integer
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.float_range import (
    check_moments,
    check_weighted,
    limits_of_moments,
    limits_of_weights,
)


@built_in("mean")
class Mean(SampleMean):
    """The weighted mean of `values`.

    `sum(weights * values) / sum(weights)`, over all unmasked elements.

    Reference: NumPy's `average`.

    Args:
        higher_is_better: Whether a higher mean is better, for tables and for the best checkpoint.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"mean": M.Mean()})
    >>> evaluator.update(values=[1.0, 5.0], weights=[3.0, 1.0])
    >>> evaluator.compute()
    {'mean': 2.0}
    """

    higher_is_better: bool | None = field(
        default=None, kw_only=True, repr=False, metadata={RESULT_ONLY: True}
    )

    may_be_proportion = True

    def check_options(self) -> None:
        if self.higher_is_better is None:  # the option's default must not hide a subclass's tag
            object.__setattr__(self, "higher_is_better", type(self).higher_is_better)
        elif not isinstance(self.higher_is_better, bool):
            got = self.higher_is_better
            raise InputError(f"higher_is_better must be True, False or None, got {got!r}")

    def per_sample(self, batch: Batch, values: Array) -> Array:
        check_weighted(batch, values)
        return values

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_weights()


@built_in("sum")
class Sum(Metric):
    """The weighted sum of `values`.

    `sum(weights * values)`, over all unmasked elements. It is NaN if there are no samples.

    Reference: NumPy's `sum`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"sum": M.Sum()})
    >>> evaluator.update(values=[1.0, 5.0], weights=[3.0, 1.0])
    >>> evaluator.compute()
    {'sum': 8.0}
    """

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"sum": kinds.Sum(), "samples": kinds.Sum()}

    def measure(self, batch: Batch, values: Array) -> Mapping[str, Array]:
        check_weighted(batch, values)
        return {"sum": values, "samples": batch.xp.ones_like(values, dtype=batch.xp.bool)}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_weights()

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return ops.xp.where(totals["samples"] > 0, totals["sum"], ops.xp.nan)


class _Extreme(Metric):
    _kind: ClassVar[kinds.Kind]

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"value": self._kind}

    def measure(self, batch: Batch, values: Array) -> Mapping[str, Array]:
        return {"value": values}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return totals["value"]


@built_in("min")
class Min(_Extreme):
    """The smallest of `values`.

    `min(values)`, over the unmasked elements whose weight is not 0.

    Reference: NumPy's `min`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"min": M.Min()})
    >>> evaluator.update(values=[1.0, 5.0, 3.0], mask=[False, True, True])
    >>> evaluator.compute()
    {'min': 3.0}
    """

    _kind = kinds.Min()


@built_in("max")
class Max(_Extreme):
    """The largest of `values`.

    `max(values)`, over the unmasked elements whose weight is not 0.

    Reference: NumPy's `max`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"max": M.Max()})
    >>> evaluator.update(values=[1.0, 5.0, 3.0], mask=[True, False, True])
    >>> evaluator.compute()
    {'max': 3.0}
    """

    _kind = kinds.Max()


@built_in("std")
class Std(Metric):
    """The standard deviation of `values`.

    `sqrt(sum(weights * (values - mean)**2) / (sum(weights) - correction))`, over all unmasked
    elements. It is NaN unless the total weight exceeds `correction`.

    Reference: NumPy's `std`, whose `ddof` is `correction`.

    Args:
        correction: 0 for the population standard deviation, or 1 for the sample standard deviation.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"std": M.Std()})
    >>> evaluator.update(values=[1.0, 5.0])
    >>> evaluator.compute()
    {'std': 2.0}
    """

    correction: int = 0

    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        check_integer("correction", self.correction, least=0)

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"moments": kinds.Moments()}

    def measure(self, batch: Batch, values: Array) -> Mapping[str, Array]:
        check_moments(batch, "values", values)
        return {"moments": values[..., None]}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_moments("values")

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, (weight, _, covariance) = ops.xp, totals["moments"]
        divisor = xp.where(weight > self.correction, weight - self.correction, xp.nan)
        return xp.sqrt(xp.clip(covariance[0, 0], min=0.0) * weight / divisor)
