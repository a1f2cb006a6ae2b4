"""A file as SQL sees it, and finding its columns by the names that a user gives."""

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
_MOST_LISTED = 30


class Column(NamedTuple):
    name: str
    sql: str
    is_json: bool = False
    example: Any = None
    """For JSON, a parsed value, which shows the fields within it."""

    @property
    def text(self) -> str:
        """The SQL for a cell as text."""
        return f"({self.sql} ->> '$')" if self.is_json else f"{self.sql}::VARCHAR"


@dataclass(frozen=True)
class Source:
    path: Path
    format_name: str
    relation: str
    """What follows FROM."""
    columns: Sequence[Column]
    values: Sequence[Column] = ()
    """What is scored if no column is named. Only some formats say so."""
    ids: Sequence[Column] = ()
    """What the format itself identifies a row by."""
    fingerprint: Sequence[Column] = ()
    """What shows a sample's content, where ids only count the samples."""
    is_mapping: bool = False
    """Whether it is JSON's mapping from id to answer."""
    row_name: str = "row"
    lines: Callable[[], Iterable[int]] | None = None
    """The line on which each row ends, for error messages."""
    flaws: Mapping[str, str] = field(default_factory=dict)
    """What may be wrong with a row: a message, and its condition in SQL."""
    is_end: str | None = None
    """The condition of a last row that is no sample, and shows that the whole file was read."""
    slices: str | None = None
    """A column whose values must not be pooled."""
    separator: str | None = None
    """Of a CSV file. Where it is no comma, numbers may have a decimal comma."""

    def find(self, names: Sequence[str], spared: Sequence[str] = ()) -> list[Column]:
        """The columns that `names` stand for, or none if one is missing."""
        found = [matching(name, self.columns, spared) for name in names]
        if not all(found):
            return []
        columns = [column for own in found for column in own]
        if twice := repeated(own.name for own in columns):
            raise ValueError(f"{self.path}: {twice[0]!r} names two columns, or is given twice")
        return columns

    def named(self, names: Sequence[str], spared: Sequence[str] = ()) -> list[Column]:
        for name in names:
            if not matching(name, self.columns, spared):
                raise ValueError(f"{self.path} has no column {name!r}: {listed(self.columns)}")
        return self.find(names, spared)


def matching(name: str, columns: Sequence[Column], spared: Sequence[str] = ()) -> list[Column]:
    """By its name, its path within JSON, a list with commas, or a pattern with `*`.

    A pattern matches no index, no id, and none of `spared`.
    """
    if own := _called(name, columns):
        return own
    if "," in name:
        parts = [matching(part, columns, spared) for part in name.split(",")]
        return [column for own in parts for column in own] if all(parts) else []
    for dot in re.finditer(r"\.", name):
        for outer in _called(name[: dot.start()], columns):
            if inner := _within(outer, name[dot.end() :]):
                return inner
    if "*" not in name:
        return []
    pattern = re.sub(r"([\[?])", r"[\1]", plain(name))
    others = data_columns(columns, spared)
    return [own for own in others if fnmatch.fnmatchcase(plain(own.name), pattern)]


def data_columns(columns: Sequence[Column], spared: Sequence[str]) -> list[Column]:
    left_out = {"id", *map(plain, spared)}
    return [own for own in columns if not is_index(own) and plain(own.name) not in left_out]


def is_index(column: Column) -> bool:
    return bool(_INDEX.fullmatch(plain(column.name)))


def plain(name: str) -> str:
    """A name as it is compared: without case, and without spaces around it."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def fields_of(json_sql: str, example: Mapping[str, Any]) -> list[Column]:
    """A column for each key of a JSON object."""
    return [
        Column(key, f"json_extract({json_sql}, {literal(_pointer(key))})", True, value)
        for key, value in example.items()
    ]


def listed(columns: Sequence[Column]) -> str:
    names = [repr(name) for own in columns if own.name for name in _paths(own.name, own.example)]
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return f"its columns are {', '.join(names[:_MOST_LISTED])}{more}" if names else "it has none"


def merged(examples: Iterable[str]) -> Any:
    """Several JSON records as one, which has every field that any of them has."""
    records = [json.loads(example) for example in examples if example is not None]
    if not all(isinstance(record, dict) for record in records):
        return records[0]
    pairs = [pair for record in records for pair in record.items()]
    return dict(pairs) | {key: value for key, value in reversed(pairs) if value is not None}


def _called(name: str, columns: Sequence[Column]) -> list[Column]:
    exact = [own for own in columns if own.name == name]
    alike = exact or [own for own in columns if plain(own.name) == plain(name)]
    return alike or list(filter(is_index, columns if name == "index" else ()))[:1]


def _within(outer: Column, path: str) -> list[Column]:
    """The fields of a JSON value at a dotted path, in which `*` stands for all of a list."""
    step, _, rest = path.partition(".")
    if isinstance(outer.example, dict):
        found = matching(path, fields_of(outer.sql, outer.example))
    elif not isinstance(outer.example, list) or not outer.example:
        return []
    elif step == "*":
        item = Column(step, "item", True, outer.example[0])
        items = f"json_extract({outer.sql}, '$[*]')"
        found = [
            own._replace(sql=f"to_json(list_transform({items}, lambda item: {own.sql}))")
            for own in (_within(item, rest) if rest else [item])
        ]
    elif step.isdecimal() and int(step) < len(outer.example):
        item = Column(step, f"json_extract({outer.sql}, '/{int(step)}')", True)
        item = item._replace(example=outer.example[int(step)])
        found = _within(item, rest) if rest else [item]
    else:
        return []
    return [own._replace(name=f"{outer.name}.{own.name}") for own in found]


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _paths(name: str, example: Any) -> Iterator[str]:
    if isinstance(example, dict) and 0 < len(example) < 10 and name.count(".") < 1:
        for key, value in example.items():
            yield from _paths(f"{name}.{key}", value)
    else:
        yield name
