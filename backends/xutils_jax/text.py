"""Text in the arguments of a traced function, which a compiled program cannot depend on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, NoReturn

import numpy as np

_TEXT = (str, bytes, np.str_, np.bytes_)


def is_text(value: Any) -> bool:
    """A string, a path, or an array or list of them. A list is one leaf, however it is nested."""
    if type(value) in (list, tuple):
        return bool(value) and all(map(is_text, value))
    if type(value) is np.ndarray:
        return value.dtype.kind in "OSUT"
    return type(value) in _TEXT or isinstance(value, PurePath)


class _TextWasRead(BaseException):
    """No `Exception`, so that the traced code cannot catch it and go on."""


class TextStandIn:
    """Passes for the text's type, and stops the trace at any other use."""

    def __init__(self, text: Any, leaf_index: int) -> None:
        self._type, self.leaf_index = type(text), leaf_index

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._type

    def __getattr__(self, name: str) -> NoReturn:
        getattr(self._type, name)  # what the text lacks too is an AttributeError
        raise _TextWasRead

    def _read(self, *arguments: Any) -> NoReturn:
        raise _TextWasRead

    __bool__ = __len__ = __iter__ = __getitem__ = __contains__ = _read
    __eq__ = __hash__ = __repr__ = __format__ = _read


@contextmanager
def refusing_text() -> Iterator[None]:
    try:
        yield
    except _TextWasRead:
        raise TypeError("a compiled step can hand on the batch's text, but not read it") from None
