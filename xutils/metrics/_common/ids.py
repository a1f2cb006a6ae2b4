"""The ids of collected samples, each stored as a row of 32-bit words.

An integer is stored as -1 and its three `limbs`. A string is stored as the length of its UTF-8
encoding, followed by the bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xutils._engine import Collected, Columns, Shape, zero_padded
from xutils._util import InputError
from xutils.backend import Array, Kernels
from xutils.metrics._common.hashing import in_utf8, limbs

_WORDS_OF_AN_INTEGER = 4


@dataclass(frozen=True)
class Ids(Collected):
    """Collected ids. Without a capacity, the rows widen to fit the longest id."""

    shape: Shape = (_WORDS_OF_AN_INTEGER,)
    columns: tuple[str, ...] = ("words",)
    flags: tuple[str, ...] = ("words",)

    _flag_dtype = "int32"

    def merge_all(self, ops: Kernels, fields: list[Columns]) -> Any:
        width = max([field["words"].shape[1] for field in fields])
        return super().merge_all(ops, [_padded(ops, field, width) for field in fields])

    def fits(self, ops: Kernels, field: Any) -> bool:
        if self.grows and isinstance(field, dict) and getattr(field.get("words"), "ndim", 0) == 2:
            field = {**field, "words": field["words"][:, :_WORDS_OF_AN_INTEGER]}
        return super().fits(ops, field)

    def _check_item(self, shape: Shape) -> None:
        if not self.grows and tuple(shape[1:]) != self.shape:
            raise InputError("a buffer of fixed size cannot hold string ids: leave out capacity")


def words_of_integers(ops: Kernels, integers: Array) -> Array:
    low, middle, top = limbs(ops, integers)
    return ops.xp.stack([ops.xp.full_like(low, -1), low, middle, top], axis=-1)


def words_of_text(texts: Sequence[str]) -> Array:
    """Encode all strings in one pass, and cut each row out of the joined bytes."""
    joined = in_utf8("\0".join(texts)) + b"\0"
    ends = np.flatnonzero(np.frombuffer(joined, np.uint8) == 0)
    if len(ends) != len(texts):  # a string holds the separator
        ends = np.cumsum([len(in_utf8(text)) + 1 for text in texts], dtype=np.intp) - 1
    starts = np.concatenate([[0], ends + 1])[:-1]
    lengths = ends - starts
    needed = 1 + -(-int(lengths.max(initial=0)) // 4)
    # Each width compiles anew, so use powers of two. Strings are always wider than integers.
    size = 4 * max(2 * _WORDS_OF_AN_INTEGER, 1 << (needed - 1).bit_length())
    words = _windows(b"".join([bytes(4), joined, bytes(size)]), starts, size)
    words &= _windows(b"\xff" * size + bytes(size), size - 4 - lengths, size)  # clears the rest
    words[:, 0] = lengths
    return words.astype(np.int32, copy=False)


def _windows(data: bytes, starts: Array, size: int) -> Array:
    """Copy the `size` bytes at each of `starts` into a row of words."""
    every = np.ndarray((len(data) - size + 1,), f"V{size}", data, strides=(1,))
    return every[starts].view("<i4").reshape(len(starts), size // 4)


def decode_ids(ops: Kernels, field: Columns) -> Array:
    """Decode the ids of the rows that count.

    In a trace the shape is fixed, so the other rows give -1, and all ids must be integers.
    """
    xp, kept = ops.xp, field["weight"] != 0
    words = field["words"] if ops.is_traced(kept) else field["words"][kept]
    length, low, middle, top = xp.unstack(xp.astype(words[:, :4], ops.index_dtype(kept)), axis=-1)
    integers = low + ((middle + (top << 31)) << 31)
    if ops.is_traced(kept):
        return xp.where(kept, integers, -1)
    integers = integers.astype(np.uint64) if np.any((top > 1) & (length < 0)) else integers
    if np.all(length < 0):
        return integers
    texts = [
        str(integer) if size < 0 else row.tobytes()[:size].decode(errors="surrogatepass")
        for integer, size, row in zip(integers, length, words[:, 1:].astype("<i4"), strict=True)
    ]
    return np.array(texts)


def _padded(ops: Kernels, field: Columns, width: int) -> Columns:
    words = field["words"]
    return field if words.shape[1] == width else {**field, "words": zero_padded(ops, words, width)}
