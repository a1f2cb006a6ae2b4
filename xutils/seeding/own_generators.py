"""The generators that a dataset or a sampler keeps as attributes, such as a shuffle buffer's."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_INNER = ("dataset", "sampler", "batch_sampler")


def own_states(loader: Any) -> dict[str, Any]:
    return {name: _state_of(generator) for name, generator in _generators(loader, "loader")}


def set_own_states(loader: Any, states: Mapping[str, Any]) -> None:
    """A generator that is made anew with each epoch may be on one side only."""
    for name, generator in _generators(loader, "loader"):
        if name not in states:
            continue
        if isinstance(generator, random.Random):
            generator.setstate(states[name])
        elif isinstance(generator, np.random.Generator):
            generator.bit_generator.state = states[name]
        else:
            generator.set_state(states[name])


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state()


def _generators(owner: Any, path: str) -> Iterator[tuple[str, Any]]:
    for name, value in getattr(owner, "__dict__", {}).items():
        if _is_generator(value):
            yield f"{path}.{name}", value
        elif name in _INNER and value is not owner:
            yield from _generators(value, f"{path}.{name}")


def _is_generator(value: Any) -> bool:
    is_of_numpy = isinstance(value, (np.random.Generator, np.random.RandomState))
    is_of_torch = hasattr(type(value), "get_state") and hasattr(type(value), "manual_seed")
    return type(value) is random.Random or is_of_numpy or is_of_torch
