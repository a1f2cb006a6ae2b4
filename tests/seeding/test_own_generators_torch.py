"""A shuffle buffer with a generator of its own, against a run that never stopped."""

import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, RandomSampler

from xutils.seeding import ResumableLoader
from xutils.serialization import Checkpointer

KINDS = {
    "python": (random.Random, lambda rng, n: rng.randrange(n)),
    "numpy": (np.random.default_rng, lambda rng, n: rng.integers(n)),
    "legacy": (np.random.RandomState, lambda rng, n: rng.randint(n)),
    "torch": (
        lambda seed: torch.Generator().manual_seed(seed),
        lambda rng, n: torch.randint(n, (), generator=rng),
    ),
}


class Shuffled(IterableDataset):
    def __init__(self, kind):
        self.rng, self.draw = KINDS[kind][0](0), KINDS[kind][1]

    def __iter__(self):
        buffer = []
        for sample in range(24):
            buffer.append(sample)
            if len(buffer) > 8:
                yield buffer.pop(self.draw(self.rng, len(buffer)))
        yield from buffer


def train(kind, folder, stop=None):
    batches, seen = ResumableLoader(DataLoader(Shuffled(kind), batch_size=4)), []
    parts, checkpoints = {"batches": batches, "seen": seen}, Checkpointer(folder)
    if checkpoints.steps():
        checkpoints.restore(parts)
    for _ in range(batches.epoch, 3):
        for batch in batches:
            seen.append(batch.tolist())
            if len(seen) == stop:
                return checkpoints.save(stop, parts)
    return seen


@pytest.mark.parametrize("kind", KINDS)
def test_a_later_epoch_resumes_exactly(kind, tmp_path):
    for stop in (6, 8, 14):
        train(kind, tmp_path / "run", stop)
    assert train(kind, tmp_path / "run") == train(kind, tmp_path / "whole")


def test_a_checkpoint_lists_the_loaders_generator_before_its_samplers():
    first, second = (torch.Generator().manual_seed(seed) for seed in (1, 2))
    loader = DataLoader(
        range(4), sampler=RandomSampler(range(4), generator=second), generator=first
    )

    class Wrapper:
        def __getattr__(self, name):
            return getattr(loader, name)

    for each in (loader, Wrapper()):
        states = ResumableLoader(each).state_dict()["generators"]
        assert [s.tolist() for s in states] == [g.get_state().tolist() for g in (first, second)]
