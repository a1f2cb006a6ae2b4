"""Groups a report's entries into results: `f1/value`, `f1/low` and `f1/high` form one result."""

import itertools
import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xutils._util import Direction, direction_at, is_number, pluralize

UNCERTAINTY_KEYS = (
    "low",
    "high",
    "std_error",
    "p_value",
    "raw_p_value",
    "detectable",
    "undefined",
)
_SERIES = (
    {"fpr", "tpr", "thresholds"},
    {"precision", "recall", "thresholds"},
    {"confidence", "accuracy", "share"},
    {"value", "id"},
)
"""Sets of keys whose arrays are indexed by a curve's points or by samples, never by class."""


class Origin(NamedTuple):
    """Where a result came from, before a report's `with_` methods renamed or split it."""

    name: str
    positions: Any = None
    """The flat index in the original array of each number. None if the array was not split."""

    def taken(self, shape: tuple[int, ...], index: Any) -> "Origin":
        """Return the origin of `array[index]`, where the array has `shape`."""
        whole = np.arange(math.prod(shape)) if self.positions is None else self.positions
        return Origin(self.name, whole.reshape(shape)[index])


@dataclass(frozen=True)
class Result:
    """The entries named `stem` plus a key of `parts`. An ungrouped entry has the key ""."""

    stem: str
    parts: Mapping[str, Any]
    origin: Origin | None = None

    @property
    def name(self) -> str:
        return self.stem if "" in self.parts else self.stem.removesuffix("/")

    @property
    def value(self) -> Any:
        """The point estimate. It is None for a comparison that has no difference."""
        keys = ("", "difference", "value", "mean")
        return next((self.parts[key] for key in keys if key in self.parts), None)

    @property
    def has_interval(self) -> bool:
        return "low" in self.parts and "high" in self.parts

    @property
    def is_comparison(self) -> bool:
        return "a" in self.parts or "difference" in self.parts

    @property
    def is_numeric(self) -> bool:
        return all(map(is_number, self.parts.values()))

    @property
    def shape(self) -> tuple[int, ...]:
        return max(map(shape_of, self.parts.values()), key=len)

    @property
    def caveat(self) -> str:
        """A warning to show beside a single number's interval, or an empty string."""
        count = self.parts.get("undefined")
        return f"undefined in {pluralize(count, 'resample')}" if count else ""

    def entries(self) -> dict[str, Any]:
        return {self.stem + key: value for key, value in self.parts.items()}

    def renamed(self, name: str, parts: Mapping[str, Any], origin: Any = None) -> "Result":
        return Result(name if "" in parts else f"{name}/", parts, origin or self.origin)

    def elements(self) -> Iterator["Result"]:
        """Yield a scalar result for each element of the arrays, named as by `Report.scalars`."""
        parts = {key: x.tolist() if hasattr(x, "tolist") else x for key, x in self.parts.items()}
        shape = self.shape
        origin = self.origin and self.origin.taken(shape, ...)
        for index in itertools.product(*map(range, shape)):
            name = join_name(self.name, *map(str, index))
            own = {key: _element_at(x, index) for key, x in parts.items()}
            yield self.renamed(name, own, origin and origin.taken(shape, index))


def results_of(flat: Mapping[str, Any]) -> list[Result]:
    """Group each entry into exactly one result. Results are ordered by their first entries."""
    siblings: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        stem, key = _split(name)
        siblings.setdefault(stem, {})[key] = value
    is_comparison = _is_comparison(siblings)
    grouped = {stem: _grouped_parts(entries, is_comparison) for stem, entries in siblings.items()}
    results: dict[tuple[str, bool], Result] = {}
    for name, value in flat.items():
        stem, key = _split(name)
        if key in grouped[stem]:
            results[stem, True] = Result(stem, grouped[stem])
        else:
            results[name, False] = Result(name, {"": value})
    origins = getattr(flat, "__origins__", {})
    # Once a report is renamed, a name that has no origin was added by the user.
    return [
        replace(x, origin=origins.get(x.name) if origins else Origin(x.name))
        for x in results.values()
    ]


def expandable(results: list[Result], limit: Callable[[Result], int]) -> list[bool]:
    """Tell for each result whether to show a row for each of its elements.

    Curves, matrices without intervals, and arrays of more than `limit(result)` elements get no such
    rows.
    """
    arrays: dict[str, set[str]] = {}
    for result in results:
        if result.shape:
            stem, key = _split(result.name)
            arrays.setdefault(stem, set()).add(key)

    def fits(result: Result) -> bool:
        stem, key = _split(result.name)
        if not result.shape:
            return True
        if result.value is None or any(key in keys and keys <= arrays[stem] for keys in _SERIES):
            return False
        is_matrix = len(result.shape) > 1 and not result.has_interval
        return not is_matrix and 0 < math.prod(result.shape) <= limit(result)

    return [fits(result) for result in results]


def shape_of(value: Any) -> tuple[int, ...]:
    if isinstance(value, (list, tuple)):
        return (len(value), *(shape_of(value[0]) if value else ()))
    return tuple(getattr(value, "shape", ()))


def is_under(name: str, metric: str) -> bool:
    """Whether `name` is `metric` itself or a result nested under it."""
    return name == metric or name.startswith(f"{metric}/")


def closest_parent(name: str, names: Container[str]) -> str | None:
    """Find the longest of `names` that is `name` itself, or that `name` is nested under."""
    while name and name not in names:
        name = name.rpartition("/")[0]
    return name if name in names else None


def direction_among(tags: Mapping[str, Direction], name: str) -> bool | None:
    """Tell whether higher is better for an entry such as "acc/top1", given each metric's tag."""
    metric = closest_parent(name, tags)
    if metric is None or name[len(metric) :].endswith(("/std_error", "/undefined")):
        return None
    return direction_at(tags[metric], name[len(metric) :])


def join_name(name: str, *keys: str) -> str:
    return "/".join([name, *keys] if name else keys)


def _split(name: str) -> tuple[str, str]:
    """Split `f1/low` into the stem `f1/` and the key `low`."""
    parent, slash, key = name.rpartition("/")
    return parent + slash, key


def _is_comparison(siblings: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether the entries came from `compare`.

    The keys `a` and `b` without a `difference` may instead name two slices, but slices are always
    numeric and equal in shape.
    """
    if any(entries.keys() >= {"a", "b", "difference"} for entries in siblings.values()):
        return True
    return all(stem and entries.keys() == {"a", "b"} for stem, entries in siblings.items()) and any(
        isinstance(entries["a"], str) or shape_of(entries["a"]) != shape_of(entries["b"])
        for entries in siblings.values()
    )


def _grouped_parts(entries: Mapping[str, Any], is_comparison: bool) -> dict[str, Any]:
    """Select, among entries with the same stem, the parts of an interval or a comparison."""
    for keys in (("a", "b", "difference"), ("value", "low", "high"), ("mean", "low", "high")):
        if entries.keys() >= set(keys) and len({shape_of(entries[key]) for key in keys}) == 1:
            shapes = ((), shape_of(entries[keys[0]]))
            wanted = keys + UNCERTAINTY_KEYS
            return {k: x for k, x in entries.items() if k in wanted and shape_of(x) in shapes}
    return dict(entries) if is_comparison and entries.keys() == {"a", "b"} else {}


def _element_at(value: Any, index: tuple[int, ...]) -> Any:
    for i in index:
        value = value[i] if isinstance(value, (list, tuple)) else value
    return math.nan if value is None else value  # JSON stores NaN as null
