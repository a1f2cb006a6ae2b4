"""`table`: several reports as one Markdown, LaTeX or CSV table."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from xutils._statistics import CORRECTIONS
from xutils._util import as_csv, check_choice, is_number, pluralize
from xutils.reports._baseline import Verdicts, against_baseline, notes_on
from xutils.reports._cells import Style, styles_of
from xutils.reports._latex import as_latex
from xutils.reports._markup import NumericCell, as_markdown
from xutils.reports._printing import comparison_cells
from xutils.reports._results import UNCERTAINTY_KEYS
from xutils.reports._runs import check_baseline
from xutils.reports._systems import ResultGrid, System, result_grid

_CSV_PARTS = ("a", "b", *UNCERTAINTY_KEYS)
_MAX_NAMED = 5


def table(
    reports: Mapping[str, Any],
    *metrics: str,
    format: Literal["markdown", "latex", "csv"] = "markdown",
    decimals: int | Mapping[str, int] | None = None,
    transpose: bool = False,
    baseline: str | None = None,
    correction: Literal["holm", "benjamini-hochberg"] | None = "holm",
    percent: bool | str | Iterable[str] = False,
    higher_is_better: bool | Mapping[str, bool | None] | None = None,
) -> str:
    """Make a table with a row for each system and a column for each metric.

    A value has its confidence interval in brackets. Several seeds of a system show as their mean
    ± their sample standard deviation, which is NaN if any seed's value is NaN. An arrow shows
    which way a metric is better. The best value is bold, and so is any value that prints the same.

    Args:
        reports: A dict from each system's name to its report, or to a list with a report for each
            seed. A report may be a dict of reports by task, or a plain dict of numbers. A single
            report or comparison gives a table with a row for each metric.
        *metrics: The results to show, in this order. By default all, except for curves, matrices
            and arrays of more than 32 entries, which a note or a LaTeX comment lists. An array that
            you name is shown whole.
        format: "markdown", "latex" (which needs the package booktabs) or "csv". A CSV table has a
            row for each system and metric, and a column for each number, which is never rounded
            or scaled.
        decimals: The digits after the point, or a dict of them by result. By default a metric has
            four significant digits, or more if its uncertainty is too small to show in four.
        transpose: Whether to swap the rows and columns of Markdown or LaTeX.
        baseline: The name of a system. Each result under `Bootstrap` is tested against that
            system's, as by `compare`, and a significant difference in either direction is marked
            with †. The note lists the results that have no test.
        correction: How to correct the tests of all the cells for their number.
        percent: The names of the results to show as percentages, or True for all.
        higher_is_better: A dict by result that replaces the metrics' own tags, or one flag for all.
            A result with None gets no arrow and no bold. Plain numbers have no tag.

    Returns:
        The table's text.

    Notes:
        In `percent`, `decimals` and `higher_is_better`, a name stands for every result that
        contains it between slashes, so "acc" covers "arc/acc" and "acc/top1". The longest matching
        name wins.

        The standard deviation over seeds has `ddof=1`, and the seeds' own intervals are not shown.
        A metric that only some seeds of a system have raises an error. A metric that a whole system
        lacks is an empty cell. A table with results of `Running` or `ByQuery` shows no sample
        count, because those results are not of all rows.

        A table of only some slices of a `Grouped` shows the number of samples in those slices.

        LaTeX output is a `tabular`. Counts of seeds and samples that all systems share move to its
        note. If the table would be wider than the text of a default `article`, each interval or
        standard deviation goes below its value, in smaller type. A table that is likely to be too
        wide even then starts with a comment that says so.

        CSV output has those of these columns that some row fills: `system`, `metric`, `value`,
        `difference`, `a`, `b`, `low`, `high`, `std_error`, `p_value`, `raw_p_value`, `detectable`,
        `undefined`, `std_over_seeds`, `seeds`, `samples` and `text`. With a `baseline`,
        `difference` and the p-values are against the baseline, while the interval is still that of
        `value`. `samples` is empty where the seeds' counts differ.

        Markup in names is escaped, and a line break shows as a backslash and an n in Markdown and
        LaTeX. Letters beyond ASCII are kept, so your LaTeX engine and font must support them. In
        CSV, text that starts with `=`, `+`, `-` or `@` gets a leading apostrophe, so that a
        spreadsheet does not run it as a formula.

    >>> systems = {"old": {"acc": 0.8125}, "new": [{"acc": 0.84}, {"acc": 0.86}, {"acc": 0.88}]}
    >>> print(table(systems, percent="acc", decimals=1, higher_is_better=True), end="")
    | system |      acc (%) ↑ | seeds |
    | ------ | -------------: | ----: |
    | old    |           81.2 |     1 |
    | new    | **86.0** ± 2.0 |     3 |
    <BLANKLINE>
    Mean ± sample standard deviation over seeds. The best value is bold.
    """
    check_choice("format", format, ("markdown", "latex", "csv"))
    check_choice("correction", correction, (*CORRECTIONS, None))
    grid = result_grid(reports, metrics)
    styles = styles_of(grid, decimals, percent, higher_is_better)
    verdicts: Verdicts = {}
    on_tests = []
    if baseline is not None:
        if not grid.is_named:
            raise ValueError("baseline= needs systems by name, as in table({'base': a, 'ours': b})")
        check_baseline(baseline, reports)
        base = grid.systems[list(reports).index(baseline)]
        verdicts = against_baseline(grid, base, correction)
        on_tests = notes_on(verdicts, grid, base, correction)
    if format == "csv":
        return as_csv(_csv_rows(grid, verdicts))
    rows = _system_rows(grid, styles, verdicts) if grid.is_named else _metric_rows(grid, styles)
    notes = [*_notes(grid, rows), *on_tests]
    if format == "latex" and grid.is_named:
        notes = [*_take_shared_counts(rows, len(styles) + 1), *notes]
    if transpose:
        rows = [list(column) for column in zip(*rows, strict=True)]
        rows[0][0] = "metric" if grid.is_named else ""
    write = as_latex if format == "latex" else as_markdown
    return write(rows, notes, _left_out_note(grid.left_out))


def _system_rows(grid: ResultGrid, styles: dict[str, Style], verdicts: Verdicts) -> list[list[str]]:
    systems = grid.systems
    significant = {cell for cell, verdict in verdicts.items() if verdict.is_significant}
    columns = [["system", *(system.name for system in systems)]]
    for name, style in styles.items():
        results = [system.results.get(name) for system in systems]
        marked = {i for i, system in enumerate(systems) if (system.name, name) in significant}
        columns.append([style.heading(name), *style.cells(results, marked)])
    if any(system.seeds > 1 for system in systems):
        columns.append(["seeds", *(str(system.seeds) for system in systems)])
    if any(map(_samples_cell, systems)):
        columns.append(["samples", *map(_samples_cell, systems)])
    return [list(row) for row in zip(*columns, strict=True)]


def _metric_rows(grid: ResultGrid, styles: dict[str, Style]) -> list[list[str]]:
    pairs = [(grid.systems[0].results[name], style) for name, style in styles.items()]
    if not any(result.is_comparison for result, _ in pairs):
        return [["metric", "value"], *([x.heading(r.name), *x.cells([r])] for r, x in pairs)]
    scaled = [style.scaled(result) for result, style in pairs]
    header, *rows = comparison_cells(scaled, [style.decimals for _, style in pairs])
    for (result, style), row in zip(pairs, rows, strict=True):
        row[0] = style.heading(row[0])
        if result.is_numeric:
            row[1:] = map(NumericCell, row[1:])
    return [header, *rows]


def _take_shared_counts(rows: list[list[str]], start: int) -> list[str]:
    """Move the counts that all systems share from their columns to a note: a page is narrow."""
    counts: list[str] = []
    for column in reversed(range(start, len(rows[0]))):
        noun, count, *others = (row[column] for row in rows)
        if count.isdecimal() and set(others) <= {count}:
            counts.insert(0, pluralize(int(count), noun.removesuffix("s")))
            for row in rows:
                del row[column]
    return [f"{', '.join(counts)}."] if counts else []


def _samples_cell(system: System) -> str:
    """List the distinct sample counts of the system's seeds."""
    counts = dict.fromkeys("?" if count is None else str(count) for count in system.samples())
    return "" if list(counts) == ["?"] else ", ".join(counts)


def _notes(grid: ResultGrid, rows: list[list[str]]) -> list[str]:
    results = [result for system in grid.systems for result in system.results.values()]
    notes = []
    if grid.is_named and grid.is_of_differences:
        notes.append("Values are differences, b - a.")
    if any("std" in result.parts for result in results):
        notes.append("Mean ± sample standard deviation over seeds.")
    levels = {x.level(n) for x in grid.systems for n in x.results if x.results[n].has_interval}
    if levels:
        known = [] if None in levels else sorted(filter(None, levels))
        stated = " or ".join(f"{100 * level:.6g}%" for level in known)
        notes.append(f"Brackets hold {stated + ' ' if stated else ''}confidence intervals.")
    if any(isinstance(cell, NumericCell) and cell.bold for row in rows for cell in row):
        notes.append("The best value is bold.")
    reports = [report for system in grid.systems for report in system.reports]
    notes += dict.fromkeys(x for report in reports for x in getattr(report, "__remarks__", ()))
    if not grid.is_named and (samples := grid.systems[0].samples()[0]) is not None:
        notes.append(f"{pluralize(samples, 'sample')}.")
    return notes


def _left_out_note(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"Arrays not shown: {', '.join(names[:_MAX_NAMED])}{more}." if names else ""


def _csv_rows(grid: ResultGrid, verdicts: Verdicts) -> list[list[Any]]:
    """Build the rows of a CSV file, leaving out columns that would be empty."""
    records = []
    for system in grid.systems:
        for name in filter(system.results.__contains__, grid.names):
            result, samples = system.results[name], system.samples(name)
            value, is_text = result.value, not is_number(result.value)
            record = {
                "system": system.name if grid.is_named else None,
                "metric": name,
                "value": None if is_text or result.is_comparison else value,
                "difference": value if result.is_comparison else None,
                **{key: result.parts.get(key) for key in _CSV_PARTS},
                "std_over_seeds": result.parts.get("std"),
                "seeds": system.seeds if any(s.seeds > 1 for s in grid.systems) else None,
                "samples": samples[0] if len(set(samples)) == 1 else None,
                "text": str(value) if is_text and value is not None else None,
            }
            if not result.is_numeric and "a" in result.parts and result.value is None:
                # Keep text out of the numeric columns.
                a, b = result.parts["a"], result.parts["b"]
                record |= {"a": None, "b": None, "text": f"a: {a}, b: {b}"}
            if verdict := verdicts.get((system.name, name)):
                record |= {
                    key: getattr(verdict, key) for key in ("difference", "p_value", "raw_p_value")
                }
            records.append(record)
    columns = [key for key in records[0] if any(record[key] is not None for record in records)]
    return [columns, *([record[key] for key in columns] for record in records)]
