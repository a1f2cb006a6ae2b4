"""A large histogram on a CPU, where copying it for each batch would cost more than the batch."""

import numpy as np

from xutils._engine import Entries
from xutils.backend import Array, Kernels

_MOST_BATCHES, _MOST_ENTRIES = 64, 2**16


class Backlog:
    """Adds entries in place, and some batches late, so that JAX need not be waited for."""

    def __init__(self, saved: Array) -> None:
        self._shape = saved.shape
        self._cells = np.concatenate((saved, [0]), axis=None, dtype=np.float64)  # with a spare one
        self._pending: list[tuple[Kernels, Entries]] = []
        self._entries = 0

    def add(self, ops: Kernels, entries: Entries) -> None:
        if len(self._pending) >= _MOST_BATCHES or self._entries >= _MOST_ENTRIES:
            self._catch_up()
        self._pending.append((ops, entries))
        self._entries += entries.cells.shape[0]

    def saved(self) -> Array:
        self._catch_up()
        return self._cells[:-1].reshape(self._shape).copy()

    def _catch_up(self) -> None:
        while self._pending:
            ops, (cells, amounts) = self._pending.pop(0)
            amounts = 1.0 if amounts is None else _in_numpy(ops, amounts).astype(np.float64)
            with np.errstate(invalid="ignore", over="ignore"):
                np.add.at(self._cells, _in_numpy(ops, cells), amounts)
        self._entries = 0


def _in_numpy(ops: Kernels, array: Array) -> Array:
    return array if isinstance(array, np.ndarray) else ops.to_numpy(array)
