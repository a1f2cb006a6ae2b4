"""Inputs with two readings: telling a stated option from its default, and warning the user."""

import enum
import inspect
import warnings
from typing import TypeVar, cast

T = TypeVar("T")

_OURS = ("xutils", "xutils_numpy", "xutils_torch", "xutils_jax")


class Unstated(enum.Enum):
    """A default that stands for its value. Passing that value on purpose settles a doubt.

    An enum, since torch.compile takes those for constants.
    """

    LAST_AXIS = -1
    THIRD_LAST_AXIS = -3
    FALSE = False
    MACRO = "macro"

    def __eq__(self, other: object) -> bool:
        return bool(self.value == value_of(other))

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


def unstated(value: T) -> T:
    return cast(T, Unstated(value))


def value_of(option: T) -> T:
    """What `option` stands for, stated or not."""
    return cast(T, option.value) if isinstance(option, Unstated) else option


def warn_caller(message: str) -> None:
    """A `UserWarning` at the line that called into this library."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
