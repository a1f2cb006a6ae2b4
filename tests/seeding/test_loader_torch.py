import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    WeightedRandomSampler,
)

from xutils import seeding
from xutils.seeding import ResumableLoader
from xutils.serialization import Checkpointer, CheckpointError

# The workers touch nothing of JAX's, and may outnumber the cores. torchdata calls `set_vital`.
pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes in total|set_vital)")


class Draws(torch.utils.data.Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return torch.tensor([index, random.random(), np.random.rand(), torch.rand(())])


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return (Draws()[index] for index in range(5))


def own():
    return torch.Generator().manual_seed(3)


def stateful(dataset, **options):
    module = pytest.importorskip("torchdata.stateful_dataloader")
    return module.StatefulDataLoader(dataset, 2, **options)


LOADERS = {
    "shuffled": lambda: DataLoader(Draws(), 2, shuffle=True),
    "own generator": lambda: DataLoader(Draws(), 2, shuffle=True, generator=own()),
    "batch sampler": lambda: DataLoader(
        Draws(), batch_sampler=BatchSampler(RandomSampler(range(5), generator=own()), 2, False)
    ),
    "weighted": lambda: DataLoader(Draws(), 2, sampler=WeightedRandomSampler([1, 2, 3], 5)),
    "distributed": lambda: DataLoader(Draws(), 2, sampler=DistributedSampler(range(10), 2, 0)),
    "stream": lambda: DataLoader(Stream(), 2),
    "stateful": lambda: stateful(Draws(), shuffle=True),
    "stateful, own generator": lambda: stateful(Draws(), shuffle=True, generator=own()),
    "stateful stream": lambda: stateful(Stream()),
    "stateful, workers without state": lambda: stateful(Draws(), shuffle=True, num_workers=1),
}


def train(loader, batches, log, first_epoch=0, pause=lambda: None):
    for epoch in range(first_epoch, 3):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in batches:
            log.append(f"{batch.tolist()} {torch.rand(()).item()}")
            pause()
        log.append(f"end of {epoch}: {torch.rand(()).item()}")
        pause()
    return log


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_a_run_goes_on_from_any_place_as_the_bare_loader_does(make, tmp_path):
    def new_run(seed):
        seeding.set_seed(seed, backends=["torch"])
        loader = make()
        return loader, {"batches": ResumableLoader(loader), "log": [], "random": seeding}

    loader, _ = new_run(0)
    expected = train(loader, loader, [])

    checkpoints = Checkpointer(tmp_path)
    loader, parts = new_run(0)
    checkpoints.save(0, parts)
    log = parts["log"]
    train(loader, parts["batches"], log, pause=lambda: checkpoints.save(len(log), parts))
    assert log == expected

    # The last run's objects are used again for the odd steps, as in a rollback.
    for step in range(9):
        if step % 2 == 0:
            loader, parts = new_run(1)
        checkpoints.restore(parts, step=step)
        batches = parts["batches"]
        batches.load_state_dict(batches.state_dict())  # saved again before it has read anything
        assert train(loader, batches, parts["log"], batches.epoch) == expected, step


def after(count, loader):
    batches = ResumableLoader(loader)
    for _ in range(count):
        next(batches)
    return batches


class OnlyFrom(torch.utils.data.Dataset):
    def __init__(self, first):
        self.first = first

    def __len__(self):
        return 5

    def __getitem__(self, index):
        assert index >= self.first
        return index


class StatefulOnlyFrom(OnlyFrom):
    def state_dict(self):
        return seeding.get_state()

    def load_state_dict(self, state):
        seeding.set_state(state)


@pytest.mark.parametrize(("dataset", "workers"), [(OnlyFrom, 0), (StatefulOnlyFrom, 1)])
def test_a_stateful_loader_reads_nothing_twice(dataset, workers):
    first = after(2, stateful(dataset(0), num_workers=workers))
    resumed = ResumableLoader(stateful(dataset(4), num_workers=workers))
    resumed.load_state_dict(first.state_dict())
    assert list(resumed) == list(first) == [4]


def test_a_loop_that_was_left_goes_on():
    batches = after(1, DataLoader(range(3), None))
    assert (batches.epoch, list(batches), batches.epoch) == (0, [1, 2], 1)
    assert list(batches) == [0, 1, 2]


def test_a_shorter_epoch_is_an_error():
    resumed = ResumableLoader(DataLoader(range(4), 2))
    resumed.load_state_dict(after(3, DataLoader(range(4), 1)).state_dict())
    with pytest.raises(ValueError, match=r"after 3 batches.*has 2.*same data and batch size"):
        next(resumed)


def test_other_generators_are_an_error_that_changes_nothing(tmp_path):
    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(1, {"batches": after(1, DataLoader(range(3), None, generator=own()))})
    batches = after(2, DataLoader(range(3), None))
    with pytest.raises(CheckpointError, match=r"had 1 generators.*has 0"):
        checkpoints.restore({"batches": batches})
    assert list(batches) == [2]


@pytest.mark.parametrize(("option", "value"), [("persistent_workers", True), ("in_order", False)])
def test_a_loader_that_cannot_resume_exactly_is_refused(option, value):
    with pytest.raises(ValueError, match=f"{option}={not value}"):
        ResumableLoader(DataLoader(Draws(), num_workers=1, **{option: value}))


def test_an_iterator_is_refused():
    with pytest.raises(ValueError, match="pass the loader itself"):
        ResumableLoader(iter(DataLoader(Draws())))


OWN = torch.Generator()
DRAWS = {
    "python": lambda bound: random.randrange(bound),
    "numpy": lambda bound: int(abs(np.random.randn()) * 1000) % bound,
    "torch": lambda bound: int(torch.randint(bound, ())),
    "own": lambda bound: int(torch.randint(bound, (), generator=OWN)),
}


class Buffered:
    """A shuffle buffer, which serves as a sampler too."""

    def __init__(self, draw, count=24):
        self.draw, self.count = draw, count

    def __iter__(self):
        buffer = []
        for index in range(self.count):
            buffer.append(index)
            if len(buffer) == 8:
                yield buffer.pop(self.draw(8))
        while buffer:
            yield buffer.pop(self.draw(len(buffer)))


class BufferedStream(Buffered, torch.utils.data.IterableDataset):
    pass


SHUFFLERS = {
    "stream": lambda draw: DataLoader(BufferedStream(draw), 2, generator=OWN),
    "sampler": lambda draw: DataLoader(range(24), 2, sampler=Buffered(draw), generator=OWN),
    "sampler, workers": lambda draw: DataLoader(
        range(24), 2, sampler=Buffered(draw), num_workers=1
    ),
    "stateful stream": lambda draw: stateful(BufferedStream(draw)),
    "stateful sampler": lambda draw: stateful(range(24), sampler=Buffered(draw)),
    "iterable": Buffered,
}


@pytest.mark.parametrize(
    ("kind", "source"),
    [*(("stream", source) for source in DRAWS), *((kind, "torch") for kind in list(SHUFFLERS)[1:])],
)
def test_a_shuffle_buffer_that_shares_a_generator_with_the_step_resumes_exactly(
    tmp_path, kind, source
):
    draw, checkpoints = DRAWS[source], Checkpointer(tmp_path)

    def new_loader(seed):
        seeding.set_seed(seed, backends=["torch"])
        OWN.manual_seed(seed)
        return SHUFFLERS[kind](draw)

    def steps(batches):
        return ((np.ravel(np.asarray(batch)).tolist(), draw(100)) for batch in batches)

    expected, found = list(steps(new_loader(0))), []
    for run, count in enumerate([3, 1, 5, None]):
        parts = {"batches": ResumableLoader(new_loader(run)), "random": seeding}
        if run:
            checkpoints.restore(parts)
        found += itertools.islice(steps(parts["batches"]), count)
        checkpoints.save(run, parts)
    assert sorted(sample for batch, _ in found for sample in batch) == list(range(24))
    assert found == expected


def test_a_buffer_that_draws_other_numbers_is_an_error():
    batches = ResumableLoader(Buffered(DRAWS["python"]))
    for _ in range(3):
        next(batches), random.random()
    resumed = ResumableLoader(Buffered(lambda _: 0))
    resumed.load_state_dict(batches.state_dict())
    with pytest.raises(ValueError, match=r"different random numbers.*same data"):
        next(resumed)


@pytest.mark.parametrize(("step", "most"), [("torch", 0), ("python", 200)])
def test_the_record_of_the_draws_is_short(step, most):
    batches = ResumableLoader(Buffered(DRAWS["python"], 500))
    for _ in range(500):
        next(batches), DRAWS[step](9)
    assert batches.state_dict()["draws"]["records"].nbytes <= 500 * most


def test_a_stream_whose_iterator_has_state_goes_straight_to_its_place():
    class Reader:
        def __init__(self, first):
            self.first, self.index = first, 0

        def __next__(self):
            assert self.index >= self.first
            self.index += 1
            return self.index + random.random()

        def state_dict(self):
            return {"index": self.index}

        def load_state_dict(self, state):
            self.index = state["index"]

    class Source(torch.utils.data.IterableDataset):
        def __init__(self, first):
            self.first = first

        def __iter__(self):
            return Reader(self.first)

    batches, resumed = (ResumableLoader(stateful(Source(first))) for first in (0, 4))
    for _ in range(2):
        next(batches), random.random()
    resumed.load_state_dict(batches.state_dict())
    assert next(resumed).int().tolist() == [5, 6]
