"""Checks of options, and the error that names whose option or input was bad."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class InputError(ValueError):
    """A bad shape or option: the cause, and once it is known, the function or metric called.

    It has no `__init__`, which torch.compile could not trace. Nor is it raised `from None`, at
    which the compiler of torch 2.7 fails.
    """

    def __str__(self) -> str:
        return ": ".join(reversed(self.args))


def names_its_errors(function: Callable[P, R]) -> Callable[P, R]:
    name = function.__name__

    @functools.wraps(function)
    def named(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except InputError as error:
            cause = error.args[0]
        raise InputError(cause, name)

    return with_own_code(named)


def with_own_code(wrapper: Callable[P, R]) -> Callable[P, R]:
    """torch.compile allows few compilations for a code object, which wrappers would all share."""
    wrapper.__code__ = wrapper.__code__.replace()
    return wrapper


def whole_number(name: str, value: object, *, least: int = 1, optional: bool = False) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")


def positive_number(name: str, value: object) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and 0 < value < float("inf")):  # type: ignore[operator]
        raise InputError(f"{name} must be a positive number, got {value!r}")


def number_within(name: str, value: object, least: float, most: float) -> None:
    """A finite number from `least` to `most`."""
    is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and abs(value) < float("inf")):  # type: ignore[operator, arg-type]
        raise InputError(f"{name} must be a finite number from {least} to {most}, got {value!r}")


def one_of(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
