"""The generators that a loader, its samplers and its dataset hold as attributes."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_NESTED = ("dataset", "sampler", "batch_sampler")


def generator_states(loader: Any) -> dict[str, Any]:
    """The state of every generator, keyed by a path such as "loader.dataset.rng"."""
    return {path: _state_of(generator) for path, generator in _generators(loader)}


def set_generator_states(loader: Any, states: Mapping[str, Any]) -> None:
    """Restore the generators in `states`. A generator that each epoch creates may be absent."""
    for path, generator in _generators(loader):
        if path not in states:
            continue
        if isinstance(generator, random.Random):
            generator.setstate(states[path])
        elif isinstance(generator, np.random.Generator):
            generator.bit_generator.state = states[path]
        else:
            generator.set_state(states[path])


def sampling_generators(loader: Any) -> list[Any]:
    """The `generator=` of the loader and of its samplers, each once. Checkpoints use this order."""
    found = [each for path, each in _generators(loader) if _is_for_sampling(path, each)]
    return list({id(each): each for each in found}.values())


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state()


def _generators(owner: Any, owner_path: str = "loader") -> Iterator[tuple[str, Any]]:
    # A loader or a sampler may provide these names as properties.
    names = () if ".dataset" in owner_path else ("generator", "sampler", "batch_sampler")
    attributes = {name: getattr(owner, name, None) for name in names}
    for name, value in {**attributes, **getattr(owner, "__dict__", {})}.items():
        path = f"{owner_path}.{name}"
        if _is_generator(value) or _is_for_sampling(path, value):
            yield path, value
        elif name in _NESTED and value is not None and value is not owner:
            yield from _generators(value, path)


def _is_for_sampling(path: str, value: Any) -> bool:
    return path.endswith(".generator") and ".dataset" not in path and hasattr(value, "get_state")


def _is_generator(value: Any) -> bool:
    is_numpy = isinstance(value, (np.random.Generator, np.random.RandomState))
    is_torch = hasattr(type(value), "get_state") and hasattr(type(value), "manual_seed")
    return type(value) is random.Random or is_numpy or is_torch
