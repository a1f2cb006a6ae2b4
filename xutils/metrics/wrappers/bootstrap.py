"""Confidence intervals for any metric."""

import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from typing import Any, cast

from xutils._engine import (
    RESULT_ONLY,
    Ambiguity,
    Batch,
    InputSpec,
    Metric,
    SampleMean,
    WrapperSpec,
    built_in,
    plan_of,
)
from xutils._statistics import Bounds, with_intervals
from xutils._util import InputError, check_choice, check_integer
from xutils.backend import Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import ProportionDetector, check_bounds, declared_bounds
from xutils.metrics._common.encoders import HashEncoder, OptionalNumbers, OptionalTokens
from xutils.metrics._common.hashing import HASH_MASK, mix
from xutils.metrics.wrappers._base import Wrapper, check_level
from xutils.metrics.wrappers._buckets import Buckets
from xutils.metrics.wrappers._replicates import Resampler

_OPTIONAL = (OptionalNumbers, OptionalTokens)
_NEEDS_UNIT = (
    "needs unit= outside an Evaluator, since positions would start again in each state: pass each "
    "sample's index in the dataset, for example"
)


@built_in("bootstrap")
class Bootstrap(Wrapper):
    """A metric's `value`, with its confidence interval from `low` to `high` and its `std_error`.

    With `method="percentile"`, `low` and `high` are the `(1 - level) / 2` and `(1 + level) / 2`
    quantiles of the metric over resamples of the units, drawn with replacement. With "auto", the
    standard error comes from a jackknife, or from resamples if the result is not smooth.

    The samples that share the extra `unit`, an integer or a string such as a speaker, are resampled
    together. Without `unit`, each row of the first axis is a unit and is identified by its
    position, which only an `Evaluator` tracks. A weight stays with its sample. `undefined` counts
    the resamples in which the metric had no result.

    Reference: Efron and Tibshirani, "An Introduction to the Bootstrap", 1993.

    Args:
        resamples: About how many resamples to compute.
        level: The confidence, between 0 and 1.
        seed: Chooses the resamples.
        method: "percentile" is the plain bootstrap, as in sacrebleu. On few samples or near a
            bound, its interval contains the true value less often than `level` says. "auto" widens
            the interval in those cases, so it may reach beyond the range of the data. Both methods
            have the same state.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"acc": M.Bootstrap(M.Accuracy(threshold=0.5))})
    >>> evaluator.update([0.9] * 80 + [0.1] * 20, [1] * 100)
    >>> [round(evaluator.compute()[f"acc/{key}"], 2) for key in ("low", "value", "high")]
    [0.71, 0.8, 0.87]
    """

    resamples: int = 1000
    level: float = 0.95
    seed: int = 0
    _: KW_ONLY
    method: str = field(default="auto", metadata={RESULT_ONLY: True})

    def check_options(self) -> None:
        super().check_options()
        check_integer("resamples", self.resamples, least=2)
        check_integer("seed", self.seed, least=0)
        check_level(self.level)
        check_bounds(self.metric)
        check_choice("method", self.method, ("auto", "percentile"))
        inner, name = plan_of(self.metric), type(self.metric).__name__
        if isinstance(inner.wrapping.finish, Resampler):
            raise InputError("the metric is bootstrapped already: wrap it once")
        if "unit" in inner.inputs.required:
            raise InputError(f"{name} has an input named unit, as Bootstrap has: rename it")
        self._refuse_ragged()
        if self.result_is_extreme:
            raise InputError(f"a bootstrap of {name} is invalid: {kinds.Kind.why_not_resampled}")
        for kind in inner.schema.values():
            if not kind.can_be_resampled:
                raise InputError(f"a bootstrap of {name} is invalid: {kind.why_not_resampled}")

    def fields(self) -> Mapping[str, kinds.Kind]:
        return self._buckets().fields(self.metric.fields())

    def measure(self, batch: Batch, **inputs: Any) -> Mapping[str, Any]:
        own = plan_of(self.metric).inputs.required
        measured = self.metric.measure(batch, **{n: x for n, x in inputs.items() if n in own})
        ProportionDetector(self._unsliced).count(batch, measured)
        return measured

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        resampling = cast(Resampler, plan_of(self).wrapping.finish)
        replicates = resampling.replicates(ops, totals)
        return with_intervals(ops, replicates, self.level, resampling.is_percentile)

    def _buckets(self) -> Buckets:
        count, salt = Buckets.count_for(self.metric.fields()), mix((self.seed + 1) & HASH_MASK)
        inputs = plan_of(self.metric).inputs
        return Buckets(count, self.seed, salt, inputs.ignored_label, inputs.targets_may_differ)

    @property
    def _unsliced(self) -> Metric:
        is_sliced = plan_of(self.metric).wrapping.slices is not None
        return cast(Wrapper, self.metric).metric if is_sliced else self.metric

    def _bounds(self, ops: Kernels, totals: Mapping[str, Any], key: Any) -> Bounds:
        metric, declared = self._unsliced, declared_bounds(self.metric, key)
        from_mean = metric.from_mean if isinstance(metric, SampleMean) else None
        return ProportionDetector(metric).bounds(ops, totals, key, declared, from_mean)

    def _input_spec(self) -> InputSpec:
        inner = super()._input_spec()
        required = {**inner.required, "unit": False}
        encoders = {**inner.encoders, "unit": HashEncoder()}
        # The target goes into a checksum, with which `compare` verifies that samples are paired.
        if "target" not in required or isinstance(encoders.get("target"), _OPTIONAL):
            required["target"], encoders["target"] = False, OptionalNumbers()
        refused = {name: error for name, error in inner.refused.items() if name != "unit"}
        return dataclasses.replace(inner, required=required, encoders=encoders, refused=refused)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return {**super()._ambiguities(), **ProportionDetector(self._unsliced).counters()}

    def _wrapper_spec(self) -> WrapperSpec:
        buckets = self._buckets()
        resampler = Resampler(
            inner=plan_of(self.metric),
            buckets=buckets,
            resamples=self.resamples,
            level=self.level,
            is_percentile=self.method == "percentile",
            strict=self.metric._strict_copy(),  # noqa: SLF001
            mean_field=_mean_field(self.metric),
            is_exponential=hasattr(type(self._unsliced), "_is_exponential"),
            bounds=self._bounds,
        )
        return dataclasses.replace(
            super()._wrapper_spec(),
            reduce=buckets.reduce,
            read=buckets.read,
            more_faults=(buckets.fault_count,),
            before_merge=buckets.before_merge,
            before_sync=buckets.before_sync,
            finish=resampler,
            pure_form_needs={"unit": _NEEDS_UNIT},
            level=self.level,
            not_compared=None,
        )


def _mean_field(metric: Metric) -> str | None:
    """Name the field that holds the result, if the result is one mean over all samples."""
    if not isinstance(metric, SampleMean) or metric.not_per_sample:
        return None
    (name, kind), *others = metric.fields().items()
    if others and not (metric.is_fraction or metric.may_be_proportion):
        return None  # the losses in a dict may each come from different samples
    return name if kind == kinds.Mean() or type(kind) is kinds.Counts else None
