"""Metrics that are the mean of a value a sample."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.totals import Mean
from xutils._engine.metric import Metric
from xutils._statistics import UNBOUNDED
from xutils._util import documented
from xutils.backend import Array, Kernels


@documented
@dataclass(frozen=True)
class SampleMean(Metric):
    """The base of a mean over samples, which `Interval` and `PerSample` take. Define `per_sample`.

    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class Bias(SampleMean):
    ...     def per_sample(self, batch, pred, target):
    ...         return pred - target
    >>> float(Bias().compute(Bias().update(Bias().init(), [1.0, 4.0], [1.0, 3.0])))
    0.5
    """

    is_fraction: ClassVar[bool] = False
    """Whether the values lie in [0, 1], from which `result_bounds` then follow."""

    @property
    def may_be_proportion(self) -> bool:
        """Whether values that are all 0 or 1 get a proportion's interval. An error's do not."""
        return self._is_users

    @property
    def not_per_sample(self) -> str | None:
        """If these options give no single number for each sample: the options that would."""
        return None

    @property
    def result_bounds(self) -> tuple[float, float] | Mapping[str, tuple[float, float]]:
        if not self.is_fraction:
            return UNBOUNDED
        low, high = self.from_mean(np, np.array([0.0, 1.0])).tolist()
        return low, high

    def per_sample(self, *arguments: Any, **inputs: Any) -> Any:
        """Measure one batch. Define it as `per_sample(self, batch, pred, target)`, or the like.

        Args:
            *arguments: A `Batch`.
            **inputs: The inputs that its further parameters name.

        Returns:
            An array of the samples' values, or a dict of them by `result_keys`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define per_sample()")

    def result_keys(self) -> tuple[str, ...] | None:
        """Declare several means.

        Returns:
            The keys of the dict that `per_sample` gives, or None if it gives one array.
        """
        return None

    def from_mean(self, xp: Any, mean: Array) -> Array:
        """An increasing function of the mean, such as a root. By default there is none.

        Args:
            xp: The array API namespace.
            mean: A mean, or a bound of its interval.

        Returns:
            The result.
        """
        return mean

    def fields(self) -> Mapping[str, Kind]:
        return fields_by_key(self, "mean", Mean())

    def measure(self, *arguments: Any, **inputs: Any) -> Mapping[str, Any]:
        values = by_suffix(self.per_sample(*arguments, **inputs))
        return {f"mean{suffix}": value for suffix, value in values.items()}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        return result_by_key(self, lambda suffix: self.from_mean(ops.xp, totals[f"mean{suffix}"]))


# A field is named "mean", or with keys, "mean/top1". Wrappers use the same suffixes.


def fields_by_key(metric: SampleMean, prefix: str, kind: Kind) -> dict[str, Kind]:
    keys = metric.result_keys()
    return {prefix: kind} if keys is None else {f"{prefix}/{key}": kind for key in keys}


def by_suffix(values: Any) -> dict[str, Any]:
    return {f"/{k}": v for k, v in values.items()} if isinstance(values, dict) else {"": values}


def result_by_key(metric: SampleMean, of_suffix: Callable[[str], Any]) -> Any:
    keys = metric.result_keys()
    return of_suffix("") if keys is None else {key: of_suffix(f"/{key}") for key in keys}
