"""Arranges reports by system and result, and averages over seeds, for a table or a plot."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xutils._util import flatten_names, is_number
from xutils.reports._results import Result, expandable, is_under, join_name, results_of
from xutils.reports._slices import samples_of

_MAX_ELEMENTS = 32


@dataclass(frozen=True)
class System:
    """One system's scalar results by name. With several seeds, a "std" replaces each interval."""

    name: str
    results: dict[str, Result]
    reports: list[Any]
    """One report for each seed."""

    @property
    def seeds(self) -> int:
        return len(self.reports)

    def samples(self, *names: str) -> list[int | None]:
        """Count for each seed the samples behind the named results, or by default all results."""
        return [samples_of(report, names or self.results) for report in self.reports]


@dataclass(frozen=True)
class ResultGrid:
    """The scalar results of several systems."""

    systems: list[System]
    names: list[str]
    """The name of each result that at least one system has."""
    left_out: list[str]
    """The names of the curves, matrices and long arrays that are not shown."""
    is_named: bool
    """Whether the systems have names. It is False if a single report was passed."""
    is_of_differences: bool


def result_grid(reports: Mapping[Any, Any], metrics: Sequence[str]) -> ResultGrid:
    """Collect the results named by `metrics`, or all results if `metrics` is empty.

    `reports` is one report, or a dict from each system's name to its report or list of reports.
    """
    seeds_of, is_named = _seeds_by_system(reports)
    left_out: dict[str, None] = {}
    selected = [
        [_select(results_of(flatten_names(report)), metrics, left_out) for report in seeds]
        for seeds in seeds_of.values()
    ]
    every = [result for seeds in selected for results in seeds for result in results]
    for metric in metrics:
        if not any(is_under(name, metric) for name in [*(r.name for r in every), *left_out]):
            flat = [flatten_names(seeds[0]) for seeds in seeds_of.values()]
            known = dict.fromkeys(result.name for report in flat for result in results_of(report))
            raise ValueError(f"no report has a result named {metric!r}; they have {list(known)}")
    if not every:
        cure = f": name an array of {list(left_out)} to show its elements" if left_out else ""
        raise ValueError(f"the reports have no single numbers to show{cure}")
    is_mixed = len({result.is_comparison for result in every}) > 1
    systems = [
        System(str(name), _over_seeds(name, [_by_name(x, is_mixed) for x in each]), seeds)
        for (name, seeds), each in zip(seeds_of.items(), selected, strict=True)
    ]
    names = list(dict.fromkeys(name for system in systems for name in system.results))
    names.sort(key=lambda name: [not is_under(name, metric) for metric in metrics])
    are_differences = every[0].is_comparison and not is_mixed
    return ResultGrid(systems, names, list(left_out), is_named, are_differences)


def _seeds_by_system(reports: Mapping[Any, Any]) -> tuple[dict[Any, list[Any]], bool]:
    """Return each system's list of reports, and whether the systems have names."""
    if not isinstance(reports, Mapping):
        raise TypeError(
            f"expected a report or a dict of them, got a {type(reports).__name__}: pass "
            "{'old': a, 'new': b} for two systems, and {'ours': [a, b]} for two seeds of one"
        )
    listed = {n: list(x) if isinstance(x, (list, tuple)) else [x] for n, x in reports.items()}
    if not any(isinstance(x, Mapping) for seeds in listed.values() for x in seeds):
        return {"": [reports]}, False
    for name, seeds in listed.items():
        if not seeds or not all(isinstance(report, Mapping) for report in seeds):
            raise ValueError(
                f"the system {name!r} must be a report, or a list with a report for each seed; "
                f"got {reports[name]!r:.60}"
            )
    return listed, True


def _select(
    results: list[Result], metrics: Sequence[str], left_out: dict[str, None]
) -> list[Result]:
    """Select the scalars to show, and add to `left_out` the arrays that are not shown."""
    selected: list[Result] = []
    for result, fits in zip(results, expandable(results, lambda _: _MAX_ELEMENTS), strict=True):
        is_wanted = not metrics or any(is_under(result.name, metric) for metric in metrics)
        is_named = result.value is not None and any(is_under(m, result.name) for m in metrics)
        if is_wanted and (fits or is_named):
            selected += result.elements()
        elif is_named:
            selected += [x for x in result.elements() if any(is_under(x.name, m) for m in metrics)]
        elif is_wanted:
            left_out[result.name] = None
    return selected


def _by_name(results: list[Result], is_mixed: bool) -> dict[str, Result]:
    named: dict[str, Result] = {}
    for result in results:
        # Among plain values, a difference needs a name that says what it is.
        is_marked = is_mixed and result.is_comparison
        name = join_name(result.name, "difference") if is_marked else result.name
        if named.setdefault(name, result) is not result:
            raise ValueError(f"two values are named {name!r}, nested or not: rename one of them")
    return named


def _over_seeds(system: object, seeds: list[dict[str, Result]]) -> dict[str, Result]:
    """Combine the seeds' results into a mean and a standard deviation for each name."""
    if len(seeds) == 1:
        return seeds[0]
    results = {}
    for name in dict.fromkeys(name for seed in seeds for name in seed):
        missing = [i for i, seed in enumerate(seeds) if name not in seed]
        if missing:
            raise ValueError(
                f"of the {len(seeds)} seeds of {system!r}, those at {missing} have no {name!r}: "
                "pass the names of the metrics that every seed has"
            )
        first, values = seeds[0][name], [seed[name].value for seed in seeds]
        key = "difference" if first.is_comparison else "mean"
        if all(map(is_number, values)):
            mean, std = _mean_and_std(values)
            results[name] = first.renamed(name, {key: mean, "std": std})
        else:
            texts = dict.fromkeys(str(value) for value in values if value is not None)
            results[name] = first.renamed(name, {key: ", ".join(texts) or None})
    return results


def _mean_and_std(values: list[float]) -> tuple[float, float]:
    """Return the mean and the sample standard deviation."""
    if all(map(math.isfinite, values)):
        return float(statistics.mean(values)), statistics.stdev(values)
    return sum(values) / len(values), math.nan
