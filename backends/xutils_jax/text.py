"""Text in the arguments of a traced function, which a compiled program cannot depend on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, NoReturn

import numpy as np

from xutils._util import tree_leaves

_TEXT = (str, bytes, np.str_, np.bytes_)


def is_text(value: Any) -> bool:
    """Whether `value` is a string, a path, or an array or nested list of them."""
    if type(value) in (list, tuple):
        return bool(value) and all(map(is_text, value))
    if type(value) is np.ndarray:
        return value.dtype.kind in "OSUT"
    return type(value) in _TEXT or isinstance(value, PurePath)


def is_text_or_list(value: Any) -> bool:
    """Like `is_text`, but also for lists of numbers, which tracing would make 32-bit scalars."""
    leaves = tree_leaves(value) if type(value) is list else []
    is_plain = (type(leaf) in (bool, int, float) or is_text(leaf) for leaf in leaves)
    return (bool(leaves) and all(is_plain)) or is_text(value)


class _TextWasRead(BaseException):
    """Not an `Exception`, so that the traced code cannot catch it and continue."""


class TextStandIn:
    """Passes `isinstance` checks for the text's type, and stops the trace on any other use."""

    def __init__(self, text: Any, leaf_index: int) -> None:
        self._type, self.leaf_index = type(text), leaf_index

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._type

    def __getattr__(self, name: str) -> NoReturn:
        getattr(self._type, name)  # raises AttributeError if the real text would
        raise _TextWasRead


def _read(*arguments: Any, **options: Any) -> NoReturn:
    raise _TextWasRead


# Python looks up special methods on the class, bypassing `__getattr__`.
for _name in (
    *("bool", "len", "iter", "reversed", "getitem", "contains", "hash", "repr", "format", "bytes"),
    *("eq", "lt", "le", "gt", "ge", "add", "radd", "mul", "rmul", "mod", "truediv", "rtruediv"),
    *("int", "float", "complex", "index", "fspath", "array", "setitem", "delitem"),
):
    setattr(TextStandIn, f"__{_name}__", _read)


@contextmanager
def refusing_text() -> Iterator[None]:
    try:
        yield
    except _TextWasRead:
        raise TypeError("a compiled step can return the batch's text, but cannot read it") from None
