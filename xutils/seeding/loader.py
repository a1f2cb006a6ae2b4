"""A data loader that resumes in mid-epoch."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any, Generic, TypeVar, cast

from xutils.backend import backend_for
from xutils.seeding.draws import DrawLog
from xutils.seeding.generators import get_state, set_state
from xutils.seeding.loader_generators import (
    generator_states,
    sampling_generators,
    set_generator_states,
)
from xutils.seeding.loader_kinds import has_full_state, has_iterator_state, has_random_order

Item = TypeVar("Item")


class ResumableLoader(Generic[Item]):
    """A data loader whose position in an epoch can be saved in a checkpoint.

    Iterating yields the remaining batches of the current epoch. To resume, it restarts the epoch
    from the saved random state, and skips the batches that were already yielded, each with the
    random numbers that it had originally. A loader with a `state_dict` jumps straight to its
    position if it has no workers, or if its dataset also has a `state_dict` to hold the workers'
    random state.

    Args:
        loader: A torch `DataLoader`, a torchdata `StatefulDataLoader`, or another iterable that
            starts an epoch with each loop.

    Attributes:
        epoch: How many epochs have run to their end.

    Notes:
        A loop that follows a `break` continues the same epoch. `epoch` goes up when a loop runs out
        of batches.

        Save a checkpoint once the work on a batch, or on an epoch, is done. After a checkpoint at
        an epoch's last step, the resumed inner loop is empty, and the code after it runs once. If
        that code is a scheduler's first step, torch warns that it precedes the optimizer's step.
        The warning is harmless.

        The generators of Python, NumPy and torch that are attributes of the loader, its dataset or
        its samplers are saved too, including a `generator=`. If the training step uses such a
        generator, or a generator is held elsewhere, derive it from the epoch number with
        `seeding.generator`.

        An `IterableDataset` or a custom sampler may draw from a global generator that the training
        step also uses, as a shuffle buffer does. The random state before each batch is then
        recorded. Until the epoch ends, that adds 0.15 to 4 kB per batch to a checkpoint, depending
        on how many numbers the step draws on the CPU. If such a dataset or sampler has no
        `state_dict`, even a `StatefulDataLoader` loads the earlier batches again.

        A dataset that has a `state_dict` and draws from the global generators must include
        `seeding.get_state()` in its state. If a `StatefulDataLoader` has no workers and its dataset
        has a `state_dict`, a custom sampler that draws in mid-epoch needs a `state_dict` too.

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
        self._loader_state: Any = None  # a loaded state, applied when the next batch is requested
        self._draws = DrawLog(self._host_states)
        self._logs_draws = has_random_order(loader)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_draws" not in state:  # a released pickle has no log of draws
            self._draws = DrawLog(self._host_states)
            self._logs_draws = has_random_order(self._loader)

    def __iter__(self) -> Iterator[Item]:
        return self

    def __next__(self) -> Item:
        if self._batches is None and self._given:
            self._batches = self._resumed()
        elif self._batches is None:
            self._random_at_start = self._get_random()
            self._draws.start()
        try:
            with self._draws.recording(self._given) if self._logs_draws else nullcontext():
                if self._batches is None:
                    self._batches = iter(self._loader)
                batch = next(self._batches)
        except StopIteration:
            self.epoch, self._given = self.epoch + 1, 0
            self._batches = self._random_at_start = self._loader_state = None
            raise
        self._given += 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was yielded.

        Returns:
            A tree that `save` takes.
        """
        loader: Any = self._loader
        has_loader_state = self._batches is not None and has_full_state(loader)
        return {
            "epoch": self.epoch,
            "given": self._given,
            "random_at_start": self._random_at_start,
            **self._get_generators(),
            "loader": loader.state_dict() if has_loader_state else self._loader_state,
            "draws": self._draws.state_dict() if self._logs_draws and self._given else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a saved position. No data is read until the next batch is requested.

        Args:
            state: A result of `state_dict`, from a loader that was built in the same way.
        """
        self._set_generators(state)
        self.epoch, self._given = state["epoch"], state["given"]
        self._random_at_start, self._loader_state = state["random_at_start"], state["loader"]
        self._batches = None
        self._draws = DrawLog(self._host_states)
        if state.get("draws"):
            self._draws.load_state_dict(state["draws"])

    def _resumed(self) -> Iterator[Item]:
        assert self._random_at_start is not None
        # Restarting and skipping repeat old draws, so restore the current random state afterwards.
        now = self._get_random()
        self._set_random(self._random_at_start)
        try:
            if self._loader_state is not None and self._can_jump():
                cast(Any, self._loader).load_state_dict(self._loader_state)
                return iter(self._loader)
            batches = iter(self._loader)
            replay = self._draws.replay(self._given, self._set_host_state)
            found = sum(1 for _ in zip(replay, batches, strict=False))
        finally:
            self._set_random(now)
        if found < self._given:
            raise ValueError(
                f"the run was saved after {self._given} batches of an epoch, but this loader has "
                f"{found}: resume with the same data and batch size"
            )
        return batches

    def _can_jump(self) -> bool:
        """Whether the loader's own state is enough to resume, without replaying the draws."""
        return has_full_state(self._loader) and (
            self._draws.is_empty or has_iterator_state(self._loader, self._loader_state)
        )

    def _get_random(self) -> dict[str, Any]:
        return {"global": get_state(), **self._get_generators()}

    def _set_random(self, state: Mapping[str, Any]) -> None:
        set_state(state["global"])
        self._set_generators(state)

    def _host_states(self) -> dict[str, Any]:
        """The states of the CPU generators that a loader may draw from."""
        generators = enumerate(sampling_generators(self._loader))
        states = {str(index): generator.get_state() for index, generator in generators}
        for name, state in get_state().items():
            has_devices = isinstance(state, dict) and "cpu" in state
            states[name] = {"cpu": state["cpu"]} if has_devices else state
        return states

    def _set_host_state(self, name: str, state: Any) -> None:
        if name.isdigit():
            own = sampling_generators(self._loader)[int(name)]
            like = own.get_state()
            own.set_state(backend_for(like).ops.asarray(state, like=like))
        else:
            set_state({**get_state(), name: state})

    def _get_generators(self) -> dict[str, Any]:
        sampling = [each.get_state() for each in sampling_generators(self._loader)]
        return {"generators": sampling, "own": generator_states(self._loader)}

    def _set_generators(self, saved: Mapping[str, Any]) -> None:
        generators, states = sampling_generators(self._loader), saved["generators"]
        if len(generators) != len(states):
            raise ValueError(
                f"the saved loader and its samplers had {len(states)} generators of their own, "
                f"and this one has {len(generators)}: build it as the saved run did"
            )
        for each, state in zip(generators, states, strict=True):
            each.set_state(state)
        set_generator_states(self._loader, saved.get("own", {}))  # older checkpoints lack "own"
