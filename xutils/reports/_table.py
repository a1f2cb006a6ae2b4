"""`table`: several reports as one Markdown, LaTeX or CSV table."""

from collections.abc import Mapping
from typing import Any, Literal

from xutils._util import as_csv, check_choice, check_integer, is_number, pluralize
from xutils.reports._markup import NumericCell, as_latex, as_markdown
from xutils.reports._number_format import NumberFormat, p_value
from xutils.reports._printing import comparison_cells
from xutils.reports._results import Result
from xutils.reports._systems import ResultGrid, System, result_grid

_CSV_PARTS = ("a", "b", "low", "high", "std_error", "p_value", "undefined")
_MAX_NAMED = 5


def table(
    reports: Mapping[str, Any],
    *metrics: str,
    format: Literal["markdown", "latex", "csv"] = "markdown",
    decimals: int | None = None,
    transpose: bool = False,
) -> str:
    """Make a table with a row for each system and a column for each metric.

    A value has its confidence interval in brackets. Several seeds of a system show as their mean
    ± their sample standard deviation, which is NaN if any seed's value is NaN.

    Args:
        reports: A dict from each system's name to its report, or to a list with a report for each
            seed. A single report or comparison gives a table with a row for each metric.
        *metrics: The results to show, in this order. By default all, except for curves, matrices
            and arrays of more than 32 entries.
        format: "markdown", "latex" (which needs the package booktabs) or "csv". A CSV table has a
            row for each system and metric, and a column for each number, which is never rounded.
        decimals: The digits after the point. By default a metric has four significant digits, or
            more if its uncertainty is too small to show in four.
        transpose: Whether to swap the rows and columns of Markdown or LaTeX.

    Returns:
        The table's text.

    >>> seeds = [{"acc": 0.84}, {"acc": 0.86}, {"acc": 0.88}]
    >>> print(table({"old": {"acc": 0.8125}, "new": seeds}, decimals=2), end="")
    | system |         acc | seeds |
    | ------ | ----------: | ----: |
    | old    |        0.81 |     1 |
    | new    | 0.86 ± 0.02 |     3 |
    <BLANKLINE>
    Mean ± sample standard deviation over seeds.
    """
    check_choice("format", format, ("markdown", "latex", "csv"))
    check_integer("decimals", decimals, least=0, optional=True)
    grid = result_grid(reports, metrics)
    if format == "csv":
        return as_csv(_csv_rows(grid))
    rows = _system_rows(grid, decimals) if grid.is_named else _metric_rows(grid, decimals)
    if transpose:
        rows = [list(column) for column in zip(*rows, strict=True)]
        rows[0][0] = "metric" if grid.is_named else ""
    write = as_latex if format == "latex" else as_markdown
    return write(rows, _notes(grid), _left_out_note(grid.left_out))


def _system_rows(grid: ResultGrid, decimals: int | None) -> list[list[str]]:
    systems = grid.systems
    columns = [["system", *(system.name for system in systems)]]
    for name in grid.names:
        results = [system.results.get(name) for system in systems]
        digits = NumberFormat(filter(None, results), decimals)
        columns.append([name, *(_cell(result, digits) for result in results)])
    if any(system.seeds > 1 for system in systems):
        columns.append(["seeds", *(str(system.seeds) for system in systems)])
    if any(map(_samples_cell, systems)):
        columns.append(["samples", *map(_samples_cell, systems)])
    return [list(row) for row in zip(*columns, strict=True)]


def _metric_rows(grid: ResultGrid, decimals: int | None) -> list[list[str]]:
    results = [grid.systems[0].results[name] for name in grid.names]
    if not any(result.is_comparison for result in results):
        rows = [[r.name, _cell(r, NumberFormat([r], decimals))] for r in results]
        return [["metric", "value"], *rows]
    header, *rows = comparison_cells(results, decimals)
    for result, row in zip(results, rows, strict=True):
        if _is_numeric(result):
            row[1:] = map(NumericCell, row[1:])
    return [header, *rows]


def _cell(result: Result | None, digits: NumberFormat) -> str:
    if result is None or result.value is None:
        return ""
    text, p = digits.value_and_error(result), p_value(result)
    if p:
        text += f", p < {p[1:]}" if p[0] == "<" else f", p = {p}"
    return NumericCell(text) if _is_numeric(result) else text


def _is_numeric(result: Result) -> bool:
    return all(map(is_number, result.parts.values()))


def _samples_cell(system: System) -> str:
    """List the distinct sample counts of the system's seeds."""
    counts = dict.fromkeys("?" if count is None else str(count) for count in system.samples())
    return "" if list(counts) == ["?"] else ", ".join(counts)


def _notes(grid: ResultGrid) -> list[str]:
    results = [result for system in grid.systems for result in system.results.values()]
    notes = []
    if grid.is_named and grid.is_of_differences:
        notes.append("Values are differences, b - a.")
    if any("std" in result.parts for result in results):
        notes.append("Mean ± sample standard deviation over seeds.")
    if any(result.has_interval for result in results):
        notes.append("Brackets hold a confidence interval.")
    if not grid.is_named and (samples := grid.systems[0].samples()[0]) is not None:
        notes.append(f"{pluralize(samples, 'sample')}.")
    return notes


def _left_out_note(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"Arrays not shown: {', '.join(names[:_MAX_NAMED])}{more}." if names else ""


def _csv_rows(grid: ResultGrid) -> list[list[Any]]:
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
            if not _is_numeric(result) and "a" in result.parts and result.value is None:
                # Keep text out of the numeric columns.
                a, b = result.parts["a"], result.parts["b"]
                record |= {"a": None, "b": None, "text": f"a: {a}, b: {b}"}
            records.append(record)
    columns = [key for key in records[0] if any(record[key] is not None for record in records)]
    return [columns, *([record[key] for key in columns] for record in records)]
