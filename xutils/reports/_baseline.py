"""Tests each cell of a table against the baseline's cell, as one family of tests."""

from typing import NamedTuple

import numpy as np

from xutils._statistics import corrected
from xutils._util import flatten_names
from xutils.reports._differences import differences
from xutils.reports._runs import Run, reports_by_task, runs_of
from xutils.reports._significance import Test, described, resamples_needed, too_few_resamples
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
    verdicts: Verdicts = {}
    for system in grid.systems:
        if system is not baseline:
            verdicts |= _of_system(baseline, system)
    if not verdicts:
        raise ValueError(
            f"no result can be tested against {baseline.name!r}: wrap the metrics in Bootstrap, "
            "and pass the Reports of evaluate or compute, not copies or JSON"
        )
    raw = np.array([verdict.raw_p_value for verdict in verdicts.values()])
    verdicts = {
        cell: verdict._replace(p_value=float(p_value))
        for (cell, verdict), p_value in zip(
            verdicts.items(), corrected(raw, correction), strict=True
        )
        if not np.isnan(p_value)
    }
    tests = [verdict.test for verdict in verdicts.values()]
    if correction and (needed := resamples_needed(tests, len(tests))):
        raise too_few_resamples(needed, len(tests))
    return verdicts


def notes_on(
    verdicts: Verdicts, grid: ResultGrid, baseline: System, correction: str | None
) -> list[str]:
    """State the level, the test and the correction, and name the cells that have no test."""
    tests = [verdict.test for verdict in verdicts.values()]
    alphas = " or ".join(dict.fromkeys(f"{100 * (1 - test.level):.6g}%" for test in tests))
    notes = [f"† differs from {baseline.name} at the {alphas} level."] if tests else []
    tested_systems, tested_names = ({cell[i] for cell in verdicts} for i in (0, 1))
    untested = dict.fromkeys(
        name
        if name not in tested_names
        else x.name
        if x.name not in tested_systems
        else f"{name} of {x.name}"
        for name in grid.names
        for x in grid.systems
        if x is not baseline and name in x.results and (x.name, name) not in verdicts
    )
    notes += described(tests, correction, len(tests))
    return [*notes, f"Not tested: {', '.join(untested)}."] if untested else notes


def _of_system(baseline: System, system: System) -> Verdicts:
    origins = {
        name: result.origin
        for name, result in system.results.items()
        if system.is_bootstrapped(name) and baseline.is_bootstrapped(name)
    }
    for name, origin in origins.items():
        if origin != baseline.results[name].origin:
            raise ValueError(
                f"{name!r} names one result in {baseline.name!r} and another in {system.name!r}: "
                "give both the same metric names, and class names in the same order"
            )
    if not origins:
        return {}
    metrics = {system.metric_of(name) for name in origins}
    wanted = list({origin.name for origin in origins.values()})
    found = flatten_names(
        differences(_runs(baseline, metrics), _runs(system, metrics), wanted, None)
    )
    verdicts = {}
    for name, origin in origins.items():
        entries, test = found[origin.name].entries, found[origin.name].test
        difference, p = (
            float(entries[k].flat[origin.positions]) for k in ("difference", "p_value")
        )
        verdicts[system.name, name] = Verdict(difference, p, p, test)
    return verdicts


def _runs(system: System, metrics: set[str | None]) -> list[Run]:
    seeds = [reports_by_task(report) for report in system.reports]
    runs = runs_of(repr(system.name), seeds if len(seeds) > 1 else seeds[0])
    return [
        x._replace(outcomes={n: o for n, o in x.outcomes.items() if n in metrics}) for x in runs
    ]
