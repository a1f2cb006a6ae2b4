"""A short batch on a mesh, and the last resort for a step that runs only at the full length."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from xutils._engine import Inputs, is_list_of_values, is_numeric, row_counts, to_host
from xutils._util import is_array, tree_leaves, tree_map
from xutils.backend import Array, arrays_for


def onto_mesh_of(batch: Any, full: Any) -> Any:
    """A batch that is not sharded, as its devices do not divide it, whole on each of `full`'s."""
    ops, _ = arrays_for(*tree_leaves(full))
    sharded = ops.compiler.first_sharded(tree_leaves(full))
    if sharded is None:
        return batch

    def replicated(leaf: Any) -> Any:
        stays = not is_array(leaf) or not is_numeric(leaf) or ops.is_sharded(leaf)
        return leaf if stays else ops.compiler.on_mesh(lambda own, _: own, leaf, sharded)

    return tree_map(replicated, batch)


@contextmanager
def padding_after(failure: Exception, rows: int, full_rows: int) -> Iterator[None]:
    """Around a padded run: if that fails too, it raises what the real batch did."""
    try:
        yield
    except Exception as error:
        failure.add_note(
            f"This batch has {rows} rows, and earlier ones had {full_rows}. If the step needs that "
            "many, fill it with xutils.data.pad_batch, and pass on the mask. evaluate can pad only "
            "if the rows are the first axis of all that the metrics read, and do not affect one "
            f"another (it got: {error})"
        )
        raise failure from failure.__cause__


def outputs_with_padding(
    outputs_of: Callable[[Any], Inputs], batch: Any, rows: int, full: Any, full_rows: int
) -> Any:
    """The outputs for the real rows. They must be the same under two different paddings."""
    given = _unpadded(outputs_of(_padded(batch, full, _own_rows)), rows, full_rows)
    again = outputs_of(_padded(batch, full, _earlier_rows))

    def check(first: Any, second: Any) -> None:
        if is_array(first):
            first, second = to_host(first).astype(float), to_host(second).astype(float)[:rows]
            noise = 1e-6 * np.max(np.abs(first), initial=0, where=np.isfinite(first))
            if not np.allclose(first, second, rtol=1e-5, atol=noise, equal_nan=True):
                raise ValueError("the outputs of the real rows change with the padding")

    tree_map(check, given, again, is_leaf=is_list_of_values)
    return given


def _padded(batch: Any, full: Any, fill: Callable[[Array, Array], Array]) -> Any:
    """Each short array is filled up, and is sharded as in `full`."""

    def of_leaf(leaf: Any, model: Any) -> Any:
        if not is_array(leaf) or leaf.shape == model.shape:
            return leaf
        return arrays_for(leaf)[0].compiler.on_mesh(fill, leaf, model, like=model)

    return tree_map(of_leaf, batch, full, is_leaf=is_list_of_values)


def _own_rows(leaf: Array, model: Array) -> Array:
    ops, like = arrays_for(leaf)
    return ops.xp.take(leaf, ops.arange(model.shape[0], like) % leaf.shape[0], axis=0)


def _earlier_rows(leaf: Array, model: Array) -> Array:
    """`leaf` before the last rows of the full batch, or before zeros if those do not fit."""
    xp, shape = arrays_for(leaf)[0].xp, (model.shape[0], *leaf.shape[1:])
    filler = model if model.shape == shape else xp.zeros_like(_own_rows(leaf, model))
    return xp.concat([leaf, filler[leaf.shape[0] :]], axis=0)


def _unpadded(given: Inputs, rows: int, full_rows: int) -> Any:
    """The real rows. What has none on its first axis becomes an object that no metric can read."""

    def of_leaf(leaf: Any) -> Any:
        if not is_list_of_values(leaf) and row_counts(leaf) != [full_rows]:
            return object()
        if is_array(leaf) and full_rows in leaf.shape[1:]:  # the rows may be that other axis
            whole = to_host(leaf).astype(float)
            if not np.allclose(whole, whole[np.arange(full_rows) % rows], equal_nan=True):
                return object()
        return arrays_for(leaf)[0].compiler.on_mesh(lambda whole: whole[:rows], leaf)

    return tree_map(of_leaf, given, is_leaf=is_list_of_values)
