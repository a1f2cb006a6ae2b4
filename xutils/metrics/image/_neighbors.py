"""Precision, recall, density and coverage, from the balls around two sets of features.

The loops over blocks are those of `ops`. XLA would hold all blocks of an unrolled loop at once.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from xutils.backend import Array, Kernels, Parts

SCORES = ("precision", "recall", "density", "coverage")
_BLOCK = 1024
_FOR_CENTER = 15


def neighbor_scores(
    ops: Kernels, pred: Mapping[str, Array], target: Mapping[str, Array], k: int
) -> dict[str, Array]:
    """The four scores of the contents of two `Samples` fields, whose weights are 0 or 1."""
    xp, dtype = ops.xp, ops.widest_float(pred["weight"])
    fake, real = (xp.astype(side["weight"], dtype) for side in (pred, target))
    arrays = (fake, real, pred["value"], target["value"])
    if min(fake.shape[0], real.shape[0]) <= k:
        scores = xp.full(len(SCORES), xp.nan, dtype=dtype, device=ops.device(fake))
    elif dtype == xp.float64:  # `in_float64` would copy all the features
        scores = _scores(ops, *arrays, k)
    else:
        scores = ops.in_float64(_scores, arrays, k)
    return {name: scores[index] for index, name in enumerate(SCORES)}


class _Block(NamedTuple):
    rows: Array
    squares: Array
    """Each row's squared length. It is infinite for a masked row, which is thus far from all."""


class _Points:
    """A set of features, of which only a block at a time is widened and centred.

    The blocks have one size, so the last ends in masked rows. `blocks` holds their indices.
    """

    def __init__(self, ops: Kernels, weights: Array, features: Array, center: Array) -> None:
        xp, rows = ops.xp, weights.shape[0]
        count = math.ceil(rows / _BLOCK)
        places = ops.arange(count * math.ceil(rows / count), weights)
        within = xp.where(places < rows, places, 0)
        self._ops, self._features, self._center = ops, features, center
        self._places = xp.reshape(within, (count, -1))
        self._is_kept = xp.reshape((xp.take(weights, within) != 0) & (places < rows), (count, -1))
        self.blocks, self.count = ops.arange(count, weights), xp.sum(weights)
        squares = ops.map_sequentially(lambda i: ops.squared_distance(self._rows(i)), self.blocks)
        self.is_finite = xp.all(xp.isfinite(squares))
        self._squares = xp.where(self._is_kept, squares, math.inf)

    def block(self, index: Array) -> _Block:
        return _Block(self._rows(index), _at(self._ops, self._squares, index))

    def _rows(self, index: Array) -> Array:
        ops, xp = self._ops, self._ops.xp
        rows = xp.take(self._features, _at(ops, self._places, index), axis=0)
        rows, is_kept = xp.astype(rows, self._center.dtype), _at(ops, self._is_kept, index)
        rows -= self._center
        return ops.with_fast_path(
            lambda: (rows, is_kept), lambda: xp.where(is_kept[:, None], rows, 0.0), rows
        )

    def limits(self, k: int) -> Array:
        """For each sample, the squared distance below which a point is inside its ball."""
        ops, xp, (count, size) = self._ops, self._ops.xp, self._places.shape

        def closest(known: Array, table: Array) -> Array:
            ascending = xp.sort(xp.concat([known, table], axis=1), axis=1, stable=False)
            return ops.copy(ascending[:, : k + 1])  # a sample is its own nearest neighbour

        def within_block(index: Array) -> Array:
            block = self.block(index)
            none = xp.broadcast_to(xp.full_like(block.squares, math.inf)[:, None], (size, k + 1))
            return closest(none, _squared_distances(ops, block, block))

        def with_pair(_: Kernels, nearest: Array, first: Array, second: Array) -> Parts:
            table = _squared_distances(ops, self.block(first), self.block(second))
            for index, own in ((first, table), (second, xp.matrix_transpose(table))):
                merged = closest(_at(ops, nearest, index), own)
                nearest = xp.where(
                    (self.blocks == index)[:, None, None], merged[None, ...], nearest
                )
            is_last = second + 1 == first
            return nearest, xp.where(is_last, first + 1, first), xp.where(is_last, 0, second + 1)

        nearest, zero = ops.map_sequentially(within_block, self.blocks), self.blocks[0]
        radii = ops.repeat(with_pair, count * (count - 1) // 2, (nearest, zero + 1, zero))[0][
            ..., k
        ]
        # A point on a ball's surface, such as a copy of the k-th neighbour, is outside the ball.
        # The margin keeps rounding from moving it inside.
        rounding = 8 * math.sqrt(self._features.shape[1]) * float(xp.finfo(radii.dtype).eps)
        return xp.where(self._is_kept, radii - rounding * (self._squares + radii), -math.inf)


def _at(ops: Kernels, table: Array, index: Array) -> Array:
    return ops.xp.take(table, index[None], axis=0)[0, ...]


def _squared_distances(ops: Kernels, first: _Block, second: _Block) -> Array:
    table = ops.weighted_sums(first.rows, ops.xp.matrix_transpose(second.rows))
    table *= -2
    table += first.squares[:, None]
    table += second.squares[None, :]
    return table


def _center(ops: Kernels, weights: Array, features: Array) -> Array:
    """The median of a few samples. Distances from products are accurate only near the origin."""
    xp = ops.xp
    chosen = xp.argsort(-weights, stable=True)[: min(_FOR_CENTER, weights.shape[0])]
    rows = xp.astype(xp.take(features, chosen, axis=0), weights.dtype)
    is_kept = xp.take(weights, chosen) != 0
    ascending = xp.sort(xp.where(is_kept[:, None], rows, math.inf), axis=0)
    return xp.take(ascending, xp.count_nonzero(is_kept, axis=0, keepdims=True) // 2, axis=0)


def _scores(
    ops: Kernels, pred_weights: Array, target_weights: Array, pred: Array, target: Array, k: int
) -> Array:
    xp = ops.xp
    if pred_weights.ndim > 1:  # under vmap
        each = map(xp.unstack, (pred_weights, target_weights, pred, target))
        return xp.stack([_scores(ops, a, b, c, d, k) for a, b, c, d in zip(*each, strict=True)])
    center = _center(ops, target_weights, target)
    fake, real = (
        _Points(ops, pred_weights, pred, center),
        _Points(ops, target_weights, target, center),
    )
    fake_limits, real_limits = fake.limits(k), real.limits(k)

    def count(flags: Array) -> Array:
        return xp.astype(xp.count_nonzero(flags, axis=0), center.dtype)

    def of_real_block(row: Array) -> Parts:
        block, limits = real.block(row), _at(ops, real_limits, row)

        def with_fake_block(column: Array) -> Parts:
            table = _squared_distances(ops, block, fake.block(column))
            in_real = table < limits[:, None]
            in_fake = table < _at(ops, fake_limits, column)[None, :]
            return count(in_real), xp.any(in_fake, axis=1), xp.any(in_real, axis=1)

        balls, is_recalled, is_covered = ops.map_sequentially(with_fake_block, fake.blocks)
        return balls, count(xp.any(is_recalled, axis=0)), count(xp.any(is_covered, axis=0))

    by_block = ops.map_sequentially(of_real_block, real.blocks)
    # `balls_around` counts the real balls that hold each generated sample.
    balls_around, recalled, covered = (xp.sum(own, axis=0) for own in by_block)
    balls_around = xp.reshape(balls_around, (-1,))
    precision, density = count(balls_around) / fake.count, xp.sum(balls_around) / (k * fake.count)
    scores = xp.stack([precision, recalled / real.count, density, covered / real.count])
    is_defined = fake.is_finite & real.is_finite & (fake.count > k) & (real.count > k)
    return xp.where(is_defined, scores, xp.nan)
