"""The primitives that the array API lacks, or that a backend can do faster.

Each primitive has a default written in the array API, so an array library needs no adapter.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from xutils._util import require, tree_map
from xutils.backend.arrays import Array, with_ndim
from xutils.backend.compiler import Compiler, EagerCompiler, Function
from xutils.backend.networks import Networks

Parts: TypeAlias = tuple[Array, ...]
_FEW_SCORES = 32  # up to this many scores, comparing all pairs is faster than sorting


class Kernels(Networks):
    """The `ops` of a formula: one library's conversions, primitives and `compiler`."""

    compiler: Compiler = EagerCompiler()

    def fuse(self, function: Function, options: int = 0) -> Function:
        """Fuse a short `function(ops, *options, *arrays)` into one operation, if that is cheap."""
        return function

    def materialize(self, array: Array) -> Array:
        """Return `array`, and make every later use see the values rounded to their dtype.

        A compiler may otherwise recompute the values for each use, and keep extra precision in some
        uses. The gradient passes through unchanged.
        """
        return array

    def broadcast_materialized(self, *arrays: Array) -> Sequence[Array]:
        """Broadcast results of `materialize`, so that materializing the views copies nothing."""
        return tuple(self.xp.broadcast_arrays(*arrays))

    def depending_on(self, value: Array, sources: Any, refusal: str | None = None) -> Array:
        """Mark `value` as a function of the tree `sources` that passes them no gradient.

        If `refusal` is given, asking for that gradient raises an error with `refusal` as its
        message. Forward mode gives NaN instead.
        """
        return value

    def with_fast_path(
        self, fast: Callable[[], Parts], exact: Callable[[], Array], like: Array
    ) -> Array:
        """Return the result of `exact()`, or the result of `fast()` if that is valid.

        `fast()` returns values and validity flags. Its values are used if all flags are true. It is
        tried only if reading the flags does not wait for an accelerator.
        """
        if self.on_host(like) and not self.is_traced(like):
            values, is_valid = fast()
            if not self.is_traced(is_valid) and self.xp.all(is_valid):
                return values
        return exact()

    # Reductions over the first `ndim` axes. Flattening them first would make a TPU copy the values.

    def count_true(self, flags: Array, ndim: int = 1) -> Array:
        """Count the true flags. The counts are integers or float64."""
        return self.xp.count_nonzero(flags, axis=tuple(range(ndim)))

    def max_or_nan(self, values: Array, axis: Any, keepdims: bool = False) -> Array:
        """Like `xp.max` for floats, but guaranteed to propagate NaN."""
        return self.xp.max(values, axis=axis, keepdims=keepdims)

    def sum_and_count(self, values: Array, ndim: int) -> Array:
        """The sum and the count of floats, in float64, stacked along a new last axis."""
        xp = self.xp
        total = xp.sum(values, axis=tuple(range(ndim)), dtype=xp.float64)
        return xp.stack([total, xp.full_like(total, math.prod(values.shape[:ndim]))], axis=-1)

    def fold(self, combine: Callable[[Parts, Parts], Parts], parts: Parts, ndim: int = 1) -> Parts:
        """Reduce arrays of one shape together, in any order. Zeros must be neutral to `combine`."""
        rows = tuple(self.flatten_leading(part, ndim) for part in parts)
        return tuple(self.xp.sum(part, axis=0) for part in self._halve(combine, rows, down_to=1))

    def _halve(self, combine: Callable[[Parts, Parts], Parts], parts: Parts, down_to: int) -> Parts:
        xp = self.xp
        while parts[0].shape[0] > down_to:
            if parts[0].shape[0] % 2:
                parts = tuple(xp.concat([part, xp.zeros_like(part[:1, ...])]) for part in parts)
            half = parts[0].shape[0] // 2
            parts = combine(
                tuple(part[:half, ...] for part in parts), tuple(part[half:, ...] for part in parts)
            )
        return parts

    def flatten_leading(self, array: Array, ndim: int) -> Array:
        """Flatten the first `ndim` axes of `array` into one."""
        if ndim == 1:
            return array
        return self.xp.reshape(array, (math.prod(array.shape[:ndim]), *array.shape[ndim:]))

    def add_each(self, firsts: list[Array], seconds: list[Array]) -> Sequence[Array]:
        return [first + second for first, second in zip(firsts, seconds, strict=True)]

    def or_not(self, first: Array, second: Array) -> Array:
        """`first | ~second` of bools, ideally in one pass."""
        return first | ~second

    def minus_product(self, values: Array, first: Array, second: Array) -> Array:
        """`values - first * second`, ideally in one pass."""
        return values - first * second

    def weighted_sums(self, weights: Array, rows: Array) -> Array:
        """The product of two matrices, at the full precision of their dtype."""
        return weights @ rows

    def solve(self, matrices: Array, vectors: Array) -> Array:
        """Solve `matrices @ x = vectors` for positive definite matrices. This never raises."""
        return self.xp.linalg.solve(matrices, vectors[..., None])[..., 0]

    def in_float64(
        self, function: Callable[..., Array], arrays: Parts, *options: Hashable
    ) -> Array:
        """Call `function(self, *arrays, *options)` in float64 if possible, with no gradient.

        `function` must accept any leading axes. The result is cast back to the dtype of `arrays`.
        """
        xp, dtype = self.xp, self.widest_float(arrays[0])
        wide = [xp.astype(self.detach(array), dtype, copy=False) for array in arrays]
        return xp.astype(function(self, *wide, *options), arrays[0].dtype, copy=False)

    def repeat(self, step: Callable[..., Parts], times: int, arrays: Parts) -> Parts:
        """Run `arrays = step(self, *arrays)` `times` times, ideally compiling `step` only once."""
        for _ in range(times):
            arrays = step(self, *arrays)
        return arrays

    def bitcast_to_int32(self, floats: Array) -> Array:
        """Reinterpret the bits of float32 values as int32."""
        return self.asarray(self.to_numpy(floats).view(np.int32), floats)

    def norm(self, arrays: Sequence[Array]) -> Array:
        """The L2 norm over all entries, in at least float32. No array may be empty."""
        return self.fuse(_scaled_norm)(self, *arrays)

    # Segments: `index` has one entry in [0, size) for each row of `values`

    def segment_sum(self, values: Array, index: Array, size: int) -> Array:
        rows = self._by_segment(values, index, size, filler=0)
        return self.xp.sum(rows, axis=0, dtype=values.dtype)

    def centroids(self, weights: Array, totals: Array, rows: Array, index: Array) -> Parts:
        """Each segment's weighted mean row, and each row's squared distance from that centroid.

        `totals` holds the total weight of each segment, or 1 for an empty segment. The results have
        the dtype of `weights`.
        """
        rows = self.xp.astype(rows, weights.dtype)
        sums = self.segment_sum(rows * weights[:, None], index, totals.shape[0])
        centroids = sums / totals[:, None]
        return centroids, self.squared_distance(rows, self.xp.take(centroids, index, axis=0))

    def segment_max(self, values: Array, index: Array, size: int) -> Array:
        """The largest float in each segment: -inf if it is empty, NaN if it contains a NaN."""
        return self.xp.max(self._by_segment(values, index, size, filler=-np.inf), axis=0)

    def segment_count(self, index: Array, size: int) -> Array:
        """The number of rows in each segment, as integers or float64."""
        return self.segment_sum(self.xp.ones_like(index), index, size)

    def _by_segment(self, values: Array, index: Array, size: int, filler: float) -> Array:
        member = index[:, None] == self.arange(size, index)[None, :]
        member = self.xp.reshape(member, (*member.shape, *[1] * (values.ndim - 1)))
        return self.xp.where(member, values[:, None, ...], filler)

    # Selection and order

    def known_below(self, integers: Array, stop: int) -> bool:
        """True if all values lie in [0, stop) and checking that does not wait for a device."""
        return False

    def known_within(self, floats: Array, low: float, high: float) -> bool:
        """True if all values lie in [low, high] and checking that does not wait for a device."""
        return False

    def any_outside(self, rows: Array, low: float, high: float) -> Array:
        """For each row along the last axis, whether any float is below `low` or above `high`."""
        return self.xp.any((rows < low) | (rows > high), axis=-1)

    def take_last_axis(self, values: Array, index: Array) -> Array:
        """Take the entry at `index` from each row along the last axis. `index` must be in range."""
        return self.xp.take_along_axis(values, index[..., None], axis=-1)[..., 0]

    def rows_at(self, values: Array, index: Sequence[Array]) -> Array:
        """Gather rows of floats along the last axis. `index` has a 1-d array for each other axis.

        An entry that is not finite may come back as -1.
        """
        columns = self.arange(values.shape[-1], values)[None, :]
        return values[(*[own[:, None] for own in index], columns)]

    def put_rows(self, buffer: Array, index: Array, rows: Array) -> Array:
        """A copy of `buffer` with `rows` at `index`. A row with index `len(buffer)` is dropped."""
        xp, size = self.xp, buffer.shape[0]
        source = self.segment_sum(self.arange(rows.shape[0], rows) + 1, index, size + 1)[:size]
        source = xp.where(source > 0, source + (size - 1), self.arange(size, rows))
        return xp.take(xp.concat([buffer, rows]), source, axis=0)

    def join_rows(self, chunks: list[Array]) -> Array:
        """Concatenate tables that will be read a column at a time."""
        return self.xp.concat(chunks)

    def by_column(self, rows: Array) -> Array:
        """Like `floating`, with a memory layout for several reductions over the last axis."""
        return self.floating(rows)

    def keep_only(self, keep: Array, *tables: Array) -> Parts:
        """Zero the floats where `keep` is false. A backend may drop them from the rows instead."""
        return tuple(self.xp.where(keep, table, 0.0) for table in tables)

    def search_rows(self, ascending: Array, levels: Array, side: str) -> Array:
        """`searchsorted` for each row of two tables."""
        return self.map_rows(lambda *row: self.xp.searchsorted(*row, side=side), ascending, levels)

    def weight_above(self, scores: Array, weights: Array, levels: Array) -> tuple[Array, Array]:
        """For each level, the total weight of the row's scores that are `> level` and `>= level`.

        A NaN score may be counted on either side of a level.
        """
        xp, (order, *counts) = self.xp, self._ranked(scores, levels)
        descending = xp.take_along_axis(weights, order, axis=-1)
        from_top = xp.cumulative_sum(descending, axis=-1, include_initial=True)
        above, reaching = (xp.take_along_axis(from_top, count, axis=-1) for count in counts)
        return above, reaching

    def count_at_or_above(self, scores: Array, flags: Array) -> Array:
        """For each score, count (in floats) the flagged scores of its row that are `>=` it."""
        xp, weights = self.xp, self.xp.astype(flags, scores.dtype)
        if scores.shape[-1] <= _FEW_SCORES or 0 in scores.shape:
            reaches = xp.astype(scores[..., None, :] >= scores[..., :, None], scores.dtype)
            return xp.sum(reaches * weights[..., None, :], axis=-1)
        rows, weights = (self.flatten_leading(x, scores.ndim - 1) for x in (scores, weights))
        return xp.reshape(self.weight_above(rows, weights, rows)[1], tuple(scores.shape))

    def best_matching(self, gains: Array) -> Array:
        """The largest sum of entries of `gains` that uses each row and column at most once."""
        return self.asarray(best_matching(self.to_numpy(gains)), gains)

    def order_by(self, *keys: Array) -> Array:
        """The indices of a stable ascending sort by the first key, then the second, and so on."""
        xp, order = self.xp, self.arange(keys[0].shape[0], keys[0])
        for key in reversed(keys):
            order = xp.take(order, xp.argsort(xp.take(key, order), stable=True))
        return order

    def with_sort_cache(self) -> "Kernels":
        """Operations that may cache sorts, for repeated calls of `weight_above` or `order_by`."""
        return self

    def _ranked(self, scores: Array, levels: Array) -> Parts:
        """The scores' descending order, and the counts of scores `> level` and `>= level`."""
        xp = self.xp
        scores = xp.where(xp.isnan(scores), np.inf, scores)
        order = xp.argsort(scores, axis=-1, stable=False)
        ascending = xp.take_along_axis(scores, order, axis=-1)
        return xp.flip(order, axis=-1), *self._counts_above(ascending, levels)

    def _counts_above(self, ascending: Array, levels: Array) -> list[Array]:
        sides = ("right", "left")
        return [ascending.shape[-1] - self.search_rows(ascending, levels, side) for side in sides]

    # Class scores along the last axis, as floats of any width

    def top(self, scores: Array) -> tuple[Array, Array]:
        """The index of the first highest score, and that score. A NaN is the highest."""
        xp, scores = self.xp, self.floating(scores)
        index = xp.astype(xp.argmax(scores, axis=-1), self.index_dtype(scores), copy=False)
        return index, self.take_last_axis(scores, index)

    def label_rank(self, scores: Array, index: Array) -> Array:
        """How many scores rank ahead of the one at `index`.

        On a tie the lower index ranks ahead. A NaN score ranks ahead of the label, and a label
        whose own score is NaN ranks behind everything. A score of -inf at `index` counts as NaN,
        since it rules that class out.
        """
        xp, classes = self.xp, scores.shape[-1]
        own = self.floating(self.take_last_axis(scores, index))[..., None]
        behind = self._behind(self.floating(scores), own, index)
        # Compilers vectorise float32 best, and float32 counts exactly up to 2**24.
        counter = xp.float32 if classes <= 2**24 else index.dtype
        count = xp.where(own[..., 0] == -np.inf, 0, xp.sum(xp.astype(behind, counter), axis=-1))
        return classes - xp.astype(count, index.dtype)

    def _behind(self, scores: Array, own: Array, index: Array) -> Array:
        """Flag the score at `index`, whose value is `own`, and the scores that rank behind it."""
        earlier = self._indices_before(index, scores.shape[-1])
        return self.xp.where(earlier, scores < own, scores <= own)

    def _indices_before(self, index: Array, size: int) -> Array:
        places = self.xp.arange(size, dtype=self.xp.int32, device=self.device(index))
        return with_ndim(places, index.ndim + 1) < self.xp.astype(index, self.xp.int32)[..., None]

    def log_softmax(self, logits: Array, index: Array = None) -> Array:
        """The log-softmax in at least float32, for all classes or only for the class at `index`."""
        floats = self.floating(logits)
        largest = self.detach(self.xp.max(floats, axis=-1, keepdims=True))
        own = (
            floats
            if index is None
            else self.floating(self.take_last_axis(logits, index))[..., None]
        )
        below = own - largest
        # The largest logit is not added back to this term, since that would round it away.
        rest = self.xp.log(self._sum_of_exp(floats, largest, is_scratch=floats is not logits))
        return below - rest if index is None else (below - rest)[..., 0]

    def softmax(self, logits: Array) -> tuple[Array, Array]:
        """The probabilities, and their logarithms."""
        logs = self.log_softmax(logits)
        return self.xp.exp(logs), logs

    def _sum_of_exp(self, floats: Array, offset: Array, is_scratch: bool) -> Array:
        return self.xp.sum(self.xp.exp(floats - offset), axis=-1, keepdims=True)

    # Signals and images

    def squared_distance(self, first: Array, second: Array = None, ndim: int = 1) -> Array:
        """The sum of `(first - second) ** 2` over the last `ndim` axes. No `second` means zeros."""
        difference = first if second is None else first - second
        return self.xp.sum(difference * difference, axis=tuple(range(-ndim, 0)))

    def row_norms(self, rows: Array) -> Array:
        """The L2 norms along the last axis. It may add in sequence, so it is for short rows."""
        return self.xp.sqrt(self.squared_distance(rows))

    def peak(self, rows: Array) -> Array:
        """The largest magnitude along the last axis, which is kept with length 1."""
        return self.xp.max(self.xp.abs(rows), axis=-1, keepdims=True)

    def flatten_trailing(self, array: Array, ndim: int) -> Array:
        """Flatten the last `ndim` axes of `array` into one."""
        return self.xp.reshape(array, (*array.shape[:-ndim], math.prod(array.shape[-ndim:])))

    def energy_and_error(self, signal: Array, estimate: Array) -> tuple[Array, Array]:
        """The squared distances of `signal` from zero and from `estimate`, ideally in one pass."""
        return self.squared_distance(signal), self.squared_distance(signal, estimate)

    def separable_filter(self, planes: Array, taps: Sequence[float]) -> Array:
        """Correlate both of the last two axes with `taps`, unpadded, at full precision."""
        return shifted_sum(shifted_sum(planes, taps, axis=-2), taps, axis=-1)

    # Mapping over the first axis

    def map_rows(self, function: Callable[..., Any], *arrays: Array) -> Any:
        """Stack the trees that `function` gives for each row of `arrays`."""
        results = [
            function(*[array[row, ...] for array in arrays]) for row in range(arrays[0].shape[0])
        ]
        return tree_map(lambda *rows: self.xp.stack(rows), *results)

    def map_sequentially(self, function: Callable[[Array], Any], rows: Array) -> Any:
        """Like `map_rows`, but hold one row's temporaries at a time, also for the gradient."""
        return Kernels.map_rows(self, function, rows)

    def map_blocks(self, function: Callable[..., Any], arrays: Parts, *options: Hashable) -> Any:
        """Call `function(self, *arrays, *options)`, which must treat each row independently.

        A backend may pass a few rows at a time, to keep the temporaries in the CPU's cache. It may
        also cache the compiled function, so `function` must not close over arrays.
        """
        return function(self, *arrays, *options)

    def map_planes(self, function: Callable[..., Any], images: Parts, *options: Hashable) -> Array:
        """`map_blocks` over each channel of each image in `(N, ..., C)`. Gives `N * C` values."""
        planes = tuple([self.flatten_leading(self._channels_first(x), 2) for x in images])
        return self.map_blocks(function, planes, *options)

    def _channels_first(self, images: Array) -> Array:
        return self.xp.moveaxis(images, -1, 1)

    def map_sum_and_gap(self, function: Callable[..., Parts], first: Array, second: Array) -> Parts:
        """The results of `function(self, rows)` for `first + second`, then for `first - second`.

        `function` must treat each row independently, since a backend may pass both in one call.
        """
        return *function(self, first + second), *function(self, first - second)

    def map_scores(self, function: Callable[..., Any], scores: Array, *indices: Array) -> Any:
        """Call `function(scores, *indices)`, which must treat each row of scores independently.

        In eager mode the rows are passed in blocks, so that the temporaries stay small compared
        with a model's logits.
        """
        return self._by_scores(self._scores_at_once(scores), function, scores, *indices)

    def map_score_pairs(
        self, function: Callable[..., Any], first: Array, second: Array, *options: Hashable
    ) -> Any:
        """Call `function(self, first, second, *options)` on blocks of rows, as `map_scores` does.

        The blocks are smaller, since comparing two distributions takes more temporaries. A backend
        may cache the compiled function, so `function` must not close over arrays.
        """
        most = self._scores_at_once(first)
        return self._by_scores(
            most and most // 4, lambda *pair: function(self, *pair, *options), first, second
        )

    def _by_scores(self, most: int | None, function: Callable[..., Any], *arrays: Array) -> Any:
        scores, inner = arrays[0], math.prod(arrays[0].shape[1:])
        if most is None or scores.ndim < 2 or scores.shape[0] * inner <= most:
            return function(*arrays)
        if inner <= most or scores.ndim == 2:
            return self._in_blocks(max(1, most // inner), lambda _, *x: function(*x), arrays)
        # Recurse over one axis, since flattening a slice such as logits[:, :-1] would copy it.
        each = [self._by_scores(most, function, *row) for row in zip(*arrays, strict=True)]
        return tree_map(lambda *rows: self.xp.stack(rows), *each)

    def _scores_at_once(self, scores: Array) -> int | None:
        """How many scores `map_scores` passes in one block, or None for no limit."""
        return None

    def _in_blocks(
        self, rows: int, function: Callable[..., Any], arrays: Parts, *options: Hashable
    ) -> Any:
        """Implement `map_blocks` as a loop over blocks of `rows` rows."""
        if arrays[0].shape[0] <= rows:
            return function(self, *arrays, *options)

        def of_block(start: int) -> Any:
            return function(self, *[array[start : start + rows] for array in arrays], *options)

        results = self._map(of_block, range(0, arrays[0].shape[0], rows))
        return tree_map(lambda *blocks: self.xp.concat(blocks), *results)

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [function(item) for item in items]


class PortableKernels(Kernels):
    """The default primitives, for an array API library that has no backend."""


def _scaled_norm(ops: Kernels, *arrays: Array) -> Array:
    xp = ops.xp
    with ops.ignore_float_errors():
        # Squares can overflow float32, which has the range of bfloat16, so scale to about 1 first.
        largest = xp.max(xp.stack([ops.floating(xp.max(xp.abs(array))) for array in arrays]))
        scale = xp.clip(ops.detach(largest), 1e-30, 1e30)
        squares = [xp.sum(xp.square(ops.floating(xp.abs(array)) / scale)) for array in arrays]
        total = xp.sum(xp.stack(squares))
        is_zero = total == 0  # there the square root's gradient is infinite
        return xp.where(is_zero, 0.0, scale * xp.sqrt(xp.where(is_zero, 1.0, total)))


def best_matching(gains: Array) -> Array:
    """Solve the assignment problem with SciPy, on the host: its loops depend on the values."""
    gains = np.asarray(gains)
    solve = require("scipy.optimize", "clustering").linear_sum_assignment
    return np.asarray(gains[solve(np.nan_to_num(gains, posinf=0), maximize=True)].sum())


def band_of(taps: Sequence[float], outputs: int) -> list[list[float]]:
    """The banded matrix that maps a signal to the first `outputs` outputs of the filter."""
    return [[*[0] * row, *taps, *[0] * (outputs - 1 - row)] for row in range(outputs)]


def shifted_sum(planes: Array, taps: Sequence[float], axis: int) -> Array:
    """Correlate one axis, counted from the end, with `taps`."""
    size, later = planes.shape[axis] - len(taps) + 1, [slice(None)] * (-1 - axis)
    return sum(tap * planes[(..., slice(i, i + size), *later)] for i, tap in enumerate(taps))


def rows_in_cache(array: Array, values: int = 2**18) -> int:
    """How many rows of `array` make a block whose temporaries stay in a CPU's cache."""
    return max(1, values // max(1, math.prod(array.shape[1:])))
