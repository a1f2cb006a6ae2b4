"""Keeping large files within memory, and naming the file when memory runs out."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

_MAX_VALUES_HELD = 2**28  # ten 4K photos in colour, or 47 minutes of stereo at 48 kHz

Reserve = Callable[[int], None]
"""A function that takes a file's number of values, and blocks until memory is free for them."""


class Budget:
    """Limits how many values all threads hold at once. A file over the limit is scored alone."""

    def __init__(self) -> None:
        self._held, self._released = 0, threading.Condition()

    @contextmanager
    def reservation(self) -> Iterator[Reserve]:
        """Reserve at most once in this context, or a thread could wait for itself."""
        reserved = 0

        def reserve(values: int) -> None:
            nonlocal reserved
            with self._released:
                while self._held and self._held + values > _MAX_VALUES_HELD:
                    self._released.wait()
                reserved, self._held = values, self._held + values
            check_memory(values)

        try:
            yield reserve
        finally:
            with self._released:
                self._held -= reserved
                self._released.notify_all()


def check_memory(values: int) -> None:
    """Raise a MemoryError unless these values fit in memory as float64, in which they are scored.

    A decoder that runs out of memory may report its file as damaged, so this check comes first. It
    takes no time, because the array is never filled.
    """
    np.empty(values, np.float64)


@contextmanager
def naming_out_of_memory(path: str | Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise ValueError(
            f"out of memory at {path}: split it into smaller files, or give the command more memory"
        ) from None
