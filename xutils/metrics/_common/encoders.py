"""Encoders turn inputs such as ids and names into integers before they go to a device.

No device holds text, and JAX may not hold 64-bit integers.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from xutils._engine import Encoder, to_host
from xutils._util import InputError, is_array
from xutils.backend import (
    Array,
    Kernels,
    arrays_for,
    host,
    in_numpy,
    is_compiling,
)
from xutils.metrics._common.hashing import hash_integers, hash_object
from xutils.metrics._common.ids import words_of_integers, words_of_text


class HashEncoder(Encoder):
    """Hashes each integer or string to 31 bits."""

    def _encode(self, name: str, value: Any, may_be_padding: bool) -> Array:
        ops, array, is_text = _to_array(name, value)
        if is_text:
            return _each(hash_object, array)
        return hash_integers(ops, _integers(ops, name, array))


class IdEncoder(Encoder):
    """Encodes each integer or string as a row of 32-bit words, which `decode_ids` reverses."""

    def _encode(self, name: str, value: Any, may_be_padding: bool) -> Array:
        if texts := _listed_texts(value):
            return words_of_text(texts)
        ops, array, is_text = _to_array(name, value)
        if array.ndim == 0 or any(size != 1 for size in array.shape[1:]):
            raise InputError(f"{name} needs one entry a sample, got shape {tuple(array.shape)}")
        if is_text:
            return words_of_text(array.ravel().tolist())
        return words_of_integers(ops, _integers(ops, name, ops.xp.reshape(array, array.shape[:1])))


@dataclass(frozen=True)
class NameEncoder(Encoder):
    """Replaces each string by its index in `names`. Numbers are taken to be indices already."""

    names: tuple[str, ...]
    _misleading: tuple[str, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        names = [n for i, n in enumerate(self.names) if looks_like_other_index(self.names, i)]
        object.__setattr__(self, "_misleading", tuple(names))

    @property
    def key(self) -> str:
        return f"{self.names}"

    def _encode(self, name: str, value: Any, may_be_padding: bool) -> Array:
        _, array, is_text = _to_array(name, value)
        if not is_text:
            if self._misleading:
                raise InputError(
                    f"{name} holds numbers, and {self._misleading[0]!r} could be that name or the "
                    "slice at that index: pass the names as strings"
                )
            return array
        index_of = {own: index for index, own in enumerate(self.names)}
        indices = _each(lambda text: index_of.get(text, -1), array)
        if not may_be_padding and np.any(indices < 0):  # otherwise `compute` reports it
            raise InputError(
                f"{name} holds {array[indices < 0].item(0)!r}, which is not among names="
                f"{self.names!r:.200}: add it, or hide those samples with mask="
            )
        return indices


def looks_like_other_index(names: tuple[str, ...], index: int) -> bool:
    """Whether the name at `index` spells a number that is the index of another name."""
    number = parse_integer(names[index])
    return number is not None and number != index and 0 <= number < len(names)


def parse_integer(name: str) -> int | None:
    """Return the integer or bool that `name` spells, or None."""
    text = {"false": "0", "true": "1"}.get(name.lower(), name.strip().removesuffix(".0"))
    digits = text[1:] if text[:1] in "+-" else text
    return int(text) if digits.isdecimal() else None


class OptionalNumbers(Encoder):
    """Passes on an array or a list of real numbers, and drops any other input."""

    def __call__(self, name: str, value: Any, may_be_padding: bool) -> Any:
        return _numbers_or_none(value)


class OptionalTokens(Encoder):
    """Passes on an array of integers, and drops any other input."""

    needs_host = False

    def __call__(self, name: str, value: Any, may_be_padding: bool) -> Any:
        if not is_array(value) or value.ndim == 0:
            return None
        value = _numbers_or_none(value)
        is_tokens = value is not None and arrays_for(value)[0].kind(value) == "integer"
        return value if is_tokens else None


class ComplexAsPairs(Encoder):
    """Splits complex numbers into real pairs along a new last axis. Other inputs pass unchanged."""

    def __call__(self, name: str, value: Any, may_be_padding: bool) -> Any:
        if not is_array(value) or "complex" not in str(value.dtype):
            return value
        ops, _ = arrays_for(value)
        value = ops.asarray(value, value)
        return ops.xp.stack([ops.xp.real(value), ops.xp.imag(value)], axis=-1)


def _numbers_or_none(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return value if all(isinstance(item, Real) for item in value) else None
    is_plain = is_array(value) and not isinstance(value, np.ma.MaskedArray)
    if is_plain and not is_compiling() and arrays_for(value)[0] is host():
        value = np.asarray(value)
    return value if is_plain and arrays_for(value)[0].kind(value) != "other" else None


def _to_array(name: str, value: Any) -> tuple[Kernels, Array, bool]:
    """Return the kernels for `value`, `value` as an array, and whether it holds strings."""
    if texts := _listed_texts(value):
        return host(), np.array(texts, dtype=object), True
    ops, _ = arrays_for(value)
    if is_array(value) and (ops is not host() or is_compiling()):
        return ops, value, False
    array = in_numpy(to_host(value))
    if array.dtype.kind not in "OSUT":
        return host(), array, False
    if array.dtype.kind == "U" and array.size and is_array(value):
        return host(), array, True
    # Convert the original list, since NumPy would turn a NaN among strings into text.
    items = np.array(value if isinstance(value, (list, tuple)) else array, dtype=object)
    if all(isinstance(item, Integral) and -(2**63) <= int(item) < 2**63 for item in items.flat):
        return host(), items.astype(np.int64), False
    texts = _listed_texts(items.ravel().tolist()) or [_text(name, item) for item in items.flat]
    return host(), np.array(texts, dtype=object).reshape(items.shape), True


def _listed_texts(value: Any) -> Sequence[str] | None:
    """Return the items of a list that holds only strings, without a check of each in Python."""
    if not (isinstance(value, (list, tuple)) and value and isinstance(value[0], str)):
        return None
    types = set(map(type, value))
    if types == {str}:
        return value
    return [*map(str, value)] if all(issubclass(own, str) for own in types) else None


def _text(name: str, item: Any) -> str:
    if isinstance(item, (str, bytes, os.PathLike)):
        return str(os.fsdecode(item))
    if isinstance(item, Integral):
        return str(item)
    cure = (
        "fill in missing values"
        if (item == item) is not True or item is None
        else "apply str() to it"
    )
    raise InputError(f"{name} must hold integers or strings, got {item!r:.60}: {cure}")


def _integers(ops: Kernels, name: str, array: Array) -> Array:
    if ops.kind(array) in ("integer", "bool") or 0 in array.shape:
        return array
    raise InputError(
        f"{name} must hold integers or strings, got {array.dtype}: convert it. Pass integers "
        "beyond 32 bits as strings, since JAX may turn them into floats"
    )


def _each(function: Callable[[str], int], texts: Array) -> Array:
    return np.array([*map(function, texts.ravel().tolist())], np.int64).reshape(texts.shape)
