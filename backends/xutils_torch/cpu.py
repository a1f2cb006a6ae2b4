"""Faster forms of the primitives for tensors on a CPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from xutils._util import tree_leaves, tree_map
from xutils.backend import Array, Parts
from xutils_numpy import KERNELS as NUMPY

SCORES_AT_ONCE, SQUARES_AT_ONCE, HUGE = 2**20, 2**21, 2**25
FEW_CLASSES, _MANY_ROWS = 32, 2**10
SHORT_ROW, _PIECE = 4096, 256
_BITS_IN_A_NAT = 1 / math.log(2)  # for exp2, which is up to four times as quick as exp


def all_below(integers: Array, stop: int) -> bool:
    if not integers.numel() or integers.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return False  # aminmax takes neither
    low, high = integers.aminmax()
    return bool(low.item() >= 0 and high.item() < stop)


def all_within(floats: Array, low: float, high: float) -> bool:
    """A reduction of each short row is slow, and one of all is not."""
    if not floats.numel():
        return True
    return bool(floats.amin().item() >= low and (high == math.inf or floats.amax().item() <= high))


def has_many_short_rows(rows: Array) -> bool:
    """Whether working `by_column` repays the copy."""
    return bool(math.prod(rows.shape[:-1]) >= _MANY_ROWS and rows.shape[-1] < FEW_CLASSES)


def by_column(rows: Array, dtype: torch.dtype) -> Array:
    """Along a short last axis, torch vectorises a reduction only if that is outermost in memory."""
    columns = rows.new_empty((rows.shape[-1], *rows.shape[:-1]), dtype=dtype)
    return columns.movedim(0, -1).copy_(rows)  # a quarter of the time of `contiguous`


def top(scores: Array) -> tuple[Array, Array]:
    """By NumPy, whose argmax is vectorised where torch's is not."""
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


def count_reaching(scores: Array, flags: Array) -> Array:
    """A column at a time, where all pairs at once would leave the cache."""
    scores, weights = by_column(scores, scores.dtype), by_column(flags, scores.dtype)
    counts, reaches = torch.zeros_like(scores), torch.empty_like(scores)
    for score, weight in zip(scores.unbind(-1), weights.unbind(-1), strict=True):
        counts.addcmul_(torch.ge(score.unsqueeze(-1), scores, out=reaches), weight.unsqueeze(-1))
    return counts


def count_reaching_in_order(scores: Array, flags: Array) -> Array:
    """By one sort, NumPy's vectorised one, and no search: a tie has the count of its first."""
    order = torch.from_numpy(np.argsort(scores.numpy(force=True)))
    ascending, weights = scores.gather(-1, order), flags.gather(-1, order).to(scores.dtype)
    below = weights.cumsum(-1).sub_(weights)
    below[..., 1:] *= ascending[..., 1:] != ascending[..., :-1]
    counts = weights.sum(-1, keepdim=True) - below.cummax(-1).values
    return weights.scatter_(-1, order, counts)


def exp_(gaps: Array) -> Array:
    """In place, of differences: scaling them rounds no more than subtracting did."""
    return gaps.mul_(_BITS_IN_A_NAT).exp2_()


def log_chance(logits: Array, index: Array) -> Parts:
    """The log-softmax at `index`, and where that is right: the odds must not overflow.

    Odds against the label need no pass for the largest logit.
    """
    odds = exp_(logits - logits.gather(-1, index.unsqueeze(-1))).sum(-1)
    return odds.log().neg_(), odds < math.inf


def stored(fresh: Array) -> Array:
    """Keeps a new tensor, never a view, in memory. The compiler would rebuild it for each use."""
    return fresh.as_strided(fresh.shape, fresh.stride())


def energy(rows: Array) -> Array:
    """A norm writes no squares out, but adds them in one chain: so it is taken of short pieces."""
    whole = rows.shape[-1] // _PIECE * _PIECE
    pieces = torch.linalg.vector_norm(rows[..., :whole].unflatten(-1, (-1, _PIECE)), dim=-1)
    return torch.cat([pieces, rows[..., whole:]], -1).square_().sum(-1)


def sum_in_short_rows(values: Array) -> Array:
    """The compiler sums a long row in a cascade, at half the speed of two short sums."""
    whole = values.shape[-1] // SHORT_ROW * SHORT_ROW
    by_row = values[..., :whole].unflatten(-1, (-1, SHORT_ROW)).sum(-1)
    return by_row.sum(-1) + values[..., whole:].sum(-1)


@torch.library.custom_op("xutils::count", mutates_args=())
def count_opaquely(index: torch.Tensor, size: int) -> torch.Tensor:
    """bincount, hidden from the compiler, which would count with slow atomic additions."""
    return torch.bincount(index, minlength=size)


@count_opaquely.register_fake
def _(index: torch.Tensor, size: int) -> torch.Tensor:
    return index.new_empty(size, dtype=torch.int64)


def in_eighths(function: Callable[..., Any], arrays: Parts) -> Any:
    """Bounds a compiled function's memory. The compiler unrolls the loop, so blocks are few."""
    results: list[Any] = []
    for blocks in zip(*[array.chunk(8) for array in arrays], strict=True):
        before = tree_leaves(results[-1:])
        results.append(function(*[_copy_after(block, before) for block in blocks]))
    return tree_map(lambda *parts: torch.cat(parts), *results)


@torch.library.custom_op("xutils::copy_after", mutates_args=())
def _copy_after(block: torch.Tensor, before: list[torch.Tensor]) -> torch.Tensor:
    """Makes a block wait for the one before, or the compiler would fuse them all again."""
    return block.clone()


@_copy_after.register_fake
def _(block: torch.Tensor, before: list[torch.Tensor]) -> torch.Tensor:
    return torch.empty_like(block)
