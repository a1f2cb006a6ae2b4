"""What the metrics that are made of another have in common."""

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from xutils._engine import Metric, Traits, plan_of
from xutils._util import InputError
from xutils.metrics._bounds import Declared


@dataclass(frozen=True)
class Wrapper(Metric):
    """A metric made of another.

    Args:
        metric: The metric to wrap.
    """

    metric: Metric

    def check_options(self) -> None:
        if not isinstance(self.metric, Metric):
            raise InputError(f"wraps a metric such as Accuracy(), got {self.metric!r}")

    def _runs_as(self) -> Metric:
        """It goes within a window, and within a metric that makes whole samples of rows."""
        inner = plan_of(self.metric)
        if not inner.traits.stays_outermost:
            return self
        within = dataclasses.replace(self, metric=self._wrapped)
        return dataclasses.replace(cast(Wrapper, inner.metric), metric=within)

    @property
    def _wrapped(self) -> Metric:
        """The metric that it will wrap when it runs."""
        inner = plan_of(self.metric)
        return cast(Wrapper, inner.metric).metric if inner.traits.stays_outermost else self.metric

    @property
    def result_bounds(self) -> Declared:
        return self.metric.result_bounds

    def __strict__(self) -> Metric:
        strict = self.metric.__strict__()
        if strict is self.metric:
            return self
        own = copy.copy(self)
        object.__setattr__(own, "metric", strict)
        return own

    def faults(self) -> Mapping[str, str | None]:
        return self.metric.faults()

    def _traits(self) -> Traits:
        inner = plan_of(self.metric).traits
        sources = {**inner.sources, **dict(self._sources)}
        return dataclasses.replace(
            inner,
            sources=sources,
            is_built_in=inner.is_built_in and self._is_built_in(),
            with_keys=inner.with_keys and self._with_keys,
        )

    def _with_keys(self, keys: tuple[str, ...]) -> Metric:
        with_keys = plan_of(self.metric).traits.with_keys
        return dataclasses.replace(self, metric=with_keys(keys)) if with_keys else self

    def _refuse_ragged(self) -> None:
        if plan_of(self.metric).traits.is_ragged:
            raise InputError(
                f"{type(self.metric).__name__} gives results of differing lengths: for a curve, "
                "pass bins="
            )


def check_level(level: float) -> None:
    if not isinstance(level, float) or not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, as 0.95 does, got {level!r}")
