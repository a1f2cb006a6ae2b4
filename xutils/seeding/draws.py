"""A log of the random states that a loader started its batches from, for replaying an epoch.

A shuffle buffer may share a generator with the training step. If the epoch were replayed without
the steps and without this log, the buffer would draw different numbers, and so repeat some samples
and skip others.
"""

import json
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from xutils.backend import to_numpy

_HEAD = struct.Struct("<QI")  # a batch's index, and the length of its record

States = dict[str, bytes]
"""The state of each generator, as JSON."""


class DrawLog:
    """Records a generator's state before a batch uses it, if other code has advanced it.

    Each record is compressed against the state after the loader's last draw, so most are tiny.

    Args:
        read: Gives the present state of each generator, by name.
    """

    def __init__(self, read: Callable[[], Mapping[str, Any]]) -> None:
        self._read = read
        self._left: States = {}
        self._records = bytearray()

    @property
    def is_empty(self) -> bool:
        return not self._records

    def start(self) -> None:
        self._left, self._records = self._states(), bytearray()

    @contextmanager
    def recording(self, index: int) -> Iterator[None]:
        """Wrap the loading of batch number `index`."""
        before = self._states()
        yield
        drawn = {name: new for name, new in self._states().items() if new != before.get(name)}
        for name in sorted(drawn.keys() & before.keys()):
            if before[name] != self._left.get(name):
                packer = zlib.compressobj(zdict=self._left.get(name, b""))
                record = name.encode() + b"\0" + packer.compress(before[name]) + packer.flush()
                self._records += _HEAD.pack(index, len(record)) + record
        self._left |= drawn

    def replay(self, count: int, write: Callable[[str, Any], None]) -> Iterator[None]:
        """Yield `count` times. Before each yield, `write` the states recorded for that batch."""
        records = self._by_batch()
        for index in range(count):
            for name, packed in records.get(index, ()):
                write(name, self._unpacked(name, packed))
            yield

    def state_dict(self) -> dict[str, Any]:
        left = {name: _as_array(state) for name, state in self._left.items()}
        return {"left": left, "records": _as_array(bytes(self._records))}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._left = {name: to_numpy(array).tobytes() for name, array in state["left"].items()}
        self._records = bytearray(to_numpy(state["records"]).tobytes())

    def _states(self) -> States:
        return {name: _encoded(state) for name, state in self._read().items()}

    def _by_batch(self) -> dict[int, list[tuple[str, bytes]]]:
        found: dict[int, list[tuple[str, bytes]]] = {}
        end = 0
        while end < len(self._records):
            index, length = _HEAD.unpack_from(self._records, end)
            start, end = end + _HEAD.size, end + _HEAD.size + length
            name, _, packed = bytes(self._records[start:end]).partition(b"\0")
            found.setdefault(index, []).append((name.decode(), packed))
        return found

    def _unpacked(self, name: str, packed: bytes) -> Any:
        # Only the loader draws during a replay, so the current state is the compression dictionary.
        try:
            text = zlib.decompressobj(zdict=_encoded(self._read()[name])).decompress(packed)
        except zlib.error:
            raise ValueError(
                "this loader draws different random numbers from the saved loader, so its position "
                "cannot be found: resume with the same data, batch size and shuffle buffer"
            ) from None
        return json.loads(text, object_hook=_with_array)


def _encoded(state: Any) -> bytes:
    def as_text(array: Any) -> dict[str, str]:
        array = to_numpy(array)
        return {"dtype": array.dtype.str, "hex": array.tobytes().hex()}

    return json.dumps(state, default=as_text).encode()


def _with_array(form: dict[str, Any]) -> Any:
    return np.frombuffer(bytearray.fromhex(form["hex"]), form["dtype"]) if "hex" in form else form


def _as_array(data: bytes) -> np.ndarray[Any, Any]:
    return np.frombuffer(data, np.uint8).copy()
