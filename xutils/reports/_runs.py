"""Reads what `compare` takes for a system: its runs, each of one task or of several."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from xutils._util import tree_items
from xutils.reports._outcome import Outcome
from xutils.reports._report import Report
from xutils.reports._results import join_name


@runtime_checkable
class EvaluatorLike(Protocol):
    """What `compare` needs of an `Evaluator`, which this package must not import."""

    def __compute_outcomes__(
        self, sync: bool, group: Any, resamples: int | None
    ) -> tuple[dict[str, Outcome], int | None]: ...


class Run(NamedTuple):
    """One training run's finished metrics, by name."""

    label: str
    """What an error message calls the run."""
    outcomes: dict[str, Outcome]
    samples: dict[str, int | None]
    """The number of samples of each metric's task, unless the rows may differ between systems."""
    is_kept: bool
    """Whether it is a finished report, whose resamples cannot be drawn again."""


def runs_of(
    label: str, system: Any, resamples: int | None = None, sync: bool = False, group: Any = None
) -> list[Run]:
    """Finish the metrics of a system, which is one run or a list of runs."""
    is_listed = isinstance(system, (list, tuple))
    if is_listed and not system:
        raise ValueError(f"{label} is an empty list: give it a report for each seed")
    runs: list[Run] = []
    seen: dict[int, str] = {}
    for index, given in enumerate(system if is_listed else [system]):
        tasks = by_task(given) or {"": given}
        is_kept = any(isinstance(source, Report) for source in tasks.values())
        run = Run(f"{label}[{index}]" if is_listed else label, {}, {}, is_kept)
        for task, source in tasks.items():
            _check_source(run.label, given, source)
            if (first := seen.setdefault(id(source), run.label)) != run.label:
                raise ValueError(
                    f"{first} and {run.label} are the same object, so they would not vary as seeds "
                    "do: evaluate each run by itself, and keep the Report of each"
                )
            if isinstance(source, Report):
                outcomes, samples = source.__outcomes__, source.samples
            else:
                outcomes, samples = source.__compute_outcomes__(sync, group, resamples)
            samples = None if any(x.has_own_rows for x in outcomes.values()) else samples
            run.outcomes.update({join_name(task, name): x for name, x in outcomes.items()})
            run.samples.update({join_name(task, name): samples for name in outcomes})
        runs.append(run)
    return runs


def by_task(run: Any) -> dict[str, Any]:
    """Flatten a run, which is a report, an evaluator or a dict of them, by the names of tasks."""

    def is_source(value: Any) -> bool:
        return isinstance(value, Report) or not isinstance(value, Mapping)

    return {"/".join(map(str, path)): x for path, x in tree_items(run, is_leaf=is_source)}


def reports_by_task(run: Any) -> dict[str, Report]:
    """As `by_task`, but keep only the reports that have their metrics' outcomes."""
    return {task: x for task, x in by_task(run).items() if isinstance(x, Report) and x.__outcomes__}


def check_baseline(baseline: Any, systems: Mapping[Any, Any]) -> None:
    if not isinstance(baseline, Hashable) or baseline not in systems:
        raise ValueError(f"baseline must be one of the names {list(systems)}, got {baseline!r:.60}")


def _check_source(label: str, run: Any, source: Any) -> None:
    if not isinstance(source, (EvaluatorLike, Report)):
        cure = "pass the result of evaluate"
        if isinstance(run, Mapping) and "fields" in run:
            cure = "load the state into an Evaluator"
        elif isinstance(source, (list, tuple)):
            cure = "a system is a list of seeds, and each seed may be a dict of reports by task"
        found = f"{label} is a {type(run).__name__}"
        found += "" if source is run else f" that holds a {type(source).__name__}"
        raise TypeError(f"a test takes Evaluators or their Reports, but {found}: {cure}")
    if isinstance(source, Report) and not source.__outcomes__:
        raise ValueError(
            f"the Report of {label} has only numbers, which cannot be paired: compute it again "
            "with evaluate, compute or a trainer's adapter. A copy, or an earlier release's "
            "pickle, has no states"
        )
