"""What every kind of state provides. The defaults are those of one wide array."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from xutils._engine import compensated_sum
from xutils._engine.batch import Batch
from xutils._engine.checks import Shape
from xutils._engine.weighting import Rows
from xutils._util import InputError, documented
from xutils.backend import Array, Kernels, host


@documented
@dataclass(frozen=True)
class Kind:
    """A kind of field. A batch gives it per-sample values, whose last axes have its shape.

    Args:
        shape: The shape of the field.
        groups: Set by `Grouped`: the field gets a leading axis of this length.
    """

    shape: Shape = ()
    _: KW_ONLY
    groups: int | None = None

    adds_up: ClassVar[bool] = False
    """Whether fields and their saved forms merge by plain addition."""

    is_measured: ClassVar[bool] = True
    """False for the counts of faults."""

    why_not_resampled: ClassVar[str] = (
        "no resample goes beyond the extremes that were seen, or keeps the samples' order. Report "
        "it without Bootstrap"
    )

    @property
    def grows(self) -> bool:
        return False

    @property
    def can_be_resampled(self) -> bool:
        return self.adds_up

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

    def empty(self, ops: Kernels, like: Array) -> Any:
        return self.restore(ops, np.zeros(self.saved_shape), like)

    def delta(self, batch: Batch, values: Any) -> Any:
        """What the per-sample `values` of one batch add."""
        raise NotImplementedError

    def as_field(self, ops: Kernels, delta: Any) -> Any:
        """A delta of a kind that adds up, in the form of the field."""
        return delta

    def merge(self, ops: Kernels, first: Any, second: Any) -> Any:
        """A field merged with another, or with a delta."""
        return compensated_sum.add(ops, first, second)

    def merge_all(self, ops: Kernels, fields: list[Any]) -> Any:
        return functools.reduce(functools.partial(self.merge, ops), fields)

    def current(self, ops: Kernels, field: Any) -> Any:
        """The field as one of all the samples that still count."""
        return field

    def read(self, ops: Kernels, field: Any) -> Any:
        """What the metric's `result` is given."""
        return compensated_sum.narrow(ops, field)

    def of_group(self, ops: Kernels, total: Any, group: Array) -> Any:
        """One group's part of what `read` gave."""
        return ops.xp.take(total, group[None], axis=0)[0, ...]

    def of_each_group(self, total: Any) -> list[Any]:
        """`of_group` for all groups, on the host."""
        return [
            self.of_group(host(), total, np.asarray(group)) for group in range(self.groups or 0)
        ]

    # Under a bootstrap, a `bucketed` field has this kind's groups, or one, for each bucket.

    def resampled(self, ops: Kernels, bucketed: Any, counts: Array) -> Array:
        """The field in plain floats, for each row of `counts`, which weighs the buckets."""
        table = ops.xp.reshape(compensated_sum.narrow(ops, bucketed), (counts.shape[1], -1))
        sums = ops.weighted_sums(counts, table)
        return ops.xp.reshape(sums, (counts.shape[0], *self.saved_shape))

    def read_resample(self, ops: Kernels, bucketed: Any, row: Array) -> Any:
        """`read` for one row of what `resampled` gave."""
        return self.read(ops, compensated_sum.widen(ops, row))

    def moved(self, saved: Any, places: Array) -> Any:
        """A saved, bucketed field with each bucket at its new place."""
        return saved.reshape(len(places), -1)[np.argsort(places)].reshape(saved.shape)

    def save(self, ops: Kernels, field: Any) -> Any:
        return compensated_sum.to_float64(ops, field)

    def restore(self, ops: Kernels, saved: Any, like: Array) -> Any:
        return compensated_sum.from_float64(ops, saved, like)

    def fits(self, ops: Kernels, field: Any) -> bool:
        """Whether `field` has this kind's shape."""
        pair = (2,) if compensated_sum.is_pair(ops, field) else ()
        return tuple(field.shape) == (*pair, *self.saved_shape)

    def _rows(self, batch: Batch, shape: Shape) -> Rows:
        self._check_item(shape)
        return Rows(batch.weighting, shape, len(self.shape), self.groups)

    def _check_item(self, shape: Shape) -> None:
        if self.shape and tuple(shape[-len(self.shape) :]) != self.shape:
            raise InputError(
                f"the per-sample values have shape {tuple(shape)}, which must end in {self.shape}"
            )
