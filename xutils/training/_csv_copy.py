"""A CSV copy of the history. The copy is always derived from the history, and never read."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xutils._util import append_line, as_csv, atomic_write
from xutils.training._history import read_history, scalars_of


class CsvCopy:
    """Appends a row if it has no new column and neither file has changed. Otherwise rewrites."""

    def __init__(self, history: Path) -> None:
        self._history, self._path = history, history.with_suffix(".csv")
        self._columns: dict[str, None] = {}
        self._last_stamps: list[tuple[int, int] | None] = []
        self.rewrite()

    def rewrite(self) -> None:
        rows = [scalars_of(entry) for entry in read_history(self._history)]
        self._columns = dict.fromkeys(["step", *[name for row in rows for name in row]])
        table = as_csv([list(self._columns), *map(self._in_order, rows)])
        with self._writing(), atomic_write(self._path) as file:
            file.write(table.encode(errors="backslashreplace"))

    @contextmanager
    def appending(self, row: Mapping[str, Any]) -> Iterator[None]:
        """Add `row` to the CSV after the `with` block has added it to the history."""
        fits = self._last_stamps == self._stamps() and row.keys() <= self._columns.keys()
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
        self._last_stamps = []
        try:
            yield
            self._last_stamps = self._stamps()
        except OSError as error:
            # On Windows, a spreadsheet program locks the files that it has open.
            message = f"{self._path} is behind the history until it can be written: {error}"
            warnings.warn(message, stacklevel=1)

    def _stamps(self) -> list[tuple[int, int] | None]:
        """Return both files' sizes and modification times, to detect writes by other programs."""
        found = [path.stat() if path.exists() else None for path in (self._history, self._path)]
        return [stat and (stat.st_size, stat.st_mtime_ns) for stat in found]
