"""Collectives over trees. They go through the host, so they suit results and not gradients."""

from typing import Any, Literal

import numpy as np

from xutils._comm import Communicator, on_host, reduce_together
from xutils._util import children, is_array, tree_items, tree_map
from xutils.backend import Reduction, arrays_for, backend_for

ByPath = dict[str, np.ndarray[Any, Any]]


def barrier(*, group: Any = None) -> None:
    """Wait until every process has reached this call.

    Args:
        group: A torch subgroup, in place of all processes.
    """
    Communicator("barrier", group).meet()


def broadcast(tree: Any, source: int = 0, *, group: Any = None) -> Any:
    """Send one process's tree to all processes.

    Args:
        tree: Arrays, numbers, strings and None, in dicts and sequences. The other ranks may pass
            None.
        source: The rank that sends.
        group: A torch subgroup, in place of all processes.

    Returns:
        A copy of the source's tree. If the local `tree` has the same structure, the copy takes
        its container types and devices.

    >>> broadcast({"name": "run-7", "seed": 3})
    {'name': 'run-7', 'seed': 3}
    """
    comm = Communicator("broadcast", group)
    with comm.propagating_errors():
        if source not in range(comm.size):
            raise ValueError(f"source must be a rank from 0 to {comm.size - 1}, got {source!r}")
    received = comm.broadcast(tree, int(source))
    if _outline(received) != _outline(tree):
        return received
    return tree_map(lambda own, new: _placed(new, own) if is_array(new) else new, tree, received)


def all_reduce(
    tree: Any, op: Literal["sum", "mean", "min", "max"] = "sum", *, group: Any = None
) -> Any:
    """Reduce over the processes, in float64 or int64.

    Args:
        tree: Arrays and numbers. It is left unchanged.
        op: "sum", "mean", "min" or "max".
        group: A torch subgroup, in place of all processes.

    Returns:
        A tree of the same structure. Floats, and any minimum or maximum, keep their dtype. A NaN
        stays NaN. An integer sum that JAX cannot hold is returned as a NumPy array.

    >>> all_reduce({"loss": 0.5, "seen": 3})
    {'loss': 0.5, 'seen': 3}
    """
    comm = Communicator("all_reduce", group)
    with comm.propagating_errors():
        if op not in ("sum", "mean", "min", "max"):
            raise ValueError(f"op must be 'sum', 'mean', 'min' or 'max', got {op!r}")
        arrays = _by_path(tree)
        if any(array.dtype.kind == "c" for array in arrays.values()):
            raise ValueError("cannot reduce complex numbers: pass their real and imaginary parts")
    comm.meet({"op": op, **{p: f"{a.dtype} {a.shape}" for p, a in arrays.items()}})

    integers = {p: a for p, a in arrays.items() if a.dtype.kind in "biu" and op != "mean"}
    floats = {path: array for path, array in arrays.items() if path not in integers}
    reduction: Reduction = "sum" if op == "mean" else op
    reduced = _reduce_integers(comm, integers, reduction)
    for path, wide in _reduce_floats(comm, floats, reduction).items():
        dtype = np.float64 if floats[path].dtype.kind in "biu" else floats[path].dtype
        with np.errstate(over="ignore"):
            reduced[path] = np.asarray(wide / comm.size if op == "mean" else wide, dtype)
    return _rebuilt(tree, reduced, numbers=True)


def all_gather(tree: Any, *, group: Any = None) -> Any:
    """Concatenate the processes' arrays along their first axes, in rank order.

    Args:
        tree: Arrays, whose first axes may differ in length. A scalar counts as one row.
        group: A torch subgroup, in place of all processes.

    Returns:
        A tree of the same structure.

    >>> all_gather({"ids": np.array([4, 7]), "loss": 0.5})
    {'ids': array([4, 7]), 'loss': array([0.5])}
    """
    comm = Communicator("all_gather", group)
    with comm.propagating_errors():
        arrays = {path: np.atleast_1d(array) for path, array in _by_path(tree).items()}
    terms = {path: f"{a.dtype} with rows of shape {a.shape[1:]}" for path, a in arrays.items()}
    each = comm.gather(list(arrays.values()), terms)
    joined = [np.concatenate(parts) for parts in zip(*each, strict=True)]
    return _rebuilt(tree, dict(zip(arrays, joined, strict=True)), numbers=False)


def _reduce_integers(comm: Communicator, arrays: ByPath, op: Reduction) -> ByPath:
    def in_order(array: Any) -> Any:
        """Flip the top bit of uint64 to keep its order as int64. A second flip undoes that."""
        return array ^ np.uint64(2**63) if array.dtype == np.uint64 and op != "sum" else array

    wide = reduce_together(comm, [in_order(array) for array in arrays.values()], op, np.int64)
    return {
        path: total if op == "sum" and own.dtype != np.uint64 else in_order(total.astype(own.dtype))
        for (path, own), total in zip(arrays.items(), wide, strict=True)
    }


def _reduce_floats(comm: Communicator, arrays: ByPath, op: Reduction) -> ByPath:
    if op == "sum":
        sums = reduce_together(comm, list(arrays.values()), op, np.float64)
        return dict(zip(arrays, sums, strict=True))
    # A framework's minimum and maximum may drop a NaN, so a NaN flag is reduced alongside.
    flag = 1 if op == "max" else -1
    pairs = [np.stack([a.astype(np.float64), flag * np.isnan(a)]) for a in arrays.values()]
    reduced = zip(arrays, reduce_together(comm, pairs, op, np.float64), strict=True)
    return {path: np.where(flags == flag, np.nan, values) for path, (values, flags) in reduced}


def _leaves(tree: Any) -> dict[str, Any]:
    return {"tree" + "".join(f"[{key!r}]" for key in path): leaf for path, leaf in tree_items(tree)}


def _by_path(tree: Any) -> ByPath:
    """The leaves in NumPy, sorted by path, because dict order may differ between processes."""
    leaves = _leaves(tree)
    return {path: on_host(leaves[path]) for path in sorted(leaves)}


def _rebuilt(tree: Any, arrays: ByPath, numbers: bool) -> Any:
    """Replace the leaves of `tree` by `arrays`. With `numbers`, scalar leaves stay scalars."""
    paths = iter(_leaves(tree))

    def replace(leaf: Any) -> Any:
        array = arrays[next(paths)]
        if numbers and isinstance(leaf, np.generic):
            return array[()]
        return array.item() if numbers and not is_array(leaf) else _placed(array, leaf)

    return tree_map(replace, tree)


def _placed(array: Any, like: Any) -> Any:
    ops, like = arrays_for(like)
    if backend_for(like).collectives.ranks_of(like):
        return array
    array = on_host(array)
    placed = ops.asarray(array, like)
    # Without x64, JAX would round an integer that is past 32 bits.
    return array if array.dtype.kind in "iu" and ops.kind(placed) != "integer" else placed


def _outline(tree: Any) -> Any:
    """A summary that is equal for trees that differ only in values and container types."""
    ends = tree_items(tree, is_leaf=lambda node: not list(children(node) or ()))
    return {path: (end is None, is_array(end), children(end) is None) for path, end in ends}
