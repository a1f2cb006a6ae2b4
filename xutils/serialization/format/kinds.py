"""Telling the files that hold weights apart, by their first bytes."""

import enum
import json

from xutils.serialization.location import Location


class FileKind(enum.Enum):
    SAFETENSORS = "a safetensors file"
    TORCH = "a pickle, such as torch.save writes"
    MSGPACK = "a Flax msgpack file"
    INDEX = "JSON, such as the index of a sharded model"
    LFS_POINTER = "a Git LFS pointer, and not the file itself: fetch that with git lfs pull"
    OTHER = "damaged, or of no known kind"


def kind_of(location: Location) -> FileKind:
    with location.open() as file:
        start = file.read(256)
    if start[4:8] == bytes(4):  # the high half of the header's length
        return FileKind.SAFETENSORS
    if start.startswith((b"PK\3\4", b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")):
        return FileKind.TORCH
    if start.decode(json.detect_encoding(start), "replace").lstrip().startswith("{"):
        return FileKind.INDEX
    if start.startswith(b"version https://git-lfs"):
        return FileKind.LFS_POINTER
    is_map = start and (0x81 <= start[0] <= 0x8F or start[0] in (0xDE, 0xDF))
    return FileKind.MSGPACK if is_map else FileKind.OTHER
