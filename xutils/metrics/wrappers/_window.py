"""A field of the last few updates only."""

import copy
import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from xutils._engine import Batch, Kind, Shape, reweighted
from xutils._util import InputError, tree_leaves, tree_map
from xutils.backend import Array, Kernels
from xutils.metrics.wrappers._base import in_groups


class WindowDelta(NamedTuple):
    """The delta of the newest `updates`, which shift the window. It is None if they add nothing."""

    delta: Any
    updates: int


@dataclass(frozen=True)
class Recent(Kind):
    """A slot of the `inner` kind for each of the last `window` updates, the newest first.

    Two fields merge slot by slot, which is right for processes that ran side by side.
    """

    _: KW_ONLY
    inner: Kind
    window: int

    def __post_init__(self) -> None:
        slots = dataclasses.replace(self.inner, groups=self.window * self._rows_of_a_slot)
        object.__setattr__(self, "_slots", slots)
        object.__setattr__(self, "is_measured", self.inner.is_measured)

    @staticmethod
    def of(inner: Kind, window: int) -> "Recent":
        return Recent(inner.shape, groups=inner.groups, inner=inner, window=window)

    @property
    def slots(self) -> Kind:
        """The field as a plain kind, whose groups are the groups of each slot in turn."""
        return self._slots  # type: ignore[attr-defined, no-any-return]

    @property
    def can_be_resampled(self) -> bool:
        return self.inner.can_be_resampled

    @property
    def sample_ndim(self) -> int:
        return self.inner.sample_ndim

    @property
    def saved_shape(self) -> Shape:
        return self.slots.saved_shape

    def empty(self, ops: Kernels, like: Array) -> Array:
        return self.slots.empty(ops, like)

    def delta(self, batch: Batch, values: Any) -> WindowDelta:
        """Reduce each of the batch's updates to a slot of its own."""
        if batch.updates == 1:
            return WindowDelta(self.inner.delta(batch, values), 1)
        first, updates = tree_leaves(values)[0], min(batch.updates, self.window)
        rows, rest = divmod(first.shape[0], batch.updates)
        if rest:
            raise InputError("the values do not show which update they come from")
        size = first.shape[0]

        def newest(array: Array) -> Array:
            return array[size - updates * rows :, ...] if array.shape[:1] == (size,) else array

        batch = reweighted(batch, copy.copy(batch.weighting))
        batch.weighting.rearrange(newest)
        if updates > 1:
            age = updates - 1 - batch.ops.arange(updates * rows, first) // rows
            batch = in_groups(batch, age, self._rows_of_a_slot)
        return WindowDelta(self._newest(updates).delta(batch, tree_map(newest, values)), updates)

    def merge(self, ops: Kernels, first: Array, second: Any) -> Array:
        if not isinstance(second, WindowDelta):
            return self.slots.merge(ops, first, second)
        (delta, updates), kind = second, self._newest(second.updates)
        newest = kind.empty(ops, first) if delta is None else kind.as_field(ops, delta)
        newest = ops.xp.reshape(newest, tuple(self._part(first, 0, updates).shape))
        kept = self._part(first, 0, self.window - updates)
        return ops.xp.concat([newest, kept], axis=-len(self.saved_shape))

    def current(self, ops: Kernels, field: Array) -> Array:
        count, axis = self.window, -len(self.saved_shape)
        while half := count // 2:
            halves = self._part(field, 0, half), self._part(field, half, 2 * half)
            merged = self.slots.merge(ops, *halves)
            field = ops.xp.concat([merged, self._part(field, 2 * half, count)], axis=axis)
            count -= half
        return ops.xp.reshape(field, (*field.shape[:axis], *self.inner.saved_shape))

    def read(self, ops: Kernels, field: Array) -> Any:
        return self.inner.read(ops, self.current(ops, field))

    def permute_buckets(self, saved: Array, places: Array) -> Array:
        slots = np.split(saved, self.window)
        return np.concat([self.inner.permute_buckets(slot, places) for slot in slots])

    def save(self, ops: Kernels, field: Array) -> Array:
        return self.slots.save(ops, field)

    def restore(self, ops: Kernels, saved: Array, like: Array) -> Array:
        return self.slots.restore(ops, saved, like)

    def fits(self, ops: Kernels, field: Any) -> bool:
        return self.slots.fits(ops, field)

    @property
    def _rows_of_a_slot(self) -> int:
        return self.inner.groups or 1

    def _newest(self, updates: int) -> Kind:
        groups = updates * self._rows_of_a_slot
        return self.inner if updates == 1 else dataclasses.replace(self.inner, groups=groups)

    def _part(self, field: Array, start: int, stop: int) -> Array:
        rows = slice(start * self._rows_of_a_slot, stop * self._rows_of_a_slot)
        return field[(..., rows, *[slice(None)] * (len(self.saved_shape) - 1))]
