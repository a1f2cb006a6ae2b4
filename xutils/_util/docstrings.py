"""Shares the description of a parameter among the functions and classes that have it."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Documented = TypeVar("Documented", bound=Callable[..., Any])

_SECTION = re.compile(r"\n\nArgs:((?:\n    .*)+)")
_ENTRY = re.compile(r"^    \**(\w+): .*(?:\n        .*)*", re.MULTILINE)
_AFTER_ARGS = re.compile(r"(?=\n\n(?:Returns:|Yields:|>>>))|\Z")


def args_from(*sources: Any) -> Callable[[Documented], Documented]:
    """Make a decorator that fills in a docstring's `Args` from the docstrings of `sources`.

    The target's own entries win, and then the entries of the earliest source.
    """

    def complete(target: Documented) -> Documented:
        entries = {
            entry[1]: entry[0]
            for source in reversed((target, *sources))
            for section in _SECTION.findall(inspect.cleandoc(source.__doc__ or ""))
            for entry in _ENTRY.finditer(section)
        }
        lines = [entries[name] for name in inspect.signature(target).parameters if name in entries]
        if lines and target.__doc__:
            text = _SECTION.sub("", inspect.cleandoc(target.__doc__))
            before, after = _AFTER_ARGS.split(text, maxsplit=1)
            text = "\n".join([f"{before}\n\nArgs:", *lines]) + after
            target.__doc__ = textwrap.indent(text, "    ").lstrip()
        return target

    return complete


def documented(cls: Documented) -> Documented:
    """Make a dataclass's `help()` describe its inherited fields and hide its private fields."""
    dataclass: Any = cls
    signature = inspect.signature(dataclass.__init__)
    public = [p for p in signature.parameters.values() if not p.name.startswith("_")]
    dataclass.__init__.__signature__ = signature.replace(parameters=public)
    dataclass.__dataclass_fields__ = _PublicFields(dataclass.__dataclass_fields__)
    dataclass.__annotations__ = {
        k: v for k, v in inspect.get_annotations(dataclass).items() if k[0] != "_"
    }
    return args_from(*dataclass.__mro__)(cls)


class _PublicFields(dict[str, Any]):
    def __repr__(self) -> str:
        return repr([name for name in self if not name.startswith("_")])
