"""Calling a model on a batch's inputs."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Result = TypeVar("Result")


def call_model(model: Any, by_name: bool, inputs: Any) -> Any:
    return model(**inputs) if by_name else model(inputs)


def with_keyword_fallback(first_call: Callable[[bool], Result], inputs: Any) -> Result:
    """`first_call(by_name)`. A dict that a model does not take whole may be its several inputs."""
    try:
        return first_call(False)
    except Exception as error:
        if isinstance(inputs, Mapping):
            try:
                return first_call(True)
            except Exception as other:
                error.add_note(
                    f"That was model(inputs), for a dict with the keys {list(inputs)}, and "
                    f"model(**inputs) failed too, with {other!r}. Drop the keys that the model "
                    "does not take, or in evaluate make the call yourself, with step="
                )
        raise
