"""Aligns the columns of a table of text."""

import unicodedata
from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]], left: Sequence[int]) -> list[list[str]]:
    """Pad each cell to its column's width. Columns in `left` align left, and the others right."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, column: int) -> str:
        gap = " " * (widths[column] - _width(cell))
        return cell + gap if column in left else gap + cell

    return [[padded(cell, column) for column, cell in enumerate(row)] for row in rows]


def aligned_lines(rows: Sequence[Sequence[str]], left: Sequence[int]) -> list[str]:
    """Format each row as a line of `aligned` cells, two spaces apart."""
    return ["  ".join(row).rstrip() for row in aligned(rows, left)]


def _width(text: str) -> int:
    """Count terminal columns: a Chinese character takes two, and a combining accent none."""
    shown = (char for char in text if not unicodedata.combining(char))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in shown)
