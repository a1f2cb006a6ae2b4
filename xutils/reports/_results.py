"""Reads flat names back into results: `f1/value`, `f1/low` and `f1/high` are one."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xutils._util import counted

_ERRORS = ("low", "high", "std_error", "p_value", "undefined")
_SERIES = (
    {"fpr", "tpr", "thresholds"},
    {"precision", "recall", "thresholds"},
    {"confidence", "accuracy", "share"},
    {"value", "id"},
)
"""Arrays that run over points of a curve or over samples, and so never over classes."""


@dataclass(frozen=True)
class Result:
    """The entries whose flat names are `stem` and a key of `parts`. A lone one has the key ""."""

    stem: str
    parts: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.stem if "" in self.parts else self.stem.removesuffix("/")

    @property
    def value(self) -> Any:
        """What the interval is of. None for a comparison that has no difference."""
        keys = ("", "difference", "value", "mean")
        return next((self.parts[key] for key in keys if key in self.parts), None)

    @property
    def has_interval(self) -> bool:
        return "low" in self.parts and "high" in self.parts

    @property
    def is_comparison(self) -> bool:
        return "a" in self.parts or "difference" in self.parts

    @property
    def shape(self) -> tuple[int, ...]:
        return max(map(shape_of, self.parts.values()), key=len)

    @property
    def caveat(self) -> str:
        """What must be said wherever a single number's interval is shown, if anything."""
        count = self.parts.get("undefined")
        return f"undefined in {counted(count, 'resample')}" if count else ""

    def entries(self) -> dict[str, Any]:
        return {self.stem + key: value for key, value in self.parts.items()}

    def renamed(self, name: str, parts: Mapping[str, Any]) -> "Result":
        return Result(name if "" in parts else f"{name}/", parts)

    def elements(self) -> Iterator["Result"]:
        """A result of Python numbers for each index, named as `Report.scalars` names it."""
        parts = {key: x.tolist() if hasattr(x, "tolist") else x for key, x in self.parts.items()}
        for index in itertools.product(*map(range, self.shape)):
            name = joined(self.name, *map(str, index))
            yield self.renamed(name, {key: _at(x, index) for key, x in parts.items()})


def results_of(flat: Mapping[str, Any]) -> list[Result]:
    """Each entry is in just one result. They come in the order of their first entries."""
    siblings: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        stem, key = _split(name)
        siblings.setdefault(stem, {})[key] = value
    is_comparison = _is_comparison(siblings)
    together = {stem: _together(own, is_comparison) for stem, own in siblings.items()}
    results: dict[tuple[str, bool], Result] = {}
    for name, value in flat.items():
        stem, key = _split(name)
        if key in together[stem]:
            results[stem, True] = Result(stem, together[stem])
        else:
            results[name, False] = Result(name, {"": value})
    return list(results.values())


def fitting(results: list[Result], most: Callable[[Result], int]) -> list[bool]:
    """For each result, whether its elements are worth a row each: no curve, and at most `most`."""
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
        return not is_matrix and 0 < math.prod(result.shape) <= most(result)

    return [fits(result) for result in results]


def shape_of(value: Any) -> tuple[int, ...]:
    if isinstance(value, (list, tuple)):
        return (len(value), *(shape_of(value[0]) if value else ()))
    return tuple(getattr(value, "shape", ()))


def is_under(name: str, metric: str) -> bool:
    return name == metric or name.startswith(f"{metric}/")


def joined(name: str, *keys: str) -> str:
    return "/".join([name, *keys] if name else keys)


def _split(name: str) -> tuple[str, str]:
    parent, slash, key = name.rpartition("/")
    return parent + slash, key


def _is_comparison(siblings: Mapping[str, Mapping[str, Any]]) -> bool:
    """`a` and `b` alone may be two slices, but slices are numbers of one shape."""
    if any(own.keys() >= {"a", "b", "difference"} for own in siblings.values()):
        return True
    return all(stem and own.keys() == {"a", "b"} for stem, own in siblings.items()) and any(
        isinstance(own["a"], str) or shape_of(own["a"]) != shape_of(own["b"])
        for own in siblings.values()
    )


def _together(own: Mapping[str, Any], is_comparison: bool) -> dict[str, Any]:
    """Those of the entries of one stem that make an interval or a comparison."""
    for keys in (("a", "b", "difference"), ("value", "low", "high"), ("mean", "low", "high")):
        if own.keys() >= set(keys) and len({shape_of(own[key]) for key in keys}) == 1:
            shapes = ((), shape_of(own[keys[0]]))
            return {k: x for k, x in own.items() if k in keys + _ERRORS and shape_of(x) in shapes}
    return dict(own) if is_comparison and own.keys() == {"a", "b"} else {}


def _at(value: Any, index: tuple[int, ...]) -> Any:
    for i in index:
        value = value[i] if isinstance(value, (list, tuple)) else value
    return math.nan if value is None else value  # as JSON has NaN
