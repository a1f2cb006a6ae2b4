"""The primitives that the array API lacks, or that a backend can do faster.

Each has a default in the array API, so an array library needs no adapter.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from xutils._util import tree_map
from xutils.backend.arrays import Array, Arrays, with_ndim
from xutils.backend.compiler import Compiler, Function

Parts: TypeAlias = tuple[Array, ...]


class Kernels(Arrays):
    """What a formula calls `ops`: one library's conversions, its primitives and its `compiler`."""

    compiler = Compiler()

    def fuse(self, function: Function) -> Function:
        """A short `function(ops, *arrays)` as one operation, where that is as good as free."""
        return function

    def quick_or_careful(
        self, quick: Callable[[], Parts], careful: Callable[[], Array], like: Array
    ) -> Array:
        """What `careful()` gives. `quick()` gives values, and flags for where they are the same.

        It is tried only where looking at those flags waits for no accelerator.
        """
        if self.on_host(like) and not self.is_traced(like):
            values, are_right = quick()
            if not self.is_traced(are_right) and self.xp.all(are_right):
                return values
        return careful()

    # Reductions over the first axis

    def count_true(self, flags: Array) -> Array:
        return self.xp.count_nonzero(flags, axis=0)

    def fold(self, combine: Callable[[Parts, Parts], Parts], parts: Parts) -> Parts:
        """Reduce arrays of one shape together, in any order. Zeros must be neutral to `combine`."""
        return tuple(self.xp.sum(part, axis=0) for part in self._halve(combine, parts, down_to=1))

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

    # Segments: `index` has one entry in [0, size) for each row of `values`

    def segment_sum(self, values: Array, index: Array, size: int) -> Array:
        rows = self._by_segment(values, index, size, filler=0)
        return self.xp.sum(rows, axis=0, dtype=values.dtype)

    def segment_max(self, values: Array, index: Array, size: int) -> Array:
        """The largest float in each segment: -inf for none, NaN if there is a NaN."""
        return self.xp.max(self._by_segment(values, index, size, filler=-np.inf), axis=0)

    def segment_count(self, index: Array, size: int) -> Array:
        """The number of rows in each segment, as integers or float64."""
        return self.segment_sum(self.xp.ones_like(index), index, size)

    def _by_segment(self, values: Array, index: Array, size: int, filler: float) -> Array:
        member = index[:, None] == self.arange(size, index)[None, :]
        member = self.xp.reshape(member, (*member.shape, *[1] * (values.ndim - 1)))
        return self.xp.where(member, values[:, None, ...], filler)

    # Selection and order

    def surely_below(self, integers: Array, stop: int) -> bool:
        """True if all lie in [0, stop) and that can be seen without waiting for a device."""
        return False

    def pick(self, values: Array, index: Array) -> Array:
        """From each row along the last axis, the entry at `index`, which is in range."""
        return self.xp.take_along_axis(values, index[..., None], axis=-1)[..., 0]

    def put_rows(self, buffer: Array, index: Array, rows: Array) -> Array:
        """A copy of `buffer` with `rows` at `index`. A row at `len(buffer)` is dropped."""
        xp, size = self.xp, buffer.shape[0]
        source = self.segment_sum(self.arange(rows.shape[0], rows) + 1, index, size + 1)[:size]
        source = xp.where(source > 0, source + (size - 1), self.arange(size, rows))
        return xp.take(xp.concat([buffer, rows]), source, axis=0)

    def join_rows(self, chunks: list[Array]) -> Array:
        """Concatenate tables that will be read a column at a time."""
        return self.xp.concat(chunks)

    def keep_only(self, keep: Array, *tables: Array) -> Parts:
        """Tables of floats with zeros where not `keep`. A backend may drop those from the rows."""
        return tuple(self.xp.where(keep, table, 0.0) for table in tables)

    def search_rows(self, ascending: Array, levels: Array, side: str) -> Array:
        """`searchsorted` for each row of two tables."""
        return self.map_rows(lambda *row: self.xp.searchsorted(*row, side=side), ascending, levels)

    def label_rank(self, scores: Array, index: Array) -> Array:
        """How many scores along the last axis rank ahead of the one at `index`.

        On a tie the lower index is ahead. A NaN is ahead of everything, and behind it too.
        """
        xp, classes = self.xp, scores.shape[-1]
        behind = self._behind(scores, self.pick(scores, index)[..., None], index)
        # Compilers vectorise float32 best, and it counts exactly this far.
        counter = xp.float32 if classes <= 2**24 else index.dtype
        return classes - xp.astype(xp.sum(xp.astype(behind, counter), axis=-1), index.dtype)

    def _behind(self, scores: Array, own: Array, index: Array) -> Array:
        """Flags for `own`, the score at `index`, and for those that rank behind it."""
        earlier = self._places_before(index, scores.shape[-1])
        return self.xp.where(earlier, scores < own, scores <= own)

    def _places_before(self, index: Array, size: int) -> Array:
        places = self.xp.arange(size, dtype=self.xp.int32, device=self.device(index))
        return with_ndim(places, index.ndim + 1) < self.xp.astype(index, self.xp.int32)[..., None]

    def weight_above(self, scores: Array, weights: Array, levels: Array) -> tuple[Array, Array]:
        """For each level, the weight of its row's scores above it, and of those at or above it.

        A NaN score may count anywhere.
        """
        xp = self.xp
        scores = xp.where(xp.isnan(scores), np.inf, scores)
        order = xp.argsort(scores, axis=-1, stable=False)
        ascending = xp.take_along_axis(scores, order, axis=-1)
        descending_weights = xp.flip(xp.take_along_axis(weights, order, axis=-1), axis=-1)
        from_top = xp.cumulative_sum(descending_weights, axis=-1, include_initial=True)
        above, reaching = (
            xp.take_along_axis(from_top, count, axis=-1)
            for count in self._counts_above(ascending, levels)
        )
        return above, reaching

    def _counts_above(self, ascending: Array, levels: Array) -> list[Array]:
        sides = ("right", "left")
        return [ascending.shape[-1] - self.search_rows(ascending, levels, side) for side in sides]

    # Signals and images

    def squared_distance(self, first: Array, second: Array = None) -> Array:
        """The sum of `(first - second) ** 2` over the last axis. No `second` stands for zeros."""
        difference = first if second is None else first - second
        return self.xp.sum(difference * difference, axis=-1)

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

    def map_blocks(self, function: Callable[..., Any], arrays: Parts, *options: Hashable) -> Any:
        """`function(self, *arrays, *options)`, for a function that treats each row by itself.

        A backend may feed it a few rows at a time, to keep its temporaries in the CPU's cache.
        """
        return function(self, *arrays, *options)

    def _in_blocks(
        self, rows: int, function: Callable[..., Any], arrays: Parts, *options: Hashable
    ) -> Any:
        """`map_blocks` as a loop over blocks of that many rows."""
        if arrays[0].shape[0] <= rows:
            return function(self, *arrays, *options)

        def of_block(start: int) -> Any:
            return function(self, *[array[start : start + rows] for array in arrays], *options)

        results = self._map(of_block, range(0, arrays[0].shape[0], rows))
        return tree_map(lambda *blocks: self.xp.concat(blocks), *results)

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [function(item) for item in items]


def shifted_sum(planes: Array, taps: Sequence[float], axis: int) -> Array:
    """Correlate one axis, counted from the end, with `taps`."""
    size, later = planes.shape[axis] - len(taps) + 1, [slice(None)] * (-1 - axis)
    return sum(tap * planes[(..., slice(i, i + size), *later)] for i, tap in enumerate(taps))


def rows_in_cache(array: Array, values: int = 2**18) -> int:
    """How many rows of `array` make a block whose temporaries stay in a CPU's cache."""
    return max(1, values // max(1, math.prod(array.shape[1:])))
