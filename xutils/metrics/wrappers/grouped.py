"""A metric for each slice of the data."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from xutils._engine import (
    SLICE_SIZES,
    Ambiguity,
    Batch,
    InputSpec,
    Metric,
    Weighted,
    WrapperSpec,
    built_in,
    cast_votes,
    plan_of,
)
from xutils._util import InputError, check_choice, check_integer, tree_leaves, tree_map
from xutils.backend import Array, Kernels, host
from xutils.metrics import kinds
from xutils.metrics._common.class_names import by_name, check_as_keys, checked_names
from xutils.metrics._common.encoders import NameEncoder
from xutils.metrics._common.labels import LabelReader
from xutils.metrics.wrappers._base import Wrapper
from xutils.metrics.wrappers.bootstrap import Bootstrap

_MEAN, _WEIGHTS = "mean", "slice_weights"


@dataclass(frozen=True)
class ByGroup(Wrapper):
    """The abstract base of the wrappers that keep a state for each slice of the data.

    Args:
        num_groups: The number of slices.
        names: The slices' names, in place of their number. `group` may then hold these names.
    """

    num_groups: int = None  # type: ignore[assignment]  # check_options takes it from the names
    _: KW_ONLY
    names: tuple[str, ...] | None = None

    _lists_slices: ClassVar[bool] = False
    """Whether the result has an entry for each slice."""

    def check_options(self) -> None:
        super().check_options()
        if self.names is not None:
            self._check_names(self.names)
        elif self.num_groups is None:
            raise InputError('pass num_groups=, or names= as in names=("en", "de")')
        check_integer("num_groups", self.num_groups)
        if "group" in plan_of(self.metric).inputs.required:
            raise InputError("cannot group twice: combine both into one index, a * num_b + b")
        self._refuse_ragged()

    def _check_names(self, names: Any) -> None:
        names = checked_names(names, "slice")
        check_as_keys(names)
        if self.num_groups not in (None, len(names)):
            raise InputError(
                f"has {len(names)} names, but num_groups={self.num_groups}: leave out num_groups"
            )
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "num_groups", len(names))

    def _canonical(self) -> Metric:
        """Move this wrapper inside a `Bootstrap` too, so that each slice gets an interval."""
        if not isinstance(self.metric, Bootstrap):
            return super()._canonical()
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
        labels = LabelReader(batch, None, -1)
        batch.weighting.group = labels.indices(group, self.num_groups, fault="bad_groups")
        measured = self.metric.measure(batch, **inputs)
        if self._lists_slices and measured:
            cast_votes(batch, SLICE_SIZES, 0, self._sizes(batch, measured))
        return measured

    def _sizes(self, batch: Batch, measured: Mapping[str, Any]) -> Array:
        """Count each slice's unmasked rows, or its entries if `group` has several for a row."""
        ops, weighting, size = batch.ops, batch.weighting, self.num_groups
        group, shape = weighting.group, self._shape_of_samples(batch, measured)
        cells = ops.xp.broadcast_to(weighting.aligned("group", group, shape), shape)
        if (kept := weighting.any_within(shape, cells)) is None:
            return ops.segment_count(ops.flatten_leading(cells, len(shape)), size)
        cells = ops.flatten_leading(ops.xp.where(kept, cells, size), len(shape))
        return ops.segment_count(cells, size + 1)[:size]

    def _shape_of_samples(self, batch: Batch, measured: Mapping[str, Any]) -> tuple[int, ...]:
        group = batch.weighting.group
        rows = group.shape[0] if group.ndim and group.shape[0] != 1 else self._rows(batch, measured)
        if batch.updates > 1 and rows == batch.updates and batch.length not in (None, rows):
            batch.can_wait = False  # each of these values stands for a whole batch of rows
        return (rows, *group.shape[1:]) if math.prod(group.shape[1:]) > 1 else (rows,)

    def _rows(self, batch: Batch, measured: Mapping[str, Any]) -> int:
        on_host = plan_of(self).on_host  # on the host, a list holds a value for each row
        first = tree_leaves(dict(measured), is_leaf=lambda x: on_host and isinstance(x, list))[0]
        return len(first) if isinstance(first, list) else (*first.shape, batch.length or 1)[0]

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
            results = [inner.result_or_nan(ops, own) for own in each]
            return tree_map(lambda *rows: ops.xp.stack(rows), *results)

        def of_group(group: Array) -> Any:
            own = {name: schema[name].of_group(ops, totals[name], group) for name in inner.schema}
            return inner.result_or_nan(ops, own)

        return ops.map_rows(of_group, ops.arange(self.num_groups, totals["bad_groups"]))

    def _input_spec(self) -> InputSpec:
        inner = super()._input_spec()
        named = {} if self.names is None else {"group": NameEncoder(self.names)}
        required, encoders = {**inner.required, "group": True}, {**inner.encoders, **named}
        return dataclasses.replace(inner, required=required, encoders=encoders)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        sizes = {SLICE_SIZES: Ambiguity(None, shape=(self.num_groups,))}
        return {**super()._ambiguities(), **(sizes if self._lists_slices else {})}

    def _wrapper_spec(self) -> WrapperSpec:
        inner = plan_of(self.metric)
        votes = [name for name, own in inner.ambiguities.items() if own.by_sample]
        counters = {
            name: dataclasses.replace(inner.schema[name], groups=self.num_groups)
            for name in (*inner.faults, *votes)
        }
        return dataclasses.replace(inner.wrapping, counters=counters)


@built_in("grouped")
class Grouped(ByGroup):
    """`metric` for each slice of the data: `result[g] = metric(samples with group == g)`.

    The keyword argument `group` gives each sample's slice, as an index from 0 or as one of `names`.
    Like a mask, it matches the samples' leading axes. If a name could be another slice's index, as
    in `names=("1", "2", "3")`, `group` must hold the strings.

    The result gets a leading axis of `num_groups`, or with `names`, is a dict by name. An empty
    slice gives NaN. The state is the metric's state for each slice.

    `Grouped` wraps any metric except `PerSample` and curves without `bins=`, whose results would
    differ in length. With a `Bootstrap` inside or outside it, each slice has an interval, and so
    has the mean over the slices.

    Args:
        average: Adds a mean over the slices under the key `mean`. The result is then a dict, in
            which slices without names are "0", "1" and so on. "macro" is the plain mean, which is
            NaN if any slice's result is NaN. "weighted" weights each slice by its number of
            unmasked rows, or by the sum of their `weights`. A row of tokens counts with the largest
            of its weights.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"mean": M.Grouped(M.Mean(), num_groups=3)})
    >>> evaluator.update([1.0, 2.0, 4.0], group=[0, 1, 1])
    >>> evaluator.compute()["mean"].tolist()
    [1.0, 3.0, nan]
    """

    _: KW_ONLY
    average: str | None = None

    _lists_slices = True

    def check_options(self) -> None:
        super().check_options()
        check_choice("average", self.average, (None, "macro", "weighted"))
        if self.average is None:
            return
        if _MEAN in (self.names or ()):
            raise InputError(f"average= needs the key {_MEAN!r}: rename the slice of that name")
        check_as_keys([*(self.names or ()), _MEAN])
        inner = plan_of(self.metric).wrapping
        if inner.level is not None and inner.not_compared is not None:
            raise InputError(
                "a mean of intervals is no interval: use Bootstrap in place of Interval"
            )

    def fields(self) -> Mapping[str, kinds.Kind]:
        own = {_WEIGHTS: kinds.Sum(groups=self.num_groups)} if self.average == "weighted" else {}
        return {**super().fields(), **own}

    def measure(self, batch: Batch, group: Array, **inputs: Any) -> Mapping[str, Any]:
        measured = super().measure(batch, group, **inputs)
        if self.average != "weighted" or not measured:
            return measured
        # Unlike the slices' counts, this field is resampled, and a sample's weight counts in it.
        sizes = self._weights_of_samples(batch, measured)
        return {**measured, _WEIGHTS: Weighted(batch.xp.ones_like(sizes), sizes)}

    def _weights_of_samples(self, batch: Batch, measured: Mapping[str, Any]) -> Array:
        xp, weighting, first = batch.xp, batch.weighting, next(iter(measured.values()))
        if batch.length is None and isinstance(first, Weighted) and first.weights is not None:
            return first.weights  # the batch has no rows, only a loss and its `count`
        shape, device = self._shape_of_samples(batch, measured), batch.ops.device(weighting.group)
        sizes = weighting.spread(xp.ones(shape, dtype=xp.float32, device=device))
        kept, weights = weighting.over(sizes.shape)
        sizes = sizes if weights is None else sizes * weights
        sizes = sizes if kept is None else xp.where(kept, sizes, 0.0)
        tokens = tuple(range(len(shape), sizes.ndim))  # a row of tokens is one sample
        return xp.max(sizes, axis=tokens) if tokens else sizes

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        xp, each = ops.xp, self._of_each_group(ops, totals)

        def mean(by_group: Array) -> Array:
            by_group = xp.astype(by_group, ops.widest_float(by_group))
            if self.average == "macro":
                return xp.mean(by_group, axis=0)
            weights = xp.reshape(totals[_WEIGHTS], (-1, *[1] * (by_group.ndim - 1)))
            return xp.sum(xp.where(weights > 0, weights * by_group, 0.0), axis=0) / xp.sum(weights)

        slices = by_name(each, self._keys)
        return slices if self.average is None else {**slices, _MEAN: tree_map(mean, each)}

    @property
    def _keys(self) -> tuple[str, ...] | None:
        if self.names is None and self.average is not None:
            return tuple([str(index) for index in range(self.num_groups)])
        return self.names

    def _wrapper_spec(self) -> WrapperSpec:
        mean = _MEAN if self.average == "macro" else None
        inner = super()._wrapper_spec()
        return dataclasses.replace(inner, slices=self._keys or (), mean_of_slices=mean)
