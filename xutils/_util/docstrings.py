"""Describing a parameter once, for every function and class that has it."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Documented = TypeVar("Documented", bound=Callable[..., Any])

_SECTION = re.compile(r"\n\nArgs:((?:\n    .*)+)")
_ENTRY = re.compile(r"^    \**(\w+): .*(?:\n        .*)*", re.MULTILINE)
_AFTER_ARGS = re.compile(r"(?=\n\n(?:Returns:|Yields:|>>>))|\Z")


def args_from(*donors: Any) -> Callable[[Documented], Documented]:
    """A decorator that completes a docstring's `Args` from those of `donors`, the first first."""

    def complete(target: Documented) -> Documented:
        entries = {
            entry[1]: entry[0]
            for donor in reversed((target, *donors))
            for section in _SECTION.findall(inspect.cleandoc(donor.__doc__ or ""))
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
    """A dataclass whose `help()` describes its inherited fields too, and shows no private one."""
    own: Any = cls
    signature = inspect.signature(own.__init__)
    public = [p for p in signature.parameters.values() if not p.name.startswith("_")]
    own.__init__.__signature__ = signature.replace(parameters=public)
    own.__dataclass_fields__ = _PublicFields(own.__dataclass_fields__)
    own.__annotations__ = {k: v for k, v in inspect.get_annotations(own).items() if k[0] != "_"}
    return args_from(*own.__mro__)(cls)


class _PublicFields(dict[str, Any]):
    def __repr__(self) -> str:
        return repr([name for name in self if not name.startswith("_")])
