"""Validation of options, and the error type for bad options and inputs."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class InputError(ValueError):
    """A bad input or option. Its `args` are the cause and, optionally, the function or metric.

    The class has no `__init__`, which torch.compile could not trace. It must not be raised `from
    None` in traced code, where that fails on torch 2.7.
    """

    def __str__(self) -> str:
        return ": ".join(reversed(self.args))


def with_function_name(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function so that each `InputError` from it starts with the function's name."""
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
    """Give a wrapper its own code object, since torch.compile limits the recompilations of each."""
    wrapper.__code__ = wrapper.__code__.replace()
    return wrapper


def check_integer(name: str, value: object, *, least: int = 1, optional: bool = False) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")


def check_positive(name: str, value: object) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and 0 < value < float("inf")):  # type: ignore[operator]
        raise InputError(f"{name} must be a positive number, got {value!r}")


def check_range(name: str, value: object, least: float, most: float) -> None:
    """Require a finite number from `least` to `most`, inclusive."""
    is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and abs(value) < float("inf")):  # type: ignore[operator, arg-type]
        raise InputError(f"{name} must be a finite number from {least} to {most}, got {value!r}")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
