"""Writes tables as Markdown, escaping names so that they are never read as markup."""

import re
from collections.abc import Callable, Sequence

from xutils._util import aligned

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
LOOSE_SPACE = re.compile(r"^ | $|(?<= ) ")
# An underscore inside a word does not start emphasis, so it needs no escape.
_MARKDOWN = re.compile(r"[\\`*\[\]|<>&~$]|(?<![^\W_])_|_(?![^\W_])")
# Some Markdown dialects do not accept a backslash escape for these characters.
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "~": "&#126;", "$": "&#36;"}


class NumericCell(str):
    """A cell of formatted numbers, whose signs and brackets must not be escaped as text."""

    bold: int
    """How many characters at the start are bold."""
    is_small: bool
    """Whether it is an interval or a standard deviation that stands below its value."""

    def __new__(cls, text: str, bold: int = 0, is_small: bool = False) -> "NumericCell":
        cell = super().__new__(cls, text)
        cell.bold, cell.is_small = bold, is_small
        return cell


def as_markdown(rows: Sequence[Sequence[str]], notes: Sequence[str], remark: str) -> str:
    # The extra row makes each column wide enough for the header rule's dashes and colon.
    cells = [*escaped(rows, _markdown_text, _markdown_numbers), ["----"] * len(rows[0])]
    header, *body, rule = aligned(cells, left=(0,))
    rule = ["-" * (len(x) - 1) + ":" if i else "-" * len(x) for i, x in enumerate(rule)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *body)]
    below = _markdown_text(" ".join([*notes, remark]).strip())
    return "\n".join([*lines, "", below] if below else lines) + "\n"


def escaped(
    rows: Sequence[Sequence[str]], text: Callable[[str], str], numbers: Callable[[NumericCell], str]
) -> list[list[str]]:
    return [[numbers(x) if isinstance(x, NumericCell) else text(x) for x in row] for row in rows]


def on_one_line(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def _markdown_text(text: str) -> str:
    text = _MARKDOWN.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), on_one_line(text))
    return LOOSE_SPACE.sub("&#32;", text)


def _markdown_numbers(cell: NumericCell) -> str:
    return f"**{cell[: cell.bold]}**{cell[cell.bold :]}" if cell.bold else cell
