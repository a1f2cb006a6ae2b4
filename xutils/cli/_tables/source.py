"""A file as an SQL relation, and the look-up of its columns by the names that a user gives."""

import fnmatch
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from xutils._util import repeated
from xutils.cli._tables.scratch import literal

_INDEX = re.compile(r"|unnamed: \d+|__index_level_\d+__|index")  # pandas' names for its index
_MAX_LISTED = 30


class Column(NamedTuple):
    name: str
    sql: str
    is_json: bool = False
    example: Any = None
    """A parsed value of a JSON column, from which its nested fields are found."""

    @property
    def text(self) -> str:
        """The SQL for a cell as text."""
        return f"({self.sql} ->> '$')" if self.is_json else f"{self.sql}::VARCHAR"


@dataclass(frozen=True)
class Source:
    path: Path
    format_name: str
    relation: str
    """The SQL that reads the file, for use after FROM."""
    columns: Sequence[Column]
    values: Sequence[Column] = ()
    """The columns to score if the user names none. Only some formats define them."""
    ids: Sequence[Column] = ()
    """The id columns that the format itself defines."""
    fingerprint: Sequence[Column] = ()
    """Columns that identify a sample's content, for formats whose ids are just row numbers."""
    is_mapping: bool = False
    """Whether the file is a JSON mapping from id to answer."""
    row_name: str = "row"
    lines: Callable[[], Iterable[int]] | None = None
    """A function that gives the line on which each row ends, for error messages."""
    flaws: Mapping[str, str] = field(default_factory=dict)
    """Error messages, each mapped to the SQL condition that detects it in a row."""
    is_end: str | None = None
    """The SQL condition for the sentinel row, which shows that the whole file was read."""
    slices: str | None = None
    """A column that --group must name, because each sample occurs once per value of it."""
    separator: str | None = None
    """The separator of a CSV file. Unless it is a comma, numbers may have a decimal comma."""

    def find(self, names: Sequence[str], excluded: Sequence[str] = ()) -> list[Column]:
        """Return the columns that match `names`, or [] if any name has no match."""
        found = [find_columns(name, self.columns, excluded) for name in names]
        if not all(found):
            return []
        columns = [column for matches in found for column in matches]
        if twice := repeated(column.name for column in columns):
            raise ValueError(f"{self.path}: {twice[0]!r} names two columns, or is given twice")
        return columns

    def named(self, names: Sequence[str], excluded: Sequence[str] = ()) -> list[Column]:
        for name in names:
            if not find_columns(name, self.columns, excluded):
                raise ValueError(
                    f"{self.path} has no column {name!r}: {list_columns(self.columns)}"
                )
        return self.find(names, excluded)


def find_columns(
    name: str, columns: Sequence[Column], excluded: Sequence[str] = ()
) -> list[Column]:
    """Find columns by a name, a dotted JSON path, a comma-separated list, or a pattern with `*`.

    A pattern never matches an index, an id, or a name in `excluded`.
    """
    if found := _by_name(name, columns):
        return found
    if "," in name:
        parts = [find_columns(part, columns, excluded) for part in name.split(",")]
        return [column for found in parts for column in found] if all(parts) else []
    for dot in re.finditer(r"\.", name):
        for outer in _by_name(name[: dot.start()], columns):
            if inner := _nested_fields(outer, name[dot.end() :]):
                return inner
    if "*" not in name:
        return []
    pattern = re.sub(r"([\[?])", r"[\1]", normalize(name))
    others = data_columns(columns, excluded)
    return [c for c in others if fnmatch.fnmatchcase(normalize(c.name), pattern)]


def data_columns(columns: Sequence[Column], excluded: Sequence[str]) -> list[Column]:
    left_out = {"id", *map(normalize, excluded)}
    return [c for c in columns if not is_index(c) and normalize(c.name) not in left_out]


def is_index(column: Column) -> bool:
    return bool(_INDEX.fullmatch(normalize(column.name)))


def normalize(name: str) -> str:
    """Normalize a name for comparison: ignore case and surrounding spaces."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def fields_of(json_sql: str, example: Mapping[str, Any]) -> list[Column]:
    """A column for each key of a JSON object."""
    return [
        Column(key, f"json_extract({json_sql}, {literal(_pointer(key))})", True, value)
        for key, value in example.items()
    ]


def list_columns(columns: Sequence[Column]) -> str:
    names = [repr(name) for c in columns if c.name for name in _paths(c.name, c.example)]
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return f"its columns are {', '.join(names[:_MAX_LISTED])}{more}" if names else "it has none"


def merge_examples(examples: Iterable[str]) -> Any:
    """Merge JSON records into one example that has every field of any of them."""
    records = [json.loads(example) for example in examples if example is not None]
    if not all(isinstance(record, dict) for record in records):
        return records[0]
    pairs = [pair for record in records for pair in record.items()]
    return dict(pairs) | {key: value for key, value in reversed(pairs) if value is not None}


def _by_name(name: str, columns: Sequence[Column]) -> list[Column]:
    exact = [c for c in columns if c.name == name]
    alike = exact or [c for c in columns if normalize(c.name) == normalize(name)]
    return alike or list(filter(is_index, columns if name == "index" else ()))[:1]


def _nested_fields(outer: Column, path: str) -> list[Column]:
    """Find the fields of a JSON column at a dotted path, where `*` means every item of a list."""
    step, _, rest = path.partition(".")
    if isinstance(outer.example, dict):
        found = find_columns(path, fields_of(outer.sql, outer.example))
    elif not isinstance(outer.example, list) or not outer.example:
        return []
    elif step == "*":
        item = Column(step, "item", True, outer.example[0])
        items = f"json_extract({outer.sql}, '$[*]')"
        found = [
            c._replace(sql=f"to_json(list_transform({items}, lambda item: {c.sql}))")
            for c in (_nested_fields(item, rest) if rest else [item])
        ]
    elif step.isdecimal() and int(step) < len(outer.example):
        item = Column(step, f"json_extract({outer.sql}, '/{int(step)}')", True)
        item = item._replace(example=outer.example[int(step)])
        found = _nested_fields(item, rest) if rest else [item]
    else:
        return []
    return [c._replace(name=f"{outer.name}.{c.name}") for c in found]


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _paths(name: str, example: Any) -> Iterator[str]:
    if isinstance(example, dict) and 0 < len(example) < 10 and name.count(".") < 1:
        for key, value in example.items():
            yield from _paths(f"{name}.{key}", value)
    else:
        yield name
