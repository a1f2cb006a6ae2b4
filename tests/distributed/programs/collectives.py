import time
from collections import namedtuple

import ml_dtypes
import numpy as np

from tests.distributed import loopback
from tests.distributed.jobs import attempt
from tests.libraries import to_numpy
from xutils import compat, distributed
from xutils._util import is_array, tree_map
from xutils.backend import backend_for

Point = namedtuple("Point", "x y")


def on_host(tree):
    return tree_map(lambda leaf: to_numpy(leaf) if is_array(leaf) else leaf, tree)


def tree_of(rank):
    """Arrays of each dtype, with values that a naive reduction would get wrong."""
    return {
        "float32": np.array([[1.5, -rank], [np.nan if rank == 1 else 0, np.inf]], np.float32).T,
        "nan first": np.array(np.nan if rank == 0 else 1, np.float32),
        "bfloat16": np.array([256 if rank == 0 else 1], ml_dtypes.bfloat16),
        "uint8": np.array([200 + rank], np.uint8),
        "int32": np.array([2**31 - 1 - rank], np.int32),
        "bool": np.array([rank == 0, True]),
        "empty": np.zeros((0, 2), np.float32),
    }


def wide_tree_of(rank):
    return {
        "float64": np.array([1 + 2.0**-50 * rank]),
        "int64": np.array([2**60 + rank]),
        "uint64": np.array([2**63 if rank == 0 else rank], np.uint64),
    }


def position(process):
    distributed.init(process.lib.name)
    return distributed.rank(), distributed.world_size(), distributed.is_main(), loopback.listening()


def reductions(process):
    rank = process.rank
    tree = {**tree_map(process.lib, tree_of(rank)), **wide_tree_of(rank)}
    if rank % 2:
        tree = dict(reversed(tree.items()))
    results = {op: distributed.all_reduce(tree, op) for op in ("sum", "mean", "min", "max")}
    backends = {name: backend_for(array).name for name, array in results["sum"].items()}
    numbers = distributed.all_reduce(Point(rank + 1, [0.5, None]))
    return on_host(results), on_host(tree), backends, numbers


def gathering(process):
    rows = np.full((2 * process.rank, 3), process.rank, ml_dtypes.bfloat16)
    tree = {"rows": process.lib(rows), "rank": process.rank, "wide": np.array([2**60 + 1])}
    gathered = distributed.all_gather(tree)
    return on_host(gathered), backend_for(gathered["rows"]).name


def broadcasting(process):
    last = process.size - 1
    tree = {"name": "rün", 3: (None, 2**70, True), "array": process.lib(np.arange(3.0))}
    from_last = distributed.broadcast(tree if process.rank == last else None, last)
    point = distributed.broadcast(Point(process.rank, np.full(process.rank + 1, 0.1)))
    return on_host(from_last), backend_for(from_last["array"]).name, point


def waiting(process):
    if process.rank == process.size - 1:
        time.sleep(0.3)
    (process.folder / f"arrived-{process.rank}").touch()
    distributed.barrier()
    return len(list(process.folder.glob("arrived-*")))


def old_names(process):
    own = process.lib(np.float32([process.rank]))
    mean, each = compat.reduce_tensor(own, process.size), compat.gather_tensor(own, process.size)
    return on_host((mean, each))


def mistakes(process):
    rank = process.rank
    return {
        "shape": attempt(distributed.all_reduce, {"a": np.zeros((2, 3) if rank else (3, 2))}),
        "key": attempt(distributed.all_reduce, {f"key{rank}": 1.0}),
        "op": attempt(distributed.all_reduce, 1.0, "max" if rank else "min"),
        "rows": attempt(distributed.all_gather, np.zeros((1, rank + 1))),
        "source": attempt(distributed.broadcast, 1, rank),
        "call": attempt(distributed.all_reduce, 1) if rank else attempt(distributed.barrier),
        "object": attempt(distributed.broadcast, None if rank else object()),
        "afterwards": distributed.all_reduce(1),
    }


_ALWAYS = [position, reductions, gathering, broadcasting, waiting, old_names]
PROGRAMS = {1: _ALWAYS, 2: [*_ALWAYS, mistakes], 3: _ALWAYS}
