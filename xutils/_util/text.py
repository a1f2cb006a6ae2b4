"""Text files in any UTF encoding, CSV, and helpers for wording messages."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from xutils._util.files import PathLike, local_path, sync_to_disk

_LINE_END = re.compile(r"\r\n|\r|\n")
_STRAY_MARKS = "\ufeff\x1a"  # left by joining files: byte order marks, and `copy a+b`'s Ctrl-Z


def numbered_lines(
    path: PathLike, encoding: str | None = None, cure: str = "save the file as UTF-8"
) -> list[tuple[int, str]]:
    """Read the non-blank lines, stripped of surrounding spaces, as (line number, text) pairs."""
    content = local_path(path).read_bytes()
    encoding = encoding or _encoding_of(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        number = len(_LINE_END.split(content[: error.start].decode(encoding)))
        found = content[error.start : error.end]
        raise ValueError(
            f"{path}, line {number}: {found!r} is not {encoding} text; {cure}"
        ) from None
    lines = (line.strip(_STRAY_MARKS).strip() for line in _LINE_END.split(text))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def append_line(path: Path, line: str, *, durable: bool = False) -> None:
    """Append `line` on a line of its own, in the file's existing encoding."""
    with path.open("a+b") as file:
        size = file.tell()
        file.seek(0)
        encoding = _encoding_of(file.read(4))
        newline = "\n".encode(encoding)
        file.seek(max(size - len(newline), 0))
        if size and file.read() != newline:
            line = f"\n{line}"
        file.write(f"{line}\n".encode(encoding, "backslashreplace"))
        if durable:
            file.flush()
            sync_to_disk(file.fileno())


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    # Quote all text, since older Pythons do not otherwise quote a lone carriage return.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([map(_escape_formula, row) for row in rows])
    return text.getvalue()


def _escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_risky = isinstance(cell, str) and re.match(r"[\t\r\n]|\s*[-+=@]", cell)
    return f"'{cell}" if is_risky else cell


def _encoding_of(content: bytes) -> str:
    """Detect the UTF encoding, and name a codec for it that writes no byte order mark."""
    if content.startswith(bytes(4)):  # a power cut during a write can leave zero bytes
        return "utf-8"
    encoding = json.detect_encoding(content).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        return f"{encoding}-le" if content.startswith(b"\xff") else f"{encoding}-be"
    return encoding


def repeated(names: Iterable[str]) -> list[str]:
    """List the names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def pluralize(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 query" or "3 queries"."""
    plural = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return f"{count:.0f} {noun if count == 1 else plural}"
