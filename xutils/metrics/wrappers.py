"""Metrics made of other metrics: by slice of the data, or sample by sample."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from xutils._engine import (
    Batch,
    Metric,
    SampleMean,
    Traits,
    Weighted,
    as_float,
    built_in,
    by_suffix,
    fields_by_key,
    plan_of,
    result_by_key,
)
from xutils._util import InputError, tree_map, whole_number
from xutils.backend import Array, Kernels, host
from xutils.metrics import kinds
from xutils.metrics._labels import Labels


@dataclass(frozen=True)
class _Wrapper(Metric):
    """A metric made of another.

    Args:
        metric: The metric to wrap.
    """

    metric: Metric

    def check_options(self) -> None:
        if not isinstance(self.metric, Metric):
            raise InputError(f"wraps a metric such as Accuracy(), got {self.metric!r}")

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
            only_counts=False,
        )

    def _with_keys(self, keys: tuple[str, ...]) -> Metric:
        with_keys = plan_of(self.metric).traits.with_keys
        return dataclasses.replace(self, metric=with_keys(keys)) if with_keys else self


@built_in("grouped")
@dataclass(frozen=True)
class Grouped(_Wrapper):
    """`metric` for each slice of the data. The result gets a leading axis of `num_groups`.

    It reads the extra `group`: each sample's slice, from 0, matching the leading axes as a mask.

    Args:
        num_groups: The number of slices.

    >>> from xutils import metrics as M
    >>> metric = Grouped(M.Mean(), num_groups=3)
    >>> metric.compute(metric.update(metric.init(), [1.0, 2.0, 4.0], group=[0, 1, 1])).tolist()
    [1.0, 3.0, nan]
    """

    num_groups: int

    def check_options(self) -> None:
        super().check_options()
        whole_number("num_groups", self.num_groups)
        inner = plan_of(self.metric).traits
        if "group" in inner.inputs:
            raise InputError("cannot group twice: combine both into one index, a * num_b + b")
        if inner.is_ragged:
            raise InputError(
                f"{type(self.metric).__name__} gives results of differing lengths: for a curve, "
                "pass bins="
            )

    def faults(self) -> Mapping[str, str | None]:
        outside = f"groups are not whole numbers from 0 to {self.num_groups - 1}: check num_groups"
        return {**super().faults(), "bad_groups": outside}

    def fields(self) -> Mapping[str, kinds.Kind]:
        fields = self.metric.fields()
        return {name: dataclasses.replace(fields[name], groups=self.num_groups) for name in fields}

    def measure(self, batch: Batch, group: Array, **inputs: Any) -> Mapping[str, Any]:
        labels = Labels(batch, None, -1)
        batch.weighting.group = labels.indices(group, self.num_groups, fault="bad_groups")
        return self.metric.measure(batch, **inputs)

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        schema, inner = plan_of(self).schema, plan_of(self.metric)

        if ops is host():
            parts = {name: schema[name].of_each_group(totals[name]) for name in inner.schema}
            each = [dict(zip(parts, own, strict=True)) for own in zip(*parts.values(), strict=True)]
            results = [inner.conclude(ops, own) for own in each]
            return tree_map(lambda *rows: ops.xp.stack(rows), *results)

        def of_group(group: Array) -> Any:
            own = {name: schema[name].of_group(ops, totals[name], group) for name in inner.schema}
            return inner.conclude(ops, own)

        return ops.map_rows(of_group, ops.arange(self.num_groups, totals["bad_groups"]))

    def _traits(self) -> Traits:
        inner = super()._traits()
        by_group = dict.fromkeys(plan_of(self.metric).faults, self.num_groups)
        inputs = {**inner.inputs, "group": True}
        return dataclasses.replace(inner, inputs=inputs, fault_groups=by_group)


@dataclass(frozen=True)
class ByRow(_Wrapper):
    """Takes each entry of the batch's first axis as one sample, however many values it has.

    Args:
        metric: A mean over samples, such as `Accuracy` or `PSNR`.
    """

    def check_options(self) -> None:
        super().check_options()
        if not isinstance(self.metric, SampleMean):
            raise InputError(
                f"{type(self.metric).__name__} is not a mean over samples, as Accuracy or PSNR "
                "is. To use Grouped too, put it outermost"
            )

    @property
    def _mean(self) -> SampleMean:
        return cast(SampleMean, self.metric)

    def _rows(self, batch: Batch, inputs: dict[str, Any]) -> dict[str, tuple[Array, Array, Array]]:
        """By suffix: each row's mean, how many values that is of, and the row's weight."""
        measured = by_suffix(self._mean.per_sample(batch, **inputs))
        return {suffix: _row_means(batch, values) for suffix, values in measured.items()}


def _row_means(batch: Batch, values: Any) -> tuple[Array, Array, Array]:
    ops, xp = batch.ops, batch.xp
    values = ops.asarray(values) if isinstance(values, list) else values  # of a host metric
    if isinstance(values, Weighted) or values.ndim == 0:
        raise InputError("needs a value for each sample, got a single one for the whole batch")
    values, axes = as_float(ops, values), tuple(range(1, values.ndim))
    kept, weights = batch.weighting.over(values.shape)
    shares = xp.ones_like(values)
    row_weights = xp.ones(values.shape[0], dtype=values.dtype, device=ops.device(values))
    if weights is not None and math.prod(weights.shape[1:]) == 1:
        row_weights = row_weights * xp.astype(xp.reshape(weights, weights.shape[:1]), values.dtype)
    elif weights is not None:
        shares = shares * xp.astype(weights, values.dtype)
    if kept is not None:
        values, shares = xp.where(kept, values, 0.0), xp.where(kept, shares, 0.0)
    sizes = xp.sum(shares, axis=axes)
    return xp.sum(values * shares, axis=axes) / sizes, sizes, xp.where(sizes == 0, 0.0, row_weights)


@built_in("per_sample")
@dataclass(frozen=True)
class PerSample(ByRow):
    """The value of `metric` for each unmasked entry of the batches' first axis, in their order.

    Args:
        capacity: The rows of a buffer for them; under a trace, unused ones are NaN. By default the
            state grows.

    >>> from xutils import metrics as M
    >>> metric = PerSample(M.MAE())
    >>> metric.compute(metric.update(metric.init(), [[1, 1], [5, 7]], [[1, 2], [1, 1]])).tolist()
    [0.5, 5.0]
    """

    _: KW_ONLY
    capacity: int | None = None

    def check_options(self) -> None:
        super().check_options()
        whole_number("capacity", self.capacity, optional=True)

    def _traits(self) -> Traits:
        return dataclasses.replace(super()._traits(), is_ragged=True)

    def fields(self) -> Mapping[str, kinds.Kind]:
        return fields_by_key(self._mean, "samples", kinds.Samples(capacity=self.capacity))

    def measure(self, batch: Batch, **inputs: Any) -> Mapping[str, Any]:
        rows = self._rows(batch, inputs).items()
        return {f"samples{suffix}": Weighted({"value": m}, w) for suffix, (m, _, w) in rows}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        def of_key(suffix: str) -> Array:
            xp, samples = ops.xp, totals[f"samples{suffix}"]
            kept = samples["weight"] != 0
            values = xp.astype(samples["value"], ops.widest_float(kept))
            values = xp.where(kept, values, xp.nan) if ops.is_traced(kept) else values[kept]
            return self._mean.from_mean(xp, values)

        return result_by_key(self._mean, of_key)
