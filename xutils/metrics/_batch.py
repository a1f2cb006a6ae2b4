"""Masks, weights and groups: applied here, so that no metric has to."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xutils.backend import Array, Arrays
from xutils.metrics import _wide as wide
from xutils.metrics._checks import InputError

Shape = tuple[int, ...]


class Weighted(NamedTuple):
    """Values whose own weights stand in for the batch's mask and weights."""

    values: Array
    weights: Array


class Batch:
    """What a metric knows of the batch that it measures.

    `xp` is the array API namespace, and `ops` the backend's primitives.
    """

    def __init__(
        self,
        ops: Arrays,
        masks: Sequence[Array] = (),
        weights: Array = None,
        length: int | None = None,
    ) -> None:
        self.ops = ops
        self.xp = ops.xp
        self._length = length
        self._masks = [self.xp.astype(mask, self.xp.bool, copy=False) for mask in masks]
        self._weights = None if weights is None else ops.floating(weights)
        self._group: Array = None
        self._rejected: dict[str, Array] = {}

    def skip(self, where: Array) -> None:
        """Leave out the samples where this is true, as if they were masked."""
        self._masks.append(~where)

    def reject(self, fault: str, where: Array) -> None:
        """Count the unmasked samples where this is true under a name from `Metric.faults`."""
        self._rejected[fault] = where | self._rejected[fault] if fault in self._rejected else where

    def entry_mask(self, shape: Shape) -> Array:
        """For samples that are rows of `shape`: the mask of single entries, or None.

        From then on the batch's mask is one of rows.
        """
        by_entry = [mask for mask in self._masks if mask.ndim >= len(shape)]
        if not by_entry:
            return None
        kept = self.xp.broadcast_to(self._all_of(by_entry, shape), shape)
        by_row = [mask for mask in self._masks if mask.ndim < len(shape)]
        self._masks = [*by_row, self.xp.any(kept, axis=-1)]
        for fault, where in self._rejected.items():
            self._rejected[fault] = where & kept if where.shape == shape else where
        return kept

    def _rearrange(self, change: Callable[[Array], Array]) -> None:
        self._masks = [change(mask) for mask in self._masks]
        self._weights = None if self._weights is None else change(self._weights)

    def _reweighted(self, weights: Array) -> "Batch":
        other = Batch(self.ops, weights=weights)
        other._group = self._group
        return other

    def _spread(self, array: Array) -> Array:
        """`array` repeated along any further axes that the mask, weights or group have."""
        shape = tuple(array.shape)
        for other in (*self._masks, self._weights, self._group):
            if other is not None:
                common = [a if a != 1 else b for a, b in zip(shape, other.shape, strict=False)]
                shape = (*common, *shape[len(common) :], *other.shape[len(common) :])
        if shape == array.shape:
            return array
        return self.xp.broadcast_to(self._aligned("mask", array, shape), shape)

    def _weighing(self, shape: Shape) -> tuple[Array, Array]:
        """Which of the values in `shape` count, and how much. Both broadcast to it, or are None."""
        kept = self._all_of(self._masks, shape) if self._masks else None
        if self._weights is None:
            return kept, None
        weights = self._aligned("weights", self._weights, shape)
        return weights != 0 if kept is None else kept & (weights != 0), weights

    def _all_of(self, masks: list[Array], shape: Shape) -> Array:
        kept = None
        for mask in masks:
            aligned = self._aligned("mask", mask, shape)
            kept = aligned if kept is None else kept & aligned
        return kept

    def _aligned(self, name: str, array: Array, shape: Shape) -> Array:
        if array.shape == shape:
            return array
        sizes = zip(array.shape, shape, strict=False)
        if array.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
            cure = (
                "reshape it" if name == "group" else f"reshape it, or drop it by .on({name}=None)"
            )
            raise InputError(
                f"{name} has shape {tuple(array.shape)}, but must match the leading axes of the "
                f"per-sample values, which have shape {tuple(shape)}: {cure}"
            )
        return self.xp.reshape(array, (*array.shape, *[1] * (len(shape) - array.ndim)))


class Rows:
    """A batch's samples in one flat list, and the reductions over it.

    `shape` is that of the per-sample values, whose last `item_ndim` axes are not reduced. With
    `groups`, each reduction has a leading axis of that length.
    """

    def __init__(self, batch: Batch, shape: Shape, item_ndim: int, groups: int | None) -> None:
        self.ops, self.xp, self.groups = batch.ops, batch.xp, groups
        shape = tuple(shape)
        self._samples, self._item = shape[: len(shape) - item_ndim], shape[len(shape) - item_ndim :]
        self.count = math.prod(self._samples)
        kept, weights = batch._weighing(shape)
        self.kept = None if kept is None else self.flat(self.xp.broadcast_to(kept, shape))
        self.weights = None if weights is None else self.flat(self.xp.broadcast_to(weights, shape))
        self.group: Array = None
        if groups is not None:
            group = batch._aligned("group", batch._group, self._samples)
            self.group = self.flat(self.xp.broadcast_to(group, self._samples))

    def flat(self, values: Array) -> Array:
        """Per-sample values with one row a sample."""
        if len(self._samples) == 1:
            return values
        return self.xp.reshape(values, (self.count, *values.shape[len(self._samples) :]))

    def masked(self, rows: Array, filler: float) -> Array:
        if self.kept is None:
            return rows
        if self.ops.kind(rows) == "bool":
            return rows & self._against(self.kept, rows)
        return self.xp.where(self._against(self.kept, rows), rows, filler)

    def weighted(self, rows: Array) -> Array:
        if self.weights is None:
            return rows
        return self.xp.astype(rows, self.ops.widest_float(rows)) * self._against(self.weights, rows)

    def total(self, rows: Array) -> Array:
        """The wide, weighted sum."""
        return self.unweighted_total(self.weighted(rows))

    def unweighted_total(self, rows: Array) -> Array:
        if self.groups is None:
            return wide.total(self.ops, self.masked(rows, 0))
        return wide.segment_total(self.ops, self.masked(rows, 0), self.group, self.groups)

    def weight(self, like: Array) -> Array:
        """The wide sum of the weights."""
        if self.weights is not None:
            return self.unweighted_total(self.weights)
        if self.kept is None and self.groups is None:
            return wide.full(self.ops, self._item, self.count, like)
        shape, device = (self.count, *self._item), self.ops.device(like)
        return self.unweighted_total(self.xp.ones(shape, dtype=self.xp.bool, device=device))

    def largest(self, rows: Array) -> Array:
        rows = self.masked(rows, -math.inf)
        if self.groups is None:
            return self.xp.max(rows, axis=0)
        return self.ops.segment_max(rows, self.group, self.groups)

    def of_each_row(self, reduced: Array) -> Array:
        """What a reduction gave for each row's group."""
        return reduced if self.groups is None else self.xp.take(reduced, self.group, axis=0)

    def _against(self, array: Array, rows: Array) -> Array:
        return array[(..., *[None] * (rows.ndim - array.ndim))]
