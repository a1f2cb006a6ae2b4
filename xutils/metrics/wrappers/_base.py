"""The base of the wrappers."""

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from xutils._engine import (
    Ambiguity,
    Batch,
    InputSpec,
    Metric,
    Weighting,
    WrapperSpec,
    plan_of,
    reweighted,
)
from xutils._util import Direction, InputError
from xutils.backend import Array
from xutils.metrics._common.bounds import ResultBounds


def _inner_tag(name: str) -> Any:
    return property(lambda wrapper: getattr(wrapper._inner, name))  # noqa: SLF001


@dataclass(frozen=True)
class Wrapper(Metric):
    """The abstract base of the metrics that wrap another metric.

    Args:
        metric: The metric to wrap.
    """

    metric: Metric

    measures_on_host = _inner_tag("measures_on_host")
    noise_inflates_result = _inner_tag("noise_inflates_result")
    result_is_smooth = _inner_tag("result_is_smooth")
    result_is_extreme = _inner_tag("result_is_extreme")
    result_is_ragged = _inner_tag("result_is_ragged")

    def check_options(self) -> None:
        if not isinstance(self.metric, Metric):
            raise InputError(f"wraps a metric such as Accuracy(), got {self.metric!r}")

    def _canonical(self) -> Metric:
        """Move this wrapper inside a `Running` or `ByQuery` that it wraps."""
        if not plan_of(self.metric).wrapping.stays_outermost:
            return self
        within = dataclasses.replace(self, metric=self._wrapped)
        return dataclasses.replace(cast(Wrapper, self._inner), metric=within)

    @property
    def _inner(self) -> Metric:
        """The canonical form of `metric`."""
        return cast(Metric, plan_of(self.metric).metric)

    @property
    def _wrapped(self) -> Metric:
        """The metric that this wrapper wraps once `_canonical` has moved it."""
        inner = plan_of(self.metric)
        return cast(Wrapper, inner.metric).metric if inner.wrapping.stays_outermost else self.metric

    @property
    def higher_is_better(self) -> Direction:
        # The direction may depend on where the wrapped metric's inputs come from.
        inputs = plan_of(self.metric).inputs.required
        sources = {name: source for name, source in self._sources if name in inputs}
        return (self.metric.on(**sources) if sources else self.metric).higher_is_better

    @property
    def result_bounds(self) -> ResultBounds:
        return self.metric.result_bounds

    def _strict_copy(self) -> Metric:
        strict = self.metric._strict_copy()  # noqa: SLF001
        if strict is self.metric:
            return self
        own = copy.copy(self)
        object.__setattr__(own, "metric", strict)
        return own

    def faults(self) -> Mapping[str, str | None]:
        return self.metric.faults()

    def _input_spec(self) -> InputSpec:
        inner = plan_of(self.metric).inputs
        return dataclasses.replace(
            inner,
            sources={**inner.sources, **dict(self._sources)},
            is_built_in=inner.is_built_in and self._is_built_in(),
            derive=inner.derive if self._is_library_class else None,
            with_keys=inner.with_keys and self._with_keys,
        )

    def _wrapper_spec(self) -> WrapperSpec:
        return plan_of(self.metric).wrapping

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return plan_of(self.metric).ambiguities

    def _with_keys(self, keys: tuple[str, ...]) -> Metric:
        with_keys = plan_of(self.metric).inputs.with_keys
        return dataclasses.replace(self, metric=with_keys(keys)) if with_keys else self

    def _refuse_ragged(self) -> None:
        if self._inner.result_is_ragged:
            name, cure = type(self.metric).__name__, self._fixed_size_cure()
            raise InputError(f"{name} gives results of differing lengths: {cure}")

    def _fixed_size_cure(self) -> str:
        """Name the option that gives the innermost metric a state of fixed size, if it has one."""
        metric = self.metric
        while isinstance(metric, Wrapper):
            metric = metric.metric
        for option in ("bins", "relative_error"):
            if getattr(metric, option, 0) is None:
                return f"pass {option}= to {type(metric).__name__}"
        return f"use it without {type(self).__name__}"


def in_groups(batch: Batch, outer: Array, size: int) -> Batch:
    """Put each sample in the group `outer`, which holds `size` of the batch's own groups."""
    own = batch.weighting
    weighting = Weighting(batch.ops, list(own.masks), own.weights)
    weighting.group = outer
    if own.group is not None:
        ndim = max(outer.ndim, own.group.ndim)
        outer, inner = [x[(..., *[None] * (ndim - x.ndim))] for x in (outer, own.group)]
        weighting.group = outer * size + inner
    return reweighted(batch, weighting)


def check_level(level: float) -> None:
    if not isinstance(level, float) or not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, as 0.95 does, got {level!r}")
