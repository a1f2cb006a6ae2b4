"""CSV and TSV. The header is the first row that holds the named columns."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xutils.cli._tables.scratch import CSV_OPTIONS, Scratch, literal
from xutils.cli._tables.source import Column, Source, find_columns, normalize
from xutils.cli._tables.text import MAX_ROW_SIZE

_LINES_SEARCHED = 50
_MAX_COLUMNS = 50_000
_LAST_ROW = "\x04end"
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "avg", "std")


class _Header(NamedTuple):
    line: int
    separator: str
    columns: list[Column]


def delimited(scratch: Scratch, path: Path, names: Sequence[str], format_name: str) -> Source:
    """Open a file in the format csv, tsv or unquoted. `names` are columns that it must have."""
    copy, quote = scratch.copy_of_text(path), "" if format_name == "unquoted" else '"'
    csv.field_size_limit(MAX_ROW_SIZE)
    line, separator, columns = _header(path, copy, names, "," if format_name == "csv" else "\t")
    if len(columns) > _MAX_COLUMNS:
        raise ValueError(f"{path} is past the limit of {_MAX_COLUMNS:,} columns: save it as .npy")
    _refuse_summary(path, copy, separator)
    cells = [column.sql for column in columns]
    # After an unclosed quote, DuckDB silently drops the remaining rows. To detect that, append a
    # sentinel row to the copy; `Table` checks that it was read.
    with copy.open("a", encoding="utf-8", newline="") as file:
        file.write(f"\n{_LAST_ROW}\n")
    # Given the layout, DuckDB rejects a row that does not fit. With auto-detection, such a row
    # would change the dialect of the whole file, for example by making ' the quote character.
    reader = f"""read_csv(
        {literal(copy)}, auto_detect = false, header = false, skip = {line},
        columns = {dict.fromkeys(cells, "VARCHAR")}, delim = {literal(separator)},
        quote = '{quote}', escape = '{quote}', allow_quoted_nulls = false, null_padding = true,
        {CSV_OPTIONS}
    )"""
    row, heading = f"concat({', '.join(cells)})", "".join(column.name for column in columns)
    # The first comparison is a fast path: only blank characters sort before "!".
    is_filled = f"CASE WHEN {cells[0]} >= '!' THEN true ELSE trim({row}, ' \t') <> '' END"
    if len(cells) == 1:  # pandas writes a missing value as "", which is not a blank row
        is_filled = f"{cells[0]} IS NOT NULL"
    flaws = {}
    if not heading.isdecimal():  # pandas numbers columns that have no names
        starts_alike = f"coalesce({cells[0]}, '') = {literal(columns[0].name)}"
        is_header = f"CASE WHEN {starts_alike} THEN {row} = {literal(heading)} END"
        flaws["it repeats the header: remove it"] = is_header
    if format_name == "tsv":
        cause = "a quote joins it to later lines. If quotes are part of the text, pass --format"
        flaws[f"{cause} unquoted, and otherwise --format csv"] = (
            f"contains({row}, chr(10)) AND contains({row}, chr(9))"
        )

    def lines() -> Iterator[int]:
        with copy.open(encoding="utf-8") as file:
            quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
            body = itertools.islice(file, line, None)
            rows = csv.reader(body, delimiter=separator, quoting=quoting)
            for fields in rows:
                if "".join(fields).strip() or len(fields) == len(cells) == 1:
                    yield line + rows.line_num

    relation = f"(FROM {reader} WHERE {is_filled})"
    is_end = f"{cells[0]} = {literal(_LAST_ROW)}"
    return Source(
        path, "CSV", relation, columns, lines=lines, flaws=flaws, is_end=is_end, separator=separator
    )


def _refuse_summary(path: Path, copy: Path, separator: str) -> None:
    """Reject a last row of totals or means, which would be scored as one more sample."""
    with copy.open("rb") as file:
        file.seek(max(0, copy.stat().st_size - 2**16))
        tail = file.read().decode(errors="ignore").replace('"', "").splitlines()
    rows = [line.split(separator) for line in tail if line.strip(f"{separator} \t")]
    *earlier, (name, *cells) = rows or [[""]]
    has_numbers = any(cells) and not re.search(r"[^-+\d.,eE ]", "".join(cells))
    if has_numbers and normalize(name) in _SUMMARIES and all(row[0] != name for row in earlier):
        raise ValueError(
            f"{path}: the last row, {name!r}, seems to sum up the others. Remove it, or if it is "
            "a sample, move it up"
        )


def _header(path: Path, copy: Path, names: Sequence[str], usual_separator: str) -> _Header:
    """Find the row that holds `names`, or else the likeliest header, for the error to list."""
    with copy.open(encoding="utf-8") as file:
        rows = []
        for line, text in enumerate(itertools.islice(file, _LINES_SEARCHED), 1):
            rows.append(row := _row(line, text, usual_separator))
            if names and all("*" not in name and find_columns(name, row.columns) for name in names):
                return row
    rows = [row for row in rows if _last_named_column(row)]
    if not rows:
        raise ValueError(f"{path} is empty")
    # A pattern may also match a title line, but a title has fewer cells than the header.
    fitting = [row for row in rows if all(find_columns(name, row.columns) for name in names)]
    row = max(fitting or rows, key=_last_named_column)
    if fitting and names and _is_data([column.name for column in row.columns if column.name]):
        raise ValueError(f"{path} has no header: add a first row with the names of its columns")
    return row


def _row(line: int, text: str, usual_separator: str) -> _Header:
    try:
        separator = csv.Sniffer().sniff(text[:1000], ",;\t|").delimiter
    except csv.Error:  # the line has one cell
        separator = usual_separator
    names = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return _Header(line, separator, [Column(x.strip(), f"c{i}") for i, x in enumerate(names)])


def _last_named_column(row: _Header) -> int:
    return max((number for number, column in enumerate(row.columns, 1) if column.name), default=0)


def _is_data(names: list[str]) -> bool:
    """Whether a supposed header is all numbers, other than consecutive column numbers."""
    try:
        numbers = [float(name.replace(",", ".")) for name in names]
    except ValueError:
        return False
    return len(names) < 2 or any(b - a != 1 for a, b in itertools.pairwise(numbers))
