"""The history as a table. It is made from the history, and never read."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xutils._util import append_line, as_csv, atomic_write
from xutils.training._history import cells_of, read_history


class CsvCopy:
    """Appends a row where that is sure to fit, and else writes the whole table anew."""

    def __init__(self, history: Path) -> None:
        self._history, self._path = history, history.with_suffix(".csv")
        self._columns: dict[str, None] = {}
        self._left_as: list[tuple[int, int] | None] = []
        self.rewrite()

    def rewrite(self) -> None:
        rows = [cells_of(entry) for entry in read_history(self._history)]
        self._columns = dict.fromkeys(["step", *[name for row in rows for name in row]])
        table = as_csv([list(self._columns), *map(self._in_order, rows)])
        with self._writing(), atomic_write(self._path) as file:
            file.write(table.encode(errors="backslashreplace"))

    @contextmanager
    def following(self, row: Mapping[str, Any]) -> Iterator[None]:
        """Add `row` once the block has added it to the history."""
        fits = self._left_as == self._stamps() and row.keys() <= self._columns.keys()
        yield
        if fits:
            with self._writing():
                append_line(self._path, as_csv([self._in_order(row)]).removesuffix("\n"))
        else:
            self.rewrite()

    def _in_order(self, row: Mapping[str, Any]) -> list[Any]:
        return [row.get(name) for name in self._columns]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._left_as = []
        try:
            yield
            self._left_as = self._stamps()
        except OSError as error:  # on Windows, a spreadsheet locks the file that it shows
            message = f"{self._path} is behind the history until it can be written: {error}"
            warnings.warn(message, stacklevel=1)

    def _stamps(self) -> list[tuple[int, int] | None]:
        """What changes if another writes to either file."""
        found = [path.stat() if path.exists() else None for path in (self._history, self._path)]
        return [stat and (stat.st_size, stat.st_mtime_ns) for stat in found]
