"""Short last batches: placing them on a mesh, and padding them if the step needs a full batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from xutils._engine import Inputs, is_list_of_values, is_numeric, row_counts, to_host
from xutils._util import is_array, tree_leaves, tree_map
from xutils.backend import Array, arrays_for


def onto_mesh_of(batch: Any, full: Any) -> Any:
    """Replicate the unsharded arrays of a short batch on the mesh of the `full` batch.

    A short batch is left unsharded if the number of devices does not divide its length.
    """
    ops, _ = arrays_for(*tree_leaves(full))
    sharded = ops.compiler.first_sharded(tree_leaves(full))
    if sharded is None:
        return batch

    def replicated(leaf: Any) -> Any:
        stays = not is_array(leaf) or not is_numeric(leaf) or ops.is_sharded(leaf)
        return leaf if stays else ops.compiler.on_mesh(lambda x, _: x, leaf, sharded)

    return tree_map(replicated, batch)


@contextmanager
def retry_with_padding(failure: Exception, rows: int, full_rows: int) -> Iterator[None]:
    """Wrap a retry with padding. If the retry fails too, raise `failure` with a note."""
    try:
        yield
    except Exception as error:
        failure.add_note(
            f"This batch has {rows} rows, and earlier ones had {full_rows}. If the step needs a "
            "full batch, pad it with xutils.data.pad_batch and pass on the mask. evaluate can pad "
            "a batch itself only if the rows are the first axis of every input of the metrics, and "
            f"do not affect one another. Its attempt failed with: {error}"
        )
        raise failure from failure.__cause__


def outputs_with_padding(
    outputs_of: Callable[[Any], Inputs], batch: Any, rows: int, full: Any, full_rows: int
) -> Any:
    """Return the outputs for the real rows, which must be equal under two different paddings."""
    given = _unpadded(outputs_of(_padded(batch, full, _repeat_rows)), rows, full_rows)
    again = outputs_of(_padded(batch, full, _append_earlier_rows))

    def check(first: Any, second: Any) -> None:
        if is_array(first):
            first, second = to_host(first).astype(float), to_host(second).astype(float)[:rows]
            noise = 1e-6 * np.max(np.abs(first), initial=0, where=np.isfinite(first))
            if not np.allclose(first, second, rtol=1e-5, atol=noise, equal_nan=True):
                raise ValueError("the outputs of the real rows change with the padding")

    tree_map(check, given, again, is_leaf=is_list_of_values)
    return given


def _padded(batch: Any, full: Any, fill: Callable[[Array, Array], Array]) -> Any:
    """Pad each short array with `fill`, and shard it like its counterpart in `full`."""

    def map_leaf(leaf: Any, template: Any) -> Any:
        if not is_array(leaf) or leaf.shape == template.shape:
            return leaf
        return arrays_for(leaf)[0].compiler.on_mesh(fill, leaf, template, like=template)

    return tree_map(map_leaf, batch, full, is_leaf=is_list_of_values)


def _repeat_rows(leaf: Array, template: Array) -> Array:
    """Pad `leaf` by repeating its own rows."""
    ops, like = arrays_for(leaf)
    return ops.xp.take(leaf, ops.arange(template.shape[0], like) % leaf.shape[0], axis=0)


def _append_earlier_rows(leaf: Array, template: Array) -> Array:
    """Pad `leaf` with the last rows of the full batch, or with zeros if the row shapes differ."""
    xp, shape = arrays_for(leaf)[0].xp, (template.shape[0], *leaf.shape[1:])
    filler = template if template.shape == shape else xp.zeros_like(_repeat_rows(leaf, template))
    return xp.concat([leaf, filler[leaf.shape[0] :]], axis=0)


def _unpadded(given: Inputs, rows: int, full_rows: int) -> Any:
    """Keep the real rows. An output not indexed by row becomes an object that no metric reads."""

    def map_leaf(leaf: Any) -> Any:
        if not is_list_of_values(leaf) and row_counts(leaf) != [full_rows]:
            return object()
        if is_array(leaf) and full_rows in leaf.shape[1:]:  # a later axis may hold the rows
            whole = to_host(leaf).astype(float)
            if not np.allclose(whole, whole[np.arange(full_rows) % rows], equal_nan=True):
                return object()
        return arrays_for(leaf)[0].compiler.on_mesh(lambda whole: whole[:rows], leaf)

    return tree_map(map_leaf, given, is_leaf=is_list_of_values)
