"""Hashes of 31 bits, which every backend's index dtype holds, so that all give the same."""

from numbers import Real
from typing import Any

import numpy as np
import xxhash

from xutils._util import is_array, tree_leaves
from xutils.backend import Array, Kernels, Parts

BITS = 2**31 - 1
_ODD = 0x21F0AAAD, 0x735A2D97  # found by Wellons's hash prospector


def mix(words: Any) -> Any:
    """Scramble an integer from 0 to `BITS`, or an array of them. Only 0 gives 0."""
    words = (words ^ (words >> 16)) * _ODD[0] & BITS
    words = (words ^ (words >> 15)) * _ODD[1] & BITS
    return words ^ (words >> 15)


def limbs(ops: Kernels, integers: Array) -> Parts:
    """Integers of any dtype as `low + middle * 2**31 + top * 2**62`."""
    xp, dtype = ops.xp, ops.index_dtype(integers)
    signed = xp.astype(integers, dtype, copy=False)
    upper = signed >> 31
    if xp.isdtype(integers.dtype, "unsigned integer"):  # the largest have wrapped around
        upper = upper & (2 ** (xp.iinfo(dtype).bits - 31) - 1)
    return signed & BITS, upper & BITS, upper >> 31


def hash_integers(ops: Kernels, integers: Array) -> Array:
    """Those that fit into 31 bits stay as they are."""
    low, middle, top = limbs(ops, integers)
    return (low ^ middle * _ODD[0] ^ top * _ODD[1]) & BITS


def hash_rows(ops: Kernels, array: Array, ndim: int) -> Array:
    """A hash for each entry of the first `ndim` axes, whatever its dtype and its zero padding."""
    xp = ops.xp
    floats = xp.astype(array, xp.float32, copy=False)
    bits = ops.bits_of(xp.where(floats == 0, 0.0, floats))
    words = xp.astype((bits ^ (bits >> 15)) & BITS, ops.index_dtype(array))
    while words.ndim > ndim:
        factors = mix(ops.last_axis_index(words) + 1) >> 15 | 1
        words = mix(xp.sum(words * factors, axis=-1) & BITS)
    return words


def hash_object(value: Any) -> int:
    """Of the text and the numbers in a tree. Nothing else is known to be alike in another run."""
    digest = xxhash.xxh32()
    for leaf in tree_leaves(value):
        leaf = leaf.tolist() if is_array(leaf) and leaf.dtype.kind in "OSUT" else leaf
        if isinstance(leaf, (str, bytes)):
            digest.update(leaf if isinstance(leaf, bytes) else in_utf8(leaf))
            digest.update(b"\0")
        elif isinstance(leaf, list):
            digest.update(hash_object(leaf).to_bytes(4))
        elif is_array(leaf) or isinstance(leaf, Real):
            digest.update(np.asarray(leaf, "<f4").tobytes())
    return digest.intdigest() & BITS


def hash_text(text: str) -> int:
    return xxhash.xxh32_intdigest(in_utf8(text)) & BITS


def in_utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # which a file's name may need
