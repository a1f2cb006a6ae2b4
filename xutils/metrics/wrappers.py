"""Metrics made of other metrics: by slice of the data, or sample by sample."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, cast

from xutils._engine import (
    SLICE_SIZES,
    Ambiguity,
    Batch,
    Ids,
    Indexed,
    Metric,
    SampleMean,
    Spelled,
    Traits,
    Weighted,
    as_float,
    built_in,
    by_suffix,
    fields_by_key,
    ids_in,
    plan_of,
    result_by_key,
)
from xutils._util import InputError, tree_leaves, tree_map, whole_number
from xutils.backend import Array, Kernels, host
from xutils.metrics import kinds
from xutils.metrics._class_names import by_name, check_as_keys, checked_names
from xutils.metrics._corpus import CorpusMetric
from xutils.metrics._labels import Labels
from xutils.metrics._wrapper import Wrapper
from xutils.metrics.bootstrap import Bootstrap


@built_in("grouped")
@dataclass(frozen=True)
class Grouped(Wrapper):
    """`metric` for each slice of the data. The result gets a leading axis of `num_groups`.

    It reads the extra `group`: each sample's slice, from 0, matching the leading axes as a mask.

    Args:
        num_groups: The number of slices.
        names: The slices' names, in place of their number. Then `group` may hold those, and the
            result is a dict by name.

    >>> from xutils import metrics as M
    >>> metric = Grouped(M.Mean(), num_groups=3)
    >>> metric.compute(metric.update(metric.init(), [1.0, 2.0, 4.0], group=[0, 1, 1])).tolist()
    [1.0, 3.0, nan]
    """

    num_groups: int = None  # type: ignore[assignment]  # check_options takes it from the names
    _: KW_ONLY
    names: tuple[str, ...] | None = None

    _lists_slices: ClassVar[bool] = True

    def check_options(self) -> None:
        super().check_options()
        if self.names is not None:
            self._check_names(self.names)
        elif self.num_groups is None:
            raise InputError('pass num_groups=, or names= as in names=("en", "de")')
        whole_number("num_groups", self.num_groups)
        if "group" in plan_of(self.metric).traits.inputs:
            raise InputError("cannot group twice: combine both into one index, a * num_b + b")
        self._refuse_ragged()

    def _check_names(self, names: Any) -> None:
        names = checked_names(names, "slice")
        check_as_keys(names)
        if self.num_groups not in (None, len(names)):
            raise InputError(f"has {len(names)} names, but num_groups={self.num_groups}: drop that")
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "num_groups", len(names))

    def _runs_as(self) -> Metric:
        if not isinstance(self.metric, Bootstrap):
            return super()._runs_as()
        grouped = dataclasses.replace(self, metric=self.metric.metric, _sources=())
        return dataclasses.replace(self.metric, metric=grouped).on(**dict(self._sources))

    def faults(self) -> Mapping[str, str | None]:
        outside = f"groups are not whole numbers from 0 to {self.num_groups - 1}: check num_groups"
        if self.names is not None:
            outside = f"groups are not among names={self.names!r:.200}, or their indices: add them"
        return {**super().faults(), "bad_groups": outside}

    def fields(self) -> Mapping[str, kinds.Kind]:
        fields = self.metric.fields()
        return {name: dataclasses.replace(fields[name], groups=self.num_groups) for name in fields}

    def measure(self, batch: Batch, group: Array, **inputs: Any) -> Mapping[str, Any]:
        labels = Labels(batch, None, -1)
        batch.weighting.group = labels.indices(group, self.num_groups, fault="bad_groups")
        measured = self.metric.measure(batch, **inputs)
        if self._lists_slices and measured:
            batch.vote(SLICE_SIZES, 0, self._sizes(batch, measured))
        return measured

    def _sizes(self, batch: Batch, measured: Mapping[str, Any]) -> Array:
        """How many rows each slice has that count, or entries if `group` has several a row."""
        ops, weighting, size = batch.ops, batch.weighting, self.num_groups
        group = weighting.group
        rows = group.shape[0] if group.ndim and group.shape[0] != 1 else self._rows(batch, measured)
        shape = (rows, *group.shape[1:]) if math.prod(group.shape[1:]) > 1 else (rows,)
        cells = ops.xp.broadcast_to(weighting.aligned("group", group, shape), shape)
        if (kept := weighting.any_within(shape, cells)) is None:
            return ops.segment_count(ops.join_first(cells, len(shape)), size)
        cells = ops.join_first(ops.xp.where(kept, cells, size), len(shape))
        return ops.segment_count(cells, size + 1)[:size]

    def _rows(self, batch: Batch, measured: Mapping[str, Any]) -> int:
        on_host = plan_of(self).traits.on_host  # where a list holds a value for each row
        first = tree_leaves(dict(measured), is_leaf=lambda x: on_host and isinstance(x, list))[0]
        return len(first) if isinstance(first, list) else (*first.shape, batch.length or 1)[0]

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        return by_name(self._of_each_group(ops, totals), self.names)

    def _of_each_group(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        schema, inner = plan_of(self).schema, plan_of(self.metric)

        if isinstance(ops, type(host())):
            parts = {
                n: schema[n].of_each_group(totals[n]) for n in inner.schema if schema[n].groups
            }
            of_all = {name: totals[name] for name in inner.schema if name not in parts}
            each = [
                of_all | dict(zip(parts, own, strict=True))
                for own in zip(*parts.values(), strict=True)
            ]
            results = [inner.conclude(ops, own) for own in each]
            return tree_map(lambda *rows: ops.xp.stack(rows), *results)

        def of_group(group: Array) -> Any:
            own = {name: schema[name].of_group(ops, totals[name], group) for name in inner.schema}
            return inner.conclude(ops, own)

        return ops.map_rows(of_group, ops.arange(self.num_groups, totals["bad_groups"]))

    def _traits(self) -> Traits:
        inner = super()._traits()
        votes = [name for name, own in inner.ambiguities.items() if own.by_sample]
        by_group = dict.fromkeys([*plan_of(self.metric).faults, *votes], self.num_groups)
        inputs = {**inner.inputs, "group": True}
        named = {} if self.names is None else {"group": Indexed(self.names)}
        encoders = {**inner.encoders, **named}
        traits = dataclasses.replace(inner, inputs=inputs, encoders=encoders, fault_groups=by_group)
        if not self._lists_slices:
            return traits
        counters = {**inner.ambiguities, SLICE_SIZES: Ambiguity(None, shape=(self.num_groups,))}
        return dataclasses.replace(traits, ambiguities=counters, slices=self.names or ())


@dataclass(frozen=True)
class ByRow(Wrapper):
    """Takes each entry of the batch's first axis as one sample, however many values it has.

    Args:
        metric: A mean over samples, such as `Accuracy` or `PSNR`.
    """

    _takes: ClassVar[tuple[type, ...]] = (SampleMean,)

    def check_options(self) -> None:
        super().check_options()
        if not isinstance(self._wrapped, self._takes):
            raise InputError(
                f"{type(self.metric).__name__} is not a mean over samples, as Accuracy or PSNR "
                "is. To use Grouped too, put it outermost. For an interval, use Bootstrap"
            )
        if cure := plan_of(self._wrapped).traits.not_by_row:
            name = type(self._wrapped).__name__
            raise InputError(f"this {name} is not a mean over samples of one number each: {cure}")

    @property
    def _mean(self) -> SampleMean:
        return cast(SampleMean, self.metric)


def row_means(batch: Batch, values: Any) -> tuple[Array, Array, Array]:
    """Each row's mean, how many values that is of, and the row's weight."""
    ops, xp = batch.ops, batch.xp
    values = ops.asarray(values) if isinstance(values, list) else values  # of a host metric
    if isinstance(values, Weighted) and values.has_score is not None:
        scores, weights, has_score = values
        return xp.where(has_score, scores, xp.nan), xp.astype(has_score, scores.dtype), weights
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

    With `.on(id="path")`, say, that extra names each sample by an integer or a string, and the
    result is a dict of `value` and `id`.

    Args:
        metric: A mean over samples, such as `Accuracy`; or a metric of text, such as `WER`.
        capacity: The rows of a buffer for them; under a trace, unused ones are NaN. By default the
            state grows.

    >>> from xutils import metrics as M
    >>> metric = PerSample(M.MAE())
    >>> metric.compute(metric.update(metric.init(), [[1, 1], [5, 7]], [[1, 2], [1, 1]])).tolist()
    [0.5, 5.0]
    """

    _: KW_ONLY
    capacity: int | None = None

    _takes = (SampleMean, CorpusMetric)

    def _traits(self) -> Traits:
        traits = super()._traits()
        questions = {
            name: dataclasses.replace(own, share=0.0) if own.is_local else own
            for name, own in traits.ambiguities.items()
        }
        traits = dataclasses.replace(traits, is_ragged=True, ambiguities=questions)
        if not self._has_ids:
            return traits
        inputs, encoders = {**traits.inputs, "id": True}, {**traits.encoders, "id": Spelled()}
        return dataclasses.replace(traits, inputs=inputs, encoders=encoders)

    @property
    def _has_ids(self) -> bool:
        """Only on request, as an extra of that name may be meant for another metric."""
        return "id" in dict(self._sources) and "id" not in plan_of(self.metric).traits.inputs

    def fields(self) -> Mapping[str, kinds.Kind]:
        ids = fields_by_key(self._mean, "ids", Ids(capacity=self.capacity)) if self._has_ids else {}
        return fields_by_key(self._mean, "samples", kinds.Samples(capacity=self.capacity)) | ids

    def measure(self, batch: Batch, **inputs: Any) -> Mapping[str, Any]:
        ids, measured = inputs.pop("id") if self._has_ids else None, {}
        batch.has_result_by_row = True
        for suffix, values in by_suffix(self._mean.per_sample(batch, **inputs)).items():
            means, _, weights = row_means(batch, values)
            measured[f"samples{suffix}"] = Weighted({"value": means}, weights)
            if ids is None:
                continue
            if ids.shape[0] != means.shape[0]:
                raise InputError(f"got {ids.shape[0]} ids for {means.shape[0]} rows: give one each")
            measured[f"ids{suffix}"] = Weighted({"words": ids}, weights)
        return measured

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        def of_key(suffix: str) -> Any:
            xp, samples = ops.xp, totals[f"samples{suffix}"]
            kept = samples["weight"] != 0
            values = xp.astype(samples["value"], ops.widest_float(kept))
            values = xp.where(kept, values, xp.nan) if ops.is_traced(kept) else values[kept]
            if isinstance(self.metric, SampleMean):
                values = self.metric.from_mean(xp, values)
            if not self._has_ids:
                return values
            return {"value": values, "id": ids_in(ops, totals[f"ids{suffix}"])}

        return result_by_key(self._mean, of_key)
