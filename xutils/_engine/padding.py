"""Pads an input that is a list of rows, whose lengths may differ, into a table with a mask."""

from typing import Any

from xutils._engine.conversion import holds_numbers
from xutils._util import InputError, is_array, is_listed_data, tree_leaves
from xutils.backend import Array, Kernels, arrays_for, host, in_numpy, is_compiling

Table = Array | dict[str, Array]
"""An input of the form "array or rows": an array as it was given, or the result of `padded`."""


def is_list_of_rows(value: Any) -> bool:
    """Whether `value` is a list, or a column of objects, whose entries are lists or arrays."""
    is_column = getattr(getattr(value, "dtype", None), "kind", None) == "O" and value.ndim == 1
    if not (is_column or isinstance(value, (list, tuple))):
        return False
    return all([isinstance(row, (list, tuple)) or getattr(row, "ndim", 0) for row in value])  # noqa: C419


def padded(ops: Kernels, rows: Any, like: Array, name: str) -> dict[str, Array]:
    """Return the table's "values", and its "mask", which is False for the padding."""
    if not is_compiling():  # Python's numbers are padded on the host, which Dynamo cannot trace
        ops, like = arrays_for(*tree_leaves(list(rows), is_listed_data))
    xp, sizes = ops.xp, [len(row) for row in rows]
    filled = [_as_row(ops, name, row, like) for row in rows if len(row)]
    flat = xp.concat(filled) if filled else ops.asarray([0.0], like)
    lengths = xp.astype(ops.asarray(sizes, like), ops.index_dtype(flat))[:, None]
    places = ops.arange(max([1, *sizes]), flat)[None, :]
    is_real = places < lengths
    index = xp.where(is_real, xp.cumulative_sum(lengths, axis=0) - lengths + places, 0)
    values = xp.take(flat, xp.reshape(index, (-1,)))
    return {"values": xp.reshape(values, tuple(index.shape)), "mask": is_real}


def values_and_mask(table: Table) -> tuple[Array, Array]:
    """Unpack a `Table`. The mask is None if it was given as an array."""
    return (table["values"], table["mask"]) if isinstance(table, dict) else (table, None)


def _as_row(ops: Kernels, name: str, row: Any, like: Array) -> Array:
    if ops is host():
        array = in_numpy(row)
    elif is_array(row) or not any(map(is_array, row)):
        array = ops.asarray(row, like)
    else:
        array = ops.xp.stack([ops.asarray(entry, like) for entry in row])
    if array.ndim != 1 or not holds_numbers(array):
        raise InputError(f"each row of {name} must be a list of numbers, got {row!r:.80}")
    return array
