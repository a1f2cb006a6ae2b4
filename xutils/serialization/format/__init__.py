"""The file format: safetensors with checksums. Trees are encoded one level up, in `tree`."""

# mypy: implicit-reexport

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
    last_numbered,
    wrap_os_errors,
)
from xutils.serialization.format.kinds import FileKind, kind_of
from xutils.serialization.format.reader import Reader, aligned_bytes, open_reader, read_at
