"""The file: safetensors with checksums. It knows no tree."""

from xutils.serialization.format.container import (
    CHUNK_BYTES,
    CODES,
    DTYPES,
    Entry,
    to_json,
    write_container,
)
from xutils.serialization.format.errors import CheckpointError, DamagedError, MissingError
from xutils.serialization.format.reader import Reader, reading

__all__ = [
    "CHUNK_BYTES",
    "CODES",
    "DTYPES",
    "CheckpointError",
    "DamagedError",
    "Entry",
    "MissingError",
    "Reader",
    "reading",
    "to_json",
    "write_container",
]
