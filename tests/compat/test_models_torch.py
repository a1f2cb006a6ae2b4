import copy
import logging
import os
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from xutils import compat as utils
from xutils import training


class Base(nn.Linear):
    @utils.capture_init
    def __init__(self, width, bias=True):
        super().__init__(width, width, bias)


class Wide(Base):
    @utils.capture_init
    def __init__(self, factor, **options):
        super().__init__(2 * factor, **options)


def test_the_outermost_call_is_kept_and_kwargs_all_come_back():
    model = Wide(3, bias=False)
    assert model._init_args_kwargs == ((3,), {"bias": False})
    rebuilt = utils.deserialize_model(utils.serialize_model(model))
    torch.testing.assert_close(rebuilt.state_dict(), model.state_dict())


def test_an_old_argument_is_dropped_and_the_package_left_unchanged(caplog):
    package = utils.serialize_model(Base(2))
    package["kwargs"] = {"gone": 1}
    with caplog.at_level(logging.WARNING):
        utils.deserialize_model(package)
    assert "gone" in caplog.text
    assert package["kwargs"] == {"gone": 1}
    with pytest.raises(TypeError, match="gone"):
        utils.deserialize_model(package, strict=True)


def test_a_swapped_state_goes_back_after_an_error():
    model, other = Base(2), Base(2)
    before = utils.copy_state(model.state_dict())
    with pytest.raises(KeyError), utils.swap_state(model, other.state_dict()):
        torch.testing.assert_close(model.state_dict(), other.state_dict())
        raise KeyError
    torch.testing.assert_close(model.state_dict(), before)


def test_counts_and_their_text():
    model = nn.Linear(1000, 1200, device="meta")
    model.weight.requires_grad_(False)
    assert (utils.count_parameters(model), utils.compute_num_params(model)) == (1200, 1201200)
    assert utils.compute_num_params(model, text=True) == "1.2M"
    assert utils.compute_num_params(nn.Linear(33, 100), text=True) == "3.4K"


def test_an_optimizer_loads_its_state_only_on_request():
    model, spec = Base(2), {"name": "adam", "args": {"lr": 0.1}}
    optimizer = utils.make_optimizer(model.parameters(), spec)
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    spec["sd"] = copy.deepcopy(optimizer.state_dict())
    assert not utils.make_optimizer(model.parameters(), spec).state
    loaded = utils.make_optimizer(model.parameters(), spec, load_sd=True)
    torch.testing.assert_close(loaded.state_dict()["state"], spec["sd"]["state"])


def test_exactly_the_vectors_and_the_listed_names_do_not_decay():
    shapes = {"vector": (2,), "listed": (2, 2), "scale": (), "bias": (2, 2), "frozen": (2,)}
    model = nn.ParameterDict({name: torch.ones(shape) for name, shape in shapes.items()})
    model["frozen"].requires_grad_(False)
    names = {id(parameter): name for name, parameter in model.items()}
    groups = utils.add_weight_decay(model, skip_list={"listed", "of_another_model"})
    groups = utils.make_optimizer(groups, {"name": "adamw", "args": {}}).param_groups
    assert [({names[id(p)] for p in g["params"]}, g["weight_decay"]) for g in groups] == [
        ({"vector", "listed"}, 0),
        ({"scale", "bias"}, 1e-5),
    ]


def test_norms_and_biases_of_every_rank(capsys):
    norms = [nn.BatchNorm1d(2), nn.BatchNorm3d(2), nn.InstanceNorm2d(2, affine=True)]
    norms += [nn.LayerNorm((2, 2)), nn.GroupNorm(1, 2), nn.RMSNorm(2), nn.InstanceNorm1d(2)]
    maps = [nn.Conv1d(1, 1, 1), nn.Conv3d(1, 1, 1), nn.ConvTranspose2d(1, 1, 1), nn.Linear(1, 1)]
    net = nn.Sequential(*norms, *maps, nn.Linear(1, 1, bias=False), nn.PReLU())
    expected = [p for norm in norms for p in norm.parameters()] + [layer.bias for layer in maps]
    assert utils._get_bn_param_ids(net) == [id(parameter) for parameter in expected]
    assert capsys.readouterr().out == ""


def test_a_half_precision_copy_is_timed_without_an_accelerator(capsys):
    model, seen = nn.Linear(2, 2), []
    model.register_forward_hook(lambda m, _, out: seen.append((m is model, m.training, out.dtype)))
    mean, std = utils.measure_inference_time(model, torch.ones(1, 2), 3, use_16b=True)
    assert seen == [(False, False, torch.float16)] * 13
    assert (model.training, model.weight.dtype) == (True, torch.float32)
    assert mean > 0 and std >= 0
    assert capsys.readouterr().out == ""


def test_times_are_in_milliseconds(monkeypatch):
    seconds = training.InferenceTime(0.5, 0.25, 1, 1, 1)
    monkeypatch.setattr(training, "measure_inference_time", lambda *_, **__: seconds)
    assert utils.measure_inference_time(Base(2), torch.ones(2)) == (500, 250)


def test_set_seed_seeds_everything_and_only_warns_of_nondeterminism(request, monkeypatch):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with mock.patch.dict(os.environ):
        utils.set_seed(5)
    assert (torch.initial_seed(), np.random.rand()) == (5, np.random.RandomState(5).rand())
    assert (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark) == (True, False)
    with pytest.warns(UserWarning, match="does not have a deterministic implementation"):
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))


def test_the_worker_functions_seed_numpy_as_before():
    assert utils.numpy_init_dict == {
        "train": utils.numpy_random_init,
        "val": utils.numpy_fix_init,
        "test": utils.numpy_fix_init,
    }
    torch.manual_seed(1003)
    utils.numpy_random_init(worker_id=3)
    seed = np.random.SeedSequence([3, 1000]).generate_state(4)
    assert np.random.rand() == np.random.RandomState(seed).rand()
    draws = [utils.numpy_fix_init(worker_id) or np.random.rand() for worker_id in range(40)]
    assert draws[:15] == [np.random.RandomState(2 ** (17 + i)).rand() for i in range(15)]
    assert len(set(draws)) == 40
