"""Text files that list a dataset's files."""

from xutils._util import PathLike, numbered_lines


def read_file_list(path: PathLike, *, encoding: str | None = None) -> list[str]:
    """Read a list of files.

    Any line ending works. Without a byte-order mark, UTF-16 and UTF-32 are detected only if the
    file starts with a character such as a Latin letter or a digit. A legacy code page cannot be
    detected, so it raises an error with the line number unless you pass `encoding`.

    Args:
        path: A text file with a name on each line.
        encoding: An encoding such as "cp1252". UTF-8, UTF-16 and UTF-32 are detected.

    Returns:
        The lines, without blank ones and surrounding spaces.
    """
    cure = "name its encoding=, or save the file as UTF-8"
    lines = numbered_lines(path, encoding, cure)
    for number, line in lines:
        if "\0" in line:
            raise ValueError(
                f"{path}, line {number}: a zero byte cannot be part of a file name. The file is "
                f"not text, or mixes encodings, as after PowerShell's >>; {cure}"
            )
    return [line for _, line in lines]
