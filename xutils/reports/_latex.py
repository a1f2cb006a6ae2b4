"""Writes tables as LaTeX that fits the page, escaping names so that they stay text."""

import re
import string
import textwrap
from collections.abc import Sequence

from xutils._util import aligned
from xutils.reports._markup import LOOSE_SPACE, NumericCell, escaped, on_one_line

_LATEX = str.maketrans(
    {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        **{char: f"{{{char}}}" for char in "[]*"},  # or the preceding \\ takes them as options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",  # in the default encoding, only this font has the glyph
        "±": r"$\pm$",
        "†": r"$\dagger$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
    }
)
_LIGATURE = re.compile(r"([-',])(?=\1)")
_MATH = {
    "-": "$-$",
    "<": "$<$",
    "±": r"$\pm$",
    "inf": r"$\infty$",
    "[": "{[}",
    "†": r"\rlap{$^\dagger$}",  # it takes no width, so that the digits stay aligned
}
_NARROWEST_NOTE = 40
# Widths in points, for LaTeX's default article.
_PAGE_WIDTH = 345
_INDENT = 15
_COLUMN_GAP = 12
_NOTE_CHARACTER = 4
_DIGIT = 5
_CHARACTERS = {
    **dict.fromkeys(" .,:;'[]fijl", 3),
    **dict.fromkeys("()rst_", 4),
    **dict.fromkeys("bdhnpu", 5.5),
    **dict.fromkeys(f"{string.ascii_uppercase}mw%±+-<=", 7.5),
}
_BOLD, _SMALL = 1.15, 0.85
_VALUE_AND_ERROR = re.compile(r"(\S+) ([\[±].*?)(†?)")
_TOO_WIDE = (
    "This table may be wider than the page. Show fewer metrics, swap its rows and columns with",
    r"xu.table's transpose=, or put it in \resizebox{\linewidth}{!}{...} from graphicx.",
)


def as_latex(rows: Sequence[Sequence[str]], notes: Sequence[str], remark: str) -> str:
    """Write a booktabs table. `remark` is meant for the paper's author, so it becomes a comment."""
    groups = [[row] for row in rows]
    if _points(groups) > _PAGE_WIDTH - _INDENT:
        groups = [_stacked(row) for row in rows]
    shown, points = [line for group in groups for line in group], _points(groups)
    cells = iter(aligned(escaped(shown, _latex_text, _latex_cell), left=(0,)))
    header, *body = ("\n".join(rf"{' & '.join(next(cells))} \\" for _ in x) for x in groups)
    if len(shown) > len(rows):
        body = ["\n\\addlinespace\n".join(body)]
    count = len(rows[0])
    # A note that is wider than the table would stretch its last column.
    characters = sum(max(map(len, column)) + 2 for column in zip(*shown, strict=True))
    room = min(points, _PAGE_WIDTH - _INDENT) - _COLUMN_GAP
    width = max(min(characters, int(room / _NOTE_CHARACTER)), _NARROWEST_NOTE)
    # A no-break space keeps the dagger on the line of its explanation.
    note = on_one_line(" ".join(notes)).replace("† ", "†\xa0")
    wrapped = textwrap.wrap(note, width, break_on_hyphens=False, break_long_words=False)
    notes = [line.replace("†\xa0", "† ") for line in wrapped]
    lines = [
        *([f"% {on_one_line(remark)}"] if remark else []),
        *(f"% {line}" for line in _TOO_WIDE if points > _PAGE_WIDTH),
        rf"\begin{{tabular}}{{l{'r' * (count - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        *(rf"\multicolumn{{{count}}}{{l}}{{\footnotesize {_latex_text(x)}}} \\" for x in notes),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _stacked(row: Sequence[str]) -> list[Sequence[str]]:
    """Move each interval or standard deviation of a row to a second line."""
    values, errors = list(row), [""] * len(row)
    for i, cell in enumerate(row):
        if isinstance(cell, NumericCell) and (match := _VALUE_AND_ERROR.fullmatch(cell)):
            value, error, dagger = match.groups()
            values[i], errors[i] = (
                NumericCell(value + dagger, cell.bold),
                NumericCell(error, is_small=True),
            )
    return [values, errors] if any(errors) else [row]


def _points(groups: Sequence[Sequence[Sequence[str]]]) -> float:
    """Estimate the typeset width of a table, given the lines of each row."""

    def of_cell(cell: str) -> float:
        widths = [_CHARACTERS.get(char, _DIGIT) for char in cell.removesuffix("†")]
        if not isinstance(cell, NumericCell):
            return sum(widths)
        bold = sum(widths[: cell.bold])
        return (sum(widths) + (_BOLD - 1) * bold) * (_SMALL if cell.is_small else 1)

    columns = zip(*(line for group in groups for line in group), strict=True)
    return sum(max(map(of_cell, column)) + _COLUMN_GAP for column in columns)


def _latex_text(text: str) -> str:
    text = _LIGATURE.sub(r"\1{}", on_one_line(text).translate(_LATEX))
    return LOOSE_SPACE.sub("~", text)


def _latex_cell(cell: NumericCell) -> str:
    if cell.is_small:
        return rf"\footnotesize {_latex_numbers(cell)}"
    bold, rest = _latex_numbers(cell[: cell.bold]), _latex_numbers(cell[cell.bold :])
    bold = rf"\boldmath {bold}" if "$" in bold else bold
    return rf"\textbf{{{bold}}}{rest}" if bold else rest


def _latex_numbers(text: str) -> str:
    def as_math(match: re.Match[str]) -> str:
        return rf"${{\times}}10^{{{int(match[1])}}}$" if match[1] else _MATH[match[0]]

    # Join adjacent formulas, since $$ would open display math.
    return re.sub(r"(?<=\d)e([-+]\d+)|[-<±†\[]|inf\b", as_math, text).replace("$$", "")
