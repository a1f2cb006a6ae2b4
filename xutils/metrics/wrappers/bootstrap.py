"""Confidence intervals for any metric."""

import copy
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
    check_result_bounds,
    plan_of,
)
from xutils._statistics import Bounds, with_intervals
from xutils._util import InputError, check_choice, check_integer
from xutils.backend import Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import ProportionDetector, declared_bounds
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

    The interval covers the sampling of the test set. The result also has `undefined`, the number of
    resamples in which the metric had no result, such as an AUROC without positives. The result does
    not depend on the batch size or the backend.

    A unit is what was sampled independently, such as a speaker, and its samples are resampled
    together. The keyword argument `unit` holds an integer or a string for each row, or one for the
    whole batch. Pass it with every batch or with none. A unit's samples may arrive in any batch,
    order or process. Without `unit`, each row of the first axis is a unit, identified by its
    position among the unmasked rows. Another order, or another split among processes, then draws
    other resamples, as another `seed` does. Only an `Evaluator` tracks positions, so the pure form
    needs `unit`, which must hold integers under a trace. A weight stays with its sample, so it may
    be a length or an importance.

    Reference: Efron and Tibshirani, "An Introduction to the Bootstrap", 1993. Korn and Graubard,
    "Confidence Intervals for Proportions with Small Expected Number of Positive Counts Estimated
    from Survey Data", 1998.

    Args:
        resamples: About how many resamples to compute.
        level: The confidence, between 0 and 1.
        seed: Chooses the resamples.
        method: "auto" is the method that the notes describe. "percentile" is the plain bootstrap,
            as in sacrebleu: `low` and `high` are the `(1 - level) / 2` and `(1 + level) / 2`
            quantiles of the metric over resamples drawn with replacement. On few samples or near a
            bound, that interval contains the true value less often than `level` says. Each method
            loads the other's states.

    Notes:
        **Buckets.** Each unit is hashed into one of 1,024 buckets, and each bucket has a state of
        its own. A resample computes the metric with other weights on the buckets. The first 128
        positions, or the integer units 0 to 127, get a bucket each, so that a small test set has no
        collisions. The state is therefore 1,024 times the size of the metric's, except that kept
        samples only gain a column. A metric whose state has more than 16,384 numbers gets 512 or
        256 buckets, to stay within 128 MB in float64. A state of more than 65,536 numbers raises an
        error.

        **The standard error** comes from a jackknife that leaves out each bucket in turn. With
        fewer than 820 `resamples`, the buckets are left out in `1.25 * resamples` blocks, and in at
        least 32. The degrees of freedom are those of the units that a number rests on, such as the
        units of one slice or class. They are lowered by Satterthwaite's rule where a few units make
        most of the variance, and also where a class is rare.

        A jackknife fails for results that move in jumps: `Quantile`, operating points such as
        `EER`, `BoxAP`, `MaskAP`, and any metric whose `result_is_smooth` is False. For these,
        `resamples` resamples of the buckets, drawn with replacement, give the standard error and
        the skewness. Resamples without a result are left out. More than 2^27 resampled numbers
        raise an error.

        **The interval** contains `value`, and stays within the metric's `result_bounds`. A result
        that lies outside its bounds, as a subclass's may, is treated as unbounded.

        - A result with two finite bounds gets Korn and Graubard's interval: the Clopper-Pearson
          interval of as many Bernoulli trials as would have the same standard error. This is the
          exact interval for a proportion of independent samples, and nearly so for a slice's
          proportion. `Mean`, `mean_of`, `mean_of_each` and your own `SampleMean` count as
          proportions while all their values are 0 or 1.
        - A result that lies at such a bound, with no spread, gets the Clopper-Pearson interval of
          the units that it rests on, such as 3 for the recall of a class of 3 samples. Unless the
          result is a plain mean, at most 1,024 units are counted.
        - A perplexity gets the exponential of its cross-entropy's interval.
        - Any other result gets Student's t interval, widened on the side of the longer tail.

        Each interval is also widened by the result's bias, which is estimated from random halves of
        the test set. Mutual information and calibration error have a large bias. A class with only
        hits or only misses shows no spread, so an average over classes is widened by the change
        that two opposite outcomes in each such class would make. That step reads weights as counts
        of samples. In the macro average of a `Grouped`, a slice that lies at a bound also shows no
        spread, so its exact margin is added in quadrature.

        The interval of a `Quantile` is cut at the least value if `(1 - q)^n <= (1 - level) / 2` for
        `n` units, because the least value is then a confidence limit for any distribution. It is
        likewise cut at the greatest value if `q^n <= (1 - level) / 2`. At a level of 0.95, a median
        needs 6 units for that, and the upper end of a 95th percentile needs 72. The macro average
        of several slices' quantiles is not cut.

        **The interval is NaN** where the data cannot support one:

        - There is one unit, or one unit alone defines the result, as in an AUROC with one positive.
        - All values are equal, and do not lie at an end of a bounded range. A WER of 0 has no
          interval, because nothing limits the errors of the next sentence.
        - Fewer than 3 samples are expected in the tail that the metric reads. A median needs 6
          samples, and a 99th percentile needs 300. A sensitivity at a specificity of 0.999 needs
          3,000 negatives, and so does `MinDCF(0.01)`. With `bins=`, weights are read as counts of
          samples.

        **Any metric whose result has a fixed shape can be wrapped**, including `Grouped`, metrics
        that run on the host, and your own. A `Loss` must get one value per sample.
        `FrechetDistance`, `PRDC`, `PerSample` and curves without `bins=` raise an error. So do
        metrics that read an extreme value, for which a bootstrap is invalid: `Min`, `Max`, the
        quantiles 0 and 1, `DunnIndex` and `NormalizedRMSE(by="range")`.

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
        check_result_bounds(self.metric.result_bounds)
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
            ranges=_giving_ranges(self.metric),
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


def _giving_ranges(metric: Metric) -> Metric | None:
    """Copy a `Quantile`, or a `Grouped` one, so that its result is the range of its values."""
    if not metric._is_library_class:  # noqa: SLF001  # a subclass may give something else
        return None
    own = copy.copy(metric)
    if hasattr(metric, "_gives_range"):
        object.__setattr__(own, "_gives_range", True)
        return own
    is_sliced = plan_of(metric).wrapping.slices is not None
    if not is_sliced or (inner := _giving_ranges(cast(Wrapper, metric).metric)) is None:
        return None
    object.__setattr__(own, "metric", inner)
    return own


def _mean_field(metric: Metric) -> str | None:
    """Name the field that holds the result, if the result is one mean over all samples."""
    if not isinstance(metric, SampleMean) or metric.per_sample_hint:
        return None
    (name, kind), *others = metric.fields().items()
    if others and not (metric.is_fraction or metric.may_be_proportion):
        return None  # the losses in a dict may each come from different samples
    return name if kind == kinds.Mean() or type(kind) is kinds.Counts else None
