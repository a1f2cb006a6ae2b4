"""Text files that list a dataset's files."""

from xutils._files import PathLike
from xutils._text import numbered_lines


def read_file_list(path: PathLike, *, encoding: str | None = None) -> list[str]:
    """The lines of a text file, without blank ones and surrounding spaces.

    UTF-8, UTF-16 and UTF-32 are recognised. Name any other `encoding`, such as "cp1252".
    """
    lines = numbered_lines(path, encoding)
    for number, line in lines:
        if "\0" in line:
            raise ValueError(
                f"{path}, line {number}: a zero byte cannot be part of a file name. The file is "
                "not text, or mixes encodings, as after PowerShell's >>; save it as UTF-8"
            )
    return [line for _, line in lines]
