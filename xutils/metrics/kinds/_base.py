"""What every kind of state provides. The defaults are those of one wide array."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from xutils.backend import Array, Arrays
from xutils.metrics import _wide as wide
from xutils.metrics._batch import Batch, Rows, Shape
from xutils.metrics._checks import InputError


@dataclass(frozen=True)
class Kind:
    """A field of `shape`. A batch gives it per-sample values, whose last axes have that shape."""

    shape: Shape = ()
    _: KW_ONLY
    groups: int | None = None
    """Set by `Grouped`: the field gets a leading axis of this length."""

    adds_up: ClassVar[bool] = False
    """Whether saved forms merge by plain addition."""

    @property
    def grows(self) -> bool:
        return False

    @property
    def sample_ndim(self) -> int:
        """How many axes the values of a single sample have."""
        return len(self.shape)

    @property
    def saved_shape(self) -> Shape:
        groups = () if self.groups is None else (self.groups,)
        return (*groups, *self.shape, *self._held_as)

    @property
    def _held_as(self) -> Shape:
        """The shape of the numbers that are held for each entry."""
        return ()

    def empty(self, ops: Arrays, like: Array) -> Any:
        return self.restore(ops, np.zeros(self.saved_shape), like)

    def delta(self, batch: Batch, values: Any) -> Any:
        """What the per-sample `values` of one batch add."""
        raise NotImplementedError

    def merge(self, ops: Arrays, first: Any, second: Any) -> Any:
        """A field merged with another, or with a delta."""
        return wide.add(ops, first, second)

    def merge_all(self, ops: Arrays, fields: list[Any]) -> Any:
        return functools.reduce(functools.partial(self.merge, ops), fields)

    def read(self, ops: Arrays, field: Any) -> Any:
        """What the metric's `result` is given."""
        return wide.narrow(ops, field)

    def of_group(self, ops: Arrays, total: Any, group: Array) -> Any:
        """One group's part of what `read` gave."""
        return ops.xp.take(total, group[None], axis=0)[0, ...]

    def save(self, ops: Arrays, field: Any) -> Any:
        return wide.to_float64(ops, field)

    def restore(self, ops: Arrays, saved: Any, like: Array) -> Any:
        return wide.from_float64(ops, saved, like)

    def fits(self, ops: Arrays, field: Any) -> bool:
        """Whether `field` has this kind's shape."""
        pair = (2,) if wide.is_pair(ops, field) else ()
        return tuple(field.shape) == (*pair, *self.saved_shape)

    def _rows(self, batch: Batch, shape: Shape) -> Rows:
        self._check_item(shape)
        return Rows(batch, shape, len(self.shape), self.groups)

    def _check_item(self, shape: Shape) -> None:
        if self.shape and tuple(shape[-len(self.shape) :]) != self.shape:
            raise InputError(
                f"the per-sample values have shape {tuple(shape)}, which must end in {self.shape}"
            )
