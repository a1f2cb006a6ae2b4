"""Faster forms of the primitives for tensors on a CPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from xutils._util import tree_leaves, tree_map
from xutils.backend import Array, Parts
from xutils_numpy.kernels import KERNELS as NUMPY

SCORES_AT_ONCE, SQUARES_AT_ONCE, HUGE = 2**20, 2**21, 2**25
FEW_SQUARES = 2**17  # storing this many is quicker than the extra calls of `energy`
_FEW_BOUNDED = 2**14  # beyond this many, aminmax is slower than amin and amax
FEW_CLASSES, _MANY_ROWS = 32, 2**10
SHORT_ROW, _PIECE, _SLICES = 4096, 256, 8
_LOG2_E = 1 / math.log(2)  # for exp2, which is up to four times as quick as exp


def all_below(integers: Array, stop: int) -> bool:
    if not integers.numel() or integers.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return False  # aminmax rejects empty and wide unsigned tensors
    low, high = integers.aminmax()
    return bool(low.item() >= 0 and high.item() < stop)


def all_within(floats: Array, low: float, high: float) -> bool:
    """Check the bounds with whole-tensor reductions, which are much faster than row by row."""
    if not floats.numel():
        return True
    if high < math.inf and floats.numel() <= _FEW_BOUNDED:
        least, most = floats.aminmax()
        return bool(least.item() >= low and most.item() <= high)
    return bool(floats.amin().item() >= low and (high == math.inf or floats.amax().item() <= high))


def has_many_short_rows(rows: Array) -> bool:
    """Whether the speedup from `by_column` outweighs the cost of its copy."""
    return bool(math.prod(rows.shape[:-1]) >= _MANY_ROWS and rows.shape[-1] < FEW_CLASSES)


def by_column(rows: Array, dtype: torch.dtype) -> Array:
    """Copy so that the last axis is outermost in memory, which lets torch vectorise reductions."""
    columns = rows.new_empty((rows.shape[-1], *rows.shape[:-1]), dtype=dtype)
    return columns.movedim(0, -1).copy_(rows)  # four times as fast as `contiguous`


def top(scores: Array) -> tuple[Array, Array]:
    """Use NumPy's argmax, which is vectorised, unlike torch's."""
    index, highest = NUMPY.top(scores.numpy(force=True))
    return torch.from_numpy(np.asarray(index)), torch.from_numpy(np.asarray(highest))


def label_rank(scores: Array, index: Array) -> Array:
    # Summing bools is slow; comparing into a float buffer and summing that is not.
    column = index.unsqueeze(-1)
    own, flags = scores.gather(-1, column), torch.empty_like(scores)
    own.nan_to_num_(nan=math.nan, posinf=math.inf, neginf=math.nan)
    behind = torch.le(scores, own, out=flags).sum(-1)
    equal = torch.eq(scores, own, out=flags).sum(-1)
    if equal.numel() and equal.max().item() > 1:
        behind -= flags.mul_(torch.arange(scores.shape[-1]) < column).sum(-1)
    return torch.rsub(behind.long(), scores.shape[-1])


def count_at_or_above(scores: Array, flags: Array) -> Array:
    """Compare one column at a time, since comparing all pairs at once would overflow the cache."""
    scores, weights = by_column(scores, scores.dtype), by_column(flags, scores.dtype)
    counts, reaches = torch.zeros_like(scores), torch.empty_like(scores)
    for score, weight in zip(scores.unbind(-1), weights.unbind(-1), strict=True):
        counts.addcmul_(torch.ge(score.unsqueeze(-1), scores, out=reaches), weight.unsqueeze(-1))
    return counts


def count_reaching_in_order(scores: Array, flags: Array) -> Array:
    """Count with one NumPy sort and no search. Tied scores share the count of the first of them."""
    order = torch.from_numpy(np.argsort(scores.numpy(force=True)))
    ascending, weights = scores.gather(-1, order), flags.gather(-1, order).to(scores.dtype)
    below = weights.cumsum(-1).sub_(weights)
    below[..., 1:] *= ascending[..., 1:] != ascending[..., :-1]
    counts = weights.sum(-1, keepdim=True) - below.cummax(-1).values
    return weights.scatter_(-1, order, counts)


def exp_(gaps: Array) -> Array:
    """In-place exp of logit differences. Scaling them rounds no more than subtracting did."""
    return gaps.mul_(_LOG2_E).exp2_()


def log_probability(logits: Array, index: Array) -> Parts:
    """The log-softmax at `index`, and flags that are true where the sum did not overflow.

    Subtracting the label's logit, rather than the largest logit, saves one pass.
    """
    odds = exp_(logits - logits.gather(-1, index.unsqueeze(-1))).sum(-1)
    return odds.log().neg_(), odds < math.inf


def stored(fresh: Array) -> Array:
    """Make the compiler store `fresh` rather than recompute it. `fresh` must not be a view."""
    return fresh.as_strided(fresh.shape, fresh.stride())


def energy(rows: Array) -> Array:
    """The sum of squares of each row, computed from the norms of short pieces.

    A norm stores no squares, but it adds them sequentially, which loses precision in a long row.
    """
    whole = rows.shape[-1] // _PIECE * _PIECE
    pieces = torch.linalg.vector_norm(rows[..., :whole].unflatten(-1, (-1, _PIECE)), dim=-1)
    return torch.cat([pieces, rows[..., whole:]], -1).square_().sum(-1)


def sum_in_short_rows(values: Array) -> Array:
    """Sum in two short stages, which is twice as fast as the compiler's cascade sum."""
    whole = values.shape[-1] // SHORT_ROW * SHORT_ROW
    by_row = values[..., :whole].unflatten(-1, (-1, SHORT_ROW)).sum(-1)
    return by_row.sum(-1) + values[..., whole:].sum(-1)


def peaks_across_slices(rows: Array) -> Array:
    """Compare slices elementwise. In a compiled reduction, each comparison waits for the last."""
    width = rows.shape[-1] // _SLICES + 1
    peaks = rows[..., -width:].abs()  # this may overlap the slice before it
    for i in range(_SLICES - 1):
        peaks = torch.maximum(peaks, rows[..., i * width : (i + 1) * width].abs())
    return peaks


@torch.library.custom_op("xutils::count", mutates_args=())
def count_opaquely(index: torch.Tensor, size: int) -> torch.Tensor:
    """Call bincount as an opaque operator. The compiler would count with slow atomic additions."""
    return torch.bincount(index, minlength=size)


@count_opaquely.register_fake
def _(index: torch.Tensor, size: int) -> torch.Tensor:
    return index.new_empty(size, dtype=torch.int64)


def in_eighths(function: Callable[..., Any], arrays: Parts) -> Any:
    """Run on eight blocks in turn, to bound memory. More would bloat the unrolled loop."""
    results: list[Any] = []
    for blocks in zip(*[array.chunk(8) for array in arrays], strict=True):
        before = tree_leaves(results[-1:])
        results.append(function(*[_copy_after(block, before) for block in blocks]))
    return tree_map(lambda *parts: torch.cat(parts), *results)


@torch.library.custom_op("xutils::copy_after", mutates_args=())
def _copy_after(block: torch.Tensor, before: list[torch.Tensor]) -> torch.Tensor:
    """Make a block depend on the previous result, so that the compiler cannot fuse the blocks."""
    return block.clone()


@_copy_after.register_fake
def _(block: torch.Tensor, before: list[torch.Tensor]) -> torch.Tensor:
    return torch.empty_like(block)
