"""A temporary DuckDB database, which spills large tables to disk to keep memory bounded."""

import itertools
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from xutils._util import require
from xutils.cli._tables.text import MAX_ROW_SIZE, copy_as_utf8, too_long

_MIN_MEGABYTES, _MAX_MEGABYTES = 64, 8192
_SETTINGS = {
    "threads": 1,  # a second thread gains little, and aborts the process if memory is short
    "autoinstall_known_extensions": False,  # nothing is downloaded
    "autoload_known_extensions": False,
}

OPEN_QUOTE = (
    "a quote starts a cell and does not end it. If the file is tab-separated and its quotes are "
    "part of the text, pass --format unquoted"
)
CSV_OPTIONS = f"""comment = '', parallel = false, hive_partitioning = false,
    max_line_size = {MAX_ROW_SIZE}, buffer_size = {MAX_ROW_SIZE + 1}"""


class Scratch:
    """The database and its temporary folder. Text is copied there, so that a pipe can be reread."""

    def __init__(self, resources: ExitStack) -> None:
        self._duckdb = require("duckdb", "cli")
        self._folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="xutils")))
        self._names = (f"t{number}" for number in itertools.count())
        settings = _SETTINGS | {"temp_directory": str(self._folder / "spilled")}
        self._database = resources.enter_context(self._duckdb.connect(config=settings))
        self._database.execute("SET enable_progress_bar = false")
        self._set_memory_limit(_MIN_MEGABYTES)

    def copy_of_text(self, path: Path, has_lines: bool = True) -> Path:
        copy_as_utf8(path, copy := self._folder / next(self._names), has_lines)
        return copy

    def json_lines(self, records: Iterable[Any]) -> Path:
        with (path := self._folder / next(self._names)).open("w", encoding="ascii") as file:
            file.writelines(f"{json.dumps(record)}\n" for record in records)
        return path

    def lines(self, path: Path) -> str:
        """Return SQL that reads a text file as the columns `line` (counted from 1) and `text`."""
        return f"""(SELECT row_number() OVER () AS line, text FROM read_csv(
            {literal(self.copy_of_text(path))}, auto_detect = false, header = false, {CSV_OPTIONS},
            columns = {{'text': 'VARCHAR'}}, delim = '\x01', quote = '', escape = ''
        ))"""

    def table(self, query: str) -> str:
        """Store the result of `query`, in its order, and return the table's name."""
        self._execute(f"CREATE TABLE {(name := next(self._names))} AS {query}")
        return name

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return list(self._execute(query, "fetchall"))

    def first(self, query: str) -> tuple[Any, ...] | None:
        return next(iter(self.rows(f"{query} LIMIT 1")), None)

    def array(self, query: str) -> Any:
        """Return a query's only column. NULL is masked, and `tolist` turns it into None."""
        (column,) = self._execute(query, "fetchnumpy").values()
        return column

    @contextmanager
    def reading(self, path: Path, format_name: str) -> Iterator[None]:
        """Turn DuckDB's errors into messages about the user's file."""
        try:
            yield
        except self._duckdb.Error as error:
            raise ValueError(_explain_error(path, format_name, str(error))) from None

    def _set_memory_limit(self, megabytes: int) -> None:
        """DuckDB uses all the memory it may, so the limit starts low and grows on demand."""
        self._megabytes = megabytes
        self._database.execute(f"SET memory_limit = '{megabytes}MB'")

    def _execute(self, query: str, fetch: str = "fetchall") -> Any:
        try:
            return getattr(self._database.execute(query), fetch)()
        except self._duckdb.OutOfMemoryException:
            if self._megabytes >= _MAX_MEGABYTES:
                raise MemoryError from None
            self._set_memory_limit(2 * self._megabytes)
            return self._execute(query, fetch)
        except self._duckdb.IOException as error:
            if "No space left" not in str(error):
                raise
            raise OSError(f"{self._folder.parent} is full: set TMPDIR to a larger disk") from None


def literal(text: object) -> str:
    """Quote `text` as an SQL string literal."""
    return "'{}'".format(str(text).replace("'", "''"))


def json_objects(path: Path, layout: str) -> str:
    """Return SQL that reads JSON records into the column `json`, without inferring their types."""
    options = (
        f"format = '{layout}', maximum_object_size = {MAX_ROW_SIZE}, hive_partitioning = false"
    )
    return f"read_json_objects({literal(path)}, {options})"


def _explain_error(path: Path, format_name: str, message: str) -> str:
    place = str(path)
    if line := re.search(r"on Line: (\d+)", message):
        place += f", line {line[1]}"
    elif record := re.search(r"at byte \d+ in (?:line|record/value) (\d+)", message):
        place += f", row {int(record[1]) - 1}"  # DuckDB gives the number of the next record
        message = message.replace(f" {record[0]}", "")
    if re.search("maximum_object_size|Maximum line size", message):
        return too_long(place)
    if counts := re.search(r"Expected Number of Columns: (\d+)", message):
        return (
            f"{place}: it has more cells than the {counts[1]} of the header: put quotes around "
            "text that holds the separator, and a heading above any row names"
        )
    if "unterminated quote" in message:
        return f"{place}: {OPEN_QUOTE}"
    cause = re.sub(r"^[\w ]+ Error: |( (in|of) file)? ['\"](/|\w:\\).*?['\"],?", "", message)
    return f"{place} is not valid {format_name}: {cause.splitlines()[0].strip()}"
