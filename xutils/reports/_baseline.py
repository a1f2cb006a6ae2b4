"""Tests each cell of a table against the baseline's cell, as one family of tests."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xutils._statistics import corrected
from xutils._util import flatten_names
from xutils.reports._differences import Request, differences
from xutils.reports._results import Origin
from xutils.reports._runs import Run, reports_by_task, runs_of
from xutils.reports._significance import Test, described
from xutils.reports._systems import ResultGrid, System


class Verdict(NamedTuple):
    """The test of one cell."""

    difference: float
    raw_p_value: float
    p_value: float
    test: Test

    @property
    def is_significant(self) -> bool:
        return self.p_value < 1 - self.test.level


Verdicts = dict[tuple[str, str], Verdict]
"""The test of each cell that has one, by the names of its system and its result."""


def against_baseline(grid: ResultGrid, baseline: System, correction: str | None) -> Verdicts:
    others = [(x, _testable(baseline, x)) for x in grid.systems if x is not baseline]
    if not (family := sum(len(origins) for _, origins in others)):
        raise ValueError(
            f"no result can be tested against {baseline.name!r}: wrap the metrics in Bootstrap, "
            "and pass the Reports of evaluate or compute, not copies or JSON"
        )
    verdicts: Verdicts = {}
    for system, origins in others:
        if origins:
            verdicts |= _of_system(baseline, system, origins, family if correction else 1)
    p_values = corrected(np.array([x.raw_p_value for x in verdicts.values()]), correction)
    return {
        cell: verdict._replace(p_value=float(p_value))
        for (cell, verdict), p_value in zip(verdicts.items(), p_values, strict=True)
        if not np.isnan(p_value)
    }


def notes_on(
    verdicts: Verdicts, grid: ResultGrid, baseline: System, correction: str | None
) -> list[str]:
    """State the level, the test and the correction, and name the cells that have no test."""
    tests = [verdict.test for verdict in verdicts.values()]
    alphas = " or ".join(dict.fromkeys(f"{100 * (1 - test.level):.6g}%" for test in tests))
    tested_systems, tested_names = ({cell[i] for cell in verdicts} for i in (0, 1))

    def label(system: str, name: str) -> str:
        if name not in tested_names:
            return name
        return f"{name} of {system}" if system in tested_systems else system

    untested = dict.fromkeys(
        label(x.name, name)
        for name in grid.names
        for x in grid.systems
        if x is not baseline and name in x.results and (x.name, name) not in verdicts
    )
    if any(verdict.is_significant for verdict in verdicts.values()):
        finding = "† differs"
    else:
        finding = f"No {'tested ' if untested else ''}result differs significantly"
    notes = [f"{finding} from {baseline.name} at the {alphas} level."] if tests else []
    notes += described(tests, correction, len(tests))
    return [*notes, f"Not tested: {', '.join(untested)}."] if untested else notes


def _testable(baseline: System, system: System) -> dict[str, Origin]:
    """Find the results that are under a bootstrap in both systems."""
    origins = {}
    for name, result in system.results.items():
        outcomes = baseline.outcome_of(name), system.outcome_of(name)
        if result.origin and all(outcome and outcome.pairing for outcome in outcomes):
            if result.origin != baseline.results[name].origin:
                raise ValueError(
                    f"{name!r} names one result in {baseline.name!r} and another in "
                    f"{system.name!r}: give both the same metric names, and class names in the "
                    "same order"
                )
            origins[name] = result.origin
    return origins


def _of_system(
    baseline: System, system: System, origins: dict[str, Origin], family: int
) -> Verdicts:
    metrics = {system.metric_of(name) for name in origins}
    request = Request(list({origin.name for origin in origins.values()}), None, family)
    found = flatten_names(differences(_runs(baseline, metrics), _runs(system, metrics), request))
    verdicts = {}
    for name, (leaf, position) in origins.items():
        entries, test = found[leaf].entries, found[leaf].test
        difference, p = (float(entries[key].flat[position]) for key in ("difference", "p_value"))
        own = replace(test, names=test.names.flat[position])
        verdicts[system.name, name] = Verdict(difference, p, p, own)
    return verdicts


def _runs(system: System, metrics: set[str | None]) -> list[Run]:
    seeds = [reports_by_task(report) for report in system.reports]
    runs = runs_of(repr(system.name), seeds if len(seeds) > 1 else seeds[0])
    return [
        x._replace(outcomes={n: o for n, o in x.outcomes.items() if n in metrics}) for x in runs
    ]
