"""The base of the metrics that are the mean of one value for each sample."""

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

    A `SampleMean` has three more tags than a `Metric`: `may_be_proportion`, `per_sample_hint` and
    `is_fraction`. Set `is_fraction = True` if each sample's value lies in [0, 1]. `result_bounds`
    then follows from that, and `Interval` gives Clopper and Pearson's interval.

    >>> from dataclasses import dataclass
    >>> from xutils import metrics as M
    >>> @dataclass(frozen=True)
    ... class Bias(M.SampleMean):
    ...     def per_sample(self, batch, pred, target):
    ...         return pred - target
    >>> float(Bias().compute(Bias().update(Bias().init(), [1.0, 4.0], [1.0, 3.0])))
    0.5
    """

    is_fraction: ClassVar[bool] = False
    """Whether the values lie in [0, 1]. If so, `result_bounds` are derived from that."""

    @property
    def may_be_proportion(self) -> bool:
        """Whether the mean gets a proportion's interval if all values are 0 or 1.

        It is True by default for your own class. Set it to False for an error or a count, as `MAE`
        does, because a value of 0 or 1 could have been 2.
        """
        return self._is_users

    @property
    def per_sample_hint(self) -> str | None:
        """None if each sample has a single number, or else a text that says which options give one.

        `Interval` and `PerSample` refuse the metric with that text.
        """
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
        """Apply an increasing function, such as a root, to the mean. The default is the identity.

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


def fields_by_key(metric: SampleMean, prefix: str, kind: Kind) -> dict[str, Kind]:
    """Declare a field `prefix`, or one for each result key, as in "mean/top1"."""
    keys = metric.result_keys()
    return {prefix: kind} if keys is None else {f"{prefix}/{key}": kind for key in keys}


def by_suffix(values: Any) -> dict[str, Any]:
    """Key the output of `per_sample` by the suffixes of its fields: "", or "/top1" and so on."""
    return {f"/{k}": v for k, v in values.items()} if isinstance(values, dict) else {"": values}


def result_by_key(metric: SampleMean, of_suffix: Callable[[str], Any]) -> Any:
    """Build the result from `of_suffix`: one value, or a dict by the result keys."""
    keys = metric.result_keys()
    return of_suffix("") if keys is None else {key: of_suffix(f"/{key}") for key in keys}
