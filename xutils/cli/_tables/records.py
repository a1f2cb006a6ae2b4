"""JSON, JSON Lines and Parquet."""

import dataclasses
import glob
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from xutils._util import repeated
from xutils.cli._tables.scratch import Scratch, json_objects, literal
from xutils.cli._tables.source import Column, Source, fields_of, find_columns, merge_examples
from xutils.cli._tables.text import check_size

_EXAMPLES = 100
_MAX_OBJECT_SIZE = 2**30


def json_lines(scratch: Scratch, path: Path, copy: Path | None = None) -> Source:
    copy = copy or scratch.copy_of_text(path)

    def lines() -> Iterator[int]:
        with copy.open(encoding="utf-8") as file:
            yield from (number for number, line in enumerate(file, 1) if line.strip())

    source = _records(scratch, path, "JSON Lines", json_objects(copy, "newline_delimited"))
    source = dataclasses.replace(source, lines=lines)
    return _harness_log(scratch, source) if source.find(["doc_id", "filtered_resps"]) else source


def json_file(scratch: Scratch, path: Path, names: Sequence[str]) -> Source:
    """Read a list of records, a mapping keyed by id or by column, SQuAD data, or JSON Lines."""
    copy = scratch.copy_of_text(path, has_lines=False)
    with copy.open("rb") as file:
        start = file.read(4096).lstrip()
    if not start:
        raise ValueError(f"{path} is empty")
    if start.startswith(b"["):
        return _records(scratch, path, "JSON", json_objects(copy, "array"))
    if _starts_json_lines(copy):
        return json_lines(scratch, path, copy)
    content = _parsed(path, copy)
    if _is_squad(content):
        return from_pairs(scratch, path, _answers(path, content))
    if isinstance(content.get("data"), list) and all(isinstance(x, dict) for x in content["data"]):
        return from_records(scratch, path, content["data"])
    if _is_split(content):
        return from_records(scratch, path, _rows_of_split(path, content))
    keys = fields_of("json", dict.fromkeys([*content, "index"]))
    if set(names) - {"index"} and all(find_columns(name, keys) for name in names):
        return from_records(scratch, path, _rows_of_columns(content))
    return dataclasses.replace(from_pairs(scratch, path, content.items()), is_mapping=True)


def parquet(scratch: Scratch, path: Path) -> Source:
    check_size(path, path.stat().st_size)
    exact = glob.escape(str(path.resolve()))  # DuckDB expands patterns and URLs in paths
    options = "hive_partitioning = false, file_row_number = true"  # adds a last column
    relation = f"read_parquet({literal(exact)}, {options})"
    columns = []
    with scratch.reading(path, "Parquet"):
        for name, kind, *_ in scratch.rows(f"DESCRIBE FROM {relation}")[:-1]:
            sql = '"{}"'.format(name.replace('"', '""'))
            if kind.startswith(("STRUCT", "MAP", "JSON")) or kind.count("[") > 1:
                rows = scratch.rows(f"SELECT to_json({sql}) FROM {relation} LIMIT {_EXAMPLES}")
                columns.append(
                    Column(name, f"to_json({sql})", True, merge_examples(x for (x,) in rows))
                )
            else:
                columns.append(Column(name, f"decode({sql})" if kind == "BLOB" else sql))
        key = "key = 'pandas'::BLOB"
        metadata = scratch.rows(
            f"SELECT value FROM parquet_kv_metadata({literal(exact)}) WHERE {key}"
        )
    # pandas stores a RangeIndex in the metadata, as a start and a step, instead of as a column.
    for index in [x for (text,) in metadata for x in json.loads(text).get("index_columns", ())]:
        if isinstance(index, dict):
            count = f"({int(index['start'])} + {int(index['step'])} * file_row_number)"
            columns.append(Column(str(index["name"] or ""), count))
    return Source(path, "Parquet", relation, columns)


def from_records(
    scratch: Scratch, path: Path, records: Iterable[Any], row_name: str = "row"
) -> Source:
    """Make a source of records that were parsed in Python, by writing them as JSON Lines."""
    relation = json_objects(scratch.json_lines(records), "newline_delimited")
    return dataclasses.replace(_records(scratch, path, "JSON", relation), row_name=row_name)


def from_pairs(scratch: Scratch, path: Path, pairs: Iterable[tuple[str, Any]]) -> Source:
    """Make a source of (id, value) pairs. A value that is a dict gives a column per key."""
    source = from_records(scratch, path, ({"id": key, "value": value} for key, value in pairs))
    key, value = source.columns
    if not isinstance(value.example, dict):
        return dataclasses.replace(source, columns=_if_list(value), values=[value], ids=[key])
    return dataclasses.replace(source, columns=fields_of(value.sql, value.example), ids=[key])


def _records(scratch: Scratch, path: Path, format_name: str, relation: str) -> Source:
    with scratch.reading(path, format_name):
        rows = scratch.rows(f"FROM {relation} LIMIT {_EXAMPLES}")
    if not rows:
        raise ValueError(f"{path} is empty")
    try:
        example = merge_examples(text for (text,) in rows)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid {format_name}: {error}") from None
    if isinstance(example, dict):
        return Source(path, format_name, relation, fields_of("json", example))
    value = Column("value", "json", True, example)
    return Source(path, format_name, relation, _if_list(value), values=[value])


def _if_list(value: Column) -> list[Column]:
    """Expose a list value as a column, so that --pred-column value.0 can index it."""
    return [value] if isinstance(value.example, list) else []


def _harness_log(scratch: Scratch, source: Source) -> Source:
    """Find the ids in a log of lm-evaluation-harness, which has a row per document and filter."""
    ids = source.find(["doc_id"])
    source = dataclasses.replace(source, fingerprint=source.find(["doc_hash"]))
    for column in source.find(["filter"]):
        with scratch.reading(source.path, source.format_name):
            filters = scratch.rows(f"SELECT DISTINCT {column.sql} FROM {source.relation}")
        if len(filters) > 1:
            return dataclasses.replace(source, ids=[*ids, column], slices="filter")
    return dataclasses.replace(source, ids=ids)


def _starts_json_lines(copy: Path) -> bool:
    """Whether a .json file holds JSON Lines, which is how Hugging Face `datasets` saves it."""
    with copy.open("rb") as file:
        first, rest = file.readline(_MAX_OBJECT_SIZE).strip(), file.read(4096).strip()
    return first.endswith(b"}") and rest.startswith(b"{")


def _parsed(path: Path, copy: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise KeyError(repeated(key for key, _ in pairs)[0])
        return record

    if copy.stat().st_size > _MAX_OBJECT_SIZE:
        raise ValueError(f"{path} is past the limit of 1 GiB for a JSON mapping: use JSON Lines")
    try:
        content = json.loads(copy.read_bytes(), object_pairs_hook=without_repeats)
    except KeyError as key:
        raise ValueError(f"{path} has the key {key} twice: keep one") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds one value: save a list of records, or a mapping by id")
    return content


def _is_squad(content: dict[str, Any]) -> bool:
    articles = content.get("data")
    return isinstance(articles, list) and any(
        isinstance(article, dict) and "paragraphs" in article for article in articles
    )


def _answers(path: Path, dataset: dict[str, Any]) -> list[tuple[str, list[str]]]:
    try:
        return [
            (question["id"], [answer["text"] for answer in question["answers"]])
            for article in dataset["data"]
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is not in SQuAD's format: {error!r}") from None


def _is_split(content: dict[str, Any]) -> bool:
    """Whether pandas saved this content with orient="split"."""
    has_keys = content.keys() - {"index"} == {"columns", "data"}
    return has_keys and all(isinstance(value, list) for value in content.values())


def _rows_of_split(path: Path, content: dict[str, Any]) -> list[dict[str, Any]]:
    names, rows = list(map(str, content["columns"])), content["data"]
    if twice := repeated(names):
        raise ValueError(f"{path}: {twice[0]!r} names two columns")
    try:
        return [
            {"index": index, **dict(zip(names, row, strict=True))}
            for index, row in zip(content.get("index", range(len(rows))), rows, strict=True)
        ]
    except (ValueError, TypeError):
        raise ValueError(f"{path}: its data do not fit its columns or its index") from None


def _rows_of_columns(content: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn a mapping of columns into rows. A column is a list, or a dict as pandas saves it."""
    rows: dict[Any, dict[str, Any]] = {}
    for name, column in content.items():
        if isinstance(column, (list, dict)):
            for key, value in column.items() if isinstance(column, dict) else enumerate(column):
                rows.setdefault(key, {"index": key})[name] = value
    return list(rows.values()) or [content]
