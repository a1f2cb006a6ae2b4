"""How many samples some results of a report are of, where those may be of slices of the data."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

Slices = dict[str, tuple[str, int, int | None]]
"""By the name that a slice's results lie under: its metric, its index, and its samples if known."""

UNCOUNTED = -1
"""In place of an index, for a result of a window of updates, or of samples made of several rows."""


def samples_of(report: Any, names: Iterable[str]) -> int | None:
    """None if that is unknown, or if the results of several metrics are of different slices."""
    total, slices = getattr(report, "samples", None), getattr(report, "__slices__", {})
    chosen: dict[str, dict[int, int | None]] = defaultdict(dict)
    has_whole = False
    for name in names:
        while name and name not in slices:
            name = name.rpartition("/")[0]
        if name not in slices:  # a result of all samples
            has_whole = True
            continue
        metric, index, count = slices[name]
        if index == UNCOUNTED:
            return None
        chosen[metric][index] = count
    if has_whole or not chosen:
        return total
    left_out = {
        metric for metric, index, _ in slices.values() if index not in chosen.get(metric, ())
    }
    counts = {_sum(own.values()) if metric in left_out else total for metric, own in chosen.items()}
    return counts.pop() if len(counts) == 1 else None


def _sum(counts: Iterable[int | None]) -> int | None:
    each = list(counts)
    return None if None in each else sum(filter(None, each))
