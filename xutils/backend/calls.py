"""Calling a model on a batch's inputs."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from xutils._util import InputError

Result = TypeVar("Result")


def call_model(model: Any, by_name: bool, inputs: Any) -> Any:
    return model(**inputs) if by_name else model(inputs)


def with_keyword_fallback(first_call: Callable[[bool], Result], inputs: Any) -> Result:
    """Call `first_call(by_name=False)`. If that fails for a dict, retry with `by_name=True`.

    A dict may be the model's single input, or it may hold the model's keyword arguments.
    """
    try:
        return first_call(False)
    except Exception as error:
        if isinstance(inputs, Mapping):
            try:
                return first_call(True)
            except InputError as refusal:  # the model ran, and a metric refused its outputs
                raise refusal from None
            except Exception as other:
                error.add_note(
                    f"model(inputs) raised this error for a dict with the keys {list(inputs)}, and "
                    f"model(**inputs) failed too, with {other!r}. Drop the keys that the model "
                    "does not take, or pass step= to evaluate and call the model there"
                )
        raise
