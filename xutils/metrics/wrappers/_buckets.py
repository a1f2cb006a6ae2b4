"""A bootstrap keeps a state for each of a fixed number of buckets, and hashes units to buckets.

The buckets are random groups of units, so resampling buckets estimates the same spread as
resampling units. Assigning units round-robin would lose the spread of sorted data. Only the first
few units get a bucket each, so that very small data sets have no collisions.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xutils._engine import (
    Collected,
    Entries,
    Fields,
    Measured,
    Plan,
    Schema,
    Shape,
    SparseCounts,
    Weighted,
    delta_of,
    full,
    low_bits,
    narrow,
    reduce_batch,
    widen,
)
from xutils._util import InputError, is_array, tree_leaves
from xutils.backend import Array, Kernels
from xutils.metrics._common.hashing import HASH_MASK, hash_object, hash_rows, mix
from xutils.metrics.kinds import Counts, Kind, Sum
from xutils.metrics.wrappers._base import in_groups

ROWS, CHECKSUM, POSITIONS = "bootstrap_rows", "bootstrap_checksum", "bootstrap_positions"
"""The fields that a bootstrap adds to a state.

`ROWS` counts the samples in each bucket, and `CHECKSUM` sums their hashes. `POSITIONS` counts the
samples that came without `unit=`, which are identified by their position.
"""

_MOST_BUCKETS, _FEWEST_BUCKETS, _MOST_NUMBERS = 1024, 256, 2**24
_FEWEST_EMPTY = 8  # with fewer empty buckets, their number says little about the units
_CHECKSUM_BITS = 2**20 - 1  # small enough that the sums stay exact in a wide array


@dataclass(frozen=True)
class Buckets:
    """Assigns units to buckets. Stored states depend on how it does that."""

    count: int
    seed: int
    salt: int
    """The hash of the seed. torch 2.7 cannot compute it in a trace with dynamic shapes."""
    ignored_label: int | None
    targets_may_differ: bool

    @staticmethod
    def count_for(kinds: Mapping[str, Kind]) -> int:
        """Choose the most buckets that the memory limit allows for a state of these kinds."""
        size = sum(math.prod(k.saved_shape) for k in kinds.values() if not isinstance(k, Collected))
        if size * _FEWEST_BUCKETS > _MOST_NUMBERS:
            raise InputError(
                f"the state has {size:,} numbers, and at most {_MOST_NUMBERS // _FEWEST_BUCKETS:,} "
                "can be kept for each bucket: use fewer bins, classes or groups"
            )
        return min(_MOST_BUCKETS, 1 << (_MOST_NUMBERS // max(size, 1)).bit_length() - 1)

    def fields(self, kinds: Mapping[str, Kind]) -> dict[str, Kind]:
        """Repeat each kind's groups for each bucket, and add the bootstrap's own fields."""
        bucketed: dict[str, Kind] = {}
        for name, kind in kinds.items():
            kind = SparseCounts(kind.shape, groups=kind.groups) if type(kind) is Counts else kind
            bucketed[name] = dataclasses.replace(kind, groups=self.count * (kind.groups or 1))
        each = SparseCounts(groups=self.count)
        return {**bucketed, ROWS: each, CHECKSUM: each, POSITIONS: Sum()}

    # Updating

    def reduce(self, schema: Schema, measured: Measured, held: Fields) -> Fields:
        """Reduce the measured values by bucket, and the faults and votes as a whole."""
        batch, values, inputs, masks = measured
        deltas = reduce_batch(schema, Measured(batch, {}, inputs, masks), held)
        if not values:
            return deltas
        bucket, own = self._assign(measured, held)
        for name in values:
            kind = schema.kind_of(name)
            by_bucket = in_groups(batch, bucket, (kind.groups or 0) // self.count)
            deltas[name] = delta_of(kind, by_bucket, values[name])
        return {**deltas, **own}

    def _assign(self, measured: Measured, held: Fields) -> tuple[Array, Fields]:
        """Return each sample's bucket, and the deltas of `ROWS`, `CHECKSUM` and `POSITIONS`."""
        batch, values, inputs, masks = measured
        ops, xp = batch.ops, batch.xp
        like, unit = _per_sample(values), inputs.get("unit")
        target = None if self.targets_may_differ and unit is not None else inputs.get("target")
        if getattr(target, "ndim", None) == 0:  # stacked, it would enter the checksum
            batch.can_wait = False
        shape = _shape_of_units(like.shape[0], unit)
        kept, deltas = batch.weighting.any_within(shape, like), {}
        if unit is not None:
            unit = xp.astype(unit, ops.index_dtype(like), copy=False)
            unit = xp.broadcast_to(xp.reshape(unit, unit.shape[: len(shape)]), shape)
        elif kept is None:
            unit = low_bits(ops, held[POSITIONS]) + ops.arange(shape[0], like)
            deltas[POSITIONS] = full(ops, (), shape[0], like)
        else:
            before = xp.cumulative_sum(xp.astype(kept, ops.index_dtype(like)), include_initial=True)
            unit = low_bits(ops, held[POSITIONS]) + before[:-1]
            deltas[POSITIONS] = widen(ops, before[-1])

        hashed = mix(unit ^ self.salt)
        bucket = xp.where(unit < self.reserved, unit, hashed & (self.count - 1))
        target = self._hash_of_target(ops, target, masks, shape)
        checks = (hashed if target is None else mix(hashed ^ target)) & _CHECKSUM_BITS
        cells = bucket if kept is None else xp.where(kept, bucket, self.count)
        cells = ops.flatten_leading(cells, len(shape))
        deltas[ROWS] = Entries(cells, None)
        deltas[CHECKSUM] = Entries(
            cells, xp.astype(ops.flatten_leading(checks, len(shape)), xp.float32)
        )
        return bucket, deltas

    def _hash_of_target(self, ops: Kernels, target: Any, masks: list[Array], shape: Shape) -> Array:
        """Hash each unit's target without its padding, which may vary with the batch size.

        Returns None if the target does not have a row for each unit.
        """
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
    def reserved(self) -> int:
        """How many units get a bucket each. It is only an eighth, so that little spread is lost."""
        return self.count // 8

    def count_units(self, saved: Fields) -> int | None:
        """Count a saved state's units, or give None if there are too many to tell."""
        by_bucket = saved[ROWS]
        rows, empty = int(by_bucket.sum()), self.count - int(np.count_nonzero(by_bucket))
        if saved[POSITIONS]:
            return rows
        if not np.any(by_bucket[self.reserved :]):
            return self.count - empty
        if empty >= _FEWEST_EMPTY:  # Whang's linear counting
            return min(rows, round(self.count * math.log(self.count / empty)))
        # Units of one row each fill the buckets as a Poisson distribution does.
        return rows if np.var(by_bucket) < 1.2 * np.mean(by_bucket) else None

    # Merging saved states whose positions each started at 0

    def before_merge(self, plan: Plan, each: list[Fields]) -> list[Fields]:
        """Move the buckets of the later states, so that rows at equal positions stay apart."""
        moved, used = [], 0
        for saved in each:
            moved.append(self._relocate(plan.schema_with(saved), saved, used, used, self.reserved))
            used += int(saved.get(POSITIONS, 0))
        return moved

    def before_sync(self, plan: Plan, saved: Fields, rank: int, size: int) -> Fields:
        """Move the buckets of `saved`, to merge it with the states of the other processes."""
        room = self.reserved // size
        return self._relocate(plan.schema_with(saved), saved, rank, rank * room, (rank + 1) * room)

    def _relocate(
        self, schema: Mapping[str, Kind], saved: Fields, part: int, start: int, stop: int
    ) -> Fields:
        """Shift the units into the buckets `start:stop` if they fit. Else shuffle by `part`."""
        if part == 0 or not saved.get(POSITIONS):
            return saved
        places = np.arange(self.count)
        if start + saved[POSITIONS] <= stop:
            places = (places + start) % self.count
        else:
            places = np.argsort(mix(mix(places + 1) ^ mix(part & HASH_MASK)))
        return {
            name: schema[name].permute_buckets(field, places)
            if _is_bucketed(schema[name])
            else field
            for name, field in saved.items()
        }

    # Reading

    def read(self, schema: Schema, ops: Kernels, fields: Fields) -> Fields:
        """Leave the bucketed fields unread, since each resample reads them anew."""
        return {
            name: (kind.current if kind.is_measured else kind.read)(ops, fields[name])
            for name, kind in schema.items()
        }

    def fault_count(self, ops: Kernels, totals: Mapping[str, Any]) -> tuple[Array, str]:
        """Count the samples without a unit if others had one, since positions and units collide."""
        xp, positions = ops.xp, narrow(ops, totals[POSITIONS])
        rows = xp.sum(narrow(ops, totals[ROWS]))
        # A sum in float32, under a trace, is not exact.
        are_mixed = rows > positions * (1 + 64 * xp.finfo(rows.dtype).eps)
        message = "samples came without unit=, and others with it: pass it with every batch"
        return xp.where(are_mixed, positions, 0.0), message


def _is_bucketed(kind: Kind) -> bool:
    return kind.groups is not None and kind.is_measured


def _per_sample(measured: Mapping[str, Any]) -> Array:
    """Return one of the measured arrays, after checking that each has an axis of rows."""
    for values in measured.values():
        is_repeated = isinstance(values, Weighted) and values.weights is None
        if is_repeated or tree_leaves(values)[0].ndim == 0:
            raise InputError(
                "needs a value for each sample, got a single one for the whole batch: keep the "
                'batch axis, as a loss does with reduction="none"'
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
