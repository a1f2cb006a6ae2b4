"""Finding a saved model's class, and adapting its arguments to the current constructor."""

import inspect
import logging
from typing import Any

from xutils._util import PathLike, map_plain
from xutils.serialization.format import CheckpointError

logger = logging.getLogger("xutils.serialization")


def with_overrides(
    cls: type, args: list[Any], kwargs: dict[str, Any], overrides: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    args, keywords = map_plain(lambda value: value, (args, kwargs | overrides))
    for index, parameter in enumerate(positional_names(cls)[: len(args)]):
        args[index] = keywords.pop(parameter, args[index])
    return args, keywords


def captures_init(cls: Any) -> bool:
    return hasattr(cls.__init__, "_captures_init")


def _parameters(cls: Any) -> list[inspect.Parameter]:
    # Inspect `__init__`, because an NNX class reports its metaclass's signature.
    return list(inspect.signature(cls.__init__).parameters.values())[1:]


def positional_names(cls: type) -> list[str]:
    return [p.name for p in _parameters(cls) if p.kind <= p.POSITIONAL_OR_KEYWORD]


def _keyword_names(cls: type) -> set[str]:
    return {p.name for p in _parameters(cls) if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def saved_arguments(
    cls: type, positional: dict[Any, Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Return the saved arguments, all as keywords if the constructor has reordered them."""
    present = dict(enumerate(positional_names(cls)))
    keywords = _keyword_names(cls)
    if any(name in keywords and present.get(i) != name for i, name in enumerate(positional)):
        return [], positional | kwargs
    return list(positional.values()), kwargs


def accepted_kwargs(cls: type, kwargs: dict[str, Any]) -> dict[str, Any]:
    if any(p.kind is p.VAR_KEYWORD for p in _parameters(cls)):
        return kwargs
    names = _keyword_names(cls)
    for name in kwargs:
        if name not in names:
            logger.warning("%s no longer takes the argument %r: dropping it", cls.__name__, name)
    return {name: value for name, value in kwargs.items() if name in names}


def find_class(module: str, name: str, path: PathLike) -> type:
    """Find the loaded class of that name that uses `capture_init`. Nothing is imported."""
    classes: list[type] = [object]
    seen = {id(object)}
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        unseen = [child for child in subclasses if id(child) not in seen]
        seen.update(map(id, unseen))
        classes += unseen
    # If a class was defined several times, as in a notebook, the last definition wins.
    found = {c.__module__: c for c in classes if c.__qualname__ == name and captures_init(c)}
    if module in found:
        return found[module]
    # A script's classes are in `__main__` while it runs, and elsewhere once it is imported.
    if len(found) == 1 and "__main__" in (module, *found):
        return next(iter(found.values()))
    raise CheckpointError(
        f"cannot load {path}: no class {module}.{name} with capture_init has been defined; "
        "import its module first, or pass the class as cls"
    )
