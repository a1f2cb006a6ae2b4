"""Reading Flax's msgpack files lazily. Flax's own reader loads all arrays at once."""

import math
import os
from functools import partial
from io import BufferedReader
from typing import Any

import numpy as np

from xutils._util import require
from xutils.serialization.weights.tensors import Span, Tensor

_MAP_TAGS = {*range(0x80, 0x90), 0xDE, 0xDF}
_LIST_TAGS = {*range(0x90, 0xA0), 0xDC, 0xDD}
# For each msgpack extension tag: the size of its length field, or its fixed length.
_LENGTH_BYTES = {0xC7: 1, 0xC8: 2, 0xC9: 4}
_FIXED_LENGTHS = {0xD4 + power: 1 << power for power in range(5)}
_ARRAY_CODE = b"\1"


def lazy_tree(file: BufferedReader, source: object) -> Any:
    tree = _value(file, source)
    if (end := file.tell()) != (size := file.seek(0, os.SEEK_END)):
        raise ValueError(f"it is damaged, or no Flax msgpack: it has {size:,} bytes, not {end:,}")
    return tree


def _value(file: BufferedReader, source: object) -> Any:
    start = file.tell()
    if not (tag := file.read(1)):
        raise ValueError("it is truncated")
    if tag[0] in _LENGTH_BYTES or tag[0] in _FIXED_LENGTHS:
        length = _FIXED_LENGTHS.get(tag[0]) or int.from_bytes(file.read(_LENGTH_BYTES[tag[0]]))
        is_array, end = file.read(1) == _ARRAY_CODE, file.tell() + length
        tensor = _array(file, end, source) if is_array else None
        file.seek(end)
        return tensor
    file.seek(start)
    unpacker = _unpacker(file)
    if tag[0] in _LIST_TAGS:
        length = unpacker.read_array_header()
        file.seek(start + unpacker.tell())
        return [_value(file, source) for _ in range(length)]
    value = unpacker.read_map_header() if tag[0] in _MAP_TAGS else unpacker.unpack()
    file.seek(start + unpacker.tell())
    if tag[0] not in _MAP_TAGS:
        return value
    tree = {_value(file, source): _value(file, source) for _ in range(value)}
    return _joined(tree) if "__msgpack_chunked_array__" in tree else tree


def _array(file: BufferedReader, end: int, source: object) -> Tensor:
    """Locate an array, which Flax packs as (shape, dtype name, bytes)."""
    start, unpacker = file.tell(), _unpacker(file)
    unpacker.read_array_header()
    shape, dtype = tuple(unpacker.unpack()), np.dtype(np.sctypeDict[unpacker.unpack()])
    span = Span(file, end - math.prod(shape) * dtype.itemsize, source)
    if span.start - start - unpacker.tell() not in (2, 3, 5):  # the sizes of a msgpack bin header
        raise ValueError(f"an array's bytes do not fit its shape {shape}")
    return Tensor("", dtype.name, shape, lambda: span.read_into(np.empty(shape, dtype)), span, span)


def _joined(parts: dict[str, Any]) -> Tensor:
    """Join the chunks into which Flax splits an array of over 1 GiB."""
    shape, chunks = tuple(parts["shape"].values()), list(parts["chunks"].values())
    if sum(chunk.shape[0] for chunk in chunks) != math.prod(shape):
        raise ValueError(f"an array's chunks do not fit its shape {shape}")
    return Tensor("", chunks[0].dtype, shape, partial(_read_chunks, chunks, shape), object())


def _read_chunks(chunks: list[Any], shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    whole = np.empty(math.prod(shape), chunks[0].dtype)
    ends = np.cumsum([chunk.shape[0] for chunk in chunks])
    for chunk, part in zip(chunks, np.split(whole, ends[:-1]), strict=True):
        chunk.span.read_into(part)
    return whole.reshape(shape)


def _unpacker(file: BufferedReader) -> Any:
    return require("msgpack", extra="jax").Unpacker(file, read_size=256, strict_map_key=False)
