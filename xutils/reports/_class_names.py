"""Splits arrays into entries that are named after their classes."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from xutils._util import repeated
from xutils.reports._results import Result, is_under, join_name, results_of, shape_of
from xutils.reports._slices import Slices


def by_class_name(
    report: Mapping[str, Any],
    slices: Slices,
    class_names: Iterable[object],
    metrics: Sequence[str],
    axis: int | None,
) -> tuple[list[Result], Slices]:
    """Return the report's results with arrays split by class, and the updated `Slices`."""
    names, results = _validate_names(class_names), results_of(report)
    arrays = [result.name for result in results if result.shape]
    if not metrics:
        raise ValueError(
            "an array may be indexed by class, slice or sample, so say which results to split, "
            f"as in with_class_names(names, 'f1'); the arrays are {arrays}"
        )
    for metric in metrics:
        if not isinstance(metric, str) or not any(is_under(name, metric) for name in arrays):
            raise ValueError(
                f"{metric!r} names no array; the arrays are {arrays}. A metric gives a value for "
                "each class with average=None"
            )
    named: list[Result] = []
    for result in results:
        is_chosen = result.shape and any(is_under(result.name, metric) for metric in metrics)
        named += _split(result, names, axis) if is_chosen else [result]
        slices = slices | _slices_of(result, slices, names, axis) if is_chosen else slices
    entries = [entry for result in named for entry in result.entries().items()]
    if twice := repeated(name for name, _ in entries):
        raise ValueError(f"two values would be named {twice[0]!r}: rename the class or the metric")
    intended = {(result.name, *sorted(result.parts)) for result in named}
    for result in results_of(dict(entries)):
        if len(result.parts) > 1 and (result.name, *sorted(result.parts)) not in intended:
            kind = "a comparison" if result.is_comparison else "a value and its interval"
            raise ValueError(
                f"{list(result.entries())} would be read as {kind}: rename one of these classes, "
                "for example with a capital letter"
            )
    return named, slices


def _slices_of(result: Result, slices: Slices, names: list[str], axis: int | None) -> Slices:
    """If the result's first axis lists slices, key their `Slices` by the names from `_split`."""
    indices = [str(index) for index in range(result.shape[0])]
    found = [slices[key] for index in indices if (key := join_name(result.name, index)) in slices]
    if (axis or 0) % len(result.shape) == 0:
        return {join_name(result.name, name): x for name, x in zip(names, found, strict=False)}
    return {join_name(result.name, name, str(i)): x for name in names for i, x in enumerate(found)}


def _validate_names(class_names: Iterable[object]) -> list[str]:
    if isinstance(class_names, (str, Mapping, Set)):
        raise TypeError(
            f"the class names must be a list in the order of the classes, got {class_names!r:.60}"
        )
    names = [str(name) for name in class_names]
    if twice := repeated(names):
        raise ValueError(f"several classes are named {twice[0]!r}: give each a name of its own")
    return names


def _split(result: Result, names: list[str], axis: int | None) -> list[Result]:
    shape = result.shape
    if axis is None and len(shape) > 1:
        raise ValueError(
            f"{result.name!r} has shape {shape}: pass the axis= that the names are for. Under "
            "Grouped, the slices are axis 0 and the classes axis -1"
        )
    axis = axis or 0
    for part_shape in filter(None, map(shape_of, result.parts.values())):
        if not -len(part_shape) <= axis < len(part_shape):
            raise ValueError(f"{result.name!r} has shape {part_shape}, and so no axis {axis}")
        if part_shape[axis] != len(names):
            raise ValueError(
                f"got {len(names)} names for the {part_shape[axis]} entries of {result.name!r}: "
                "give one name for each class, in the order of the class indices"
            )

    def of_class(value: Any, index: int) -> Any:
        taken = np.asarray(np.take(value, index, axis) if shape_of(value) else value)
        return taken.item() if taken.ndim == 0 else taken

    return [
        result.renamed(
            join_name(result.name, name),
            {key: of_class(x, i) for key, x in result.parts.items()},
            result.origin and result.origin.taken(shape, (*[slice(None)] * (axis % len(shape)), i)),
        )
        for i, name in enumerate(names)
    ]
