"""Hashes of 31 bits, which fit every backend's index dtype and so are equal on all backends.

Stored bootstrap states depend on these hashes, so they must not change.
"""

from numbers import Real
from typing import Any

import numpy as np
import xxhash

from xutils._util import is_array, tree_leaves
from xutils.backend import Array, Kernels, Parts

HASH_MASK = 2**31 - 1
_ODD = 0x21F0AAAD, 0x735A2D97  # found by Wellons's hash prospector


def mix(words: Any) -> Any:
    """Scramble an integer from 0 to `HASH_MASK`, or an array of such integers. Only 0 gives 0."""
    words = (words ^ (words >> 16)) * _ODD[0] & HASH_MASK
    words = (words ^ (words >> 15)) * _ODD[1] & HASH_MASK
    return words ^ (words >> 15)


def limbs(ops: Kernels, integers: Array) -> Parts:
    """Split integers of any dtype into the three parts of `low + middle * 2**31 + top * 2**62`."""
    xp, dtype = ops.xp, ops.index_dtype(integers)
    signed = xp.astype(integers, dtype, copy=False)
    upper = signed >> 31
    if xp.isdtype(integers.dtype, "unsigned integer"):  # the cast made large values negative
        upper = upper & (2 ** (xp.iinfo(dtype).bits - 31) - 1)
    return signed & HASH_MASK, upper & HASH_MASK, upper >> 31


def hash_integers(ops: Kernels, integers: Array) -> Array:
    """Hash integers. An integer from 0 to `HASH_MASK` is its own hash."""
    low, middle, top = limbs(ops, integers)
    return (low ^ middle * _ODD[0] ^ top * _ODD[1]) & HASH_MASK


def hash_rows(ops: Kernels, array: Array, ndim: int) -> Array:
    """Hash each entry of the first `ndim` axes. The dtype and trailing zeros make no difference."""
    xp = ops.xp
    floats = xp.astype(array, xp.float32, copy=False)
    bits = ops.bitcast_to_int32(xp.where(floats == 0, 0.0, floats))
    words = xp.astype((bits ^ (bits >> 15)) & HASH_MASK, ops.index_dtype(array))
    while words.ndim > ndim:
        factors = mix(ops.last_axis_index(words) + 1) >> 15 | 1
        words = mix(xp.sum(words * factors, axis=-1) & HASH_MASK)
    return words


def hash_object(value: Any) -> int:
    """Hash the text and numbers in a tree. Other leaves may vary by run, and are skipped."""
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
    return digest.intdigest() & HASH_MASK


def hash_text(text: str) -> int:
    return xxhash.xxh32_intdigest(in_utf8(text)) & HASH_MASK


def in_utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # file names may hold surrogates
