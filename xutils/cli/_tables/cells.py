"""The values of one side (predictions or targets), read in blocks of rows."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xutils._util import pluralize
from xutils.cli._tables.text import check_size

_CELLS_PER_BLOCK = 2**17

Numbers = np.ndarray[Any, np.dtype[np.float64]]


class Cells(ABC):
    """A value, or a list of values, for each sample."""

    path: Path
    size: int
    names: Sequence[str]
    """The names of the columns that are read."""
    width: int | None
    """The length of the longest list, or None if each row has one value."""
    is_ragged: bool = False
    is_csv: bool = False
    other_columns: Sequence[str] = ()
    """The names of the file's columns that are not read."""

    @abstractmethod
    def texts(self, rows: range) -> list[Any]:
        """Return a string, or a list of strings, for each row."""

    @abstractmethod
    def place(self, position: int) -> str:
        """Describe where a row is, for an error message."""

    @abstractmethod
    def _floats(self, rows: range) -> Numbers:
        """Parse the cells as floats, with NaN for each cell that is not a number.

        Lists of differing lengths are concatenated.
        """

    def numbers(self, rows: range) -> Numbers:
        """Return floats of shape (rows,) or (rows, width). Raise if a cell is not a number."""
        if self.is_ragged:
            position, values = self._first(lambda cell: len(cell) != self.width)
            raise ValueError(
                f"{self.place(position)}: it has {pluralize(len(values), 'value')}, and another "
                f"row {self.width}: give every row one value for each class or output"
            )
        numbers = self._floats(rows)
        for row, *column in np.argwhere(np.isnan(numbers))[:1].tolist():
            (text,) = self.texts(rows[row : row + 1])
            raise self._not_a_number(rows[row], text[column[0]] if column else text)
        return numbers

    def number_lists(self, rows: range) -> Any:
        """Like `numbers`, with a list for each row, whose lengths may differ."""
        if not self.is_ragged:
            return self.numbers(rows).reshape(len(rows), -1)
        texts, flat = self.texts(rows), self._floats(rows)
        for index in np.flatnonzero(np.isnan(flat))[:1]:
            cells = [(row, text) for row, own in zip(rows, texts, strict=True) for text in own]
            raise self._not_a_number(*cells[index])
        numbers = iter(flat.tolist())
        return [list(itertools.islice(numbers, len(own))) for own in texts]

    def _not_a_number(self, position: int, text: str) -> ValueError:
        return ValueError(
            f"{self.place(position)}: {text!r:.60} is not a number. Write numbers as in 1234.5, or "
            "check the column and the metric"
        )

    def distinct(self, limit: int) -> set[str] | None:
        """Return the distinct values, or None if there are more than `limit`."""
        found: set[str] = set()
        for rows in blocks(self.size):
            found.update(self.texts(rows))
            if len(found) > limit:
                return None
        return found

    def place_of(self, text: str) -> str:
        """Describe where a value first occurs, for an error message."""
        return self.place(self._first(lambda cell: cell == text)[0])

    def _first(self, test: Callable[[Any], bool]) -> tuple[int, Any]:
        return next(
            (position, cell)
            for rows in blocks(self.size, self.width)
            for position, cell in zip(rows, self.texts(rows), strict=True)
            if test(cell)
        )


class ArrayCells(Cells):
    """The cells of a .npy file."""

    names = ()

    def __init__(self, path: Path) -> None:
        check_size(path, path.stat().st_size)
        self.path = path
        try:
            array = self._mapped()
        except ValueError as error:
            cure = "; for text, save np.array(values, dtype=str)" if "objects" in str(error) else ""
            raise ValueError(
                f"{path} is not a complete .npy file of numbers or text: {error}{cure}"
            ) from None
        if array.ndim not in (1, 2) or not array.size or array.dtype.kind not in "biufSU":
            raise ValueError(
                f"{path} holds {array.dtype} of shape {array.shape}: save numbers or text, with a "
                "value or a row of values for each sample"
            )
        self.size = len(array)
        self.width = array.shape[1] if array.size > len(array) else None

    def texts(self, rows: range) -> list[Any]:
        block = self._block(rows)
        texts = np.char.decode(block) if block.dtype.kind == "S" else block.astype(str)
        return list(texts.tolist())

    def place(self, position: int) -> str:
        return f"{self.path}, row {position + 1}"

    def _floats(self, rows: range) -> Numbers:
        block = self._block(rows)
        return block.astype(float) if block.dtype.kind in "biuf" else np.full(block.shape, np.nan)

    def _block(self, rows: range) -> np.ndarray[Any, Any]:
        block = np.array(self._mapped()[rows.start : rows.stop])
        return block if self.width else block.reshape(len(rows))

    def _mapped(self) -> np.ndarray[Any, Any]:
        """Memory-map the file. Mapping it again for each block frees the earlier blocks' pages."""
        return np.asarray(np.lib.format.open_memmap(self.path, "r"))


def blocks(size: int, width: int | None = None, max_rows: int | None = None) -> Iterator[range]:
    step = max(1, min(_CELLS_PER_BLOCK // (width or 1), max_rows or size))
    return (range(start, min(start + step, size)) for start in range(0, size, step))
