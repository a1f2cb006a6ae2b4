"""How many samples some results of a report are of, where those may be of slices of the data."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from xutils._util import by_flat_name
from xutils.reports._results import joined, results_of

Slices = dict[str, tuple[str, int, int | None]]
"""By the name that a slice's results lie under: its metric, its index, and its samples if known."""

UNCOUNTED = -1
"""In place of an index, for a result of a window of updates, or of samples made of several rows."""


class Slicing(NamedTuple):
    """Which rows a metric's results are of, if not of all."""

    is_uncounted: bool
    names: tuple[str, ...] | None
    """As `Traits.slices`."""
    counts: list[int | None]


def slices_in(metric: str, slicing: Slicing, results: Any) -> Slices:
    """For those of a metric's results that are not of all the rows."""
    is_uncounted, names, counts = slicing
    if names is None and not is_uncounted:
        return {}
    stems = [result.name for result in results_of(by_flat_name({metric: results}))]
    if is_uncounted:
        return dict.fromkeys(stems, (metric, UNCOUNTED, None))
    labels = names or tuple(map(str, range(len(counts))))
    stems = [metric] if names else stems
    return {
        joined(stem, label): (metric, index, count)
        for stem in stems
        for index, (label, count) in enumerate(zip(labels, counts, strict=True))
    }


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
