"""Reading Orbax's checkpoints, with no other process taking part."""

import math
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from xutils._util import require
from xutils.backend import ArraySpec, Unread

_MIN_BATCH_BYTES = 32 << 20  # each request parses the whole index again


def orbax() -> Any:
    return require("orbax.checkpoint", extra="orbax")


def restore_alone(folder: Path, arguments: Any) -> Any:
    with closing(_handler()) as handler:
        return handler.restore(_path(folder), args=arguments)


def unread_tree(folder: Path) -> Any:
    """The saved tree, with lazy arrays. Read them in order, since they are fetched in batches."""
    with closing(_handler()) as handler:
        leaves, structure = jax.tree.flatten(handler.metadata(_path(folder)).tree)
    arrays = {i: leaf for i, leaf in enumerate(leaves) if getattr(leaf, "dtype", None) is not None}
    sizes = {i: math.prod(leaf.shape) * leaf.dtype.itemsize for i, leaf in arrays.items()}
    limit = max([_MIN_BATCH_BYTES, *sizes.values()])
    batch: dict[int, Any] = {}

    def read(index: int) -> np.ndarray[Any, Any]:
        if index not in batch:
            batch.clear()
            ahead = [i for i in arrays if i >= index]
            count = np.searchsorted(np.cumsum([sizes[i] for i in ahead]), limit, "right")
            batch.update(_read_leaves(folder, structure, set(ahead[:count])))
        return np.asarray(batch.pop(index))

    unread = {
        i: Unread(ArraySpec(leaf.dtype.name, tuple(leaf.shape)), partial(read, i))
        for i, leaf in arrays.items()
    }
    return jax.tree.unflatten(structure, [unread.get(i, "") for i in range(len(leaves))])


def _read_leaves(folder: Path, structure: Any, wanted: set[int]) -> dict[int, Any]:
    ocp, places = orbax(), range(structure.num_leaves)
    item = structure.unflatten([0 if i in wanted else ocp.PLACEHOLDER for i in places])
    restore_args = structure.unflatten([ocp.RestoreArgs(restore_type=np.ndarray) for _ in places])
    leaves = jax.tree.leaves(restore_alone(folder, ocp.args.PyTreeRestore(item, restore_args)))
    return {i: leaves[i] for i in wanted}


def _handler() -> Any:
    ocp, own = orbax(), jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    return ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)


def _path(folder: Path) -> Any:
    return require("etils.epath", "orbax").Path(folder.absolute())
