"""Reads the tables and the extras of the metrics of language models."""

import math

from xutils._engine import Batch, Shape, Table, shapes_match, values_and_mask
from xutils._util import InputError
from xutils.backend import Array


def table_and_mask(batch: Batch, name: str, table: Table, axes: str) -> tuple[Array, Array]:
    """Return a table's values, and flags of the entries that are neither padding nor masked.

    Masks of single entries are taken out of `batch`. Unlike after `Batch.entry_mask`, a row
    without entries still counts, so that the metric can reject it.
    """
    xp, weighting = batch.xp, batch.weighting
    values, is_real = values_and_mask(table)
    if values.ndim != 2 or values.shape[1] == 0:
        raise InputError(
            f"{name} has shape {tuple(values.shape)}, but must be a table of shape ({axes}) with "
            "at least one column, or a list of its rows"
        )
    is_real = xp.ones_like(values, dtype=xp.bool) if is_real is None else is_real
    by_entry = [mask for mask in weighting.masks if math.prod(mask.shape[1:]) != 1]
    weighting.masks = [mask for mask in weighting.masks if math.prod(mask.shape[1:]) == 1]
    return values, weighting.all_of([is_real, *by_entry], tuple(values.shape))


def with_shape(batch: Batch, name: str, array: Array, shape: Shape, meaning: str) -> Array:
    """Reshape `array` to `shape`, from which it may differ only by axes of length 1."""
    if not shapes_match(array.shape, shape):
        raise InputError(
            f"{name} has shape {tuple(array.shape)}, but must have {meaning}: {tuple(shape)}"
        )
    return batch.xp.reshape(array, tuple(shape))
