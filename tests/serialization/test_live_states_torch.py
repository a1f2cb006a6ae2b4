"""Restoring what was taken from a live model fills that model, or is an error."""

import copy
import gc
import sys
import weakref

import pytest
import torch
from torch import nn

from tests.serialization.helpers import python, run
from xutils.serialization import Checkpointer, CheckpointError, copy_state, load, save


def new_model(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    model(torch.randn(4, 3))
    return model


def assert_state(state, seed):
    torch.testing.assert_close(dict(state), dict(new_model(seed).state_dict()), rtol=0, atol=0)


@pytest.fixture
def checkpoints(tmp_path):
    checkpoints, model = Checkpointer(tmp_path), new_model(1)
    checkpoints.save(1, {"model": model, "nested": {"all": [model]}})
    return checkpoints


@pytest.fixture
def with_average(tmp_path):
    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(1, {"model": new_model(1), "average": new_model(2)})
    return checkpoints


@pytest.mark.parametrize("keep_vars", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_a_state_dict_fills_its_module_and_goes_on_following_it(checkpoints, keep_vars, nested):
    model = new_model(0)
    state = model.state_dict(keep_vars=keep_vars)
    parts = {"nested": {"all": [state]}} if nested else {"model": state}
    checkpoints.restore(parts)
    assert_state(model.state_dict(), 1)
    model.load_state_dict(new_model(3).state_dict())
    assert_state(parts["nested"]["all"][0] if nested else parts["model"], 3)


SHARDED = """
    import sys, torch, torch.distributed as dist
    from torch.distributed.fsdp import fully_shard
    from xutils.serialization import Checkpointer
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    mesh = dist.init_device_mesh("cpu", (1,))
    saved, model = (fully_shard(torch.nn.Linear(4, 4), mesh=mesh) for _ in range(2))
    Checkpointer(sys.argv[1]).save(1, {"model": saved})
    Checkpointer(sys.argv[1]).restore({"model": model.state_dict()})
    assert torch.equal(model.weight.full_tensor(), saved.weight.full_tensor())
    dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_a_sharded_state_dict_fills_its_module(tmp_path):
    run(python(SHARDED, tmp_path), GLOO_SOCKET_IFNAME="lo", PYTHONWARNINGS="")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_s_state_dict_fills_it(checkpoints):
    model = torch.jit.script(new_model(0))
    checkpoints.restore({"model": model.state_dict()})
    assert_state(model.state_dict(), 1)


def test_a_module_s_own_tensors_are_filled(checkpoints):
    model = new_model(0)
    checkpoints.restore({"model": dict(model.state_dict(keep_vars=True))})
    assert_state(model.state_dict(), 1)


@pytest.mark.parametrize("first", [lambda model: model, nn.Module.state_dict])
def test_an_average_that_starts_as_the_state_dict_leaves_the_module_alone(with_average, first):
    model = new_model(0)
    parts = {"model": first(model), "average": model.state_dict()}
    with_average.restore(parts)
    assert_state(model.state_dict(), 1)
    assert_state(parts["average"], 2)


def test_a_copy_is_a_plain_tree(checkpoints):
    model = new_model(0)
    parts = {"model": copy.deepcopy(model.state_dict())}
    checkpoints.restore(parts)
    assert_state(parts["model"], 1)
    assert_state(model.state_dict(), 0)


def test_a_mismatch_elsewhere_leaves_the_module_alone(checkpoints):
    model = new_model(0)
    with pytest.raises(CheckpointError, match="missing: epoch"):
        checkpoints.restore({"model": model.state_dict(), "epoch": 0})
    assert_state(model.state_dict(), 0)


def test_views_that_may_stand_for_the_module_are_refused(checkpoints):
    model = new_model(0)
    with pytest.raises(CheckpointError, match=r"model/0\.weight .*pass the module itself"):
        checkpoints.restore({"model": dict(model.state_dict())})
    assert_state(model.state_dict(), 0)


def test_a_state_dict_with_extra_state_is_refused(tmp_path):
    class Counting(nn.Linear):
        def get_extra_state(self):
            return 1

    checkpoints, model = Checkpointer(tmp_path), Counting(1, 1)
    checkpoints.save(1, {"model": model})
    with pytest.raises(CheckpointError, match="pass the module itself"):
        checkpoints.restore({"model": model.state_dict()})


@pytest.mark.parametrize("name", ["Optimizer", "LRScheduler", "GradScaler"])
def test_a_state_dict_that_is_a_copy_is_refused_with_advice_that_works(tmp_path, name):
    optimizer = torch.optim.Adam(new_model(0).parameters())
    owner = {
        "Optimizer": optimizer,
        "LRScheduler": torch.optim.lr_scheduler.StepLR(optimizer, 2),
        "GradScaler": torch.amp.GradScaler("cpu"),
    }[name]
    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(1, {"part": owner.state_dict()})
    with pytest.raises(CheckpointError, match=f"part .*pass the {name} itself, or an empty dict"):
        checkpoints.restore({"part": owner.state_dict()})
    checkpoints.restore({"part": owner})
    checkpoints.restore({"part": (state := {})})
    assert state == owner.state_dict()


def test_load_returns_a_new_tree_and_takes_a_state_dict_only_for_its_layout(path):
    save(path, new_model(1))
    model = new_model(0)
    assert_state(load(path, like=model.state_dict()), 1)
    assert_state(model.state_dict(), 0)


def test_the_search_for_live_objects_keeps_none_of_them(tmp_path):
    model, checkpoints, activation = torch.nn.Linear(2, 2), Checkpointer(tmp_path), torch.ones(2)
    checkpoints.save(1, {"model": model})
    reference = weakref.ref(activation)
    gc.disable()
    try:
        checkpoints.restore({"model": model.state_dict()})
        del activation
        assert reference() is None
    finally:
        gc.enable()


def test_a_template_for_an_average_does_not_overwrite_the_model(tmp_path):
    model, average, checkpoints = (
        torch.nn.Linear(2, 2),
        torch.nn.Linear(2, 2),
        Checkpointer(tmp_path),
    )
    checkpoints.save(1, {"model": model, "ema": average.state_dict()})
    before = model.weight.detach().clone()
    with pytest.raises(CheckpointError, match=r"'model' fits that model too.*copy_state"):
        checkpoints.restore({"ema": model.state_dict()})
    checkpoints.restore(parts := {"ema": copy_state(model)})
    assert torch.equal(model.weight, before) and torch.equal(parts["ema"]["weight"], average.weight)
