"""The columns of a file that are needed, stored in the scratch database and checked."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xutils.cli._tables.cells import Cells, Numbers
from xutils.cli._tables.scratch import OPEN_QUOTE, Scratch, literal
from xutils.cli._tables.source import Column, Source


class Table:
    """`roles` are the columns to store, under names of our own such as pred and id0.

    Of those in `hashed`, only a hash of each cell is kept.
    """

    def __init__(
        self,
        scratch: Scratch,
        source: Source,
        roles: Mapping[str, Sequence[Column]],
        hashed: Sequence[Column],
    ) -> None:
        self.scratch, self.source, self.path = scratch, source, source.path
        self.used = {own.name for columns in roles.values() for own in columns}
        self.ids = [role for role in roles if role.startswith("id")]
        flaws = " ".join(f"WHEN {sql} THEN {literal(text)}" for text, sql in source.flaws.items())
        stored = {role: _together(columns) for role, columns in roles.items()}
        self.hashes = {own.name: f"hash{place}" for place, own in enumerate(hashed)}
        stored |= {self.hashes[own.name]: _hash(own) for own in hashed}
        stored["flaw"] = f"CASE {flaws} END" if flaws else "NULL"
        stored["is_end"] = source.is_end or "NULL"
        selected = ", ".join(f'{sql} AS "{name}"' for name, sql in stored.items())
        with scratch.reading(self.path, source.format_name):
            self.name = scratch.table(f"SELECT {selected} FROM {source.relation}")
        self.row = "rowid"
        """The SQL for a row's place in the file, from 0."""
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
        for role in self.cells.keys() - {"pred", "target"}:
            self.cells[role].read_as_key()

    def first(self, condition: str, *shown: str) -> tuple[Any, ...] | None:
        """The place in the file of the first row that meets a condition, and its `shown`."""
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
        """The SQL for a row's id. One of several columns is their values, between slashes."""
        parts = [self.cells[role].sql for role in self.ids]
        if len(parts) == 1:
            return parts[0]
        return " || '/' || ".join(f"replace({part}, '/', '//')" for part in parts)


class StoredCells(Cells):
    def __init__(self, table: Table, role: str, columns: Sequence[Column]) -> None:
        self.table, self.path, self.names = table, table.path, [own.name for own in columns]
        self.sql, self.width, self.size = f'"{role}"', None, table.size
        ((_, kind, *_),) = table.scratch.rows(f"DESCRIBE SELECT {self.sql} FROM {table.name}")
        is_list = kind.endswith("]")
        if kind == "JSON":
            is_list = self._read_json()
        if is_list:
            self._measure_lists()
        is_empty = f"len({self.sql}) > list_count({self.sql})" if self.width else "false"
        if found := table.first(f"{self.sql} IS NULL OR {is_empty}"):
            raise ValueError(self._empty(found[0], ', with "" if it is an empty text'))
        self.neighbours = [own.name for own in table.source.columns if own.name not in table.used]
        self.is_csv = table.source.separator is not None
        self._is_text = kind.startswith(("VARCHAR", "JSON"))
        self._is_time = kind.startswith("TIMESTAMP") and "ZONE" not in kind

    def read_as_key(self) -> None:
        """For ids, units and groups, each of which is one value that is not blank."""
        if self.width is not None:
            raise ValueError(f"{self.path}: {self.names[0]!r} must have one value a row")
        if self._is_time and not self.table.first(f"{self.sql} <> {self.sql}::DATE"):
            self.sql = f"{self.sql}::DATE"  # as pandas writes it into a CSV file
        text = f"{self.sql}::VARCHAR"
        if self.table.first(f"{text} LIKE ' %' OR {text} LIKE '% '"):  # trim is slow
            text = f"trim({text})"
        self.sql = text
        if found := self.table.first(f"{self.sql} = ''"):
            raise ValueError(self._empty(found[0]))

    def texts(self, rows: range) -> list[Any]:
        """None stands for a row that the file lacks."""
        kind = "VARCHAR" if self.width is None else "VARCHAR[]"
        query = f"SELECT {self.sql}::{kind} {self._within(rows)}"
        if self.width is None:
            return list(self.table.scratch.array(query).tolist())
        return [values for (values,) in self.table.scratch.rows(query)]

    def place(self, position: int) -> str:
        rows = range(position, position + 1)
        ((row,),) = self.table.scratch.rows(f"SELECT {self.table.row} {self._within(rows)}")
        return self.table.where(row)

    def _floats(self, rows: range) -> Numbers:
        cell = "replace(cell, ',', '.')" if self._has_decimal_commas else "cell"
        number = f"coalesce(TRY_CAST({cell} AS DOUBLE), 'nan')"
        if self._is_text:  # as Python reads JSON's true and false
            number = f"""coalesce(TRY_CAST({cell} AS DOUBLE), CASE lower(trim(cell))
                WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE 'nan'::DOUBLE END)"""
        query = f"SELECT {number} FROM (SELECT {self._each} AS cell {self._within(rows)})"
        flat: Numbers = np.asarray(self.table.scratch.array(query))
        return flat.reshape(len(rows), self.width) if self.width else flat

    @property
    def _each(self) -> str:
        return f"unnest({self.sql})" if self.width else self.sql

    @functools.cached_property
    def _has_decimal_commas(self) -> bool:
        """Only if no cell has a point, and some comma cannot be one between thousands."""
        separator = self.table.source.separator
        if separator in (None, ","):
            return False
        grouped = (
            "regexp_full_match(trim(cell), '[-+]?(0|[1-9][0-9]{{0,2}}({}[0-9]{{3}})*)')".format
        )
        ((has_point, has_comma, may_be_grouped),) = self.table.scratch.rows(
            f"""SELECT bool_or(contains(cell, '.')),
                bool_or(contains(cell, ',') AND NOT {grouped(",")}), bool_and({grouped("[.]")})
            FROM (SELECT {self._each} AS cell FROM {self.table.name})"""
        )
        if separator == ";" and has_point and may_be_grouped:
            raise ValueError(
                f"{self.path}: in {self.names[0]!r}, a number such as 1.234 may have decimals or "
                "thousands. Save it with no mark between thousands, and with commas between cells"
            )
        return bool(has_comma and not has_point)

    def _within(self, rows: range) -> str:
        return f"FROM {self.table.name} WHERE rowid >= {rows.start} AND rowid < {rows.stop}"

    def _read_json(self) -> bool:
        """Turn JSON into text, or into lists of text if any row has a list."""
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

    def _empty(self, row: int, hint: str = "") -> str:
        cell = f"{self.names[0]!r} is" if len(self.names) == 1 else "a cell is"
        return f"{self.table.where(row)}: {cell} empty. Fill it in{hint}"


def _hash(column: Column) -> str:
    """One for a date or a number, however a format spells it. JSON counts milliseconds."""
    text = column.text
    return f"""hash(trim(coalesce(CASE
        WHEN {text} LIKE '____-__-__%:%' AND regexp_matches({text}, '[-+][0-9:]+$')
            THEN epoch_ms(TRY_CAST({text} AS TIMESTAMPTZ))::VARCHAR
        WHEN {text} LIKE '____-__-__%' THEN epoch_ms(TRY_CAST({text} AS TIMESTAMP))::VARCHAR
        WHEN {text} LIKE '%.0' THEN left({text}, -2)
        WHEN {text} LIKE '%.%' THEN TRY_CAST({text} AS FLOAT)::VARCHAR
    END, {text})))"""


def _together(columns: Sequence[Column]) -> str:
    """Several columns are stored as one list."""
    if len(columns) == 1:
        return columns[0].sql
    values = ", ".join(own.sql for own in columns)
    return f"json_array({values})" if any(own.is_json for own in columns) else f"[{values}]"
