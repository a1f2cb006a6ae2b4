"""NumPy's primitives. Other backends reuse those that NumPy runs faster on a CPU."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import xxhash

from xutils.backend import Array, Kernels, Parts, rows_in_cache
from xutils_numpy.arrays import NumpyArrays
from xutils_numpy.filtering import by_banded_products
from xutils_numpy.networks import NumpyNetworks
from xutils_numpy.threads import map_in_threads

_SMALL = 2**10


class NumpyKernels(NumpyArrays, NumpyNetworks, Kernels):
    _sort_cache: dict[Hashable, Any] | None = None

    def segment_sum(self, values: Array, index: Array, size: int) -> Array:
        totals = np.zeros((size, *values.shape[1:]), values.dtype)
        np.add.at(totals, index, values)
        return totals

    def centroids(self, weights: Array, totals: Array, rows: Array, index: Array) -> Parts:
        if rows.size < _SMALL * (size := len(totals)):  # too small for a loop over segments
            return super().centroids(weights, totals, rows, index)
        order = np.argsort(index.astype(np.min_scalar_type(size)), kind="stable")  # a radix sort
        segments = np.split(order, np.cumsum(self.segment_count(index, size))[:-1])
        centroids, squares = np.zeros((size, rows.shape[1]), weights.dtype), np.empty_like(weights)
        step = rows_in_cache(rows)
        for centroid, total, places in zip(centroids, totals, segments, strict=True):
            blocks = np.split(places, range(step, len(places), step))
            for block in blocks:
                wide = rows.take(block, axis=0).astype(weights.dtype)
                centroid += weights.take(block) @ wide
            centroid /= total
            for block in reversed(blocks):  # the last block is still in the cache
                if block is not blocks[-1]:
                    wide = rows.take(block, axis=0).astype(weights.dtype)
                wide -= centroid
                squares[block] = np.vecdot(wide, wide)
        return centroids, squares

    def segment_max(self, values: Array, index: Array, size: int) -> Array:
        largest = np.full((size, *values.shape[1:]), -np.inf, values.dtype)
        np.maximum.at(largest, index, values)
        return largest

    def segment_count(self, index: Array, size: int) -> Array:
        return np.bincount(index, minlength=size)

    def put_rows(self, buffer: Array, index: Array, rows: Array) -> Array:
        fits = index < len(buffer)
        buffer = buffer.copy()
        buffer[index[fits]] = rows[fits]
        return buffer

    def join_rows(self, chunks: list[Array]) -> Array:
        # The result is column-major. Copying cache-sized slabs is far faster than a transpose.
        slabs = [chunk[i : i + 512] for chunk in chunks for i in range(0, len(chunk), 512)]
        starts = [0, *itertools.accumulate(map(len, slabs))]
        dtype = np.result_type(*{chunk.dtype for chunk in chunks})
        joined = np.empty((starts[-1], *chunks[0].shape[1:]), dtype, order="F")

        def copy(part: slice) -> None:
            np.concatenate(slabs[part], out=joined[starts[part.start] : starts[part.stop]])

        step = max(1, 2**20 * len(slabs) // max(1, joined.size))  # enough work for a thread
        self._map(copy, [slice(i, min(i + step, len(slabs))) for i in range(0, len(slabs), step)])
        return joined

    def known_below(self, integers: Array, stop: int) -> bool:
        return bool(integers.size and integers.min() >= 0 and integers.max() < stop)

    def known_within(self, floats: Array, low: float, high: float) -> bool:
        return bool(floats.size and floats.min() >= low and floats.max() <= high)

    def keep_only(self, keep: Array, *tables: Array) -> Parts:
        if keep.all():
            return tables
        rows, columns = np.divmod(np.flatnonzero(keep), keep.shape[1])
        places = np.arange(len(rows)) - rows.searchsorted(rows)
        shape = len(keep), places.max(initial=-1) + 1
        shortened = tuple(np.zeros(shape, table.dtype) for table in tables)
        for short, table in zip(shortened, tables, strict=True):
            short[rows, places] = table[rows, columns]
        return shortened

    def search_rows(self, ascending: Array, levels: Array, side: str) -> Array:
        return np.array(
            [row.searchsorted(its, side) for row, its in zip(ascending, levels, strict=True)]
        )

    def take_last_axis(self, values: Array, index: Array) -> Array:
        if values.ndim == 2:  # three times as fast as take_along_axis
            return values[np.arange(len(values)), index]
        return super().take_last_axis(values, index)

    def label_rank(self, scores: Array, index: Array) -> Array:
        scores = self.floating(scores)
        # Comparing with a broadcast column is slow, so a small one is expanded once for both uses.
        own = self.take_last_axis(scores, index)[..., None]
        own = np.where(own == -np.inf, np.nan, own)
        own = own.repeat(scores.shape[-1], -1) if scores.size <= _SMALL else own
        higher = scores > own
        if np.count_nonzero(higher) + np.count_nonzero(scores < own) + index.size < scores.size:
            return super().label_rank(scores, index)  # there is a tie or a NaN
        return np.add.reduce(higher, axis=-1, dtype=index.dtype)

    def weight_above(self, scores: Array, weights: Array, levels: Array) -> tuple[Array, Array]:
        distinct_rows = weights[:1] if weights.strides[0] == 0 else weights
        if not weights.size or (distinct_rows != weights[0, 0]).any():
            return super().weight_above(scores, weights, levels)
        # With equal weights, sorting the values is enough, and far quicker than an argsort.
        above, reaching = self._counts_above(np.sort(scores), levels)
        return above * weights[0, 0], reaching * weights[0, 0]

    def _counts_above(self, ascending: Array, levels: Array) -> list[Array]:
        if levels.shape[-1] <= 4 * _SMALL:
            return super()._counts_above(ascending, levels)
        # Sorted searches stay in the cache. Only tied levels need a second search.
        counts = np.empty((2, *levels.shape), np.intp)
        for row, its, above, reaching in zip(ascending, levels, *counts, strict=True):
            order = np.argsort(its)
            keys = its[order]
            start = row.searchsorted(keys)
            stop = start + (row.take(start, mode="clip") == keys)
            tied = row.take(stop, mode="clip") == keys
            stop[tied] = row.searchsorted(keys[tied], "right")
            above[order], reaching[order] = len(row) - stop, len(row) - start
        return list(counts)

    def order_by(self, *keys: Array) -> Array:
        return self._cached(self._order_by, keys)

    def _order_by(self, *keys: Array) -> Array:
        if not _SMALL < len(keys[0]) < 2**32 or any(key.dtype != np.float32 for key in keys):
            return super().order_by(*keys)
        order = _stable_order(keys[-1])
        for key in keys[-2::-1]:
            order = order[_stable_order(key[order])]
        return order

    def squared_distance(self, first: Array, second: Array = None, ndim: int = 1) -> Array:
        gaps = first if second is None else first - second
        if ndim == 1 and gaps.dtype == np.float64:  # float32 needs pairwise summation
            return np.vecdot(gaps, gaps)
        return super().squared_distance(gaps, None, ndim)

    def row_norms(self, rows: Array) -> Array:
        return np.sqrt(np.vecdot(rows, rows))

    def separable_filter(self, planes: Array, taps: Sequence[float]) -> Array:
        with self.ignore_float_errors():  # an infinite pixel times a zero of the band warns
            return by_banded_products(planes, taps)

    def with_sort_cache(self) -> Kernels:
        ops = NumpyKernels(np)
        ops._sort_cache = {}
        return ops

    def _ranked(self, scores: Array, levels: Array) -> Parts:
        return tuple(self._cached(super()._ranked, (scores, levels)))

    def _cached(self, sort: Callable[..., Any], arrays: Parts) -> Any:
        if self._sort_cache is None:
            return sort(*arrays)
        digests = [(x.shape, x.dtype, xxhash.xxh3_128_digest(x.tobytes())) for x in arrays]
        key = (sort.__name__, *digests)
        if key not in self._sort_cache:
            self._sort_cache[key] = sort(*arrays)
        return self._sort_cache[key]

    def map_blocks(self, function: Callable[..., Any], arrays: Parts, *options: Hashable) -> Any:
        # Threads contend for the GIL between calls, so larger blocks pay off.
        return self._in_blocks(rows_in_cache(arrays[0], 2**20), function, arrays, *options)

    def _scores_at_once(self, scores: Array) -> int | None:
        return 2**20

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return map_in_threads(function, items)


def _stable_order(floats: Array) -> Array:
    """A stable argsort of float32, by a fast value sort with the indices in the low bits."""
    bits = np.where(np.isnan(floats), np.float32(np.nan), floats + 0).view(np.int32)  # no -0.0
    ordered = (bits ^ (bits >> 31 & 2**31 - 1)).astype(np.int64)
    return np.sort(ordered << 32 | np.arange(len(floats))) & 2**32 - 1


KERNELS = NumpyKernels(np)
