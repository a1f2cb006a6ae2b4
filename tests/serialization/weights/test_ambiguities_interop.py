"""Weights whose shapes fit either way: the outputs are right, or there is an error."""

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
from flax import linen, nnx
from torch import nn

from xutils.serialization import CheckpointError, load_weights, save

RNGS = nnx.Rngs(0)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected.detach(), atol=1e-5)


def conv(inputs, outputs):
    return nnx.Conv(inputs, outputs, (3, 3), padding="VALID", rngs=RNGS)


def classifiers():
    flat = [conv(3, 8), lambda x: x.reshape(len(x), -1), nnx.Linear(32, 10, rngs=RNGS)]
    return nnx.Sequential(*flat), nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(32, 10))


def channels_last(weight):
    return weight.reshape(10, 8, 2, 2).transpose(2, 3, 1, 0).reshape(-1, 10)


@pytest.mark.parametrize("kind", ["model", "state dict", "own file", "safetensors"])
def test_a_linear_layer_after_a_flatten(kind, tmp_path):
    (model, original), path = classifiers(), tmp_path / "file"
    save(path, original)
    if kind == "safetensors":
        safetensors.torch.save_file(original.state_dict(), path)
    source = {"model": original, "state dict": original.state_dict()}.get(kind, path)
    for convert in (None, {"2.bias": lambda bias: bias}):
        with pytest.raises(CheckpointError, match=r"2\.weight may be beside a flatten.*convert="):
            load_weights(model, source, convert=convert, strict=False)
    load_weights(model, source, convert={"2.weight": channels_last})
    images = torch.randn(2, 3, 4, 4)
    assert_close(model(images.permute(0, 2, 3, 1).numpy()), original(images))


def test_a_flatten_on_the_way_back_and_one_that_needs_no_reordering():
    model, original = classifiers()
    with pytest.raises(CheckpointError, match=r"layers\.2\.kernel may be beside a flatten"):
        load_weights(original, model)
    assert load_weights(original, model, ignore_settings=["flatten"]).missing == []
    assert load_weights(original, classifiers()[1]).missing == []


def twins(*layers):
    """Each layer is a name with a convolution's or a linear layer's widths."""
    ours, theirs = {}, {}
    for name, *widths in layers:
        is_conv = name.startswith("conv")
        ours[name] = conv(*widths) if is_conv else nnx.Linear(*widths, rngs=RNGS)
        theirs[name] = nn.Conv2d(*widths, 3) if is_conv else nn.Linear(*widths)
    return nnx.Dict(ours), nn.ModuleDict(theirs)


@pytest.mark.parametrize(
    "layers, named",
    [
        ([("head", 48, 2), ("conv", 3, 8)], "head.weight"),
        ([("conv1", 3, 32), ("conv2", 32, 8), ("fc", 32, 2)], "fc.weight"),
        ([("conv", 3, 8), ("mean", 32, 8), ("spread", 32, 8)], "mean.weight, spread.weight"),
        ([("conv", 3, 8), ("with_a_state", 32 + 3, 2)], "with_a_state.weight"),
        ([("conv", 3, 8), ("hidden", 32, 32), ("out", 32, 2)], "hidden.weight"),
        ([("up", 5, 32), ("conv", 8, 3)], "up.weight, up.bias"),
        (
            [("conv", 3, 8), ("down", 32, 8), ("up", 8, 32), ("conv_out", 8, 3)],
            "down.weight, up.weight, up.bias",
        ),
    ],
)
def test_other_places_of_a_flatten(layers, named):
    with pytest.raises(CheckpointError, match=f"  {named} may be beside"):
        load_weights(*twins(*layers))


def test_converting_the_layer_at_the_flatten_clears_the_hidden_width():
    ours, theirs = twins(("conv", 3, 8), ("hidden", 128, 32), ("head", 32, 10))
    load_weights(ours, theirs, convert={"hidden.weight": np.transpose})
    load_weights(theirs, ours, convert={"hidden.kernel": np.transpose})
    with pytest.raises(CheckpointError, match=r"  hidden\.weight may be beside"):
        load_weights(ours, theirs, convert={"head.weight": np.transpose})

    decoders = twins(("code", 5, 32), ("up", 32, 128), ("conv", 8, 3))
    load_weights(*decoders, convert={"up.*": np.transpose})

    two_heads = twins(("conv", 3, 8), ("mean", 32, 64), ("spread", 32, 64))
    with pytest.raises(CheckpointError, match=r"  spread\.weight may be beside"):
        load_weights(*two_heads, convert={"mean.weight": np.transpose})

    deep = twins(("conv", 3, 8), ("hidden", 288, 128), ("more", 128, 64), ("head", 64, 10))
    load_weights(*deep, convert={"hidden.weight": np.transpose})


@pytest.mark.parametrize("channels", [8, 16])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_a_converted_layer_does_not_explain_the_flatten_of_another_branch(channels, order):
    layers = ("conv_a", 3, 8), ("a", 288, 256), ("conv_b", 3, channels), ("b", 256, 10)
    with pytest.raises(CheckpointError, match=r"  b\.weight may be beside"):
        load_weights(*twins(*[layers[i] for i in order]), convert={"a.weight": np.transpose})


@pytest.mark.parametrize(
    "layers",
    [
        [("conv", 3, 8), ("conv2", 8, 32), ("pooled", 32, 10)],
        [("conv", 3, 8), ("mean_and_max", 16, 10)],
        [("conv", 3, 8), ("z", 8, 8), ("conv_b", 8, 32), ("conv_a", 32, 8), ("fc", 32, 64)],
        [("conv_patches", 3, 8), ("up", 8, 32), ("down", 32, 8)],
        [("conv_patches", 3, 8), ("qkv", 8, 24), ("fc1", 8, 32), ("fc2", 32, 8), ("head", 8, 12)],
    ],
)
def test_networks_without_a_flatten_load(layers):
    assert load_weights(*twins(*layers)).missing == []
    ours, theirs = twins(*sorted(layers))  # JAX sorts layers by name, and files have no order
    assert load_weights(ours, theirs.state_dict()).missing == []


@pytest.mark.parametrize("transpose_kernel", [False, True])
def test_a_square_transposed_convolution_through_a_file(transpose_kernel, tmp_path):
    options = {"padding": "VALID", "transpose_kernel": transpose_kernel}
    source, x = nnx.ConvTranspose(4, 4, (3,), rngs=RNGS, **options), torch.randn(1, 4, 5)
    save(tmp_path / "file", {"model": source, "step": 1})
    model = load_weights(nn.ConvTranspose1d(4, 4, 3), tmp_path / "file").model
    assert_close(source(x.mT.numpy()), model(x).mT)
    other = nnx.ConvTranspose(4, 4, (3,), padding="VALID", rngs=RNGS)
    assert_close(load_weights(other, tmp_path / "file").model(x.mT.numpy()), model(x).mT)

    variables = linen.ConvTranspose(4, (3,), **options).init(jax.random.key(0), x.mT.numpy())
    save(tmp_path / "file", variables)
    with pytest.raises(CheckpointError, match="transpose_kernel=True, and both layouts fit"):
        load_weights(model, tmp_path / "file")


def gpt2_block(bias=True):
    conv1d = pytest.importorskip("transformers.pytorch_utils").Conv1D
    sizes = {
        "attn": {"c_attn": (4, 12), "c_proj": (4, 4)},
        "mlp": {"c_fc": (4, 8), "c_proj": (8, 4)},
    }
    ours, theirs = nnx.Dict(), nn.ModuleDict()
    for key, part in sizes.items():
        ours[key] = nnx.Dict({n: nnx.Linear(*s, use_bias=bias, rngs=RNGS) for n, s in part.items()})
        theirs[key] = nn.ModuleDict({name: conv1d(*size[::-1]) for name, size in part.items()})
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    return ours, theirs


def assert_same_projection(ours, theirs):
    x = torch.randn(2, 4)
    assert_close(ours["attn"]["c_proj"](x.numpy()), theirs["attn"]["c_proj"](x))


@pytest.mark.parametrize("convert", [None, {"*.c_*.weight": lambda weight: weight}])
def test_conv1d_is_a_known_layer(convert, tmp_path):
    ours, theirs = gpt2_block()
    save(tmp_path / "file", theirs)
    assert_same_projection(load_weights(ours, theirs, convert=convert).model, theirs)
    from_file = load_weights(gpt2_block()[0], tmp_path / "file", convert=convert).model
    assert_same_projection(from_file, theirs)
    for source in (ours, theirs.state_dict(), tmp_path / "file", nnx.state(ours)):
        back = load_weights(gpt2_block()[1], source).model
        torch.testing.assert_close(back.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    as_dict = load_weights(gpt2_block()[1].state_dict(), tmp_path / "file").model
    torch.testing.assert_close(dict(as_dict), dict(theirs.state_dict()), rtol=0, atol=0)


@pytest.mark.parametrize("bias", [True, False])
def test_a_square_conv1d_in_a_file_is_named_until_it_is_converted(bias):
    ours, theirs = gpt2_block(bias)
    file = {name: t for name, t in theirs.state_dict().items() if bias or "bias" not in name}
    turned = dict.fromkeys(["attn.c_attn.weight", "mlp.*.weight"], lambda weight: weight)
    for convert in (None, turned):
        with pytest.raises(CheckpointError, match=r"square attn\.c_proj\.weight.*convert="):
            load_weights(ours, file, convert=convert, strict=False)
        with pytest.raises(CheckpointError, match=r"square attn\.c_proj\.weight.*convert="):
            load_weights(nnx.to_pure_dict(nnx.state(ours)), file, convert=convert)
    load_weights(ours, file, convert=turned | {"attn.c_proj.weight": lambda weight: weight})
    np.testing.assert_array_equal(ours["attn"]["c_proj"].kernel[...], file["attn.c_proj.weight"])


def test_a_square_conv1d_alone_is_detected_from_the_rest_of_its_file():
    with pytest.raises(CheckpointError, match="is stored transposed"):
        load_weights(nn.Linear(4, 4), gpt2_block()[1].state_dict(), {"attn.c_proj": ""})


class Custom(nn.Module):
    def __init__(self, **shapes):
        super().__init__()
        for name, shape in shapes.items():
            setattr(self, name, nn.Parameter(torch.randn(shape)))


class Scale(nnx.Module):
    def __init__(self, word):
        setattr(self, word, nnx.Param(np.zeros(4, np.float32)))


@pytest.mark.parametrize("ours", ["gamma", "scale"])
@pytest.mark.parametrize("theirs, shape", [("gamma", 4), ("lambda1", 4), ("weight", (4, 1, 1))])
def test_an_elementwise_scale(ours, theirs, shape):
    original = nn.ModuleDict({"ls": Custom(**{theirs: shape})})
    for source in (original, original.state_dict()):
        model = load_weights(nnx.Dict(ls=Scale(ours)), source).model
        back = load_weights(nn.ModuleDict({"ls": Custom(**{theirs: shape})}), model).model
        torch.testing.assert_close(back.state_dict(), original.state_dict(), rtol=0, atol=0)


def test_a_models_own_norm_is_not_taken_for_a_known_one():
    with pytest.raises(CheckpointError, match=r"Custom at the root.*convert="):
        load_weights(nnx.RMSNorm(4, rngs=RNGS), Custom(weight=4))


def test_the_bias_of_an_unknown_layer_follows_its_converted_weight():
    source, model = Custom(weight=(4, 4), bias=4), nnx.Linear(4, 4, rngs=RNGS)
    load_weights(model, source, convert={"weight": lambda weight: weight})
    x = torch.randn(2, 4)
    assert_close(model(x.numpy()), x @ source.weight + source.bias)
