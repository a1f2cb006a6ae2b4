"""Collected samples, growing or in a buffer of fixed size."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xutils._engine.batch import Batch
from xutils._engine.checks import Shape, as_float
from xutils._engine.kinds.base import Kind
from xutils._engine.weighting import Rows
from xutils._util import check_integer, documented
from xutils.backend import Array, Kernels

Columns = dict[str, Array]


@dataclass(frozen=True)
class Collected(Kind):
    """The abstract base of the kinds that keep every sample, as a dict of columns.

    Args:
        columns: The columns' names. A column `weight` is added, in which 0 marks an unused row.
        flags: The columns that hold small integers. The other columns hold floats.
        capacity: The rows of a fixed buffer. By default the field grows with every batch.
    """

    columns: tuple[str, ...] = ("value",)
    flags: tuple[str, ...] = ()
    capacity: int | None = None

    _flag_dtype: ClassVar[str] = "int8"

    def __post_init__(self) -> None:
        check_integer("capacity", self.capacity, optional=True)

    @property
    def can_be_resampled(self) -> bool:
        return True

    @property
    def grows(self) -> bool:
        return self.capacity is None

    @property
    def parts(self) -> tuple[str, ...]:
        """The keys of the field. `seen` counts the rows offered to a buffer of fixed capacity."""
        group = () if self.groups is None else ("group",)
        return (*self.columns, "weight", *group, *(() if self.grows else ("seen",)))

    def empty(self, ops: Kernels, like: Array) -> Columns:
        # A growing field starts as float32, so that joining never widens the samples' dtype.
        floats = np.float32 if self.grows else np.float64
        zeros = {
            part: np.zeros(self._shape_of(part, self.capacity or 0), floats) for part in self.parts
        }
        return self.restore(ops, zeros, like)

    def delta(self, batch: Batch, values: Columns) -> Columns:
        ops, xp = batch.ops, batch.xp
        first = values[self.columns[0]]
        self._check_item(first.shape)
        samples = first.shape[: first.ndim - len(self.shape)]
        rows = Rows(batch.weighting, samples, 0, self.groups, is_list=True)
        delta = {}
        for name in self.columns:
            column = rows.of(values[name])
            column = column if name in self.flags else as_float(ops, column)
            # Copy, since the caller may reuse its array.
            dtype = getattr(xp, self._flag_dtype) if name in self.flags else column.dtype
            delta[name] = xp.astype(column, dtype, copy=True)
        ones = xp.ones(rows.count, dtype=xp.float32, device=ops.device(first))
        delta["weight"] = rows.masked(ones if rows.weights is None else rows.weights, 0)
        if self.groups is not None:
            delta["group"] = xp.astype(rows.group, xp.int32)
        return delta

    def merge(self, ops: Kernels, first: Columns, second: Columns) -> Any:
        xp = ops.xp
        if self.capacity is None:
            return self.merge_all(ops, [first, second])
        kept = second["weight"] != 0
        ones = xp.astype(kept, ops.index_dtype(kept))
        places = xp.cumulative_sum(ones) + xp.astype(first["seen"] - 1, ones.dtype)
        places = xp.where(kept & (places < self.capacity), places, self.capacity)
        merged = {
            part: ops.put_rows(first[part], places, xp.astype(second[part], first[part].dtype))
            for part in self.parts[:-1]
        }
        added = second["seen"] if "seen" in second else xp.astype(ops.count_true(kept), xp.int32)
        # Cap the count, so that it cannot overflow after the buffer is full.
        return {**merged, "seen": xp.clip(first["seen"] + added, max=2**30 - 1)}

    def merge_all(self, ops: Kernels, fields: list[Columns]) -> Any:
        if self.capacity is not None or len(fields) == 1:
            return super().merge_all(ops, fields)
        return {part: self._join(ops, [field[part] for field in fields]) for part in self.parts}

    def _join(self, ops: Kernels, chunks: list[Array]) -> Array:
        return ops.join_rows(chunks)

    def of_group(self, ops: Kernels, total: Columns, group: Array) -> Columns:
        inside = total["group"] == ops.xp.astype(group, ops.xp.int32)
        own = {**total, "weight": ops.xp.where(inside, total["weight"], 0.0)}
        return {**own, "unused": total["unused"] | ~inside} if "unused" in total else own

    def of_each_group(self, total: Columns) -> list[Columns]:
        """Give each group only its own rows, so that all groups together cost one pass."""
        order = np.argsort(total["group"], kind="stable")
        ends = np.cumsum(np.bincount(total["group"], minlength=self.groups or 0))
        return [
            {part: column[rows] if column.ndim else column for part, column in total.items()}
            for rows in np.split(order, ends[:-1])
        ]

    def resampled(self, ops: Kernels, bucketed: Columns, counts: Array) -> Array:
        """Resample only the weights. The rows keep their order, so one sort suffices."""
        drawn = ops.xp.take(counts, bucketed["group"] // (self.groups or 1), axis=1)
        return drawn * ops.xp.astype(bucketed["weight"], counts.dtype)[None, :]

    def read_resample(self, ops: Kernels, bucketed: Columns, row: Array) -> Columns:
        """Return the columns with one resample's weights, and two more columns.

        `unused` marks the rows that count in no resample. `own_weight` is a row's original weight.
        """
        columns = {part: bucketed[part] for part in self.parts}
        if self.groups is not None:
            columns["group"] = bucketed["group"] % self.groups
        own = bucketed["weight"]
        return {**columns, "weight": row, "unused": own == 0, "own_weight": own}

    def permute_buckets(self, saved: Columns, places: Array) -> Columns:
        bucket, group = np.divmod(saved["group"], within := (self.groups or 0) // len(places))
        return {**saved, "group": (places[bucket] * within + group).astype(np.int32)}

    def read(self, ops: Kernels, field: Columns) -> Columns:
        return field

    def save(self, ops: Kernels, field: Columns) -> Columns:
        """Copy the columns to the host. They keep their narrow dtypes, to save memory."""
        return {part: ops.to_numpy(field[part]) for part in self.parts}

    def restore(self, ops: Kernels, saved: Columns, like: Array) -> Columns:
        integers = dict.fromkeys(self.flags, self._flag_dtype) | {"group": "int32", "seen": "int32"}
        dtypes = {part: x.dtype if self.grows else float for part, x in saved.items()} | integers
        return {part: ops.asarray(x.astype(dtypes[part]), like) for part, x in saved.items()}

    def fits(self, ops: Kernels, field: Any) -> bool:
        if not isinstance(field, dict) or set(field) != set(self.parts):
            return False
        rows = self.capacity or math.prod(field["weight"].shape)
        return all(tuple(field[part].shape) == self._shape_of(part, rows) for part in self.parts)

    def _shape_of(self, part: str, rows: int) -> Shape:
        return (rows, *self.shape) if part in self.columns else () if part == "seen" else (rows,)


@documented
@dataclass(frozen=True)
class Samples(Collected):
    """The samples themselves, as a dict of columns. Each sample is a row of `shape`.

    `measure` returns a dict of the columns. `result` receives those columns and the column
    "weight", which is 0 for the rows to ignore. An ignored row may hold NaN, so read a column as
    `xp.where(weight > 0, value, 0)`.
    """


class Vectors(Collected):
    """Samples that are read row by row, so they are joined in row-major order."""

    def _join(self, ops: Kernels, chunks: list[Array]) -> Array:
        return ops.xp.concat(chunks)
