"""The file: safetensors with checksums. It knows no tree."""

from xutils.serialization.format.container import (
    CHUNK_BYTES,
    CODES,
    DTYPES,
    Entry,
    to_json,
    write_container,
)
from xutils.serialization.format.errors import (
    CheckpointError,
    DamagedError,
    MissingError,
    failing_to,
    last_numbered,
)
from xutils.serialization.format.kinds import FileKind, kind_of
from xutils.serialization.format.reader import Reader, aligned_bytes, read_at, reading

__all__ = [
    "CHUNK_BYTES",
    "CODES",
    "DTYPES",
    "CheckpointError",
    "DamagedError",
    "Entry",
    "FileKind",
    "MissingError",
    "Reader",
    "aligned_bytes",
    "failing_to",
    "kind_of",
    "last_numbered",
    "read_at",
    "reading",
    "to_json",
    "write_container",
]
