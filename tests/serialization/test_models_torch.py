import copy
import pickle

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.optim import lr_scheduler

from tests.distributed import loopback
from xutils.serialization import (
    Checkpointer,
    CheckpointError,
    capture_init,
    copy_state,
    deserialize_model,
    load,
    load_model,
    save,
    save_model,
    serialize_model,
    swap_state,
)


class Tied(nn.Module):
    @capture_init
    def __init__(self, width, tie=True, dtype=torch.float32):
        super().__init__()
        self.module = nn.Linear(width, width, dtype=dtype)  # named as DDP's own attribute is
        self.norm = nn.BatchNorm1d(width, dtype=dtype)
        self.head = nn.Linear(width, width, dtype=dtype)
        if tie:
            self.head.weight = self.module.weight

    def forward(self, x):
        return self.head(self.norm(self.module(x)))


def trained(*args, **kwargs):
    model = Tied(*args, **kwargs)
    model(torch.randn(4, args[0], dtype=model.head.weight.dtype))
    return model


def assert_equal(first, second):
    first, second = (x.state_dict() if isinstance(x, nn.Module) else x for x in (first, second))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize(
    "make", [lambda: trained(3, dtype=torch.float64), lambda: trained(3).bfloat16()]
)
def test_a_model_is_rebuilt_from_its_file(path, make):
    model = make()
    save_model(path, model)
    rebuilt = load_model(path)
    assert_equal(rebuilt, model)
    assert rebuilt.head.weight is rebuilt.module.weight
    assert rebuilt.head.weight.requires_grad


@pytest.fixture
def process_group():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", loopback.INTERFACE)
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_wrappers_leave_no_trace(path, process_group):
    model = trained(3)
    expected = copy_state(model.state_dict())
    model.norm = torch.compile(model.norm)
    wrapped = torch.compile(nn.parallel.DistributedDataParallel(model))
    save_model(path, wrapped)
    assert_equal(load(path, like="torch"), expected)
    assert_equal(load_model(path), expected)
    assert_equal(deserialize_model(serialize_model(wrapped)), expected)

    for inner in (wrapped, model):
        save(path, inner.state_dict())
        assert_equal(load(path, like=Tied(3)), expected)

    own_keys, other = copy_state(wrapped.state_dict()), trained(3)
    save(path, other)
    load(path, like=wrapped)
    with swap_state(wrapped, own_keys):
        assert_equal(copy_state(wrapped), expected)
    assert_equal(copy_state(wrapped), other)


def test_state_dicts_are_exchanged_with_safetensors_itself(path):
    model = trained(3, tie=False).bfloat16()
    save_model(path, model)
    assert_equal(safetensors.torch.load_file(path), model)
    safetensors.torch.save_file(model.state_dict(), path)
    assert_equal(load(path, like=Tied(3, tie=False).bfloat16()), model)


def test_views_of_one_storage_are_not_taken_for_tied(path):
    square = torch.randn(3, 3, dtype=torch.complex64)
    views = [square, square.T, square[0], square[:, 0], square.conj(), square.real, square[:0]]
    save(path, views)
    assert_equal(load(path, like="torch"), views)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (lambda: Tied(4), r"misshapen: module.weight \(saved as float32 \(4, 4\)"),
        (lambda: nn.Linear(3, 3), "(?s)missing: module.weight.*extra: weight, bias"),
        (lambda: Tied(3, tie=False), "module.weight and head.weight are tied"),
    ],
)
def test_a_mismatch_leaves_the_model_untouched(path, saved, cause):
    model = trained(3)
    before = copy_state(model)
    save(path, saved())
    with pytest.raises(CheckpointError, match=cause):
        load(path, like=model)
    with pytest.raises(CheckpointError, match=cause), swap_state(model, saved().state_dict()):
        pass
    assert_equal(model, before)


def test_swap_state_keeps_parameters_and_their_dtype():
    model, other = trained(3), trained(3).half()
    before, weight = copy_state(model.state_dict()), model.head.weight
    with pytest.raises(KeyError), swap_state(model, other.state_dict()):
        assert_equal(model, other.float())
        raise KeyError
    assert_equal(model, before)
    assert model.head.weight is weight
    assert before._metadata == model.state_dict()._metadata


def test_a_module_given_as_an_argument_is_not_shared():
    class Outer(nn.Module):
        @capture_init
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

    model = Outer(trained(2))
    before, package = copy_state(model), serialize_model(model)
    package["state"] = Outer(trained(2)).state_dict()
    assert_equal(deserialize_model(package), package["state"])
    assert_equal(model, before)


def test_a_captured_model_can_be_copied_and_pickled():
    for twin in (copy.deepcopy(Tied(2)), pickle.loads(pickle.dumps(Tied(2)))):
        assert serialize_model(twin)["args"] == (2,)


def test_modules_without_memory_yet(path):
    model = nn.Linear(2, 3)
    save(path, model)
    assert_equal(load(path, like=nn.LazyLinear(3)), model)
    with pytest.raises(CheckpointError, match="meta device"):
        load(path, like=nn.Linear(2, 3, device="meta"))
    with pytest.raises(CheckpointError, match="cannot save w"):
        save(path, {"w": torch.ones(2, device="meta")})


SCHEDULES = {
    "milestones": lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [2, 5, 5]),
    "one cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9),
    "warm-up": lambda optimizer: lr_scheduler.SequentialLR(
        optimizer,
        [
            lr_scheduler.LambdaLR(optimizer, lambda step: (step + 1) / 4),
            lr_scheduler.CosineAnnealingLR(optimizer, 5),
        ],
        milestones=[4],
    ),
}


@pytest.mark.filterwarnings("ignore:The epoch parameter")  # from torch 2.7's SequentialLR
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_training_goes_on_bit_for_bit(tmp_path, schedule):
    def start(seed):
        model, scale = Tied(3), nn.Parameter(torch.rand(()))
        optimizer = torch.optim.AdamW([*model.parameters(), scale])
        return {
            "model": model,
            "scale": scale,
            "optimizer": optimizer,
            "scheduler": SCHEDULES[schedule](optimizer),
            "noise": torch.Generator().manual_seed(seed),
        }

    def train(model, scale, optimizer, scheduler, noise):
        for _ in range(3):
            optimizer.zero_grad()
            (scale * model(torch.randn(4, 3, generator=noise))).square().sum().backward()
            optimizer.step()
            scheduler.step()
        return [model.state_dict(), scale, optimizer.state_dict()["state"]]

    first, second, checkpoints = start(0), start(1), Checkpointer(tmp_path)
    train(**first)
    checkpoints.save(3, first)
    checkpoints.restore(dict(second))
    assert_equal(train(**second), train(**first))


def test_another_kind_of_optimizer_or_scheduler_is_refused(tmp_path):
    weights, checkpoints = [nn.Parameter(torch.ones(1))], Checkpointer(tmp_path)
    sgd, adam = torch.optim.SGD(weights), torch.optim.Adam(weights)
    checkpoints.save(0, {"optimizer": sgd, "scheduler": lr_scheduler.StepLR(sgd, 2)})
    for parts in ({"optimizer": adam}, {"scheduler": lr_scheduler.CosineAnnealingLR(sgd, 2)}):
        with pytest.raises(CheckpointError, match=r"not saved by (Adam|Cosine)"):
            checkpoints.restore(parts)
