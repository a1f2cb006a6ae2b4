"""A large histogram on the CPU, where copying it for each batch would cost more than the batch."""

import numpy as np

from xutils._engine import Entries
from xutils.backend import Array, Kernels

_MAX_BATCHES, _MAX_ENTRIES = 64, 2**16


class DeferredHistogram:
    """Adds entries in place, several batches late, so that `update` need not wait for JAX."""

    def __init__(self, saved: Array) -> None:
        self._shape = saved.shape
        # The extra last cell receives the entries that do not count.
        self._cells = np.concatenate((saved, [0]), axis=None, dtype=np.float64)
        self._pending: list[tuple[Kernels, Entries]] = []
        self._entries = 0

    def add(self, ops: Kernels, entries: Entries) -> None:
        if len(self._pending) >= _MAX_BATCHES or self._entries >= _MAX_ENTRIES:
            self._flush()
        self._pending.append((ops, entries))
        self._entries += entries.cells.shape[0]

    def saved(self) -> Array:
        self._flush()
        return self._cells[:-1].reshape(self._shape).copy()

    def _flush(self) -> None:
        while self._pending:
            ops, (cells, amounts) = self._pending.pop(0)
            amounts = 1.0 if amounts is None else _to_numpy(ops, amounts).astype(np.float64)
            with np.errstate(invalid="ignore", over="ignore"):
                np.add.at(self._cells, _to_numpy(ops, cells), amounts)
        self._entries = 0


def _to_numpy(ops: Kernels, array: Array) -> Array:
    return array if isinstance(array, np.ndarray) else ops.to_numpy(array)
