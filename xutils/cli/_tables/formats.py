"""Choosing a file's format from --format or from its extension, never from its content."""

from collections.abc import Sequence
from pathlib import Path

from xutils.cli._tables import lines, records
from xutils.cli._tables.delimited import delimited
from xutils.cli._tables.scratch import Scratch
from xutils.cli._tables.source import Source

_BY_EXTENSION = {
    **{f".{name}": name for name in ("csv", "tsv", "jsonl", "json", "parquet", "npy", "conll")},
    ".ndjson": "jsonl",
    ".pq": "parquet",
    ".bio": "conll",
    ".iob": "conll",
    ".iob2": "conll",
}
_UNSUPPORTED = {
    *(".xlsx", ".xls", ".ods", ".npz", ".pkl", ".pickle", ".pt", ".pth", ".h5", ".mat", ".zip"),
    *(".arrow", ".feather", ".yaml", ".yml", ".xml", ".sgm", ".html", ".docx", ".pdf"),
    *(".srt", ".vtt", ".ctm", ".stm", ".conllu"),
}


def format_of(path: Path, stated: str | None, has_columns: bool = False) -> str | None:
    """Return the format's name, or None for a file that is presumed to be plain text."""
    extension = Path(path.name.lower().removesuffix(".gz")).suffix
    if extension == ".npy":
        return "npy"
    if extension in _UNSUPPORTED and not stated:
        raise ValueError(
            f"{path}: {extension} files are not read. Save it as CSV, JSON Lines, Parquet, .npy, "
            "or text with a sample on each line"
        )
    return stated or _BY_EXTENSION.get(extension, "csv" if has_columns else None)


def source_of(
    scratch: Scratch, path: Path, format_name: str | None, names: Sequence[str], has_tags: bool
) -> Source:
    """Open a file in the given format. `names` are columns that it must have."""
    match format_name:
        case "csv" | "tsv" | "unquoted":
            return delimited(scratch, path, names, format_name)
        case "jsonl":
            return records.json_lines(scratch, path)
        case "json":
            return records.json_file(scratch, path, names)
        case "parquet":
            return records.parquet(scratch, path)
        case "kaldi":
            return lines.kaldi(scratch, path)
        case "conll":
            return lines.conll(scratch, path, names)
        case "trec":
            raise ValueError("TREC's files are only for ranking metrics, such as map and ndcg")
    return lines.plain_lines(scratch, path, format_name is not None, has_tags)
