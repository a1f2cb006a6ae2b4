"""The base of all kinds. Its defaults are for a field that is one wide array of sums."""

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
    """The abstract base of the kinds of field. A field's per-sample values end in its `shape`.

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
    """Whether `measure` gives the field's values. It is False for counts of faults and votes."""

    why_not_resampled: ClassVar[str] = "no resample exceeds the extremes seen. Leave out Bootstrap"
    """The end of `Bootstrap`'s error, for a kind that cannot be resampled."""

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
        return (*groups, *self.shape, *self._entry_shape)

    @property
    def _entry_shape(self) -> Shape:
        """The shape of the numbers that the field holds for each entry of `shape`."""
        return ()

    def empty(self, ops: Kernels, like: Array) -> Any:
        xp = ops.xp
        if ops.compiler.compiles_each_operation or ops.widest_float(like) != xp.float64:
            return self.restore(ops, np.zeros(self.saved_shape), like)
        return xp.zeros(self.saved_shape, dtype=xp.float64, device=ops.device(like))

    def delta(self, batch: Batch, values: Any) -> Any:
        """Reduce the per-sample `values` of a batch to a delta, which `merge` adds to a field."""
        raise NotImplementedError

    def as_field(self, ops: Kernels, delta: Any) -> Any:
        """Convert a delta to the form of the field. Only kinds that add up need this."""
        return delta

    def merge(self, ops: Kernels, first: Any, second: Any) -> Any:
        """Merge a field with another field or with a delta."""
        return compensated_sum.add(ops, first, second)

    def merge_all(self, ops: Kernels, fields: list[Any]) -> Any:
        return functools.reduce(functools.partial(self.merge, ops), fields)

    def current(self, ops: Kernels, field: Any) -> Any:
        """Return the field of the samples that still count. `Recent` merges its window here."""
        return field

    def read(self, ops: Kernels, field: Any) -> Any:
        """Convert the field to the total that the metric's `result` gets."""
        return compensated_sum.narrow(ops, field)

    def of_group(self, ops: Kernels, total: Any, group: Array) -> Any:
        """Select one group from a total that `read` returned."""
        return ops.xp.take(total, group[None], axis=0)[0, ...]

    def of_each_group(self, total: Any) -> list[Any]:
        """Select every group from a total, on the host."""
        return [self.of_group(host(), total, np.asarray(i)) for i in range(self.groups or 0)]

    # Under a bootstrap, a `bucketed` field repeats this kind's groups (or one) for each bucket.

    def resampled(self, ops: Kernels, bucketed: Any, counts: Array) -> Array:
        """Compute the field, in plain floats, for each row of bucket weights in `counts`."""
        table = ops.xp.reshape(compensated_sum.narrow(ops, bucketed), (counts.shape[1], -1))
        sums = ops.weighted_sums(counts, table)
        return ops.xp.reshape(sums, (counts.shape[0], *self.saved_shape))

    def read_resample(self, ops: Kernels, bucketed: Any, row: Array) -> Any:
        """As `read`, for one row that `resampled` returned."""
        return self.read(ops, compensated_sum.widen(ops, row))

    def permute_buckets(self, saved: Any, places: Array) -> Any:
        """Move each bucket `i` of a saved, bucketed field to `places[i]`."""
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
