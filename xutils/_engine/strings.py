"""Strings in `pred` or `target`, which a metric's `StringReader` turns into integers.

A reader, unlike an `Encoder`, is not part of a route. So all metrics share the same routes for
numbers, and strings are factorized once however many metrics read them.
"""

import functools
import math
from collections.abc import Callable, Mapping
from itertools import chain
from numbers import Real
from typing import Any, Protocol

import numpy as np

from xutils._engine.checks import Shape
from xutils._util import InputError, is_array, tree_leaves
from xutils.backend import Array, is_compiling

OBJECT_KINDS = ("O", "S", "U", "T")
"""The kinds of dtype, in NumPy and pandas, that are not numbers."""

MaskOf = Callable[[Shape], Array]
"""Given a shape, returns a NumPy mask of the entries that count, or None if all count."""


class Strings:
    """An input that holds strings, as the user gave it."""

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value

    @property
    def labels(self) -> list[str | None]:
        """The distinct entries, with None for a missing entry."""
        return self._factorized[0]

    @property
    def codes(self) -> Array:
        """Each entry's index in `labels`."""
        return self._factorized[1]

    def numbered(
        self, number_of: Callable[[str], int], kept: MaskOf, if_unknown: str = ""
    ) -> Array:
        """Map each entry by `number_of`. Raise if one that counts is missing or maps to -1."""
        table = np.array([-1 if own is None else number_of(own) for own in self.labels], np.int32)
        numbers = np.asarray(table[self.codes])
        if np.all(table >= 0):
            return numbers
        counts = kept(numbers.shape)
        bad = np.flatnonzero((numbers < 0) & (True if counts is None else counts))
        if not len(bad):
            return np.asarray(np.maximum(numbers, 0))
        label = self.labels[self.codes.flat[bad[0]]]
        row = bad[0] // math.prod(numbers.shape[1:])
        if label is None:
            raise InputError(
                f"{self.name} has a missing value (None, NaN or NA) in row {row} of the batch: "
                "fill it in, or hide those samples with mask=. pandas reads a label such as "
                '"NA" or "None" as missing, unless it has keep_default_na=False'
            )
        raise InputError(f"{self.name} holds {label!r:.60} in row {row} of the batch, {if_unknown}")

    @functools.cached_property
    def _factorized(self) -> tuple[list[str | None], Array]:
        # Use objects, since NumPy would turn a NaN among strings into text.
        array = np.array(self.value, dtype=object)
        if isinstance(self.value, np.ma.MaskedArray):
            array[np.ma.getmaskarray(self.value)] = None
        items = array.ravel().tolist()
        try:
            places = {item: place for place, item in enumerate(dict.fromkeys(items))}
        except TypeError:
            raise InputError(
                f"{self.name} has lists, arrays or other objects as entries: stack them into one "
                "array. If their lengths differ, pad rows to one length and pass mask="
            ) from None
        codes = np.fromiter(map(places.__getitem__, items), np.int32, len(items))
        return list(map(self._label, places)), codes.reshape(array.shape)

    def _label(self, item: Any) -> str | None:
        if isinstance(item, str):
            return str.__str__(item)  # for an enum member, its value and not its name
        if isinstance(item, bytes):
            return item.decode(errors="surrogateescape")
        # pandas' NA is neither equal nor unequal to itself.
        if item is None or (item != item if isinstance(item, Real) else (item == item) is not True):
            return None
        raise InputError(
            f"{self.name} holds {item!r:.60} among strings, objects or missing values: make all "
            "its labels strings, or pass an array of integers"
        )


class StringReader(Protocol):
    """Converts `Strings` to integers for a metric."""

    @property
    def key(self) -> str:
        """Identifies the conversion. Metrics share the output of readers with the same key."""

    def __call__(self, inputs: Mapping[str, Any], kept: MaskOf) -> dict[str, Array]:
        """Return NumPy integers for each of `pred` and `target` that is a `Strings`."""


def as_strings(name: str, value: Any) -> Strings | None:
    """Wrap `value` if it holds strings, missing values or other objects, and else return None."""
    value = np.asarray(value) if is_column_of_objects(value) else value
    return Strings(name, value) if _holds_strings(value) else None


def check_column_order(name: str, value: Any, names: tuple[str, ...]) -> None:
    """Raise if a DataFrame, which is read by position, has the classes in another order."""
    if not is_array(value) and hasattr(value, "columns"):
        columns = tuple(map(str, value.columns))
        if columns != names and set(columns) == set(names):
            raise InputError(
                f"the columns of {name} are {columns!r:.200}, in another order than names: pass "
                f"{name}[list(names)]"
            )


def is_column_of_objects(value: Any) -> bool:
    """Whether `value` is a column of strings or categories, such as a pandas Series."""
    if isinstance(value, (np.ndarray, np.generic)) or not is_array(value):
        return False
    return getattr(value.dtype, "kind", None) in OBJECT_KINDS


def _holds_strings(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not is_compiling() and value.dtype.kind in OBJECT_KINDS  # Dynamo hides the dtype
    if not isinstance(value, (list, tuple)):
        return isinstance(value, (str, bytes))
    types = set(map(type, value))
    if all(issubclass(own, Real) for own in types):
        return False
    if types <= {list, tuple}:
        return _holds_strings(list(chain.from_iterable(value)))
    # Arrays beside None may be the several outputs of a model.
    return any(map(_holds_strings, value)) or not any(map(is_array, tree_leaves(value)))
