"""Writing a safetensors file with checksums, one array at a time.

The safetensors package needs all arrays in memory at once, and cannot checksum them as it writes.
So this module writes the format itself: a JSON header followed by raw bytes.
"""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from xutils.serialization.format.errors import CheckpointError, wrap_os_errors
from xutils.serialization.location import Location

VERSION = 2
"""The newest format version. A file uses the lowest version that can hold its content."""
MAX_HEADER_BYTES = 100_000_000  # what other readers of safetensors accept

_DTYPES_OF_VERSION_2: dict[str, np.dtype[Any]] = {
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "C64": np.dtype(np.complex64),
    **_DTYPES_OF_VERSION_2,
}
CODES = {dtype.name: code for code, dtype in DTYPES.items()}

PREFIX = "xutils."
BLANK = "0" * 16  # placeholder for a checksum that is not known yet
CHUNK_BYTES = 1 << 20  # stays in the CPU's cache between checksumming and copying
_FLUSH_BYTES = 16 << 20


@dataclass(frozen=True)
class Entry:
    """An array that is in a file, or is about to be written. `read` fetches its values lazily."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray[Any, Any]]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def checksum(self) -> str:
        checksum = xxh3_64()
        for chunk in _chunks(self.read(), self.dtype):
            checksum.update(chunk)
        return checksum.hexdigest()


def write_container(
    path: Location,
    entries: Mapping[str, Entry],
    fields: Mapping[str, str],
    version: int,
    extra_metadata: Mapping[str, str] | None = None,
) -> None:
    """Atomically replace `path` with a file of these arrays and text `fields`.

    `version` is the format version that the fields need. `extra_metadata` is for other tools.
    """
    if any(CODES[entry.dtype.name] in _DTYPES_OF_VERSION_2 for entry in entries.values()):
        version = max(version, 2)
    fields = {"checksum": BLANK, "version": str(version), "arrays": "", **fields}
    # The widest dtypes come first, so that each array starts at a multiple of its item size.
    entries = dict(sorted(entries.items(), key=lambda item: -item[1].dtype.itemsize))
    checksums = dict.fromkeys(entries, BLANK)
    header = partial(_header, entries, checksums, fields, extra_metadata or {})
    header_bytes = len(header())
    if header_bytes > MAX_HEADER_BYTES:
        raise CheckpointError(
            f"cannot save {path}: its header would take {header_bytes:,} bytes, and the limit is "
            f"{MAX_HEADER_BYTES:,}; store long lists of numbers as arrays"
        )
    with wrap_os_errors("save", path), path.atomic_writer() as file:
        flushed = file.seek(8 + header_bytes)
        for name, entry in entries.items():
            checksum = xxh3_64()
            for chunk in _chunks(entry.read(), entry.dtype):
                checksum.update(chunk)
                file.write(chunk)
                flushed = _start_writeback(file, flushed)
            checksums[name] = checksum.hexdigest()
        file.seek(0)
        file.write(header_bytes.to_bytes(8, "little") + header())


def _header(
    entries: Mapping[str, Entry],
    checksums: Mapping[str, str],
    fields: Mapping[str, str],
    extra_metadata: Mapping[str, str],
) -> bytes:
    fields = {**fields, "arrays": to_json(checksums)}
    metadata = {PREFIX + key: text for key, text in fields.items()}
    header: dict[str, Any] = {"__metadata__": {**metadata, **extra_metadata}}
    start = 0
    for name, entry in entries.items():
        offsets = [start, start := start + entry.nbytes]
        code = CODES[entry.dtype.name]
        header[name] = {"dtype": code, "shape": entry.shape, "data_offsets": offsets}
    text = to_json(header).encode()
    text += b" " * (-len(text) % 8)
    return text.replace(BLANK.encode(), xxh3_64_hexdigest(text).encode(), 1)


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _chunks(array: np.ndarray[Any, Any], dtype: np.dtype[Any]) -> Iterator[memoryview]:
    """Yield the bytes of `array` in row-major order, copying at most one chunk at a time."""
    if array.nbytes <= CHUNK_BYTES:
        yield np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from _chunks(array[0], dtype)
    else:
        yield from _chunks(array[: len(array) // 2], dtype)
        yield from _chunks(array[len(array) // 2 :], dtype)


def _start_writeback(file: BinaryIO, flushed: int) -> int:
    """Ask the OS to start writing out the bytes after `flushed`. Return the new flushed offset."""
    end = file.tell()
    if end - flushed < _FLUSH_BYTES or not hasattr(os, "posix_fadvise"):
        return flushed
    with suppress(OSError):  # only a hint: the final fsync reports what failed
        os.posix_fadvise(file.fileno(), flushed, end - flushed, os.POSIX_FADV_DONTNEED)
    return end
