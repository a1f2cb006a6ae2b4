"""Keeping large files within memory, and naming the file when memory runs out."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

_VALUES_AT_ONCE = 2**28  # ten 4K photos in colour, or 47 minutes of stereo at 48 kHz

Reserve = Callable[[int], None]
"""Takes a file's number of values, and returns once there is room for them."""


class Budget:
    """Limits the values that all threads hold together. A larger file is scored alone."""

    def __init__(self) -> None:
        self._held, self._released = 0, threading.Condition()

    @contextmanager
    def reservation(self) -> Iterator[Reserve]:
        """Reserve at most once in this context, or a thread could wait for itself."""
        own = 0

        def reserve(values: int) -> None:
            nonlocal own
            with self._released:
                while self._held and self._held + values > _VALUES_AT_ONCE:
                    self._released.wait()
                own, self._held = values, self._held + values
            check_room(values)

        try:
            yield reserve
        finally:
            with self._released:
                self._held -= own
                self._released.notify_all()


def check_room(values: int) -> None:
    """Raise a MemoryError unless these values fit in memory as float64, in which they are scored.

    A decoder that runs out of memory may call its file broken. The array is never filled, so this
    check takes no time.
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
