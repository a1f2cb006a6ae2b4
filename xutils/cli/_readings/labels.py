"""Labels as a file spells them."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal

# "01" is text.
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,30})([.,]\d+)?([eE][-+]\d{1,3})?", re.ASCII)


def as_label(text: str) -> str:
    """A whole number has one spelling, whether a program wrote 1, 1.0 or 1.000e+00."""
    text = unicodedata.normalize("NFC", text.strip())
    if not _NUMBER.fullmatch(text) or text.endswith(",000"):
        return text
    number = Decimal(text.replace(",", "."))
    return str(int(number)) if number == int(number) else text


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label))


def is_whole(label: str) -> bool:
    return bool(re.fullmatch(r"-?(0|[1-9][0-9]{0,400})", label))


def in_order(labels: Collection[str]) -> list[str]:
    return sorted(labels, key=int if all(map(is_whole, labels)) else str)


def some(labels: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(f"{label!r:.30}" for label in labels[:6]) + ", ..." * (len(labels) > 6)
