"""A metric's configuration as text that is the same in every process and release."""

import dataclasses
import functools
from typing import Any

READ_AS = "read_as"
"""A metadata key for an option that chooses between two readings of an input.

Its value is the explicit setting that means the same as the option's default.
"""

RESULT_ONLY = "only_computes"
"""A metadata key for an option that changes the result but not the state."""


def describe(value: Any) -> str:
    """Describe a metric or an option's value. States store this text, so it must not change.

    Options at their defaults are left out, so that adding an option changes no description. So are
    `RESULT_ONLY` options and options at their `READ_AS` value, which give the same state.
    """
    if hasattr(value, "__plan__"):
        options = [(option, getattr(value, option.name)) for option in dataclasses.fields(value)]
        chosen = {option.name: own for option, own in options if not _is_omitted(option, own)}
        sources = dict(chosen.pop("_sources", ()))
        text = f"{type(value).__name__}({_keywords(chosen)})"
        return f"{text}.on({_keywords(sources)})" if sources else text
    if isinstance(value, functools.partial):
        return f"{describe(value.func)}{describe(value.args)}({_keywords(value.keywords)})"
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_omitted(option: dataclasses.Field[Any], value: Any) -> bool:
    if RESULT_ONLY in option.metadata:
        return True
    return value in (option.default, option.metadata.get(READ_AS, option.default))


def _keywords(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={describe(options[name])}" for name in sorted(options))
