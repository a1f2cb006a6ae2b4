"""JSON, JSON Lines and Parquet."""

import dataclasses
import glob
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from xutils._util import repeated
from xutils.cli._tables.scratch import Scratch, json_objects, literal
from xutils.cli._tables.source import Column, Source, fields_of, matching, merged
from xutils.cli._tables.text import check_size

_EXAMPLES = 100
_LARGEST_OBJECT = 2**30


def json_lines(scratch: Scratch, path: Path, copy: Path | None = None) -> Source:
    copy = copy or scratch.copy_of_text(path)

    def lines() -> Iterator[int]:
        with copy.open(encoding="utf-8") as file:
            yield from (number for number, line in enumerate(file, 1) if line.strip())

    source = _records(scratch, path, "JSON Lines", json_objects(copy, "newline_delimited"))
    source = dataclasses.replace(source, lines=lines)
    return _harness_log(scratch, source) if source.find(["doc_id", "filtered_resps"]) else source


def json_file(scratch: Scratch, path: Path, names: Sequence[str]) -> Source:
    """A list of records, a mapping from ids or from columns, SQuAD's dataset, or JSON Lines."""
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
        return by_id(scratch, path, _answers(path, content))
    if isinstance(content.get("data"), list) and all(isinstance(x, dict) for x in content["data"]):
        return written(scratch, path, content["data"])
    if _is_split(content):
        return written(scratch, path, _rows_of_split(path, content))
    keys = fields_of("json", dict.fromkeys([*content, "index"]))
    if set(names) - {"index"} and all(matching(name, keys) for name in names):
        return written(scratch, path, _rows_of_columns(content))
    return dataclasses.replace(by_id(scratch, path, content.items()), is_mapping=True)


def parquet(scratch: Scratch, path: Path) -> Source:
    check_size(path, path.stat().st_size)
    exact = glob.escape(str(path.resolve()))  # DuckDB would take a name for a pattern or a URL
    options = "hive_partitioning = false, file_row_number = true"  # which is the last column
    relation = f"read_parquet({literal(exact)}, {options})"
    columns = []
    with scratch.reading(path, "Parquet"):
        for name, kind, *_ in scratch.rows(f"DESCRIBE FROM {relation}")[:-1]:
            sql = '"{}"'.format(name.replace('"', '""'))
            if kind.startswith(("STRUCT", "MAP", "JSON")) or kind.count("[") > 1:
                rows = scratch.rows(f"SELECT to_json({sql}) FROM {relation} LIMIT {_EXAMPLES}")
                columns.append(Column(name, f"to_json({sql})", True, merged(x for (x,) in rows)))
            else:
                columns.append(Column(name, f"decode({sql})" if kind == "BLOB" else sql))
        key = "key = 'pandas'::BLOB"
        notes = scratch.rows(f"SELECT value FROM parquet_kv_metadata({literal(exact)}) WHERE {key}")
    # pandas stores an index that counts the rows as its start and its step.
    for index in [own for (note,) in notes for own in json.loads(note).get("index_columns", ())]:
        if isinstance(index, dict):
            count = f"({int(index['start'])} + {int(index['step'])} * file_row_number)"
            columns.append(Column(str(index["name"] or ""), count))
    return Source(path, "Parquet", relation, columns)


def written(scratch: Scratch, path: Path, records: Iterable[Any], row_name: str = "row") -> Source:
    """Records that Python has read from `path`."""
    relation = json_objects(scratch.json_lines(records), "newline_delimited")
    return dataclasses.replace(_records(scratch, path, "JSON", relation), row_name=row_name)


def by_id(scratch: Scratch, path: Path, pairs: Iterable[tuple[str, Any]]) -> Source:
    """Values or records, each with its id."""
    source = written(scratch, path, ({"id": key, "value": value} for key, value in pairs))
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
        example = merged(text for (text,) in rows)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid {format_name}: {error}") from None
    if isinstance(example, dict):
        return Source(path, format_name, relation, fields_of("json", example))
    value = Column("value", "json", True, example)
    return Source(path, format_name, relation, _if_list(value), values=[value])


def _if_list(value: Column) -> list[Column]:
    """A list has a name, so that a flag can reach into it."""
    return [value] if isinstance(value.example, list) else []


def _harness_log(scratch: Scratch, source: Source) -> Source:
    """lm-evaluation-harness logs a document once for each filter that its task has."""
    ids = source.find(["doc_id"])
    source = dataclasses.replace(source, fingerprint=source.find(["doc_hash"]))
    for column in source.find(["filter"]):
        with scratch.reading(source.path, source.format_name):
            filters = scratch.rows(f"SELECT DISTINCT {column.sql} FROM {source.relation}")
        if len(filters) > 1:
            return dataclasses.replace(source, ids=[*ids, column], slices="filter")
    return dataclasses.replace(source, ids=ids)


def _starts_json_lines(copy: Path) -> bool:
    """Whether a whole record on the first line is followed by more, as `datasets` saves .json."""
    with copy.open("rb") as file:
        first, rest = file.readline(_LARGEST_OBJECT).strip(), file.read(4096).strip()
    return first.endswith(b"}") and rest.startswith(b"{")


def _parsed(path: Path, copy: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise KeyError(repeated(key for key, _ in pairs)[0])
        return record

    if copy.stat().st_size > _LARGEST_OBJECT:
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
    """Whether pandas saved it with orient="split"."""
    has_keys = content.keys() - {"index"} == {"columns", "data"}
    return has_keys and all(isinstance(own, list) for own in content.values())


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
    """Of a mapping whose values are whole columns: lists, or as pandas saves them, mappings."""
    rows: dict[Any, dict[str, Any]] = {}
    for name, column in content.items():
        if isinstance(column, (list, dict)):
            for key, value in column.items() if isinstance(column, dict) else enumerate(column):
                rows.setdefault(key, {"index": key})[name] = value
    return list(rows.values()) or [content]
