"""Parsing, sorting and printing class labels."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal

# A leading zero, as in "01", makes a label text instead of a number.
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,30})([.,]\d+)?([eE][-+]\d{1,3})?", re.ASCII)


def as_label(text: str) -> str:
    """Normalize a cell, so that 1, 1.0 and 1.000e+00 are the same label."""
    text = unicodedata.normalize("NFC", text.strip())
    if not _NUMBER.fullmatch(text) or text.endswith(",000"):
        return text
    number = Decimal(text.replace(",", "."))
    return str(int(number)) if number == int(number) else text


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label))


def is_integer(label: str) -> bool:
    return bool(re.fullmatch(r"-?(0|[1-9][0-9]{0,400})", label))


def sort_labels(labels: Collection[str]) -> list[str]:
    return sorted(labels, key=int if all(map(is_integer, labels)) else str)


def preview(labels: Sequence[str]) -> str:
    """Format the first few labels for an error message."""
    return ", ".join(f"{label!r:.30}" for label in labels[:6]) + ", ..." * (len(labels) > 6)
