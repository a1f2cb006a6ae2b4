import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from xutils.training import count_parameters, global_norm, make_optimizer, weight_decay_groups


@pytest.fixture
def model():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 5))
    model[3].weight = model[0].weight
    model[1].bias.requires_grad_(False)
    return model


def test_tied_weights_count_once_and_buffers_never(model):
    assert count_parameters(model) == count_parameters(model.parameters()) == 15 + 9 + 6 + 5
    assert count_parameters(model, include_frozen=True) == 38


def test_a_modules_gradient_norm_is_what_clipping_finds(model):
    model(torch.arange(4)).square().sum().backward()
    torch.testing.assert_close(global_norm(model), nn.utils.clip_grad_norm_(model.parameters(), 1))
    with pytest.raises(TypeError, match="tree of gradient arrays, got generator"):
        global_norm(model.parameters())


def test_sparse_gradients_are_added_up_first():
    model = nn.Embedding(5, 1, sparse=True)
    model(torch.tensor([2, 2, 2])).sum().backward()
    assert global_norm(model) == 3


def test_the_norm_compiles_as_one_graph():
    gradients = {"a": torch.full((4,), 3e4).half(), "b": [torch.tensor(8e4), None]}
    compiled = torch.compile(global_norm, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(gradients), torch.tensor(1e5))


def test_groups_hold_each_trainable_parameter_once(model):
    def ids(group):
        return [id(parameter) for parameter in group["params"]]

    spared, decayed = weight_decay_groups(model, 0.1)
    assert (spared["weight_decay"], decayed["weight_decay"]) == (0, 0.1)
    assert ids(spared) == [id(model[2].weight), id(model[2].bias), id(model[3].bias)]
    assert ids(decayed) == [id(model[0].weight), id(model[1].weight)]
    for name in ("0.weight", "3.weight"):
        assert ids(weight_decay_groups(model, 0.1, skip=[name])[1]) == [id(model[1].weight)]


def test_a_spec_from_yaml_gives_torchs_own_optimizer(model):
    spec = {"name": "AdamW", "args": {"lr": "1e-4", "betas": [0, 0.99], "foreach": False}}
    optimizer = make_optimizer([{"params": model.parameters()}], spec)
    expected = torch.optim.AdamW(model.parameters(), 1e-4, (0.0, 0.99), foreach=False)
    assert type(optimizer) is torch.optim.AdamW
    assert optimizer.state_dict() == expected.state_dict()


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_the_defaults_are_torchs(model, name):
    expected = getattr(torch.optim, name)(model.parameters()).defaults
    assert make_optimizer(model, {"name": name}).defaults == expected


def test_of_gradients_on_two_devices_only_the_norms_are_moved():
    moved = []

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if function is torch.ops.aten._to_copy.default and result.device != args[0].device:
                moved.append(result.numel())
            return result

    gradients = [torch.ones(100), torch.ones(100, device="meta"), torch.ones(100)]
    with Recording():
        norm = global_norm(gradients)
    assert (moved, norm.shape, norm.is_meta) == ([1], (), True)
