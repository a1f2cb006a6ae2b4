"""How a bootstrap keeps its samples: each unit in one of a fixed number of buckets.

The buckets are random groups of units, so resampling them estimates the same spread as resampling
the units does. That needs a hash: dealing the units out in turn would lose the spread of sorted
data. Only the first few are dealt out, so that the smallest sets have no collisions.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xutils._engine import compensated_sum
from xutils._engine.batch import Batch, Weighted
from xutils._engine.checks import Shape
from xutils._engine.hashing import BITS, hash_object, hash_rows, mix
from xutils._engine.inputs import Inputs
from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.samples import Samples
from xutils._engine.kinds.totals import Counts, Entries, SparseCounts, Sum
from xutils._engine.schema import Fields
from xutils._engine.weighting import Weighting
from xutils._util import InputError, is_array, tree_leaves
from xutils.backend import Array, Kernels

ROWS, CHECKSUM, POSITIONS = "bootstrap_rows", "bootstrap_checksum", "bootstrap_positions"
"""For each bucket its samples, and the sum of their hashes; and how many came without a unit."""

_MOST_BUCKETS, _FEWEST_BUCKETS, _MOST_NUMBERS = 1024, 256, 2**24
_CHECKSUM_BITS = 2**20 - 1  # whose sums stay exact in a wide array


@dataclass(frozen=True)
class Buckets:
    count: int
    seed: int
    ignored_label: int | None

    @staticmethod
    def count_for(kinds: Mapping[str, Kind]) -> int:
        """As many as the memory allows for a state of these kinds."""
        size = sum(math.prod(k.saved_shape) for k in kinds.values() if not isinstance(k, Samples))
        if size * _FEWEST_BUCKETS > _MOST_NUMBERS:
            raise InputError(
                f"the state has {size:,} numbers, and at most {_MOST_NUMBERS // _FEWEST_BUCKETS:,} "
                "can be kept for each bucket: use fewer bins, classes or groups"
            )
        return min(_MOST_BUCKETS, 1 << (_MOST_NUMBERS // max(size, 1)).bit_length() - 1)

    def fields(self, kinds: Mapping[str, Kind]) -> dict[str, Kind]:
        """`kinds` with a group for each bucket, or with their own groups within each."""
        bucketed: dict[str, Kind] = {}
        for name, kind in kinds.items():
            kind = SparseCounts(kind.shape, groups=kind.groups) if type(kind) is Counts else kind
            bucketed[name] = dataclasses.replace(kind, groups=self.count * (kind.groups or 1))
        each = SparseCounts(groups=self.count)
        return {**bucketed, ROWS: each, CHECKSUM: each, POSITIONS: Sum()}

    # Updating

    def assign(
        self,
        batch: Batch,
        measured: Mapping[str, Any],
        inputs: Inputs,
        masks: list[Array],
        held: Fields,
    ) -> tuple[Array, Fields]:
        """Each sample's bucket, and the deltas of the buckets' own fields.

        `masks` are those that the batch came with, and `held` is the state before it.
        """
        ops, xp = batch.ops, batch.xp
        like, unit = _per_sample(measured), inputs.get("unit")
        shape = _shape_of_units(like.shape[0], unit)
        kept, deltas = batch.weighting.any_within(shape, like), {}
        if unit is not None:
            unit = xp.astype(unit, ops.index_dtype(like), copy=False)
            unit = xp.broadcast_to(xp.reshape(unit, unit.shape[: len(shape)]), shape)
        elif kept is None:
            unit = compensated_sum.low_bits(ops, held[POSITIONS]) + ops.arange(shape[0], like)
            deltas[POSITIONS] = compensated_sum.full(ops, (), shape[0], like)
        else:
            before = xp.cumulative_sum(xp.astype(kept, ops.index_dtype(like)), include_initial=True)
            unit = compensated_sum.low_bits(ops, held[POSITIONS]) + before[:-1]
            deltas[POSITIONS] = compensated_sum.widen(ops, before[-1])

        hashed = mix(unit ^ mix((self.seed + 1) & BITS))
        bucket = xp.where(unit < self.dealt_out, unit, hashed & (self.count - 1))
        target = self._hash_of_target(ops, inputs.get("target"), masks, shape)
        checks = (hashed if target is None else mix(hashed ^ target)) & _CHECKSUM_BITS
        cells = ops.join_first(
            bucket if kept is None else xp.where(kept, bucket, self.count), len(shape)
        )
        deltas[ROWS] = Entries(cells, None)
        deltas[CHECKSUM] = Entries(cells, xp.astype(ops.join_first(checks, len(shape)), xp.float32))
        return bucket, deltas

    def batch_for(self, kind: Kind, batch: Batch, bucket: Array) -> Batch:
        """`batch` with the groups of a field that `fields` gave."""
        own, bucketed = batch.weighting, Batch(batch.ops)
        bucketed.weighting = Weighting(batch.ops, own.masks, own.weights)
        if own.group is not None:
            ndim = max(bucket.ndim, own.group.ndim)
            bucket, group = [x[(..., *[None] * (ndim - x.ndim))] for x in (bucket, own.group)]
            bucket = bucket * ((kind.groups or 0) // self.count) + group
        bucketed.weighting.group = bucket
        return bucketed

    def _hash_of_target(self, ops: Kernels, target: Any, masks: list[Array], shape: Shape) -> Array:
        """Without its padding, which may differ with the batch size. None if it has other rows."""
        xp = ops.xp
        if target is not None and not (is_array(target) and ops.kind(target) != "other"):
            target = np.asarray(target).tolist() if hasattr(target, "__array__") else target
            is_listed = hasattr(target, "__len__") and len(target) == shape[0] and len(shape) == 1
            return np.array([hash_object(row) for row in target], np.int64) if is_listed else None
        if target is None or tuple(target.shape[: len(shape)]) != shape:
            return None
        target = xp.astype(target, xp.float32, copy=False)
        if target.ndim > len(shape):
            if self.ignored_label is not None:
                target = xp.where(target == self.ignored_label, 0.0, target)
            for mask in masks:
                if tuple(mask.shape) == tuple(target.shape[: mask.ndim]):
                    counts = xp.astype(mask, xp.bool)[(..., *[None] * (target.ndim - mask.ndim))]
                    target = xp.where(counts, target, 0.0)
        return hash_rows(ops, target, len(shape))

    @property
    def dealt_out(self) -> int:
        """How many units have a bucket of their own. An eighth, so as to lose little spread."""
        return self.count // 8

    # Joining saved states whose positions each started at 0

    def after(self, schema: Mapping[str, Kind], saved: Fields, positions: int) -> Fields:
        """`saved` in other buckets, to be merged with a state that has that many `positions`."""
        return self._moved(schema, saved, positions, positions, self.dealt_out)

    def of_rank(self, schema: Mapping[str, Kind], saved: Fields, rank: int, size: int) -> Fields:
        """`saved` in other buckets, to be merged with those of the other processes."""
        room = self.dealt_out // size
        return self._moved(schema, saved, rank, rank * room, (rank + 1) * room)

    def _moved(
        self, schema: Mapping[str, Kind], saved: Fields, part: int, start: int, stop: int
    ) -> Fields:
        """Into the buckets from `start` to `stop` if it fits, and else shuffled by its `part`."""
        if part == 0 or not saved.get(POSITIONS):
            return saved
        places = np.arange(self.count)
        if start + saved[POSITIONS] <= stop:
            places = (places + start) % self.count
        else:
            places = np.argsort(mix(mix(places + 1) ^ mix(part & BITS)))
        return {
            name: schema[name].moved(field, places) if self.holds(schema[name]) else field
            for name, field in saved.items()
        }

    def holds(self, kind: Kind) -> bool:
        return kind.groups is not None and kind.is_measured

    # Checks

    def problem(self, ops: Kernels, totals: Mapping[str, Any]) -> tuple[Array, str]:
        """As one of `Plan.problems`. Positions and units would be taken for one another."""
        xp, positions = ops.xp, compensated_sum.narrow(ops, totals[POSITIONS])
        rows = xp.sum(compensated_sum.narrow(ops, totals[ROWS]))
        # A sum in float32, under a trace, is not exact.
        are_mixed = rows > positions * (1 + 64 * xp.finfo(rows.dtype).eps)
        message = "samples came without unit=, and others with it: pass it with every batch"
        return xp.where(are_mixed, positions, 0.0), message


def _per_sample(measured: Mapping[str, Any]) -> Array:
    """One of the measured arrays, whose first axis has the batch's rows."""
    for values in measured.values():
        is_repeated = isinstance(values, Weighted) and values.weights is None
        if is_repeated or tree_leaves(values)[0].ndim == 0:
            raise InputError(
                "needs a value for each sample, got a single one for the whole batch: give a loss "
                'with reduction="none", and a single sample a batch axis'
            )
    return tree_leaves(measured)[0]


def _shape_of_units(rows: int, unit: Array) -> Shape:
    shape = () if unit is None else tuple(unit.shape)
    while shape and shape[-1] == 1:
        shape = shape[:-1]
    if shape and shape[0] != rows:
        raise InputError(
            f"unit has shape {tuple(unit.shape)}, but the batch has {rows} rows: give one for each "
            "row, or a single one for all"
        )
    return shape or (rows,)
