"""Evaluating a model on a grid that is too large to query at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from xutils._util import args_from, check_integer, tree_map
from xutils.backend import Array, Kernels, adapter_for, arrays_like
from xutils.coords._grids import cell_centres, checked_axes, make_coord

_MAX_CELLS = 2**30  # so that cell indices, including the last chunk's padding, fit in 32 bits


@args_from(make_coord)
def query_grid(
    model: Callable[[Array], Any],
    shape: Sequence[int],
    ranges: Sequence[Sequence[float]] | None = None,
    *,
    chunk_size: int = 2**16,
    like: Array | str | None = None,
) -> Any:
    """Call a model on the coordinates of `make_coord`, a chunk at a time.

    All chunks have the same shape, so the model compiles once. Only one chunk's coordinates and
    activations are in memory at a time, and the backward pass recomputes them.

    Args:
        model: A function from (Q, N) coordinates to an array of shape (..., Q, C) or (Q,), or to a
            tree of such arrays.
        chunk_size: The maximum number of coordinates in one call.
        like: A backend's name, or an array whose library and device the coordinates get. The
            default is a torch or Flax module's weights, or NumPy for any other model.

    Returns:
        The model's output, with the grid's axes in place of Q.

    Notes:
        A grid has at most 2 ** 30 cells. The model's train or eval mode is left as it is.

        On JAX, each call compiles the loop together with the model, so put `query_grid` inside
        `jax.jit` if you call it often. On torch, compile only the model, because compiling the
        whole call unrolls the loop.

    >>> query_grid(lambda coord: coord[:, 0] + coord[:, 1], (2, 2), chunk_size=3).tolist()
    [[-1.0, 0.0], [0.0, 1.0]]
    """
    axes = checked_axes("query_grid", shape, ranges)
    check_integer("query_grid: chunk_size", chunk_size)
    sides = tuple([size for size, _, _ in axes])
    cells = math.prod(sides)
    if cells > _MAX_CELLS:
        raise ValueError(
            f"query_grid: takes at most {_MAX_CELLS:,} cells, got {cells:,}: query the grid in "
            "parts, each with its own ranges="
        )
    ops, like = arrays_like(_any_weight(model) if like is None else like)
    xp, size = ops.xp, min(int(chunk_size), cells)

    def query_chunk(start: Array) -> Any:
        index = xp.clip(start + ops.arange(size, like), max=cells - 1)
        coord = [
            cell_centres(ops, index // math.prod(sides[i + 1 :]) % sides[i], *axis)
            for i, axis in enumerate(axes)
        ]
        values = model(xp.stack(coord, axis=-1))
        return tree_map(lambda leaf: _checked(leaf, size), values)

    chunks = ops.map_sequentially(query_chunk, ops.arange(-(-cells // size), like) * size)
    return tree_map(lambda leaf: _to_grid(ops, leaf, sides), chunks)


def _any_weight(model: Any) -> Array:
    parts = adapter_for(model).split(model, None)
    return None if parts is None else parts.like


def _checked(values: Array, size: int) -> Array:
    shape = tuple(values.shape)
    if shape != (size,) and shape[-2:-1] != (size,):
        raise ValueError(
            f"query_grid: for {size} coordinates, the model must give (..., {size}, C) or "
            f"({size},), got {shape}"
        )
    return values


def _to_grid(ops: Kernels, chunks: Array, sides: tuple[int, ...]) -> Array:
    """Reshape (chunks, ..., Q, C) or (chunks, Q) to the grid, dropping the last chunk's padding."""
    if chunks.ndim == 2:
        return _to_grid(ops, chunks[..., None], sides)[..., 0]
    count, *batch, size, channels = chunks.shape
    rows = ops.xp.reshape(ops.xp.moveaxis(chunks, 0, -3), (*batch, count * size, channels))
    return ops.xp.reshape(rows[..., : math.prod(sides), :], (*batch, *sides, channels))
