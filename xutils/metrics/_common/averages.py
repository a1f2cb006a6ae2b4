"""The options `average` and `classes`: from a score for each class to the result."""

import numbers
from collections.abc import Iterable
from typing import Any

from xutils._util import InputError, one_of
from xutils.backend import Array, Kernels


def check_average(
    average: object, choices: tuple[str, ...] = ("macro", "micro", "weighted")
) -> None:
    if average == "none":
        raise InputError("for a score for each class or column, write average=None, without quotes")
    one_of("average", average, (*choices, None))


def checked_classes(classes: Any, num_classes: int | None) -> tuple[int, ...] | None:
    """`classes`, which may be a range or an array, as a tuple."""
    if classes is None:
        return None
    if num_classes is None:
        raise InputError("classes chooses among num_classes, and a binary problem has none")
    each = classes.tolist() if hasattr(classes, "tolist") else classes
    each = tuple(each) if isinstance(each, Iterable) else ()
    are_classes = all(isinstance(c, numbers.Integral) and 0 <= int(c) < num_classes for c in each)
    if not each or not are_classes or any(isinstance(c, bool) for c in each) or _repeats(each):
        raise InputError(
            f"classes must list distinct numbers from 0 to {num_classes - 1}, got {classes!r}"
        )
    return tuple(map(int, each))


def _repeats(each: tuple[int, ...]) -> bool:
    return len(set(each)) < len(each)


def select_classes(
    ops: Kernels, by_class: Array, classes: tuple[int, ...] | None, axis: int = 0
) -> Array:
    """The rows of those classes, in their order."""
    if classes is None:
        return by_class
    return ops.xp.take(by_class, ops.asarray(classes, by_class), axis=axis)


def average_scores(
    xp: Any, scores: Array, defined: Array, support: Array, average: str | None
) -> Array:
    """Per-class `scores` under `average`. A class that is not `defined` is NaN, and left out."""
    if average is None:
        return xp.where(defined, scores, xp.nan)
    shares = xp.where(defined, support if average == "weighted" else xp.ones_like(support), 0.0)
    return xp.sum(xp.where(defined, scores * shares, 0.0), axis=-1) / xp.sum(shares, axis=-1)
