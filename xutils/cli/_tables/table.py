"""The needed columns of a file, validated and stored in the scratch database."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xutils.cli._tables.cells import Cells, Numbers
from xutils.cli._tables.scratch import OPEN_QUOTE, Scratch, literal
from xutils.cli._tables.source import Column, Source


class Table:
    """A file's columns in the database.

    `roles` maps a role (pred, pred1, target, id0, ...) to the columns stored under that name. For
    the columns in `hashed`, only a hash of each cell is stored.
    """

    def __init__(
        self,
        scratch: Scratch,
        source: Source,
        roles: Mapping[str, Sequence[Column]],
        hashed: Sequence[Column],
    ) -> None:
        self.scratch, self.source, self.path = scratch, source, source.path
        self.used = {c.name for columns in roles.values() for c in columns}
        self.ids = [role for role in roles if role.startswith("id")]
        flaws = " ".join(f"WHEN {sql} THEN {literal(text)}" for text, sql in source.flaws.items())
        stored = {role: _as_one_column(columns) for role, columns in roles.items()}
        self.hashes = {c.name: f"hash{i}" for i, c in enumerate(hashed)}
        stored |= {self.hashes[c.name]: _hash(c) for c in hashed}
        stored["flaw"] = f"CASE {flaws} END" if flaws else "NULL"
        stored["is_end"] = source.is_end or "NULL"
        selected = ", ".join(f'{sql} AS "{name}"' for name, sql in stored.items())
        with scratch.reading(self.path, source.format_name):
            self.name = scratch.table(f"SELECT {selected} FROM {source.relation}")
        self.row = "rowid"
        """The SQL for a row's position in the file, counted from 0."""
        ((self.size,),) = scratch.rows(f"SELECT count(*) FROM {self.name}")
        if source.is_end:
            self.size -= 1
            if scratch.rows(f"DELETE FROM {self.name} WHERE is_end") != [(1,)]:
                raise ValueError(f"{self.path}, row {self.size + 1}: {OPEN_QUOTE}")
        if not self.size:
            raise ValueError(f"{self.path} has no rows")
        if found := self.first("flaw IS NOT NULL", "flaw"):
            raise ValueError(f"{self.where(found[0])}: {found[1]}")
        self.cells = {role: StoredCells(self, role, columns) for role, columns in roles.items()}
        for role, cells in self.cells.items():
            if not role.startswith(("pred", "target")):
                cells.read_as_key()

    def first(self, condition: str, *shown: str) -> tuple[Any, ...] | None:
        """Return the position and the `shown` columns of the first row that meets `condition`."""
        selected = ", ".join([self.row, *shown])
        return self.scratch.first(
            f"SELECT {selected} FROM {self.name} WHERE {condition} ORDER BY 1"
        )

    def where(self, row: int) -> str:
        lines = self.source.lines() if self.source.lines else ()
        line = next(itertools.islice(lines, row, None), row + 1)
        place = f"{self.path}, {self.source.row_name} {row + 1}"
        return place if line == row + 1 else f"{place} (line {line})"

    @property
    def key(self) -> str:
        """The SQL for a row's id. If several columns make the id, they are joined with slashes."""
        parts = [self.cells[role].sql for role in self.ids]
        if len(parts) == 1:
            return parts[0]
        return " || '/' || ".join(f"replace({part}, '/', '//')" for part in parts)


class StoredCells(Cells):
    def __init__(self, table: Table, role: str, columns: Sequence[Column]) -> None:
        self.table, self.path, self.names = table, table.path, [c.name for c in columns]
        self.sql, self.width, self.size = f'"{role}"', None, table.size
        ((_, kind, *_),) = table.scratch.rows(f"DESCRIBE SELECT {self.sql} FROM {table.name}")
        is_list = kind.endswith("]")
        if kind == "JSON":
            is_list = self._read_json()
        if is_list:
            self._measure_lists()
        is_empty = f"len({self.sql}) > list_count({self.sql})" if self.width else "false"
        if found := table.first(f"{self.sql} IS NULL OR {is_empty}"):
            raise ValueError(self._empty_message(found[0], ', with "" if it is an empty text'))
        self.other_columns = [c.name for c in table.source.columns if c.name not in table.used]
        self.is_csv = table.source.separator is not None
        self._is_text = kind.startswith(("VARCHAR", "JSON"))
        self._is_time = kind.startswith("TIMESTAMP") and "ZONE" not in kind

    def read_as_key(self) -> None:
        """Read the column as an id, unit or group: one trimmed, non-blank text per row."""
        if self.width is not None:
            raise ValueError(
                f"{self.path}: {self.names[0]!r} holds lists: name a column with one value per row"
            )
        if self._is_time and not self.table.first(f"{self.sql} <> {self.sql}::DATE"):
            self.sql = f"{self.sql}::DATE"  # as pandas writes it into a CSV file
        text = f"{self.sql}::VARCHAR"
        if self.table.first(f"{text} LIKE ' %' OR {text} LIKE '% '"):  # trim is slow
            text = f"trim({text})"
        self.sql = text
        if found := self.table.first(f"{self.sql} = ''"):
            raise ValueError(self._empty_message(found[0]))

    def texts(self, rows: range) -> list[Any]:
        """Return each row's text, or None for a row that this file lacks after a join."""
        kind = "VARCHAR" if self.width is None else "VARCHAR[]"
        query = f"SELECT {self.sql}::{kind} {self._from_rows(rows)}"
        if self.width is None:
            return list(self.table.scratch.array(query).tolist())
        return [values for (values,) in self.table.scratch.rows(query)]

    def count_distinct(self) -> int:
        query = f"SELECT count(DISTINCT {self.sql}) FROM {self.table.name}"
        return int(self.table.scratch.rows(query)[0][0])

    def place(self, position: int) -> str:
        rows = range(position, position + 1)
        ((row,),) = self.table.scratch.rows(f"SELECT {self.table.row} {self._from_rows(rows)}")
        return self.table.where(row)

    def _floats(self, rows: range) -> Numbers:
        cell = "replace(cell, ',', '.')" if self._has_decimal_commas else "cell"
        number = f"coalesce(TRY_CAST({cell} AS DOUBLE), 'nan')"
        if self._is_text:  # true and false count as 1 and 0
            number = f"""coalesce(TRY_CAST({cell} AS DOUBLE), CASE lower(trim(cell))
                WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE 'nan'::DOUBLE END)"""
        query = f"SELECT {number} FROM (SELECT {self._unnested} AS cell {self._from_rows(rows)})"
        flat: Numbers = np.asarray(self.table.scratch.array(query))
        return flat.reshape(len(rows), self.width) if self.width and not self.is_ragged else flat

    @property
    def _unnested(self) -> str:
        return f"unnest({self.sql})" if self.width else self.sql

    @functools.cached_property
    def _has_decimal_commas(self) -> bool:
        """True if no cell has a point, and some comma cannot be a thousands separator."""
        separator = self.table.source.separator
        if separator in (None, ","):
            return False
        pattern = "[-+]?(0|[1-9][0-9]{{0,2}}({}[0-9]{{3}})*)"
        grouped = f"regexp_full_match(trim(cell), '{pattern}')".format
        ((has_point, has_comma, may_be_grouped),) = self.table.scratch.rows(
            f"""SELECT bool_or(contains(cell, '.')),
                bool_or(contains(cell, ',') AND NOT {grouped(",")}), bool_and({grouped("[.]")})
            FROM (SELECT {self._unnested} AS cell FROM {self.table.name})"""
        )
        if separator == ";" and has_point and may_be_grouped:
            raise ValueError(
                f"{self.path}: in {self.names[0]!r}, a number such as 1.234 may have decimals or "
                "thousands. Save it with no mark between thousands, and with commas between cells"
            )
        return bool(has_comma and not has_point)

    def _from_rows(self, rows: range) -> str:
        return f"FROM {self.table.name} WHERE rowid >= {rows.start} AND rowid < {rows.stop}"

    def _read_json(self) -> bool:
        """Read JSON as text, or as lists of text if any row has a list. Return True for lists."""
        raw, table = self.sql, self.table
        is_list = f"starts_with({raw}, '[')"
        nests = f"list_has_any(json_type({raw}, '$[*]'), ['ARRAY', 'OBJECT'])"
        nested = f"CASE WHEN {is_list} THEN {nests} ELSE starts_with({raw}, '{{') END"
        if found := table.first(nested, raw):
            raise ValueError(
                f"{table.where(found[0])}: {self.names[0]!r} holds {found[1]:.60}. Name a field "
                f"within it, as in {self.names[0]}.text, {self.names[0]}.0 or '{self.names[0]}.*.0'"
            )
        self.sql = f"(CASE WHEN {raw}::VARCHAR <> 'NaN' THEN {raw} ->> '$' END)"
        if not table.first(is_list):
            return False
        self.sql = f"""(CASE WHEN {is_list} THEN {raw} ->> '$[*]'
            WHEN {self.sql} IS NOT NULL THEN [{self.sql}] END)"""
        return True

    def _measure_lists(self) -> None:
        lengths = f"SELECT min(len({self.sql})), max(len({self.sql})) FROM {self.table.name}"
        ((shortest, longest),) = self.table.scratch.rows(lengths)
        if shortest == longest == 1:
            self.sql = f"({self.sql})[1]"
        else:
            self.width, self.is_ragged = max(longest or 0, 1), shortest != longest or not longest

    def _empty_message(self, row: int, hint: str = "") -> str:
        cell = f"{self.names[0]!r} is" if len(self.names) == 1 else "a cell is"
        return f"{self.table.where(row)}: {cell} empty. Fill it in{hint}"


def _hash(column: Column) -> str:
    """Return SQL that hashes a cell, alike for each format's spelling of a date or a number.

    Dates become epoch milliseconds, which is how pandas writes them in JSON.
    """
    text = column.text
    return f"""hash(trim(coalesce(CASE
        WHEN {text} LIKE '____-__-__%:%' AND regexp_matches({text}, '[-+][0-9:]+$')
            THEN epoch_ms(TRY_CAST({text} AS TIMESTAMPTZ))::VARCHAR
        WHEN {text} LIKE '____-__-__%' THEN epoch_ms(TRY_CAST({text} AS TIMESTAMP))::VARCHAR
        WHEN {text} LIKE '%.0' THEN left({text}, -2)
        WHEN {text} LIKE '%.%' THEN TRY_CAST({text} AS FLOAT)::VARCHAR
    END, {text})))"""


def _as_one_column(columns: Sequence[Column]) -> str:
    """Return SQL for the columns as one value: several columns become a list."""
    if len(columns) == 1:
        return columns[0].sql
    values = ", ".join(column.sql for column in columns)
    return f"json_array({values})" if any(column.is_json for column in columns) else f"[{values}]"
