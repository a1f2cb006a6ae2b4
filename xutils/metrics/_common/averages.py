"""The options `average` and `classes`, which turn per-class scores into the result."""

import numbers
from collections.abc import Iterable
from typing import Any

from xutils._util import InputError, check_choice
from xutils.backend import Array, Kernels


def check_average(
    average: object, choices: tuple[str, ...] = ("macro", "micro", "weighted")
) -> None:
    if average == "none":
        raise InputError("to get one score per class or column, write average=None, without quotes")
    check_choice("average", average, (*choices, None))


def checked_classes(classes: Any, num_classes: int | None) -> tuple[int, ...] | None:
    """Validate `classes`, which may be a range or an array, and return it as a tuple."""
    if classes is None:
        return None
    if num_classes is None:
        raise InputError("a binary problem has no classes to select from: leave out classes")
    each = classes.tolist() if hasattr(classes, "tolist") else classes
    each = tuple(each) if isinstance(each, Iterable) else ()
    in_range = all(isinstance(c, numbers.Integral) and 0 <= int(c) < num_classes for c in each)
    has_bools = any(isinstance(c, bool) for c in each)
    if not (each and in_range) or has_bools or len(set(each)) < len(each):
        raise InputError(
            f"classes must list distinct numbers from 0 to {num_classes - 1}, got {classes!r}"
        )
    return tuple(map(int, each))


def select_classes(
    ops: Kernels, per_class: Array, classes: tuple[int, ...] | None, axis: int = 0
) -> Array:
    """Take the entries of `classes` along `axis`, in that order. None selects every class."""
    if classes is None:
        return per_class
    return ops.xp.take(per_class, ops.asarray(classes, per_class), axis=axis)


def average_scores(
    xp: Any, scores: Array, defined: Array, support: Array, average: str | None
) -> Array:
    """Average per-class `scores` over the last axis, leaving out classes that are not `defined`.

    "weighted" weights each class by its `support`. None returns every score, NaN where undefined.
    """
    if average is None:
        return xp.where(defined, scores, xp.nan)
    weights = xp.where(defined, support if average == "weighted" else xp.ones_like(support), 0.0)
    return xp.sum(xp.where(defined, scores * weights, 0.0), axis=-1) / xp.sum(weights, axis=-1)
