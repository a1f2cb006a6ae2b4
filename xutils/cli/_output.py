"""What `xutils score` prints: results for a terminal, a table for a paper, or JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from xutils.cli._job import Job
from xutils.cli._terminal import one_line
from xutils.reports import Report, Result, compare, result_grid, table

TableFormat = Literal["markdown", "latex", "csv"]


def as_text(job: Job, reports: list[Report]) -> str:
    """Show the results of one system, or the comparison of two."""
    report = _one_or_two(job, reports)
    shown = Report({name: value for name, value in report.items() if not job.is_detail(name)})
    notes = [*footnotes(job), *report.__remarks__]
    if len(reports) > 1:
        notes += [one_line(f"{x}: {y}") for x, y in zip(job.labels, job.system_names, strict=True)]
    return "\n".join([str(shown), "", *notes])


def as_table(job: Job, table_format: TableFormat, reports: list[Report]) -> str:
    """Show a row for each system, tested against the first."""
    names = _row_names(job)
    systems = {name: job.with_names(x) for name, x in zip(names, reports, strict=True)}
    first = names[0]
    baseline = first if len(systems) > 1 else None
    has_details = any(map(job.is_detail, systems[first]))
    shown = [result.name for result in _shown(job, reports[0])] if has_details else []
    return table(systems, *shown, format=table_format, baseline=baseline).removesuffix("\n")


def as_json(job: Job, reports: list[Report]) -> str:
    if len(reports) <= 2:
        report = _one_or_two(job, reports)
    else:
        # These are the results that `as_table` shows, so both have the same corrected p-values.
        shown = list({x.origin.name: None for x in _shown(job, reports[0]) if x.origin})
        systems = dict(zip(job.labels, reports, strict=True))
        report = compare(systems, baseline=job.labels[0], metrics=shown)
        for label in job.labels[1:]:
            report = job.with_names(report, f"{label}/")
    return Report(report.scalars()).to_json(indent=2)


def footnotes(job: Job) -> list[str]:
    return [one_line(x) for x in (job.summary(), *job.footnotes())]


def table_notes(job: Job) -> list[str]:
    """List the footnotes of a table, and the path that each shortened name stands for."""
    named = zip(_row_names(job), job.system_names, strict=True)
    return [*footnotes(job), *(one_line(f"{x}: {path}") for x, path in named if x != path)]


def short_names(paths: Sequence[Path]) -> list[str]:
    """Name distinct paths without the folders at their start and the ending that all share.

    So `runs/base/pred.txt` and `runs/ours/pred.txt` become `base` and `ours`.
    """
    extension = paths[0].suffix
    if extension[1:].isalpha() and all(x.suffix == extension and x.is_file() for x in paths):
        paths = [path.with_suffix("") for path in paths]
    each = [path.parts for path in paths]
    while len(each) > 1 and all(len(x) > 1 and x[-1] == each[0][-1] for x in each):
        each = [parts[:-1] for parts in each]
    while all(len(x) > 1 and x[0] == each[0][0] for x in each):
        each = [parts[1:] for parts in each]
    return [str(Path(*parts)) for parts in each]


def _row_names(job: Job) -> list[str]:
    return job.system_names if job.system_columns else short_names(job.systems)


def _one_or_two(job: Job, reports: list[Report]) -> Report:
    return job.with_names(reports[0] if len(reports) == 1 else compare(reports[0], reports[1]))


def _shown(job: Job, report: Report) -> list[Result]:
    """List what a table shows by default, without the job's details."""
    results = result_grid(job.with_names(report), ()).systems[0].results.values()
    return [result for result in results if not job.is_detail(result.name)]
