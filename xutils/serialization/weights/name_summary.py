"""Summarizing many names in a short message."""

import re
from collections.abc import Iterable

_MAX_NAMES = 6


def summarize_names(names: Iterable[str]) -> str:
    """Join the names, merging those that differ only in numbers into a pattern: `h.*.attn`."""
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        alike.setdefault(re.sub(r"\d+", "*", name), []).append(name or "the root")
    entries = [_pattern(each) for each in alike.values()]
    further = sum(map(len, list(alike.values())[_MAX_NAMES:]))
    return ", ".join(entries[:_MAX_NAMES]) + (f" and {further} more" if further else "")


def _pattern(names: list[str]) -> str:
    if len(names) <= 2:
        return ", ".join(names)
    pieces = zip(*(re.split(r"(\d+)", name) for name in names), strict=True)
    return "".join(each[0] if len(set(each)) == 1 else "*" for each in pieces)
