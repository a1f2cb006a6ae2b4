"""The cells of a table: each result's heading and digits, and the best value in bold."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xutils._util import check_choice, check_integer, is_number
from xutils.reports._markup import NumericCell
from xutils.reports._number_format import NumberFormat, p_value
from xutils.reports._results import Result
from xutils.reports._systems import ResultGrid

ARROWS = {True: " ↑", False: " ↓", None: ""}
_UNSCALED = ("p_value", "raw_p_value", "undefined")


@dataclass(frozen=True)
class Style:
    """How one result is shown."""

    decimals: int | None
    is_percent: bool
    higher_is_better: bool | None

    def heading(self, name: str) -> str:
        return name + (" (%)" if self.is_percent else "") + ARROWS[self.higher_is_better]

    def scaled(self, result: Result) -> Result:
        if not self.is_percent:
            return result
        parts = result.parts.items()
        scaled = {k: 100.0 * x for k, x in parts if is_number(x) and k not in _UNSCALED}
        return replace(result, parts={**result.parts, **scaled})

    def cells(self, results: Sequence[Result | None], marked: Container[int] = ()) -> list[str]:
        """Format one result of several systems. The systems at the indices `marked` get a †."""
        results = [result and self.scaled(result) for result in results]
        digits = NumberFormat(filter(None, results), self.decimals)
        best = self._best([result.value for result in results if result])
        cells: list[str] = []
        for index, result in enumerate(results):
            if result is None or result.value is None:
                cells.append("")
                continue
            text, value, p = digits.value_and_error(result), digits.value(result), p_value(result)
            if p:
                text += f", p < {p[1:]}" if p[0] == "<" else f", p = {p}"
            # Values that print alike are all bold, since a reader cannot tell them apart.
            is_best = best is not None and (result.value == best or value == digits.number(best))
            numeric = NumericCell(text + "†" * (index in marked), len(value) if is_best else 0)
            cells.append(numeric if result.is_numeric else text)
        return cells

    def _best(self, values: list[Any]) -> float | None:
        numbers = [value for value in values if is_number(value)]
        defined = [number for number in numbers if not math.isnan(number)]
        if self.higher_is_better is None or len(numbers) < 2:
            return None
        return (max if self.higher_is_better else min)(defined, default=None)


def styles_of(grid: ResultGrid, decimals: Any, percent: Any, direction: Any) -> dict[str, Style]:
    """Resolve the options of `table`, each of which is one value or a dict by result."""
    if isinstance(percent, Iterable) and not isinstance(percent, Mapping):
        percent = dict.fromkeys([percent] if isinstance(percent, str) else percent, True)
    places = _by_result("decimals", decimals, grid)
    percents = _by_result("percent", percent, grid)
    directions = _by_result("higher_is_better", direction, grid)
    for name in filter(percents.get, grid.names):
        _check_fractions(grid, name, is_named=percent is not True)
    styles = {}
    for name in grid.names:
        is_higher = directions[name] if name in directions else grid.higher_is_better(name)
        styles[name] = style = Style(places.get(name), percents.get(name, False), is_higher)
        check_integer("decimals", style.decimals, least=0, optional=True)
        check_choice("percent", style.is_percent, (True, False))
        check_choice("higher_is_better", is_higher, (True, False, None))
    return styles


def _by_result(option: str, given: Any, grid: ResultGrid) -> dict[str, Any]:
    """Give each result the value of the longest key in its name: "acc" is in "arc/acc/top1"."""
    if not isinstance(given, Mapping):
        return {} if given is None else dict.fromkeys(grid.names, given)
    values: dict[str, Any] = {}
    for key in sorted(given, key=lambda key: len(str(key))):
        if not any(f"/{key}/" in f"/{name}/" for name in [*grid.names, *grid.known]):
            raise ValueError(f"{option} names {key!r}, but the results are {grid.known!r:.300}")
        values |= {name: given[key] for name in grid.names if f"/{key}/" in f"/{name}/"}
    return values


def _check_fractions(grid: ResultGrid, name: str, is_named: bool) -> None:
    """Refuse to scale what is a percentage already, or no fraction at all."""
    values = {x.name: x.results[name].value for x in grid.systems if name in x.results}
    large = [system for system, x in values.items() if is_number(x) and abs(x) > 1]
    measured = {x.name for x in grid.systems if x.outcome_of(name)}
    if (quoted := [x for x in large if x not in measured]) and measured - set(large):
        raise ValueError(
            f"{name!r} of {quoted[0]!r} is {values[quoted[0]]:.4g}, but the other systems have "
            "fractions: divide it by 100"
        )
    if large and not is_named:
        raise ValueError(
            f"{name!r} is {values[large[0]]:.4g}, which is no fraction: name the results to show "
            "as percentages, as in percent=['acc']"
        )
