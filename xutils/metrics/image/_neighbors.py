"""Precision, recall, density and coverage, from the balls around two sets of features."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from xutils.backend import Array, Kernels

SCORES = ("precision", "recall", "density", "coverage")
_BLOCK, _TRACED_BLOCK = 1024, 4096  # a trace unrolls the loops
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
    """A set of features, of which only a block at a time is widened and centred."""

    def __init__(self, ops: Kernels, weights: Array, features: Array, center: Array) -> None:
        self._ops, self._features, self._center = ops, features, center
        self._is_kept, self.count = weights != 0, ops.xp.sum(weights)
        size, rows = _TRACED_BLOCK if ops.is_traced(weights) else _BLOCK, weights.shape[0]
        self.spans = [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
        lengths = [ops.squared_distance(self._rows(span)) for span in self.spans]
        squares = ops.xp.concat(lengths)
        self.is_finite = ops.xp.all(ops.xp.isfinite(squares))
        self._squares = ops.xp.where(self._is_kept, squares, math.inf)

    def block(self, span: slice) -> _Block:
        return _Block(self._rows(span), self._squares[span])

    def _rows(self, span: slice) -> Array:
        ops, is_kept = self._ops, self._is_kept[span]
        rows = ops.xp.astype(self._features[span, :], self._center.dtype, copy=True)
        rows -= self._center
        return ops.with_fast_path(
            lambda: (rows, is_kept), lambda: ops.xp.where(is_kept[:, None], rows, 0.0), rows
        )

    def limits(self, k: int) -> Array:
        """For each sample, the squared distance below which a point is inside its ball."""
        ops, xp, nearest = self._ops, self._ops.xp, list[Array]()

        def closest(*tables: Array) -> Array:  # k + 1, since a sample is its own nearest neighbour
            ascending = xp.sort(xp.concat(tables, axis=1), axis=1, stable=False)
            return ops.copy(ascending[:, : min(k + 1, ascending.shape[1])])

        for index, span in enumerate(self.spans):
            block = self.block(span)
            own = closest(_squared_distances(ops, block, block))
            for earlier in range(index):  # each pair of blocks serves both
                table = _squared_distances(ops, block, self.block(self.spans[earlier]))
                own = closest(own, table)
                nearest[earlier] = closest(nearest[earlier], xp.matrix_transpose(table))
            nearest.append(own)
        radii = xp.concat([own[:, k] for own in nearest])
        # A point on a ball's surface, such as a copy of the k-th neighbour, is outside the ball.
        # The margin keeps rounding from moving it inside.
        rounding = 8 * math.sqrt(self._features.shape[1]) * float(xp.finfo(radii.dtype).eps)
        return xp.where(self._is_kept, radii - rounding * (self._squares + radii), -math.inf)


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
    return xp.take(ascending, (xp.count_nonzero(is_kept) // 2)[None], axis=0)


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
        return xp.astype(xp.count_nonzero(flags), center.dtype)

    balls_around: Array = 0  # for each generated sample, how many real balls hold it
    recalled = covered = 0
    for rows in real.spans:
        block, balls, is_recalled, is_covered = real.block(rows), [], [], []
        for columns in fake.spans:
            table = _squared_distances(ops, block, fake.block(columns))
            is_inside = table < real_limits[rows][:, None]
            balls.append(xp.count_nonzero(is_inside, axis=0))
            is_covered.append(xp.any(is_inside, axis=1))
            is_recalled.append(xp.any(table < fake_limits[columns][None, :], axis=1))
        balls_around = balls_around + xp.astype(xp.concat(balls), center.dtype)
        recalled = recalled + count(xp.any(xp.stack(is_recalled), axis=0))
        covered = covered + count(xp.any(xp.stack(is_covered), axis=0))
    precision, density = count(balls_around) / fake.count, xp.sum(balls_around) / (k * fake.count)
    scores = xp.stack([precision, recalled / real.count, density, covered / real.count])
    is_defined = fake.is_finite & real.is_finite & (fake.count > k) & (real.count > k)
    return xp.where(is_defined, scores, xp.nan)
