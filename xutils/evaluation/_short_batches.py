"""A short batch on a mesh, and the last resort for a step that runs only at the full length."""

import warnings
from collections.abc import Iterator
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
    """Around a padded run: it warns if that works, and else raises what the real batch did."""
    try:
        yield
    except Exception as error:
        failure.add_note(
            f"This batch has {rows} rows, and earlier ones had {full_rows}. If the step needs that "
            "many, fill it with xutils.data.pad_batch, and pass on the mask. evaluate can pad only "
            f"if the rows are the first axis of all that the metrics read (it got: {error})"
        )
        raise failure from failure.__cause__
    warnings.warn(
        f"the step fails on a batch of {rows} ({type(failure).__name__}), so that was padded to "
        f"{full_rows} with copies of its rows, which were masked along the first axis. If rows "
        "affect one another, the result differs. xutils.data.pad_batch pads with no warning",
        stacklevel=5,
    )


def padded(batch: Any, full: Any) -> Any:
    """Each short array repeats its rows, and is sharded as in `full`."""

    def fill(leaf: Array, model: Array) -> Array:
        ops, like = arrays_for(leaf)
        return ops.xp.take(leaf, ops.arange(model.shape[0], like) % leaf.shape[0], axis=0)

    def of_leaf(leaf: Any, model: Any) -> Any:
        if not is_array(leaf) or leaf.shape == model.shape:
            return leaf
        return arrays_for(leaf)[0].compiler.on_mesh(fill, leaf, model, like=model)

    return tree_map(of_leaf, batch, full, is_leaf=is_list_of_values)


def unpadded(given: Inputs, rows: int, full_rows: int) -> Any:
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
