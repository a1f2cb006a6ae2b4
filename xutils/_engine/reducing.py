"""Reduces a metric's per-sample values to deltas, by the kinds of its fields."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from xutils._engine.batch import Batch, Ragged, Weighted, reweighted
from xutils._engine.inputs import Inputs
from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.totals import Counts, Faults, Mean, Sum
from xutils._engine.schema import Fields, Schema
from xutils.backend import Array

_SHARED_KINDS = (Counts, Faults, Mean, Sum)  # their only options are shape and groups


class Measured(NamedTuple):
    """A batch after a metric's `measure`."""

    batch: Batch
    values: Mapping[str, Any]
    """The per-sample values, by field."""
    inputs: Inputs
    masks: list[Array]
    """The masks that the batch came with, without those that `measure` added."""


def reduce_batch(schema: Schema, measured: Measured, held: Fields) -> Fields:
    """Compute what a batch adds to each field. `held` has the fields before the batch."""
    batch, deltas = measured.batch, {}
    for name, values in (*measured.values.items(), *batch.rejected.items()):
        deltas[name] = delta_of(schema.kind_of(name), batch, values)
    for name, votes in batch.votes.items():
        if name in schema or "/" in name:
            deltas[name] = schema.kind_of(name).delta(batch, votes)
    return deltas


def delta_of(kind: Kind, batch: Batch, values: Any) -> Any:
    weighting = batch.weighting
    if isinstance(values, Weighted):
        masks = [] if values.has_score is None else [values.has_score]
        own = Batch(batch.ops, masks, values.weights)
        own.weighting.group = weighting.group
        return kind.delta(reweighted(batch, own.weighting), values.values)
    if isinstance(values, Ragged):
        return kind.delta(reweighted(batch, weighting.repeated(values.lengths)), values.values)
    if batch.memo is None or type(kind) not in _SHARED_KINDS:
        return kind.delta(batch, values)
    recipe = (type(kind).__name__, kind.shape, kind.groups, values, weighting.weights)
    return batch.memo.get((*recipe, weighting.group, *weighting.masks), kind.delta, batch, values)
