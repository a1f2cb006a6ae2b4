"""Counts the samples behind a report's results, some of which may cover only slices of the data."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from xutils._util import flatten_names
from xutils.reports._results import closest_parent, join_name, results_of

Slices = dict[str, tuple[str, int, int | None]]
"""Maps the name prefix of a slice's results to (metric, slice index, sample count or None)."""

UNCOUNTED = -1
"""The slice index of a result with no sample count: a running window, or regrouped rows."""


class Slicing(NamedTuple):
    """How a metric's results divide the samples into slices."""

    is_uncounted: bool
    """Whether the metric covers only a window of updates, or makes a sample of several rows."""
    names: tuple[str, ...] | None
    """The slices' names; () if the slices are the results' first axis; None if there are none."""
    counts: list[int | None]


def slices_in(metric: str, slicing: Slicing, results: Any) -> Slices:
    """Describe each result of a metric that does not cover all the samples."""
    is_uncounted, names, counts = slicing
    if names is None and not is_uncounted:
        return {}
    stems = [result.name for result in results_of(flatten_names({metric: results}))]
    if is_uncounted:
        return dict.fromkeys(stems, (metric, UNCOUNTED, None))
    labels = names or tuple(map(str, range(len(counts))))
    stems = [metric] if names else stems
    return {
        join_name(stem, label): (metric, index, count)
        for stem in stems
        for index, (label, count) in enumerate(zip(labels, counts, strict=True))
    }


def samples_of(report: Any, names: Iterable[str]) -> int | None:
    """Count the samples behind the named results.

    The count is None if it is unknown, or if the named slices of several metrics differ in size.
    """
    total, slices = getattr(report, "samples", None), getattr(report, "__slices__", {})
    chosen: dict[str, dict[int, int | None]] = defaultdict(dict)
    has_whole = False
    for name in names:
        if (parent := closest_parent(name, slices)) is None:  # the result covers all samples
            has_whole = True
            continue
        metric, index, count = slices[parent]
        if index == UNCOUNTED:
            return None
        chosen[metric][index] = count
    if has_whole or not chosen:
        return total
    partial = {m for m, index, _ in slices.values() if index not in chosen.get(m, ())}
    counts = {_sum(list(x.values())) if m in partial else total for m, x in chosen.items()}
    return counts.pop() if len(counts) == 1 else None


def _sum(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
