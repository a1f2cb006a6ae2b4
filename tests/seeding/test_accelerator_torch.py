"""CUDA's generators, with torch's real queue of deferred calls and a mock driver."""

import pytest
import torch

from xutils import seeding
from xutils.seeding import get_state, set_seed, set_state
from xutils.serialization import Checkpointer


@pytest.fixture
def generators(monkeypatch):
    """The mock generators of two GPUs, in a process that has not initialized CUDA."""
    generators = (torch.Generator(), torch.Generator())
    for owner, name, value in [
        (torch._C, "_cuda_getDeviceCount", lambda: 2),
        (torch._C, "_cuda_init", lambda: None),
        (torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda")),
        (torch.cuda, "_cudart", object()),
        (torch.cuda, "device_count", lambda: 2),
        (torch.cuda.random, "device_count", lambda: 2),
        (torch.cuda, "default_generators", generators),
        (torch.cuda, "_initialized", False),
        (torch.cuda, "_queued_calls", []),
        (torch.cuda, "_lazy_seed_tracker", type(torch.cuda._lazy_seed_tracker)()),
    ]:
        monkeypatch.setattr(owner, name, value, raising=False)
    return generators


def state_with_gpus(*seeds):
    state = get_state()
    gpus = [torch.Generator().manual_seed(seed).get_state().numpy() for seed in seeds]
    return state | {"torch": state["torch"] | {"cuda": gpus}}


def seeds_once_started(generators):
    torch.cuda.init()
    return [generator.initial_seed() for generator in generators]


@pytest.mark.parametrize(("saved", "expected"), [((7, 8), [7, 8]), ((7,), [7, 1])])
def test_a_restored_state_wins_over_an_earlier_seed(generators, saved, expected):
    set_seed(1, backends=["torch"])
    set_state(state_with_gpus(*saved))
    assert seeds_once_started(generators) == expected


def test_a_later_seed_wins_over_a_restored_state(generators):
    set_state(state_with_gpus(7, 8))
    set_seed(1, backends=["torch"])
    assert seeds_once_started(generators) == [1, 1]


def test_a_restored_state_can_be_saved_again_at_once(generators):
    state = state_with_gpus(7, 8)
    set_state(state)
    for got, expected in zip(get_state()["torch"]["cuda"], state["torch"]["cuda"], strict=True):
        assert (got == expected).all()


def test_a_state_without_gpus_does_not_start_cuda(generators):
    set_seed(1, backends=["torch"])
    set_state(get_state())
    assert not torch.cuda.is_initialized()
    assert seeds_once_started(generators) == [1, 1]


def test_a_forked_worker_does_not_try_to_start_cuda(generators, monkeypatch):
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    state, first = state_with_gpus(7, 8), torch.rand(())
    set_state(state)
    assert torch.rand(()) == first


def test_a_checkpoint_restores_under_another_default_device(generators, tmp_path):
    set_state(state_with_gpus(7, 8))
    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(1, {"random": seeding})
    first = torch.rand(3)
    set_seed(1, backends=["torch"])
    with torch.device("meta"):  # as set_default_device does
        checkpoints.restore({"random": seeding})
    assert torch.equal(torch.rand(3), first)
    assert seeds_once_started(generators) == [7, 8]
