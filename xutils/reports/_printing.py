"""Formats a report as text for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from xutils._util import aligned_lines, pluralize
from xutils.reports._number_format import NumberFormat, p_value
from xutils.reports._results import Result, expandable, results_of

_MAX_ELEMENTS = 100
_MAX_CLASSES = 1000


def format_report(report: Mapping[str, Any], samples: int | None) -> str:
    results = results_of(report)
    fits = zip(results, expandable(results, _max_rows), strict=True)
    if any(result.is_comparison for result in results):
        rows = [row for result, fit in fits for row in (result.elements() if fit else [result])]
        cells = [[_printable(cell) for cell in row] for row in comparison_cells(rows)]
        lines = aligned_lines(cells, left=(0, 4))
    elif any(result.has_interval for result in results):
        lines = _lines([entry for result, fit in fits for entry in _entries(result, fit)])
    else:
        return "\n".join(_lines(report.items()))
    return "\n".join(lines if samples is None else [*lines, pluralize(samples, "sample")])


def comparison_cells(
    results: Sequence[Result], decimals: Sequence[int | None] = ()
) -> list[list[str]]:
    """Build a header and a row for each result. Empty optional columns are left out."""
    rows = [["metric", "a", "b", "b - a", "interval", "p-value", "raw p", "detectable", "value"]]
    for result, places in zip_longest(results, decimals):
        digits = NumberFormat([result], places)
        pair = [digits.number(result.parts.get(key)) for key in ("a", "b")]
        value, error = digits.value(result), "" if result.shape else digits.error(result)
        difference, other = (value, "") if result.is_comparison else ("", value)
        p_values = [p_value(result, key) for key in ("p_value", "raw_p_value")]
        detectable = "" if result.shape else digits.number(result.parts.get("detectable"))
        rows.append([result.name, *pair, difference, error, *p_values, detectable, other])
    used = [i for i in range(len(rows[0])) if i < 4 or any(row[i] for row in rows[1:])]
    return [[row[i] for i in used] for row in rows]


def _max_rows(result: Result) -> int:
    """An array without intervals gets fewer rows, since it may hold a value for each sample."""
    return _MAX_CLASSES if result.has_interval and len(result.shape) == 1 else _MAX_ELEMENTS


def _entries(result: Result, fits: bool) -> Iterable[tuple[str, Any]]:
    if not (fits and result.has_interval):
        return result.entries().items()
    return [(row.name, NumberFormat([row]).value_and_error(row)) for row in result.elements()]


def _lines(entries: Iterable[tuple[str, Any]]) -> list[str]:
    rows = [(_printable(name), value) for name, value in entries]
    width = max((len(name) for name, _ in rows), default=0) + 2
    return [f"{name:<{width}}{_cell(value, width)}" for name, value in rows]


def _cell(value: Any, indent: int) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=4, threshold=100, prefix=" " * indent)
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _printable(text: str) -> str:
    """Escape line breaks and tabs, which would look like another row or column."""
    return text if text.isprintable() else repr(text)
