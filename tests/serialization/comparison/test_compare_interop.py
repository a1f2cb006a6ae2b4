"""Correct ports and planted mistakes, between every pair of libraries."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import linen, nnx
from torch import nn

from tests.serialization.comparison.networks import IMAGES, network
from tests.serialization.weights.model_pairs import LIBRARIES
from tests.serialization.weights.test_ambiguities_interop import channels_last, classifiers
from xutils.serialization import compare_layers, load_weights

RNGS = nnx.Rngs(0)
LAYERS = ["conv", "bn", "norm", "attention", "fc1", "fc2", "head", "<output>"]
MISTAKES = {
    "epsilon": ("norm", "layer", "epsilon: 1e-06 in the model, 1e-05 in the reference"),
    "padding": ("conv", "layer", "padding"),
    "gelu": ("fc2", "code", "the tanh GELU in the model, the exact GELU in the reference"),
    "flatten": ("head", "code", "the order of a flatten"),
    "transposed": ("fc1", "layer", "transposed square weight: fc1."),
    "unloaded": ("bn", "layer", "unloaded tensor: bn."),
}


@pytest.fixture(autouse=True)
def same_weights():
    torch.manual_seed(0)


def marked(*case):
    """Equinox's layers are tapped by callbacks, each of which is compiled."""
    return pytest.param(
        *case, marks=[pytest.mark.slow] * ("equinox" in case and "torch" not in case)
    )


@pytest.mark.parametrize(
    "ours, theirs", [marked(*p) for p in itertools.product(LIBRARIES, repeat=2)]
)
def test_a_right_port_has_no_finding(ours, theirs):
    result = compare_layers(network(ours), network(theirs), IMAGES)
    assert result.first is None and result.notes == []
    if "torch" in (ours, theirs):  # else the projections of attention are compared one by one
        assert [layer.name for layer in result.layers] == LAYERS
    assert max(layer.error for layer in result.layers) < 1e-5


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("library", [marked(library) for library in LIBRARIES])
def test_a_mistake_is_the_only_finding(library, mistake, capsys):
    result = compare_layers(network(library, mistake), network("torch"), IMAGES)
    (finding,), (name, verdict, cause) = result.findings, MISTAKES[mistake]
    assert (result.first, finding.verdict) == (name, verdict) and cause in result.cause
    assert cause in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_torch_against_flax(mistake):
    images = jnp.asarray(IMAGES.transpose(0, 2, 3, 1))
    result = compare_layers(network("torch", mistake), network("nnx"), images)
    assert result.first == MISTAKES[mistake][0] and MISTAKES[mistake][2] in result.cause


def test_two_mistakes_are_found_in_one_run():
    model = network("nnx", "gelu")
    model.conv.bias[...] += 1
    result = compare_layers(model, network("torch"), IMAGES)
    assert [each.name for each in result.findings] == ["conv", "fc2"]
    assert result.layers[1].verdict == "inherited" and result.layers[1].error > 0.1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_tolerance_follows_the_dtype(dtype):
    result = compare_layers(network("nnx"), network("torch").to(dtype), IMAGES)
    assert result.first is None and result.layers[-1].error > 1e-4
    assert result.dtype == str(dtype).removeprefix("torch.")
    for mistake in ("epsilon", "padding", "flatten", "transposed", "unloaded"):
        result = compare_layers(network("nnx", mistake), network("torch").to(dtype), IMAGES)
        assert result.first == MISTAKES[mistake][0] and MISTAKES[mistake][2] in result.cause


@pytest.mark.parametrize("convert", [None, {"2.weight": channels_last}])
def test_a_flatten_whose_weight_was_reordered_is_right(convert):
    (model, reference), images = classifiers(), torch.randn(2, 3, 4, 4)
    load_weights(model, reference, convert={"2.weight": channels_last})
    assert compare_layers(model, reference, images, convert=convert).first is None
    load_weights(model, reference, ignore_settings=True)
    result = compare_layers(model, reference, images)
    assert result.first == "layers.2" and "order of a flatten" in result.cause


def activated(activation, transposes=False):
    """A twin whose activation lies just before the flatten, its reference, and its `convert`."""
    model, reference = classifiers()
    order = (0, 3, 1, 2) if transposes else (0, 1, 2, 3)
    model.layers[1] = lambda x: activation(x).transpose(order).reshape(len(x), -1)
    reference[1] = nn.Sequential(nn.GELU(), nn.Flatten())
    convert = None if transposes else {"2.weight": channels_last}
    load_weights(model, reference, convert=convert, ignore_settings=["flatten"])
    return model, reference, convert


def exact_gelu(x):
    return nnx.gelu(x, approximate=False)


@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize(
    "activation, cause", [(nnx.gelu, "the tanh GELU in the model"), (nnx.relu, "ReLU in the model")]
)
def test_a_wrong_activation_before_a_flatten_is_named(activation, cause, transposes):
    model, reference, convert = activated(activation, transposes)
    result = compare_layers(model, reference, torch.randn(4, 3, 4, 4), convert=convert)
    assert [(each.name, each.verdict) for each in result.findings] == [("layers.2", "code")]
    assert cause in result.cause and result.layers[1].alone < result.tolerance


@pytest.mark.parametrize("is_told", [False, True])
def test_a_right_flatten_shows_no_large_error(is_told):
    model, reference, convert = activated(exact_gelu)
    images = torch.randn(4, 3, 4, 4)
    result = compare_layers(model, reference, images, convert=convert if is_told else None)
    row = result.layers[1]
    assert result.first is None and all(x < 1e-6 for x in (row.error, row.alone, row.before))


def test_a_weight_that_is_reordered_wrongly_for_a_flatten():
    model, reference, _ = activated(exact_gelu)
    convert = {"2.weight": lambda weight: weight.reshape(10, 8, 2, 2).T.reshape(-1, 10)}
    load_weights(model, reference, convert=convert)
    result = compare_layers(model, reference, torch.randn(4, 3, 4, 4), convert=convert)
    assert result.first == "layers.2" and "convert= does not put" in result.cause


@pytest.mark.parametrize("scale", [1.01, 2])
def test_cells_that_differ_by_design_are_empty(scale):
    reference, model = (nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4)) for _ in "ab")
    convert = {"0.weight": lambda w: w * scale, "1.weight": lambda w: w / scale}
    load_weights(model, reference, convert=convert)
    result = compare_layers(model, reference, torch.randn(3, 4), convert=convert)
    empty = [np.isnan([row.error, row.alone, row.before]).tolist() for row in result.layers[:2]]
    assert result.first is None and empty == [[True, True, False], [False, True, True]]


def test_a_reshape_before_a_convolution():
    reference = nn.Sequential(nn.Linear(2, 64), nn.Unflatten(1, (4, 4, 4)), nn.Conv2d(4, 4, 1))
    layers = nnx.Linear(2, 64, rngs=RNGS), nnx.Conv(4, 4, (1, 1), rngs=RNGS)
    model, x = (
        nnx.Sequential(layers[0], lambda x: x.reshape(-1, 4, 4, 4), layers[1]),
        torch.randn(3, 2),
    )
    result = compare_layers(
        load_weights(model, reference, ignore_settings=True).model, reference, x
    )
    assert result.first == "layers.2" and "where it should transpose" in result.cause
    convert = {
        "0.weight": lambda weight: weight.reshape(4, 16, 2).T.reshape(2, 64),
        "0.bias": lambda bias: bias.reshape(4, 16).T.ravel(),
    }
    load_weights(model, reference, convert=convert)
    for given in (None, convert):
        assert compare_layers(model, reference, x, convert=given).first is None
        result = compare_layers(model, reference + nn.Sequential(nn.Sigmoid()), x, convert=given)
        assert [each.name for each in result.findings] == ["<output>"]


def test_one_image_without_a_batch():
    model, reference = nnx.Conv(3, 4, (1, 1), rngs=RNGS), nn.Conv2d(3, 4, 1)
    load_weights(model, reference)
    assert compare_layers(model, reference, torch.randn(3, 4, 4)).first is None
    assert compare_layers(reference, model, torch.randn(3, 4, 4)).first is None


def test_a_shape_that_breaks_a_later_layer_is_named_in_the_error():
    model, reference = classifiers()
    model.layers[0].padding = "SAME"
    with pytest.raises(TypeError) as error:
        compare_layers(model, reference, torch.randn(2, 3, 4, 4))
    assert "layers.0 differed" in error.value.__notes__[-1]
    assert "padding: 1 in the model, 0 in the reference" in error.value.__notes__[-1]


class Transformed(nnx.Module):
    def __init__(self, transform, function):
        self.a, self.b = nnx.Linear(4, 4, rngs=RNGS), nnx.Linear(4, 4, rngs=RNGS)
        self.transform, self.function = transform, function

    def __call__(self, x):
        return self.transform(self, x)


def through_both(model, x):
    return model.b(model.function(model.a(x)))


class Remat(eqx.Module):
    a: eqx.Module
    b: eqx.Module
    function: object

    @eqx.filter_checkpoint
    def __call__(self, x):
        return through_both(self, x)


def test_equinox_layers_under_a_checkpoint():
    reference = nn.Sequential(nn.Linear(4, 4), nn.SiLU(), nn.Linear(4, 4))
    layer, rename = eqx.nn.Linear(4, 4, key=jax.random.key(0)), {"0": "a", "2": "b"}
    model = load_weights(Remat(layer, layer, jnp.tanh), reference, rename).model
    result = compare_layers(model, reference, torch.randn(4, 4), rename=rename)
    assert result.first == "b" and "tanh in the model" in result.cause


class Pair(linen.Module):
    function: object

    @linen.compact
    def __call__(self, x):
        return linen.Dense(4, name="b")(self.function(linen.Dense(4, name="a")(x)))


@pytest.mark.parametrize("transform", ["jit", "remat", "vmap"])
@pytest.mark.parametrize("library", ["nnx", "linen"])
def test_layers_under_a_transform(library, transform):
    reference = nn.Sequential(nn.Linear(4, 4), nn.SiLU(), nn.Linear(4, 4))
    x, rename = np.ones((3, 4), np.float32).cumsum(0), {"0": "a", "2": "b"}
    for function, first in ((nnx.silu, None), (nnx.relu, "b")):
        if library == "nnx":
            lifted = {"jit": nnx.jit, "remat": nnx.remat, "vmap": nnx.vmap(in_axes=(None, 0))}
            model, variables = Transformed(lifted[transform](through_both), function), None
            load_weights(model, reference, rename)
        else:
            shared = {"variable_axes": {"params": None}, "split_rngs": {"params": False}}
            model = getattr(linen, transform)(Pair, **shared if transform == "vmap" else {})(
                function
            )
            variables = model.init(jax.random.key(0), x)
            variables = load_weights(model, reference, rename, variables=variables).model
        result = compare_layers(model, reference, x, rename=rename, variables=variables)
        assert result.first == first and len(result.layers) == 3
    assert result.cause == "the activation: ReLU in the model, SiLU in the reference"


@pytest.mark.parametrize("order", [1, -1])
def test_an_activation_is_named_where_a_relu_gives_only_zeros(order):
    class Network(nn.Module):
        def __init__(self, function):
            super().__init__()
            self.first, self.last, self.function = first, last, function

        def forward(self, x):
            return self.last(self.function(self.first(x)))

    first, last = nn.Linear(4, 4), nn.Linear(4, 4)
    nn.init.constant_(first.bias, -3)
    pair = [Network(torch.relu), Network(nn.functional.silu)][::order]
    ours, theirs = ("ReLU", "SiLU")[::order]
    cause = compare_layers(*pair, torch.ones(3, 4)).cause
    assert cause == f"the activation: {ours} in the model, {theirs} in the reference"


def test_an_nnx_model_is_left_as_it_was():
    model = network("nnx")
    before = nnx.graphdef(model), jax.tree.map(np.array, nnx.state(model))
    compare_layers(model, network("torch"), IMAGES)
    with pytest.raises(TypeError):
        compare_layers(network("torch"), model, IMAGES, torch.ones(1), reference_inputs=IMAGES)
    assert nnx.graphdef(model) == before[0] and type(model.conv) is nnx.Conv
    assert jax.tree.all(jax.tree.map(np.array_equal, nnx.state(model), before[1]))


def test_a_model_without_values_is_refused():
    with pytest.raises(ValueError, match="has no values: fill it with load_weights"):
        abstract = nnx.eval_shape(lambda: nnx.Linear(2, 2, rngs=nnx.Rngs(0)))
        compare_layers(abstract, nn.Linear(2, 2), torch.ones(1, 2))
