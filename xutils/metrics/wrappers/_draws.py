"""Random resamples and subsets of buckets. Each is a row that holds every bucket's count."""

from xutils.backend import Array, Kernels
from xutils.metrics._common.hashing import HASH_MASK, mix


class Draws:
    """Draws from buckets that hold `rows` samples each. All backends draw the same."""

    def __init__(self, ops: Kernels, rows: Array, seed: int) -> None:
        xp = ops.xp
        self._ops, self._rows, self._salt = ops, rows, mix(~seed & HASH_MASK)
        self._is_occupied = rows > 0
        ones = xp.astype(self._is_occupied, ops.index_dtype(rows))
        self.occupied, self._ranks = xp.sum(ones), xp.cumulative_sum(ones)
        order = xp.argsort(self._hashed(0, ops.arange(rows.shape[0], rows)))
        ranks = xp.cumulative_sum(xp.take(ones, order)) - 1
        self._shuffled_ranks = xp.take(ranks, xp.argsort(order))
        self.width = rows.shape[0] if ops.is_traced(rows) else max(int(self.occupied), 1)
        """The number of occupied buckets. In a trace, where shapes are fixed, all buckets."""

    def with_replacement(self, start: int, resamples: int) -> Array:
        ops, xp, rows, width = self._ops, self._ops.xp, self._rows, self.width
        ranks, occupied = self._ranks, xp.clip(self.occupied, min=1)
        resample, draw = ops.arange(resamples, rows)[:, None], ops.arange(width, rows)[None, :]

        drawn = self._hashed(resample + (start + 1), draw) % occupied
        cells = resample * (width + 1) + xp.where(draw < occupied, drawn, width)
        by_rank = ops.segment_count(xp.reshape(cells, (-1,)), resamples * (width + 1))
        by_rank = xp.reshape(by_rank, (resamples, width + 1))
        return self._as_counts(xp.take(by_rank, xp.clip(ranks - 1, min=0), axis=1))

    def blocks(self, count: int) -> Array:
        """Deal the buckets into `count` blocks, shuffled since the first may hold sorted data."""
        ops, xp = self._ops, self._ops.xp
        block = xp.where(self._is_occupied, self._shuffled_ranks % count, count)
        return xp.astype(block[None, :] == ops.arange(count, block)[:, None], self._rows.dtype)

    def halves(self, count: int) -> Array:
        half = self._ops.arange(count, self._rows)
        return self._as_counts(self._hashed(half[:, None] + 1, self._ranks[None, :]) % 2)

    def rest(self, counts: Array) -> Array:
        """Return the complement of each block or half."""
        return self._as_counts(1 - counts)

    def rows_in(self, counts: Array) -> Array:
        return self._ops.weighted_sums(counts, self._rows[:, None])[:, 0]

    def at_full_size(self, counts: Array) -> Array:
        """Scale each row of `counts` to all samples, so that totals do not vary with its size."""
        return counts * self.factors(self.rows_in(counts))[:, None]

    def factors(self, rows: Array) -> Array:
        """Return the factors from `rows` to all samples, rounded so that counts add exactly."""
        xp = self._ops.xp
        return xp.round(xp.sum(self._rows) / xp.clip(rows, min=1.0) * 2.0**30) / 2.0**30

    def _hashed(self, row: Array, column: Array) -> Array:
        return mix(mix(mix(row) ^ self._salt) ^ mix(column + 2**30))

    def _as_counts(self, table: Array) -> Array:
        xp, dtype = self._ops.xp, self._rows.dtype
        return xp.astype(table, dtype, copy=False) * xp.astype(self._is_occupied, dtype)[None, :]
