"""Confidence intervals for any metric."""

import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, cast

from xutils._engine import (
    ONLY_COMPUTES,
    Batch,
    Buckets,
    Hashed,
    IfNumbers,
    Metric,
    Resampling,
    SampleMean,
    Traits,
    built_in,
    plan_of,
)
from xutils._statistics import Bounds, with_intervals
from xutils._util import InputError, one_of, whole_number
from xutils.backend import Kernels
from xutils.metrics import kinds
from xutils.metrics._bounds import Proportions, check_bounds, declared_bounds
from xutils.metrics._wrapper import Wrapper, check_level


@built_in("bootstrap")
@dataclass(frozen=True)
class Bootstrap(Wrapper):
    """`value`, with its confidence interval from `low` to `high`, and its `std_error`.

    The samples that share the extra `unit`, an integer or a string such as a speaker, are
    resampled together. Without it each row of the first axis is a unit, known by its position,
    which only an `Evaluator` keeps. A weight stays with its sample. `undefined` counts the
    resamples in which the metric had no result.

    Args:
        resamples: About how many resamples to compute.
        level: The confidence, between 0 and 1.
        seed: Chooses the resamples.
        method: "auto" holds its level on few samples and near a bound too. "percentile" is the
            plain bootstrap, as in sacrebleu, which there is too narrow. Both have the same state.

    >>> import xutils as xu
    >>> evaluator = xu.Evaluator({"acc": Bootstrap(xu.metrics.Accuracy(threshold=0.5))})
    >>> evaluator.update([0.9] * 80 + [0.1] * 20, [1] * 100)
    >>> [round(evaluator.compute()[f"acc/{key}"], 2) for key in ("low", "value", "high")]
    [0.71, 0.8, 0.87]
    """

    resamples: int = 1000
    level: float = 0.95
    seed: int = 0
    _: KW_ONLY
    method: str = field(default="auto", metadata={ONLY_COMPUTES: True})

    def check_options(self) -> None:
        super().check_options()
        whole_number("resamples", self.resamples, least=2)
        whole_number("seed", self.seed, least=0)
        check_level(self.level)
        check_bounds(self.metric)
        one_of("method", self.method, ("auto", "percentile"))
        inner, name = plan_of(self.metric), type(self.metric).__name__
        if inner.traits.resampling is not None:
            raise InputError("the metric is bootstrapped already: wrap it once")
        if "unit" in inner.traits.inputs:
            raise InputError(f"reads the extra unit, and so does {name}: rename that one's input")
        self._refuse_ragged()
        if inner.traits.reads_extremes:
            raise InputError(f"a bootstrap of {name} is invalid: {kinds.Kind.why_not_resampled}")
        for kind in inner.schema.values():
            if not kind.can_be_resampled:
                raise InputError(
                    f"{name} keeps a {type(kind).__name__}, of which a bootstrap is invalid: "
                    f"{kind.why_not_resampled}"
                )

    def fields(self) -> Mapping[str, kinds.Kind]:
        return self._buckets().fields(self.metric.fields())

    def measure(self, batch: Batch, **inputs: Any) -> Mapping[str, Any]:
        own = plan_of(self.metric).traits.inputs
        measured = self.metric.measure(batch, **{n: x for n, x in inputs.items() if n in own})
        Proportions(self._unsliced).count(batch, measured)
        return measured

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        resampling = cast(Resampling, plan_of(self).traits.resampling)
        replicates = resampling.replicates(ops, totals)
        return with_intervals(ops, replicates, self.level, resampling.is_percentile)

    def _buckets(self) -> Buckets:
        count = Buckets.count_for(self.metric.fields())
        return Buckets(count, self.seed, plan_of(self.metric).traits.ignored_label)

    @property
    def _unsliced(self) -> Metric:
        is_sliced = plan_of(self.metric).traits.slices is not None
        return cast(Wrapper, self.metric).metric if is_sliced else self.metric

    def _bounds(self, ops: Kernels, totals: Mapping[str, Any], key: Any) -> Bounds:
        metric, declared = self._unsliced, declared_bounds(self.metric, key)
        from_mean = metric.from_mean if isinstance(metric, SampleMean) else None
        return Proportions(metric).bounds(ops, totals, key, declared, from_mean)

    def _traits(self) -> Traits:
        inner = super()._traits()
        resampling = Resampling(
            inner=plan_of(self.metric),
            buckets=self._buckets(),
            resamples=self.resamples,
            level=self.level,
            is_percentile=self.method == "percentile",
            strict=self.metric.__strict__(),
            mean_field=_mean_field(self.metric),
            bounds=self._bounds,
        )
        inputs, encoders = {**inner.inputs, "unit": False}, {**inner.encoders, "unit": Hashed()}
        if "target" not in inputs or isinstance(
            encoders.get("target"), IfNumbers
        ):  # for the checksum
            inputs["target"], encoders["target"] = False, IfNumbers()
        return dataclasses.replace(
            inner,
            inputs=inputs,
            encoders=encoders,
            ambiguities={**inner.ambiguities, **Proportions(self._unsliced).counters()},
            resampling=resampling,
            refused={},
            not_compared=None,
        )


def _mean_field(metric: Metric) -> str | None:
    traits = plan_of(metric).traits
    if not isinstance(metric, SampleMean) or traits.not_by_row:
        return None
    (name, kind), *others = metric.fields().items()
    if others and not (metric.is_fraction or traits.takes_any_values):
        return None  # as each of a dict of losses may be of other samples
    return name if kind == kinds.Mean() or type(kind) is kinds.Counts else None
