"""Arranges reports by system and result, and averages over seeds, for a table or a plot."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xutils._util import flatten_names, is_number, repeated
from xutils.reports._outcome import Outcome, with_known_origins
from xutils.reports._report import Report
from xutils.reports._results import (
    Origin,
    Result,
    closest_parent,
    direction_among,
    expandable,
    is_under,
    join_name,
    results_of,
)
from xutils.reports._runs import EvaluatorLike, by_task, reports_by_task
from xutils.reports._slices import samples_of

_MAX_ELEMENTS = 32


@dataclass(frozen=True)
class System:
    """One system's scalar results by name. With several seeds, a "std" replaces each interval."""

    name: str
    results: dict[str, Result]
    reports: list[Any]
    """One report for each seed."""
    outcomes: dict[str, Outcome]
    """The finished metrics of the first seed. A report of plain numbers has none."""

    @property
    def seeds(self) -> int:
        return len(self.reports)

    def outcome_of(self, name: str) -> Outcome | None:
        """Find the metric that gave a result, if every seed's report kept it."""
        metric = self.metric_of(name)
        return None if metric is None else self.outcomes[metric]

    def metric_of(self, name: str) -> str | None:
        origin = self.results[name].origin if name in self.results else None
        return origin and closest_parent(origin.name, self.outcomes)

    def level(self, name: str) -> float | None:
        """Return the confidence of a result's interval, if it is known."""
        origin, tests = self.results[name].origin, getattr(self.reports[0], "__tests__", {})
        source = self.outcome_of(name) or (origin and tests.get(origin.name))
        return source.level if source else None

    def higher_is_better(self, name: str) -> bool | None:
        if (metric := self.metric_of(name)) is None or not (origin := self.results[name].origin):
            return None
        return direction_among({metric: self.outcomes[metric].higher_is_better}, origin.name)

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
    known: list[str]
    """The names of all results, shown or not."""

    def higher_is_better(self, name: str) -> bool | None:
        """Return the direction on which the systems that know one agree."""
        directions = {system.higher_is_better(name) for system in self.systems} - {None}
        return directions.pop() if len(directions) == 1 else None


def result_grid(reports: Mapping[Any, Any], metrics: Sequence[str]) -> ResultGrid:
    """Collect the results named by `metrics`, or all results if `metrics` is empty.

    `reports` is one report, or a dict from each system's name to its report or list of reports.
    """
    seeds_of, is_named = _seeds_by_system(reports)
    left_out: dict[str, None] = {}
    found = [[_results_in(report) for report in seeds] for seeds in seeds_of.values()]
    known = list(dict.fromkeys(result.name for seeds in found for result in seeds[0]))
    selected = [[_select(results, metrics, left_out) for results in seeds] for seeds in found]
    every = [result for seeds in selected for results in seeds for result in results]
    for metric in metrics:
        if not any(is_under(name, metric) for name in [*(r.name for r in every), *left_out]):
            raise ValueError(f"no report has a result named {metric!r}; they have {known}")
    if not every:
        cure = f": name an array of {list(left_out)} to show its elements" if left_out else ""
        raise ValueError(f"the reports have no single numbers to show{cure}")
    is_mixed = len({result.is_comparison for result in every}) > 1
    systems = [
        System(
            str(name),
            _over_seeds(name, [_by_name(x, is_mixed) for x in each]),
            seeds,
            _outcomes_in(seeds[0]),
        )
        for (name, seeds), each in zip(seeds_of.items(), selected, strict=True)
    ]
    names = list(dict.fromkeys(name for system in systems for name in system.results))
    names.sort(key=lambda name: [not is_under(name, metric) for metric in metrics])
    are_differences = every[0].is_comparison and not is_mixed
    return ResultGrid(systems, names, list(left_out), is_named, are_differences, known)


def _results_in(run: Mapping[str, Any]) -> list[Result]:
    """List the results of a report, or of a dict of reports by task, with their origins."""
    origins: dict[str, Origin] = {}
    for task, report in by_task(run).items():
        if isinstance(report, EvaluatorLike):
            raise TypeError("a table or a plot takes Reports, got an Evaluator: call its compute()")
        results = results_of(report) if isinstance(report, Report) else []
        if results and not report.__tests__:
            results = with_known_origins(results, report.__outcomes__)
        origins |= {
            join_name(task, x.name): x.origin._replace(name=join_name(task, x.origin.name))
            for x in results
            if x.origin
        }
    return [replace(x, origin=origins.get(x.name)) for x in results_of(flatten_names(run))]


def _outcomes_in(run: Mapping[str, Any]) -> dict[str, Outcome]:
    reports = reports_by_task(run).items()
    return {join_name(task, n): x for task, own in reports for n, x in own.__outcomes__.items()}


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
    if twice := repeated(map(str, listed)):
        raise ValueError(f"two systems are named {twice[0]!r}: rename one of them")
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
        if any(seed[name].origin != first.origin for seed in seeds):
            first = replace(first, origin=None)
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
