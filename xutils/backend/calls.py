"""Calling a model on a batch's inputs."""

import inspect
from collections.abc import Mapping
from typing import Any

from xutils.backend.lookup import adapter_for


def keywords_of(model: Any, takes_variables: bool) -> tuple[str, ...]:
    """The names of the inputs of a model that has several, as Hugging Face's have."""
    try:
        parameters = list(inspect.signature(adapter_for(model).entry(model)).parameters.values())
    except (TypeError, ValueError):  # what is no callable, or a builtin
        return ()
    parameters = parameters[takes_variables and not adapter_for(model).owns(model) :]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return tuple(names) if len(names) > 1 else ()


def called(model: Any, keywords: tuple[str, ...], inputs: Any) -> Any:
    """`model(inputs)`, or `model(**inputs)` for a dict whose keys are all among its `keywords`."""
    return model(**inputs) if _are_keywords(inputs, keywords) else model(inputs)


def note_on_dicts(error: Exception, keywords: tuple[str, ...], inputs: Any) -> None:
    """Say why a model that raised `error` got its `inputs` as one dict, if it did."""
    if isinstance(inputs, Mapping) and not _are_keywords(inputs, keywords):
        known = f"({', '.join(keywords)}) " if keywords else ""
        error.add_note(
            f"The model got one dict with the keys {list(inputs)}. For model(**inputs), it must "
            f"have several parameters, and those {known}must include each key: drop the others, "
            "or in evaluate make the call yourself, with step="
        )


def _are_keywords(inputs: Any, keywords: tuple[str, ...]) -> bool:
    return isinstance(inputs, Mapping) and len(inputs) > 0 and all(k in keywords for k in inputs)
