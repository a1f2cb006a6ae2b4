"""The option `top_k`. One cutoff gives an array as the result, and several give a dict."""

from collections.abc import Callable
from typing import Any

from xutils._util import InputError, check_integer
from xutils.backend import Array


def cutoffs(top_k: int | tuple[int, ...], name: str = "top_k") -> tuple[int, ...]:
    """Validate `top_k`, or the option `name`, and return it as a tuple."""
    each = top_k if isinstance(top_k, tuple) else (top_k,)
    if not each or len(set(each)) < len(each):
        raise InputError(f"{name} must be a number or a list of distinct numbers, got {top_k!r}")
    for k in each:
        check_integer(name, k)
    return each


def cutoff_keys(top_k: int | tuple[int, ...] | None) -> tuple[str, ...] | None:
    return tuple(f"top{k}" for k in top_k) if isinstance(top_k, tuple) else None


def by_cutoff(top_k: int | tuple[int, ...], value: Callable[[int], Array]) -> Any:
    return {f"top{k}": value(k) for k in top_k} if isinstance(top_k, tuple) else value(top_k)
