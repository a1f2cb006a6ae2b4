"""Reading a safetensors file, and validating its header and checksums."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from io import BufferedReader
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from xutils.serialization.format.container import (
    BLANK,
    CHUNK_BYTES,
    DTYPES,
    MAX_HEADER_BYTES,
    PREFIX,
    VERSION,
    Entry,
)
from xutils.serialization.format.errors import CheckpointError, DamagedError, wrap_os_errors
from xutils.serialization.location import Location

_ALIGNMENT = 64  # JAX uses host memory without a copy if it has this alignment
_THREADS = min(4, os.cpu_count() or 1)
_HAS_PREADV = hasattr(os, "preadv")
_SEEK_LOCK = threading.Lock()


class Reader:
    """An open file whose header has been validated. Each array is verified as it is read.

    A safetensors file from another tool has no `fields` and no checksums.
    """

    def __init__(self, path: Location, file: BufferedReader) -> None:
        self.path, self.file = path, file
        self._threads = ThreadPoolExecutor(_THREADS)
        self.starts: dict[str, int] = {}
        self._prefetched: dict[str, Future[np.ndarray[Any, Any]]] = {}
        self._size = file.seek(0, os.SEEK_END)
        file.seek(0)
        text = self._read_header()
        with self.parsing():
            header = json.loads(text.decode())
            self.metadata: dict[str, Any] = header.pop("__metadata__", None) or {}
            self.fields: dict[str, str] = {
                key.removeprefix(PREFIX): value
                for key, value in self.metadata.items()
                if key.startswith(PREFIX)
            }
            self._checksums = self._verify(text) if self.fields else None
            self.entries = self._entries(header, 8 + len(text))

    def read_ahead(self, names: Iterable[str]) -> None:
        """Start reading the large arrays in threads, so that I/O and checksumming overlap."""
        for name in names if _HAS_PREADV else ():
            if self.entries[name].nbytes >= CHUNK_BYTES and name not in self._prefetched:
                # Allocate here: a short-lived thread gets fresh pages, which are slow to touch.
                data = aligned_bytes(self.entries[name].nbytes)
                self._prefetched[name] = self._threads.submit(self._read, name, data)

    def check(self, names: Iterable[str]) -> None:
        """Verify these arrays, if the file has checksums, without keeping them."""

        def check_one(name: str) -> None:
            buffer = aligned_bytes(min(self.entries[name].nbytes, CHUNK_BYTES))
            self._read_chunks(name, lambda start, stop: buffer[: stop - start])

        list(self._threads.map(check_one, () if self._checksums is None else names))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._prefetched.clear()

    def damaged(self, cause: str) -> DamagedError:
        return DamagedError(f"cannot load {self.path}: {cause}")

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Report any error in the block as a malformed header, so it need not check structure."""
        try:
            yield
        except RecursionError:
            raise self.damaged("its header is nested too deeply") from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            raise self.damaged(f"its header is malformed ({cause})") from error

    def _read_header(self) -> bytes:
        start = self.file.read(9)
        if len(start) < 9:
            raise self.damaged(f"it is truncated to {len(start)} bytes")
        if start[8] not in b"{ \t\r\n":
            raise self.damaged("it is damaged, or not a safetensors file (pickles are never read)")
        length = int.from_bytes(start[:8], "little")
        if length > MAX_HEADER_BYTES:
            raise self.damaged(
                f"its header claims {length:,} bytes, and the limit is {MAX_HEADER_BYTES:,}"
            )
        if 8 + length > self._size:
            raise self.damaged("it is truncated within its header")
        self.file.seek(8)
        return self.file.read(length)

    def _verify(self, text: bytes) -> dict[str, str]:
        """Verify the header's checksum and version, and return the arrays' checksums."""
        claimed = self.fields.get("checksum", "")
        intact = claimed == xxh3_64_hexdigest(text.replace(claimed.encode(), BLANK.encode(), 1))
        version = int(self.fields["version"])
        if version > VERSION:
            raise (CheckpointError if intact else DamagedError)(
                f"cannot load {self.path}: its format version {version} is newer than "
                f"{VERSION}, the last that this xutils reads; upgrade xutils"
            )
        if not intact:
            raise self.damaged("its header does not match its checksum")
        return dict(json.loads(self.fields["arrays"]))

    def _entries(self, header: dict[str, Any], data_start: int) -> dict[str, Entry]:
        entries, end = {}, 0
        for name, item in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
            if item["dtype"] not in DTYPES:
                raise CheckpointError(
                    f"cannot load {self.path}: the array {name!r} has the unknown dtype "
                    f"{item['dtype']!r}; convert it to one of {', '.join(DTYPES)}"
                )
            entry = Entry(DTYPES[item["dtype"]], tuple(item["shape"]), partial(self._take, name))
            np.broadcast_to(np.zeros((), entry.dtype), entry.shape)  # refuses an impossible shape
            self.starts[name] = data_start + end
            if item["data_offsets"] != [end, end := end + entry.nbytes]:
                raise self.damaged(f"the offsets of the array {name!r} do not fit its shape")
            entries[name] = entry
        if (expected := data_start + end) != self._size:
            cause = "it is truncated" if self._size < expected else "bytes were added to it"
            raise self.damaged(f"{cause}: it has {self._size:,} bytes, not {expected:,}")
        return entries

    def _take(self, name: str) -> np.ndarray[Any, Any]:
        if name in self._prefetched:
            return self._prefetched.pop(name).result()
        return self._read(name, aligned_bytes(self.entries[name].nbytes))

    def _read(self, name: str, data: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        self._read_chunks(name, lambda start, stop: data[start:stop])
        return data.view(self.entries[name].dtype).reshape(self.entries[name].shape)

    def _read_chunks(
        self, name: str, buffer_at: Callable[[int, int], np.ndarray[Any, Any]]
    ) -> None:
        size, checksum = self.entries[name].nbytes, xxh3_64()
        for start in range(0, size, CHUNK_BYTES):
            chunk = buffer_at(start, min(start + CHUNK_BYTES, size)).data
            if read_at(self.file, self.starts[name] + start, chunk) != len(chunk):
                raise self.damaged(f"it is truncated within the array {name!r}")
            checksum.update(chunk)
        if self._checksums is not None and self._checksums.get(name) != checksum.hexdigest():
            raise self.damaged(f"the array {name!r} does not match its checksum")


def read_at(file: BufferedReader, position: int, buffer: memoryview) -> int:
    """Read into `buffer`, and return the number of bytes read. Threads may share the file."""
    if _HAS_PREADV:
        return os.preadv(file.fileno(), [buffer], position)
    with _SEEK_LOCK:
        file.seek(position)
        return file.readinto(buffer)


def aligned_bytes(count: int) -> np.ndarray[Any, Any]:
    buffer = np.empty(count + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + count]


@contextmanager
def open_reader(path: Location, *, header_only: bool = False) -> Iterator[Reader]:
    with wrap_os_errors("load", path), ExitStack() as stack:
        opened = path.open() if header_only else stack.enter_context(path.local_copy()).open("rb")
        with opened as file, closing(Reader(path, file)) as reader:
            yield reader
