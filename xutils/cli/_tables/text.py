"""Reading text files, which may be pipes or compressed by gzip."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_ROW_SIZE = 16 * 2**20
MAX_FILE_SIZE = 64 * 2**30

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_STRAY_RETURN = re.compile(r"\s*\r\s*")


def lines_of(path: Path) -> Iterator[str]:
    """Yield each line without its line ending, empty lines included."""
    with _opened(path, newline="\n") as file:
        for number, line in enumerate(_pieces(path, lambda: file.readline(MAX_ROW_SIZE + 1)), 1):
            if len(line) > MAX_ROW_SIZE:
                raise ValueError(too_long(f"{path}, line {number}"))
            if _NOT_TEXT.search(line):
                raise ValueError(f"{path}, line {number}: {_not_text(file)}")
            # Concatenating files on Windows leaves byte-order marks and end-of-file characters.
            line = line.lstrip("\ufeff").removesuffix("\x1a")
            if number == 1 and "\n" not in line:  # old Macs end lines with a carriage return
                yield from line.removesuffix("\r").split("\r") if line else ()
            elif line:
                line = line.rstrip("\r\n")
                yield _STRAY_RETURN.sub(" ", line).lstrip() if "\r" in line else line


def copy_as_utf8(path: Path, copy: Path, has_lines: bool) -> None:
    """Copy text as UTF-8, with line feeds and without byte-order marks.

    The length of a line is limited only if `has_lines`, because JSON may be one long line.
    """
    with _opened(path, newline=None) as file, copy.open("wb") as out:
        line, length = 1, 0
        for piece in _pieces(path, lambda: file.read(2**20)):
            if bad := ("\0" in piece or not piece.isascii()) and _NOT_TEXT.search(piece):
                line += piece.count("\n", 0, bad.start())
                raise ValueError(f"{path}, line {line}: {_not_text(file)}")
            start, end, _ = piece.partition("\n")
            if has_lines and (length := length + len(start)) > MAX_ROW_SIZE:
                raise ValueError(too_long(f"{path}, line {line}"))
            if end:
                line, length = line + piece.count("\n"), len(piece) - piece.rindex("\n")
            out.write(piece.replace("\ufeff", "").removesuffix("\x1a").encode())


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_SIZE:
        raise ValueError(
            f"{path} is past the limit of {MAX_FILE_SIZE >> 30} GiB: score it in parts"
        )


def too_long(place: str) -> str:
    return f"{place}: a row is past the limit of {MAX_ROW_SIZE >> 20} MiB: split the sample"


@contextmanager
def _opened(path: Path, newline: str | None) -> Iterator[io.TextIOWrapper]:
    check_size(path, path.stat().st_size)
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        try:
            encoding = json.detect_encoding(file.peek(4))
            with io.TextIOWrapper(file, encoding, "surrogateescape", newline) as text:
                yield text
        except UnicodeDecodeError:
            raise ValueError(f"{path}: {_not_text(text)}") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is not a complete gzip file: {error}") from None


def _pieces(path: Path, read: Callable[[], str]) -> Iterator[str]:
    """Yield pieces of text while checking the size limit: a pipe or gzip file has no known size."""
    size = 0
    for piece in iter(read, ""):
        check_size(path, size := size + len(piece))
        yield piece


def _not_text(file: io.TextIOWrapper) -> str:
    return f"this is not {file.encoding.removesuffix('-sig').upper()} text: save the file as UTF-8"
