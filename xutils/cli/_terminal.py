"""Text for a terminal, in which no name can pass for another row or for a control code."""

from collections.abc import Sequence

_WIDEST = 72


def one_line(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned lines. A last cell, or a very wide one, does not widen its column."""
    rows = [[one_line(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in rows:
        for column, cell in enumerate(row[:-1]):
            if len(cell) <= _WIDEST:
                widths[column] = max(widths.get(column, 0), len(cell))
    padded = ([cell.ljust(widths.get(i, 0)) for i, cell in enumerate(row)] for row in rows)
    return ["  ".join(row).rstrip() for row in padded]
