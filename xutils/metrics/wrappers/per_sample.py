"""A metric's value for each row of the batches."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, ClassVar, cast

from xutils._engine import (
    Ambiguity,
    Batch,
    InputSpec,
    SampleMean,
    Weighted,
    as_float,
    built_in,
    by_suffix,
    fields_by_key,
    plan_of,
    result_by_key,
)
from xutils._util import InputError
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.corpus import CorpusMetric
from xutils.metrics._common.encoders import IdEncoder
from xutils.metrics._common.ids import Ids, decode_ids
from xutils.metrics.wrappers._base import Wrapper


class ByRow(Wrapper):
    """The abstract base of the wrappers that take each row of the first axis as one sample.

    Args:
        metric: A mean over samples, such as `Accuracy` or `PSNR`.
    """

    _takes: ClassVar[tuple[type, ...]] = (SampleMean,)
    _otherwise: ClassVar[str] = "for an interval, use Bootstrap"
    """The cure for a metric that is not among `_takes`."""

    def check_options(self) -> None:
        super().check_options()
        name = type(self._wrapped).__name__
        if not isinstance(self._wrapped, self._takes):
            is_grouped = plan_of(self._wrapped).wrapping.slices is not None
            cure = "put Grouped outermost" if is_grouped else self._otherwise
            raise InputError(f"{name} is not a mean over samples, as Accuracy or PSNR is: {cure}")
        if isinstance(self._wrapped, SampleMean) and (hint := self._wrapped.per_sample_hint):
            raise InputError(f"this {name} is not a mean over samples of one number each: {hint}")

    @property
    def _mean(self) -> SampleMean:
        return cast(SampleMean, self.metric)


def row_means(batch: Batch, values: Any) -> tuple[Array, Array, Array]:
    """Return each row's mean, the number of values in that mean, and the row's weight."""
    ops, xp = batch.ops, batch.xp
    values = ops.asarray(values) if isinstance(values, list) else values  # from a host metric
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
class PerSample(ByRow):
    """The value of `metric` for each unmasked row of the batches: `result[i] = metric(row i)`.

    The values are in the order of the batches, and after a sync, in the order of the processes. A
    text metric such as `WER` scores each sample as a corpus of its own.

    The optional keyword argument `id` names each sample by an integer or a string. Pass it with
    every batch or with none. The result is then a dict of `value` and `id`, which stay aligned
    through masks, merges, syncs and saved states. `.on(id="path")` reads the ids from another
    keyword argument, and `.on(id=None)` ignores them.

    Inside your own compiled step, `PerSample` needs `capacity`, and its ids must be integers. A
    `compute` that is itself compiled cannot see whether ids were passed, so it returns them only if
    their source is stated, as in `.on(id="id")`.

    Args:
        metric: A mean over samples, such as `Accuracy`, an increasing function of such a mean, such
            as `RMSE`, or a text metric, such as `WER`.
        capacity: The number of rows to preallocate. In a trace, unused rows give NaN. By default
            the state grows.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"mae": M.PerSample(M.MAE())})
    >>> evaluator.update([[1, 1], [5, 7]], [[1, 2], [1, 1]], id=["a", "b"])
    >>> {key: values.tolist() for key, values in evaluator.compute().items()}
    {'mae/value': [0.5, 5.0], 'mae/id': ['a', 'b']}
    """

    _: KW_ONLY
    capacity: int | None = None

    higher_is_better = None
    result_is_ragged = True
    _takes = (SampleMean, CorpusMetric)
    _otherwise = "use it without PerSample"

    def _input_spec(self) -> InputSpec:
        inner = super()._input_spec()
        if not self._reads_ids:
            return inner
        required, encoders = {**inner.required, "id": False}, {**inner.encoders, "id": IdEncoder()}
        return dataclasses.replace(inner, required=required, encoders=encoders)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return {
            name: dataclasses.replace(own, share=0.0) if own.is_per_result else own
            for name, own in super()._ambiguities().items()
        }

    @property
    def _reads_ids(self) -> bool:
        """False if the wrapped metric has its own input named `id`."""
        return "id" not in plan_of(self.metric).inputs.required

    def fields(self) -> Mapping[str, kinds.Kind]:
        ids = fields_by_key(self._mean, "ids", Ids(capacity=self.capacity))
        samples = fields_by_key(self._mean, "samples", kinds.Samples(capacity=self.capacity))
        return samples | ids if self._reads_ids else samples

    def measure(self, batch: Batch, **inputs: Any) -> Mapping[str, Any]:
        ids, measured = inputs.pop("id", None) if self._reads_ids else None, {}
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
            if not self._reads_ids or not self._got_ids(ops, ids := totals[f"ids{suffix}"], kept):
                return values
            return {"value": values, "id": decode_ids(ops, ids)}

        return result_by_key(self._mean, of_key)

    def _got_ids(self, ops: Kernels, ids: Mapping[str, Array], kept: Array) -> bool:
        is_stated = dict(self._sources).get("id") is not None
        if is_stated or ops.is_traced(kept):
            return is_stated
        count = int(ops.xp.count_nonzero(ids["weight"]))
        if 0 < count < int(ops.xp.count_nonzero(kept)):
            raise InputError("some samples came with id= and some without: pass it in every batch")
        return count > 0
