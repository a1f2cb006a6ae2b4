"""Reading line-based text files, whichever editor or shell saved them last."""

import codecs
import re
from pathlib import Path

from xutils._files import PathLike

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_LINE_END = re.compile(r"\r\n|\r|\n")
_PADDING = "\ufeff\x1a"  # the marks of joined files, and the Ctrl-Z that `copy a+b` appends


def encoding_of(content: bytes) -> str:
    """The Unicode encoding of a file that starts with `content`."""
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte beside each ASCII character.
    even, odd = content[0:64:2], content[1:64:2]
    if odd.count(0) - even.count(0) > len(even) / 2:
        return "utf-16-le"
    return "utf-16-be" if even.count(0) - odd.count(0) > len(even) / 2 else "utf-8"


def numbered_lines(path: PathLike, encoding: str | None = None) -> list[tuple[int, str]]:
    """The lines that are not blank, without surrounding spaces, each after its number."""
    content = Path(path).read_bytes()
    encoding = encoding or encoding_of(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        number = len(_LINE_END.split(content[: error.start].decode(encoding)))
        raise ValueError(
            f"{path}, line {number}: {content[error.start : error.end]!r} is not {encoding} text; "
            "save the file as UTF-8"
        ) from None
    lines = (line.strip(_PADDING).strip() for line in _LINE_END.split(text))
    return [(number, line) for number, line in enumerate(lines, 1) if line]
