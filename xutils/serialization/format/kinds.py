"""Detecting the kind of a weights file from its first bytes."""

import enum
import json

from xutils.serialization.location import Location


class FileKind(enum.Enum):
    SAFETENSORS = "a safetensors file"
    TORCH = "a pickle, such as torch.save writes"
    MSGPACK = "a Flax msgpack file"
    NPY = "an .npy file, of one array with no name: read it with numpy.load"
    ZIP = "a zip archive, such as torch.save and numpy.savez write"
    INDEX = "JSON, such as the index of a sharded model"
    LFS_POINTER = "a Git LFS pointer, and not the file itself: fetch that with git lfs pull"
    OTHER = "damaged, or of no known kind"


def kind_of(location: Location) -> FileKind:
    with location.open() as file:
        start = file.read(256)
    # Pickle protocols 4 and 5 start with a frame length, which can look like a header length.
    is_frame = start.startswith((b"\x80\4\x95", b"\x80\5\x95")) and start[8:9] != b"{"
    if start[4:8] == bytes(4) and not is_frame:  # the high half of the header's length
        return FileKind.SAFETENSORS
    if start.startswith(b"PK\3\4"):
        return FileKind.ZIP
    if start.startswith(b"\x93NUMPY"):
        return FileKind.NPY
    if start.startswith((b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")):
        return FileKind.TORCH
    if start.decode(json.detect_encoding(start), "replace").lstrip().startswith("{"):
        return FileKind.INDEX
    if start.startswith(b"version https://git-lfs"):
        return FileKind.LFS_POINTER
    is_map_or_list = start and (0x81 <= start[0] <= 0x9F or 0xDC <= start[0] <= 0xDF)
    return FileKind.MSGPACK if is_map_or_list else FileKind.OTHER
