"""Inputs that name things, turned into integers before they go to a device.

No device holds text, and JAX may not hold 64-bit integers.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from xutils._engine.hashing import hash_integers, hash_object
from xutils._engine.inputs import to_host
from xutils._engine.kinds.ids import words_of_integers, words_of_text
from xutils._util import InputError, is_array
from xutils.backend import (
    Array,
    Kernels,
    arrays_for,
    has_masked_values,
    host,
    in_numpy,
    is_compiling,
)


@dataclass(frozen=True)
class Encoder:
    """Gives a `Route` an array, or None for no input. With a mask, some of it `may_be_padding`."""

    needs_host: ClassVar[bool] = True
    """Whether it may have to read a value before that goes into a compiled step."""

    @property
    def key(self) -> str:
        """Metrics share what encoders with the same key give."""
        return type(self).__name__

    def __call__(self, name: str, value: Any, may_be_padding: bool) -> Any:
        if not has_masked_values(value):
            return self._encoded(name, value, may_be_padding)
        encoded, hidden = self._encoded(name, value.data, may_be_padding), value.mask
        hidden = hidden if encoded.shape == hidden.shape else hidden.reshape(-1, 1)
        return np.ma.masked_array(encoded, np.broadcast_to(hidden, encoded.shape))

    def _encoded(self, name: str, value: Any, may_be_padding: bool) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class HashEncoder(Encoder):
    """A hash for each integer or string."""

    def _encoded(self, name: str, value: Any, may_be_padding: bool) -> Array:
        ops, array, is_text = _opened(name, value)
        if is_text:
            return _each(hash_object, array)
        return hash_integers(ops, _integers(ops, name, array))


@dataclass(frozen=True)
class IdEncoder(Encoder):
    """A row of words for each integer or string, from which `Ids` gives it back."""

    def _encoded(self, name: str, value: Any, may_be_padding: bool) -> Array:
        ops, array, is_text = _opened(name, value)
        if array.ndim == 0 or any(size != 1 for size in array.shape[1:]):
            raise InputError(f"{name} needs one entry a sample, got shape {tuple(array.shape)}")
        if is_text:
            return words_of_text(array.ravel().tolist())
        return words_of_integers(ops, _integers(ops, name, ops.xp.reshape(array, array.shape[:1])))


@dataclass(frozen=True)
class NameEncoder(Encoder):
    """The place of each string among `names`. Numbers are taken to be places already."""

    names: tuple[str, ...]
    _misleading: tuple[str, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        names = [n for i, n in enumerate(self.names) if looks_like_other_index(self.names, i)]
        object.__setattr__(self, "_misleading", tuple(names))

    @property
    def key(self) -> str:
        return f"{self.names}"

    def _encoded(self, name: str, value: Any, may_be_padding: bool) -> Array:
        _, array, is_text = _opened(name, value)
        if not is_text:
            if self._misleading:
                raise InputError(
                    f"{name} holds numbers, and {self._misleading[0]!r} could be that name or the "
                    "slice at that index: pass the names as strings, or give the slices names that "
                    "are no numbers"
                )
            return array
        places = {own: place for place, own in enumerate(self.names)}
        indices = _each(lambda text: places.get(text, -1), array)
        if not may_be_padding and np.any(indices < 0):  # or else `compute` tells, if it counted
            raise InputError(
                f"{name} holds {array[indices < 0][0]!r}, which is not among names="
                f"{self.names!r:.200}: add it, or hide those samples with mask="
            )
        return indices


def looks_like_other_index(names: tuple[str, ...], place: int) -> bool:
    number = parse_integer(names[place])
    return number is not None and number != place and 0 <= number < len(names)


def parse_integer(name: str) -> int | None:
    """The whole number or bool that `name` spells, if any."""
    text = {"false": "0", "true": "1"}.get(name.lower(), name.strip().removesuffix(".0"))
    digits = text[1:] if text[:1] in "+-" else text
    return int(text) if digits.isdecimal() else None


@dataclass(frozen=True)
class OptionalNumbers(Encoder):
    """For an input that is of use where it is an array of real numbers, and else is left out."""

    def __call__(self, name: str, value: Any, may_be_padding: bool) -> Any:
        if isinstance(value, (list, tuple)):
            return value if all(isinstance(item, Real) for item in value) else None
        is_plain = is_array(value) and not isinstance(value, np.ma.MaskedArray)
        if is_plain and not is_compiling() and arrays_for(value)[0] is host():
            value = np.asarray(value)
        return value if is_plain and arrays_for(value)[0].kind(value) != "other" else None


@dataclass(frozen=True)
class OptionalTokens(OptionalNumbers):
    """As `OptionalNumbers`, for integers with two or more axes."""

    needs_host = False

    def __call__(self, name: str, value: Any, may_be_padding: bool) -> Any:
        if not is_array(value) or value.ndim < 2:
            return None
        value = super().__call__(name, value, may_be_padding)
        is_tokens = value is not None and arrays_for(value)[0].kind(value) == "integer"
        return value if is_tokens else None


@dataclass(frozen=True)
class ComplexAsPairs(Encoder):
    """Complex numbers as real pairs along a new last axis. All else is left as it is."""

    def __call__(self, name: str, value: Any, may_be_padding: bool) -> Any:
        if not is_array(value) or "complex" not in str(value.dtype):
            return value
        ops, _ = arrays_for(value)
        value = ops.asarray(value, value)
        return ops.xp.stack([ops.xp.real(value), ops.xp.imag(value)], axis=-1)


def _opened(name: str, value: Any) -> tuple[Kernels, Array, bool]:
    """An array with its operations, and whether it is one of Python's strings."""
    ops, _ = arrays_for(value)
    if is_array(value) and (ops is not host() or is_compiling()):
        return ops, value, False
    array = in_numpy(to_host(value))
    if array.dtype.kind not in "OSUT":
        return host(), array, False
    # From the value itself, since NumPy would make text of a NaN beside strings.
    items = np.array(value if isinstance(value, (list, tuple)) else array, dtype=object)
    if all(isinstance(item, Integral) and -(2**63) <= int(item) < 2**63 for item in items.flat):
        return host(), items.astype(np.int64), False
    texts = [_text(name, item) for item in items.flat]
    return host(), np.array(texts, dtype=object).reshape(items.shape), True


def _text(name: str, item: Any) -> str:
    if isinstance(item, (str, bytes, os.PathLike)):
        return str(os.fsdecode(item))
    if isinstance(item, Integral):
        return str(item)
    raise InputError(
        f"{name} must hold integers or strings, got {item!r:.60}: fill in what is missing, and "
        "apply str() to other objects"
    )


def _integers(ops: Kernels, name: str, array: Array) -> Array:
    if ops.kind(array) in ("integer", "bool") or 0 in array.shape:
        return array
    raise InputError(
        f"{name} must hold integers or strings, got {array.dtype}: convert it. Where JAX made "
        "floats of integers beyond 32 bits, pass those as strings"
    )


def _each(function: Callable[[str], int], texts: Array) -> Array:
    return np.array([function(text) for text in texts.flat], np.int64).reshape(texts.shape)
