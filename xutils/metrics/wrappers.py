"""Metrics made of other metrics: by slice of the data, or sample by sample."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from xutils.backend import Array, Arrays
from xutils.metrics import kinds
from xutils.metrics._base import Metric, spoil
from xutils.metrics._batch import Batch, Weighted
from xutils.metrics._checks import InputError, as_float, whole_number
from xutils.metrics._labels import Labels
from xutils.metrics._registry import register
from xutils.metrics._sample_mean import SampleMean
from xutils.metrics._sources import Source
from xutils.metrics.kinds._totals import Faults


@dataclass(frozen=True)
class _Wrapper(Metric):
    metric: Metric

    def check_options(self) -> None:
        if not isinstance(self.metric, Metric):
            raise InputError(f"wraps a metric such as Accuracy(), got {self.metric!r}")

    def faults(self) -> Mapping[str, str | None]:
        return self.metric.faults()

    @property
    def _dict_inputs(self) -> tuple[str, ...]:
        return self.metric._dict_inputs

    def _inputs(self) -> dict[str, bool]:
        return self.metric._inputs()

    def _all_sources(self) -> dict[str, Source]:
        return {**self.metric._all_sources(), **super()._all_sources()}

    def _including(self, fields: Iterable[str]) -> Metric:
        enlarged = self.metric._including(fields)
        return self if enlarged is self.metric else dataclasses.replace(self, metric=enlarged)


@register("grouped")
@dataclass(frozen=True)
class Grouped(_Wrapper):
    """`metric` for each slice of the data. The result gets a leading axis of `num_groups`.

    It reads the extra `group`: each sample's slice, from 0, matching the leading axes as a mask.

    >>> from xutils import metrics as M
    >>> metric = Grouped(M.Mean(), num_groups=3)
    >>> metric.compute(metric.update(metric.init(), [1.0, 2.0, 4.0], group=[0, 1, 1])).tolist()
    [1.0, 3.0, nan]
    """

    num_groups: int

    def check_options(self) -> None:
        super().check_options()
        whole_number("num_groups", self.num_groups)
        if "group" in self.metric._inputs():
            raise InputError("cannot group twice: combine both into one index, a * num_b + b")
        if self.metric._is_ragged:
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
        batch._group = Labels(batch, None, -1).indices(group, self.num_groups, fault="bad_groups")
        return self.metric.measure(batch, **inputs)

    def result(self, ops: Arrays, totals: Mapping[str, Any]) -> Any:
        def of_group(group: Array) -> Any:
            own = {n: self._schema[n].of_group(ops, totals[n], group) for n in self.metric._schema}
            return self.metric._conclude(ops, own)

        return ops.map_rows(of_group, ops.arange(self.num_groups, totals["bad_groups"]))

    def _inputs(self) -> dict[str, bool]:
        return {**super()._inputs(), "group": True}

    def _fault_kind(self, fault: str) -> kinds.Kind:
        return Faults(groups=None if fault == "bad_groups" else self.num_groups)

    def _conclude(self, ops: Arrays, totals: Mapping[str, Any]) -> Any:
        return spoil(ops, self.result(ops, totals), totals["bad_groups"] > 0)


@dataclass(frozen=True)
class ByRow(_Wrapper):
    """Takes each entry of the batch's first axis as one sample, however many values it has."""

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
        by_suffix = self._mean._by_suffix(self._mean.per_sample(batch, **inputs))
        return {suffix: _row_means(batch, values) for suffix, values in by_suffix.items()}


def _row_means(batch: Batch, values: Any) -> tuple[Array, Array, Array]:
    ops, xp = batch.ops, batch.xp
    if isinstance(values, Weighted) or values.ndim == 0:
        raise InputError("needs a value for each sample, got a single one for the whole batch")
    values, axes = as_float(ops, values), tuple(range(1, values.ndim))
    kept, weights = batch._weighing(values.shape)
    shares = xp.ones_like(values)
    row_weights = xp.ones(values.shape[0], dtype=values.dtype, device=ops.device(values))
    if weights is not None and math.prod(weights.shape[1:]) == 1:
        row_weights = row_weights * xp.reshape(weights, (weights.shape[0],))
    elif weights is not None:
        shares = shares * xp.astype(weights, values.dtype)
    if kept is not None:
        values, shares = xp.where(kept, values, 0.0), xp.where(kept, shares, 0.0)
    sizes = xp.sum(shares, axis=axes)
    return xp.sum(values * shares, axis=axes) / sizes, sizes, xp.where(sizes == 0, 0.0, row_weights)


@register("per_sample")
@dataclass(frozen=True)
class PerSample(ByRow):
    """The value of `metric` for each unmasked entry of the batches' first axis, in their order.

    With `capacity` they are kept in a buffer of that many; under a trace its unused rows are NaN.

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

    @property
    def _is_ragged(self) -> bool:
        return True

    def fields(self) -> Mapping[str, kinds.Kind]:
        return self._mean._declare("samples", kinds.Samples(capacity=self.capacity))

    def measure(self, batch: Batch, **inputs: Any) -> Mapping[str, Any]:
        rows = self._rows(batch, inputs).items()
        return {f"samples{suffix}": Weighted({"value": m}, w) for suffix, (m, _, w) in rows}

    def result(self, ops: Arrays, totals: Mapping[str, Any]) -> Any:
        def of_key(suffix: str) -> Array:
            xp, samples = ops.xp, totals[f"samples{suffix}"]
            kept = samples["weight"] != 0
            values = xp.astype(samples["value"], ops.widest_float(kept))
            values = xp.where(kept, values, xp.nan) if ops.is_traced(kept) else values[kept]
            return self._mean._from_mean(xp, values)

        return self._mean._by_key(of_key)
