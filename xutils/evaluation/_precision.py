"""Float64 data with a float32 model: the model gets float32, and the metrics get full precision."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xutils._util import KeyPath, children, is_array, with_children
from xutils.backend import Array, Kernels, arrays_for

_TOLERANCE = 1e-5


def is_numpy_float64(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype == np.float64


def needs_64_bits(ops: Kernels, like: Array, leaf: Any) -> bool:
    """Whether a NumPy array, such as timestamps, would lose too much in 32 bits on this device."""
    if type(leaf) is not np.ndarray or leaf.dtype.itemsize != 8 or not leaf.size:
        return False
    if leaf.dtype.kind in "iu" and ops.index_dtype(like) != ops.xp.int64:
        return bool(leaf.min() < -(2**31) or leaf.max() >= 2**31)
    if leaf.dtype.kind != "f":
        return False
    axis = 0 if leaf.ndim == 2 else None  # the columns of a table have their own scales
    with np.errstate(over="ignore", invalid="ignore"):
        if leaf.min() > -128 and leaf.max() < 128:  # rounding stays within the tolerance
            return False
        finite = np.where(np.isfinite(leaf), leaf, np.nan)  # fmax and fmin skip NaN
        spread = np.fmax.reduce(finite, axis) - np.fmin.reduce(finite, axis)
        error = np.abs(finite - finite.astype(np.float32))
    # A single value, as in a batch of one row, has no spread, so only a large error counts.
    scale = np.where(spread > 0, np.maximum(spread, 1), 1000)
    return bool(np.any(error > _TOLERANCE * scale))


def call_narrowed(step: Callable[[Any], Any], batch: Any, paths: tuple[KeyPath, ...]) -> Any:
    """Call `step(batch)` with float32 at `paths`, and restore float64 in arrays that it returns.

    Nothing else in the batch is read, since a compiled step would be specialized on any text read.
    """
    pairs: list[tuple[Array, Array]] = []

    def narrowed(tree: Any, paths: Any) -> Any:
        branches = children(tree)
        if branches is not None:
            values = []
            for key, branch in branches:
                below = [path[1:] for path in paths if path[:1] == (key,)]
                values.append(narrowed(branch, below) if below else branch)
            return with_children(tree, values)
        xp = arrays_for(tree)[0].xp
        if not (is_array(tree) and tree.dtype == xp.float64):
            return tree
        pairs.append((tree, xp.astype(tree, xp.float32)))
        return pairs[-1][1]

    def restored(value: Any) -> Any:
        if type(value) is dict:
            return {key: restored(entry) for key, entry in value.items()}
        for exact, rounded in pairs:
            if type(value) is type(rounded) and value is rounded:
                xp = arrays_for(exact)[0].xp
                # The step may have changed the array in place.
                is_unchanged = xp.astype(exact, xp.float32) == rounded
                return xp.where(is_unchanged, exact, xp.astype(rounded, xp.float64))
        return value

    return restored(step(narrowed(batch, paths)))
