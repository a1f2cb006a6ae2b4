"""Many names in a short message."""

import re
from collections.abc import Iterable

_MOST_NAMES = 6


def listed(names: Iterable[str]) -> str:
    """The names, with those that differ only in their numbers as one pattern: `h.*.attn`."""
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        alike.setdefault(re.sub(r"\d+", "*", name), []).append(name or "the root")
    entries = [_pattern(each) for each in alike.values()]
    further = sum(map(len, list(alike.values())[_MOST_NAMES:]))
    return ", ".join(entries[:_MOST_NAMES]) + (f" and {further} more" if further else "")


def _pattern(names: list[str]) -> str:
    if len(names) <= 2:
        return ", ".join(names)
    pieces = zip(*(re.split(r"(\d+)", name) for name in names), strict=True)
    return "".join(each[0] if len(set(each)) == 1 else "*" for each in pieces)
