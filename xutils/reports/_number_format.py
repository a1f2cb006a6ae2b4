"""Formats numbers with as many digits as their uncertainty calls for."""

import math
from collections.abc import Iterable
from typing import Any

from xutils._util import is_number
from xutils.reports._results import Result, shape_of

_MAX_DIGITS = 8
_FIXED_POINT = range(-4, 9)
"""The powers of ten that are written without an exponent."""


class NumberFormat:
    """A shared number format for results that are read side by side.

    The largest value gets at least four significant digits, the smallest value three, and each
    uncertainty or difference two. `decimals` fixes the digits after the point instead.
    """

    def __init__(self, results: Iterable[Result], decimals: int | None = None) -> None:
        values: list[Any] = []
        errors: list[Any] = []
        others: list[Any] = []
        for result in results:
            parts = result.parts
            if "a" in parts:
                values += [parts["a"], parts["b"]]
                errors.append(result.value)
            else:
                values.append(result.value)
            errors.append(parts.get("std"))
            others += [result.value, *map(parts.get, ("low", "high", "std", "detectable"))]
            if result.has_interval and is_number(parts["low"]) and is_number(parts["high"]):
                errors.append((parts["high"] - parts["low"]) / 2)
        sizes, error_sizes = _powers(values), _powers(errors)
        largest = max(sizes or error_sizes, default=0)
        last = min([largest - 3, *(p - 2 for p in sizes), *(p - 1 for p in error_sizes)])
        self._last_power = max(last, largest - _MAX_DIGITS + 1)
        self._is_fixed = largest in _FIXED_POINT
        self._decimals = decimals
        # A number below the last digit would round to 0, so it gets an exponent. The other tiny
        # numbers then get one too, so that a reader can compare them.
        self._least_fixed = self._last_power
        if min(_powers([*values, *others]), default=self._last_power) < self._last_power:
            self._least_fixed = max(self._last_power, _FIXED_POINT.start)

    def number(self, value: Any, sign: str = "") -> str:
        if shape_of(value):
            return f"shape {shape_of(value)}"
        if not is_number(value):
            return "" if value is None else str(value)
        sign = sign if value else ""
        if isinstance(value, int):
            return f"{value:{sign}d}"
        if not math.isfinite(value):
            return "nan" if math.isnan(value) else f"{value:{sign}}"
        value += 0.0  # turns -0.0 into 0.0
        if self._decimals is not None:
            return f"{value:{sign}.{self._decimals}f}"
        if not value:
            return f"{value:.{max(-self._last_power, 0) if self._is_fixed else 0}f}"
        (power,) = _powers([value])
        if self._is_fixed and power >= self._least_fixed:
            return f"{value:{sign}.{max(-self._last_power, 0)}f}"
        return f"{value:{sign}.{max(power - self._last_power, 1)}e}"

    def value(self, result: Result) -> str:
        return self.number(result.value, "+" if result.is_comparison else "")

    def error(self, result: Result) -> str:
        """Format the interval in brackets, or the standard deviation over seeds after ±."""
        if "std" in result.parts:
            return f"± {self.number(result.parts['std'])}"
        if not result.has_interval:
            return ""
        sign = "+" if result.is_comparison else ""
        low, high = (self.number(result.parts[end], sign) for end in ("low", "high"))
        return f"[{low}, {high}]" + (f" ({result.caveat})" if result.caveat else "")

    def value_and_error(self, result: Result) -> str:
        return " ".join(filter(None, [self.value(result), self.error(result)]))


def p_value(result: Result, key: str = "p_value") -> str:
    p = result.parts.get(key)
    if p is None or result.shape:
        return ""
    return "<0.001" if p < 0.001 else f"{p:.3g}"


def _powers(values: Iterable[Any]) -> list[int]:
    """Find the power of ten of the leading digit of each finite, nonzero number."""
    numbers = [x for x in values if is_number(x) and x and math.isfinite(x)]
    return [math.floor(math.log10(abs(x))) for x in numbers]
