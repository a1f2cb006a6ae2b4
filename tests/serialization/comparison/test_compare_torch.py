"""The verdicts of `compare_layers`, and that it has no side effects."""

import copy
import tempfile
import tracemalloc
from functools import partial

import pytest
import torch
from torch import nn

from xutils.serialization import compare_layers


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        yield


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def twins(ours, theirs, place=1):
    layers = [nn.Linear(16, 16), nn.Linear(16, 16)]
    return [
        nn.Sequential(*copy.deepcopy(layers[:place]), Function(f), *copy.deepcopy(layers[place:]))
        for f in (ours, theirs)
    ]


@pytest.mark.parametrize(
    "place, first, words",
    [(0, "1", "before 1"), (1, "2", "between 0 and 2"), (2, "<output>", "between 1 and <output>")],
)
def test_wrong_code_before_between_and_after_the_layers(place, first, words):
    result = compare_layers(*twins(lambda x: 4 * x, torch.clone, place), torch.randn(3, 16))
    assert result.first == first and "4 times the reference's" in result.cause
    assert f"the code {words}" in str(result)


def test_nan_in_the_model_alone_is_a_finding():
    assert "NaN" in compare_layers(*twins(torch.log, torch.abs), torch.randn(3, 16)).cause
    assert compare_layers(*twins(torch.log, torch.log), torch.randn(3, 16)).first is None


def test_one_wrong_value_among_many_is_found_in_half_precision():
    def spoiled(x):
        return x.index_put((torch.tensor(0), torch.tensor(0)), x.abs().max())

    model, reference = (each.bfloat16() for each in twins(spoiled, torch.clone))
    assert compare_layers(model, reference, torch.randn(4096, 16)).first == "2"


def test_rounding_that_builds_up_is_no_finding():
    reference = nn.Sequential(*[m for _ in range(40) for m in (nn.Linear(32, 32), nn.Tanh())])
    for layer in reference[::2]:
        nn.init.orthogonal_(layer.weight, gain=2.5)  # this gain makes the network chaotic
    result = compare_layers(copy.deepcopy(reference).half(), reference, torch.randn(8, 32))
    assert result.first is None and result.layers[-1].error > 10 * result.tolerance
    assert [result.layers[i].verdict for i in (0, -2)] == ["equal", "rounding"]


def test_rounding_that_one_step_magnifies_is_no_finding():
    reference = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 16))
    reference[0].bias.data += 100  # the norm cancels this, which amplifies rounding
    result = compare_layers(copy.deepcopy(reference).bfloat16(), reference, torch.randn(8, 16))
    assert result.first is None and result.layers[1].alone > 3 * result.tolerance


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.position, self.fc = nn.Parameter(torch.randn(4)), nn.Linear(4, 4)

    def forward(self, x, scale=1):
        return {"again": self.fc(self.fc(x + self.position)) * scale}


def test_a_loose_parameter_a_layer_called_twice_and_keywords():
    reference = Tokens()
    model, inputs = copy.deepcopy(reference), {"x": torch.randn(2, 4), "scale": 2}
    assert [each.name for each in compare_layers(model, reference, inputs).layers[:-1]] == [
        "fc"
    ] * 2
    model.position.data.zero_()
    result = compare_layers(model, reference, inputs)
    assert result.first == "fc" and "unloaded tensor: position" in result.cause


def test_a_tensor_that_only_one_layer_has():
    reference = nn.Linear(4, 4)
    model = nn.Linear(4, 4, bias=False)
    model.weight = reference.weight
    result = compare_layers(nn.Sequential(model), nn.Sequential(reference), torch.randn(2, 4))
    assert result.cause == "the model has no place for the reference's 0.bias"


def test_wrappers_and_the_fused_encoder_hide_no_layer():
    reference = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = copy.deepcopy(reference)
    model.activation = nn.functional.silu
    result = compare_layers(torch.compile(model), nn.DataParallel(reference), torch.randn(2, 3, 8))
    assert result.first == "linear2" and len(result.layers) == 6


class Counting(nn.Module):
    def __init__(self, fails_at):
        super().__init__()
        self.fc, self.bn, self.fails_at = nn.Linear(4, 4), nn.BatchNorm1d(4), fails_at
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.fails_at.pop()
        return self.bn(self.fc(x.mul_(2))) + 0 * torch.rand(())


@pytest.mark.parametrize("runs", [0, 1, 2, 9])
def test_both_models_are_left_as_they_were(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    reference, x = Counting([None] * runs), torch.ones(2, 4)
    model = copy.deepcopy(reference)
    model.fails_at = reference.fails_at
    model.fc.eval()
    before, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    if runs < 3:
        with pytest.raises(IndexError):
            compare_layers(model, reference, x)
    else:
        assert compare_layers(model, reference, x).first is None
    for each in (model, reference):
        torch.testing.assert_close(each.state_dict(), before, rtol=0, atol=0)
        assert each.bn.training and "forward" not in vars(each.fc)
    assert not model.fc.training and torch.equal(x, torch.ones(2, 4))
    assert torch.equal(torch.get_rng_state(), random) and torch.backends.cudnn.allow_tf32
    assert not list(tmp_path.glob("xutils*"))


def test_few_activations_are_held_at_once():
    reference = nn.Sequential(*[nn.Linear(16, 16) for _ in range(100)])
    x = torch.randn(16384, 16)  # 1 MB, and 100 MB in all
    compare_layers(reference[:1], reference[:1], x)
    tracemalloc.start()
    compare_layers(copy.deepcopy(reference), reference, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15e6


def test_what_cannot_be_compared_is_an_error():
    model, x = nn.Sequential(nn.Linear(4, 4)), torch.ones(1, 4)
    with pytest.raises(ValueError, match=r"no layer of the model pairs.*rename="):
        compare_layers(model, nn.ModuleDict({"fc": nn.Linear(4, 4)}), x)
    with pytest.raises(TypeError, match="the reference must be a torch, NNX"):
        compare_layers(model, model.state_dict(), x)
    with pytest.raises(TypeError, match="pass a batch"):
        compare_layers(model, model)


class Two(nn.Module):
    def __init__(self, code):
        super().__init__()
        torch.default_generator.manual_seed(0)
        self.a, self.b, self.code = nn.Linear(16, 16), nn.Linear(16, 16), code

    def forward(self, x):
        return self.code(self.a, self.b, x)


@pytest.mark.parametrize("pack", [lambda *xs: xs, lambda x, y: {"mean": x, "spread": y}])
def test_swapped_outputs_are_a_finding(pack):
    reference, x = Two(lambda a, b, x: pack(a(x), b(x))), torch.randn(3, 16)
    assert compare_layers(Two(lambda a, b, x: pack(b(x), a(x))), reference, x).first == "<output>"
    assert compare_layers(Two(lambda a, b, x: (a(x), b(x))[1]), reference, x).first is None


def test_a_shared_layer_may_be_called_in_another_order():
    model, reference = Two(lambda a, b, x: a(-x) * a(x)), Two(lambda a, b, x: a(x) * a(-x))
    result = compare_layers(model, reference, torch.randn(3, 16))
    assert result.first is None and "a (call 2)" in str(result)


def test_a_fault_in_a_residual_stream_is_one_finding():
    def stream(a, b, x, shift, further=0):
        x = x + shift
        x = x + a(x)
        return x + b(x) + further

    reference, x = Two(partial(stream, shift=1)), torch.randn(3, 16)
    for further, names in ((0, ["a"]), (3, ["a", "<output>"])):
        result = compare_layers(Two(partial(stream, shift=0, further=further)), reference, x)
        assert [each.name for each in result.findings] == names


def test_a_flipped_kernel_is_not_excused_by_a_small_effect():
    reference = nn.Sequential(nn.Conv1d(2, 2, 3), Function(lambda x: 1 + x / 100)).bfloat16()
    model = copy.deepcopy(reference)
    model[0].weight.data = model[0].weight.flip(-1)
    assert "flipped" in compare_layers(model, reference, torch.randn(3, 2, 8)).cause
