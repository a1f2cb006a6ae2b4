"""Lines up the reports of several systems, and averages their seeds, for a table or a plot."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xutils._util import by_flat_name, is_number
from xutils.reports._results import Result, fitting, is_under, joined, results_of
from xutils.reports._slices import samples_of

_MOST_ELEMENTS = 32


@dataclass(frozen=True)
class System:
    """Single numbers by name. Over several seeds each has a "std" in place of its interval."""

    name: str
    results: dict[str, Result]
    reports: list[Any]
    """Of each seed."""

    @property
    def seeds(self) -> int:
        return len(self.reports)

    def samples(self, *names: str) -> list[int | None]:
        """For each seed, how many samples these results are of, or else all of its results."""
        return [samples_of(report, names or self.results) for report in self.reports]


@dataclass(frozen=True)
class Lineup:
    systems: list[System]
    names: list[str]
    """Of the results that any system has."""
    left_out: list[str]
    """The names of curves, matrices and long arrays."""
    is_named: bool
    """False for a report by itself."""
    is_of_differences: bool


def line_up(reports: Mapping[Any, Any], metrics: Sequence[str]) -> Lineup:
    """`reports` is one report, or by name each system's report or list of them."""
    seeds_of, is_named = _seeds_by_system(reports)
    left_out: dict[str, None] = {}
    chosen = [
        [_chosen(results_of(by_flat_name(report)), metrics, left_out) for report in seeds]
        for seeds in seeds_of.values()
    ]
    every = [result for seeds in chosen for results in seeds for result in results]
    for metric in metrics:
        if not any(is_under(name, metric) for name in [*(r.name for r in every), *left_out]):
            flat = [by_flat_name(seeds[0]) for seeds in seeds_of.values()]
            known = dict.fromkeys(result.name for own in flat for result in results_of(own))
            raise ValueError(f"no report has a result named {metric!r}; they have {list(known)}")
    if not every:
        cure = f": name an array of {list(left_out)} to show its elements" if left_out else ""
        raise ValueError(f"the reports have no single numbers to show{cure}")
    is_mixed = len({result.is_comparison for result in every}) > 1
    systems = [
        System(
            str(name),
            _over_seeds(name, [_by_name(results, is_mixed) for results in each]),
            seeds,
        )
        for (name, seeds), each in zip(seeds_of.items(), chosen, strict=True)
    ]
    names = list(dict.fromkeys(name for system in systems for name in system.results))
    names.sort(key=lambda name: [not is_under(name, metric) for metric in metrics])
    are_differences = every[0].is_comparison and not is_mixed
    return Lineup(systems, names, list(left_out), is_named, are_differences)


def _seeds_by_system(reports: Mapping[Any, Any]) -> tuple[dict[Any, list[Any]], bool]:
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
                f"the system {name!r} must be a report, or a list of a report for each seed; "
                f"got {reports[name]!r:.60}"
            )
    return listed, True


def _chosen(
    results: list[Result], metrics: Sequence[str], left_out: dict[str, None]
) -> list[Result]:
    """The elements to show. Adds to `left_out` the arrays that have too many."""
    chosen: list[Result] = []
    for result, fits in zip(results, fitting(results, lambda _: _MOST_ELEMENTS), strict=True):
        is_wanted = not metrics or any(is_under(result.name, metric) for metric in metrics)
        is_named = result.value is not None and any(is_under(m, result.name) for m in metrics)
        if is_wanted and (fits or is_named):
            chosen += result.elements()
        elif is_named:
            chosen += [x for x in result.elements() if any(is_under(x.name, m) for m in metrics)]
        elif is_wanted:
            left_out[result.name] = None
    return chosen


def _by_name(results: list[Result], is_mixed: bool) -> dict[str, Result]:
    named: dict[str, Result] = {}
    for result in results:
        # Beside values, a difference must not pass for one.
        is_marked = is_mixed and result.is_comparison
        name = joined(result.name, "difference") if is_marked else result.name
        if named.setdefault(name, result) is not result:
            raise ValueError(f"two values are named {name!r}, nested or not: rename one of them")
    return named


def _over_seeds(system: object, seeds: list[dict[str, Result]]) -> dict[str, Result]:
    if len(seeds) == 1:
        return seeds[0]
    results = {}
    for name in dict.fromkeys(name for seed in seeds for name in seed):
        lacking = [i for i, seed in enumerate(seeds) if name not in seed]
        if lacking:
            raise ValueError(
                f"of the {len(seeds)} seeds of {system!r}, those at {lacking} have no {name!r}, so "
                "it has no mean: evaluate it for every seed, or name the metrics to show"
            )
        first, values = seeds[0][name], [seed[name].value for seed in seeds]
        key = "difference" if first.is_comparison else "mean"
        if all(map(is_number, values)):
            results[name] = first.renamed(
                name, dict(zip((key, "std"), _spread(values), strict=True))
            )
        else:
            texts = dict.fromkeys(str(value) for value in values if value is not None)
            results[name] = first.renamed(name, {key: ", ".join(texts) or None})
    return results


def _spread(values: list[float]) -> tuple[float, float]:
    """The mean and the sample standard deviation."""
    if all(map(math.isfinite, values)):
        return float(statistics.mean(values)), statistics.stdev(values)
    return sum(values) / len(values), math.nan
