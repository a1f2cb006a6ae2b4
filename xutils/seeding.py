"""Seeds, named random streams, and the random state of a program and of its data loader."""

from __future__ import annotations

import hashlib
import json
import numbers
import random
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec
from itertools import islice
from typing import Any, Generic, TypeVar, cast

import numpy as np

from xutils._util import is_array, tree_map
from xutils.backend import NAMES, Array, Backend, backend_for, imported_backends, to_numpy

__all__ = [
    "ResumableLoader",
    "fixed_seed_worker",
    "generator",
    "get_state",
    "seed_worker",
    "set_seed",
    "set_state",
]

Item = TypeVar("Item")


def set_seed(
    seed: int, *, deterministic: bool = False, backends: str | Iterable[str] | None = None
) -> None:
    """Seed the global generators of Python, NumPy and, on all its devices, torch.

    JAX has no global generator: take its keys from `generator`.

    Args:
        seed: An integer from 0 to 2**32 - 1.
        deterministic: Whether to prefer algorithms that give the same bits in every run.
        backends: The frameworks to cover; by default those installed.

    >>> set_seed(0, backends=["numpy"])
    >>> np.random.randint(100)
    44
    """
    if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**32:
        raise ValueError(f"seed must be an integer from 0 to 2**32 - 1, got {seed!r}")
    if backends is None:
        chosen = _installed_backends()
    else:
        names = [backends] if isinstance(backends, str) else backends
        chosen = [backend_for(name) for name in dict.fromkeys(["numpy", *names])]
    random.seed(int(seed))
    for backend in chosen:
        backend.random.seed(int(seed))
        if deterministic:
            backend.random.make_deterministic()


def generator(seed: int, *names: str | int, like: str | Array) -> Any:
    """A named random stream: the same in every process and run, and independent of every other.

    Args:
        seed: An integer.
        *names: Strings and integers that select the stream.
        like: A backend's name, or an array.

    Returns:
        A NumPy or torch `Generator`, or a JAX key.

    >>> generator(0, "shuffle", 3, like="numpy").permutation(5)
    array([2, 0, 1, 3, 4])
    """
    if not isinstance(seed, numbers.Integral):
        raise ValueError(f"seed must be an integer, got {seed!r}")
    for name in names:
        if not isinstance(name, (str, numbers.Integral)):
            raise ValueError(f"a stream's names are strings or integers, got {name!r}")
    if not (like is None or isinstance(like, str) or is_array(like)):
        raise ValueError(f"like must be an array or a backend's name, got {type(like).__name__}")
    label = json.dumps([part if isinstance(part, str) else int(part) for part in (seed, *names)])
    entropy = np.random.SeedSequence(int.from_bytes(hashlib.sha256(label.encode()).digest()))
    return backend_for(like).random.generator(entropy, like if is_array(like) else None)


def get_state() -> dict[str, Any]:
    """The state of the global generators of Python, NumPy and, if it is imported, torch.

    To have a `Checkpointer` keep it, make this module one of the run's parts.

    Returns:
        A tree that `save` takes.

    >>> state, first = get_state(), np.random.rand()
    >>> set_state(state)
    >>> np.random.rand() == first
    True
    """
    version, words, spare_gaussian = random.getstate()
    states = {backend.name: backend.random.get_state() for backend in imported_backends()}
    return {
        "python": (version, np.array(words, np.uint32), spare_gaussian),
        **{name: state for name, state in states.items() if state is not None},
    }


def set_state(state: Mapping[str, Any]) -> None:
    """Put the global generators back.

    Args:
        state: What `get_state` gave. The part of a framework that is not installed is skipped.
    """
    if not isinstance(state, Mapping) or not {"python", "numpy"} <= state.keys():
        raise ValueError("set_state takes what get_state gave: a dict with 'python' and 'numpy'")
    state = tree_map(lambda x: to_numpy(x) if is_array(x) else x, state)
    version, words, spare_gaussian = state["python"]
    random.setstate((version, tuple(words.tolist()), spare_gaussian))
    for backend in _installed_backends():
        if backend.name in state:
            backend.random.set_state(state[backend.name])


def seed_worker(worker_id: int) -> None:
    """A torch DataLoader's `worker_init_fn`: a new NumPy stream for each worker and epoch.

    Args:
        worker_id: The worker's number, which the loader passes.
    """
    # The loader draws one seed an epoch, and gives each worker that seed plus its id.
    epoch_seed = (backend_for("torch").random.initial_seed() - worker_id) % 2**64
    np.random.seed(np.random.SeedSequence([worker_id, epoch_seed]).generate_state(4))


def fixed_seed_worker(worker_id: int) -> None:
    """A `worker_init_fn` for validation: each worker has its own NumPy stream, every epoch.

    Args:
        worker_id: The worker's number, which the loader passes.
    """
    seed = 2 ** (17 + worker_id)
    np.random.seed(seed if seed < 2**32 else np.random.SeedSequence(seed).generate_state(4))


class ResumableLoader(Generic[Item]):
    """A data loader whose place in an epoch is state, so that it can be a part of a checkpoint.

    A loop over it gives the rest of the current epoch: the batches that the loader itself gives.
    To find its place again it starts the epoch from the random state that it first started from,
    and passes over the batches already given. A loader with a `state_dict` goes straight there,
    if it has no workers or if its dataset has a `state_dict` too, for the workers' random state.

    Args:
        loader: A torch `DataLoader`, a torchdata `StatefulDataLoader`, or another iterable that
            starts an epoch with each loop.

    Attributes:
        epoch: How many epochs have run to their end.

    >>> batches, resumed = ResumableLoader("abc"), ResumableLoader("abc")
    >>> next(batches)
    'a'
    >>> resumed.load_state_dict(batches.state_dict())
    >>> list(resumed), resumed.epoch
    (['b', 'c'], 1)
    """

    def __init__(self, loader: Iterable[Item]) -> None:
        if isinstance(loader, Iterator):
            raise ValueError("an iterator cannot start an epoch again: pass the loader itself")
        if getattr(loader, "persistent_workers", False):
            raise ValueError(
                "persistent workers carry random state from epoch to epoch, which a resumed run "
                "cannot rebuild: make the loader with persistent_workers=False"
            )
        if not getattr(loader, "in_order", True):
            raise ValueError("the batches' order depends on timing: use in_order=True")
        self.epoch = 0
        self._loader = loader
        self._given = 0
        self._batches: Iterator[Item] | None = None
        self._random_at_start: dict[str, Any] | None = None
        self._loader_state: Any = None  # loaded, and kept until the next batch is asked for

    def __iter__(self) -> Iterator[Item]:
        return self

    def __next__(self) -> Item:
        if self._batches is None:
            self._batches = self._resumed() if self._given else self._started()
        try:
            batch = next(self._batches)
        except StopIteration:
            self.epoch, self._given = self.epoch + 1, 0
            self._batches = self._random_at_start = self._loader_state = None
            raise
        self._given += 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch given.

        Returns:
            A tree that `save` takes.
        """
        loader: Any = self._loader
        is_asked = self._batches is not None and _keeps_own_place(loader)
        return {
            "epoch": self.epoch,
            "given": self._given,
            "random_at_start": self._random_at_start,
            "generators": [each.get_state() for each in _generators_of(self._loader)],
            "loader": loader.state_dict() if is_asked else self._loader_state,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to a saved place. Nothing is read until the next batch is asked for.

        Args:
            state: What `state_dict` gave, for a loader that was made in the same way.
        """
        self._set_generators(state["generators"])
        self.epoch, self._given = state["epoch"], state["given"]
        self._random_at_start, self._loader_state = state["random_at_start"], state["loader"]
        self._batches = None

    def _started(self) -> Iterator[Item]:
        self._random_at_start = self._get_random()
        return iter(self._loader)

    def _resumed(self) -> Iterator[Item]:
        assert self._random_at_start is not None
        # Starting and skipping draw numbers that the run had already drawn when it was saved.
        now = self._get_random()
        self._set_random(self._random_at_start)
        try:
            if self._loader_state is not None and _keeps_own_place(self._loader):
                cast(Any, self._loader).load_state_dict(self._loader_state)
                return iter(self._loader)
            batches = iter(self._loader)
            found = sum(1 for _ in islice(batches, self._given))
        finally:
            self._set_random(now)
        if found < self._given:
            raise ValueError(
                f"the run was saved after {self._given} batches of an epoch, but this loader has "
                f"{found}: resume with the same data and batch size"
            )
        return batches

    def _get_random(self) -> dict[str, Any]:
        own = [each.get_state() for each in _generators_of(self._loader)]
        return {"global": get_state(), "generators": own}

    def _set_random(self, state: Mapping[str, Any]) -> None:
        set_state(state["global"])
        self._set_generators(state["generators"])

    def _set_generators(self, states: list[Any]) -> None:
        generators = _generators_of(self._loader)
        if len(generators) != len(states):
            raise ValueError(
                f"the saved loader and its samplers had {len(states)} generators of their own, "
                f"and this one has {len(generators)}: make it as the saved run did"
            )
        for each, state in zip(generators, states, strict=True):
            each.set_state(state)


def _keeps_own_place(loader: Any) -> bool:
    """Whether the loader has state that is enough. That of its workers comes from the dataset."""
    has_workers = getattr(loader, "num_workers", 0) > 0
    return hasattr(loader, "state_dict") and (
        not has_workers or hasattr(loader.dataset, "state_dict")
    )


def _generators_of(source: Any) -> list[Any]:
    """The generators that a loader and its samplers use in place of the global one, each once."""
    if source is None:
        return []
    found = [getattr(source, "generator", None)]
    for name in ("sampler", "batch_sampler"):
        found += _generators_of(getattr(source, name, None))
    return list({id(each): each for each in found if hasattr(each, "get_state")}.values())


def _installed_backends() -> list[Backend]:
    return [Backend(name) for name in NAMES if find_spec(name)]
