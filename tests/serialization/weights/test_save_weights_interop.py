"""Files of `save_weights`, read by safetensors and the other library alone."""

import tracemalloc

import equinox as eqx
import jax
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from flax import linen, nnx, traverse_util
from torch import nn

from tests.serialization.weights.model_pairs import (
    LAYERS,
    LIBRARIES,
    filled,
    make,
    output,
    random_torch,
)
from tests.serialization.weights.test_ambiguities_interop import (
    channels_last,
    classifiers,
    gpt2_block,
)
from xutils.serialization import CheckpointError, load_weights, save_weights

RNGS, KEY = nnx.Rngs(0), jax.random.key(0)
CASES = [(name, lib) for name, layer in LAYERS.items() for lib in LIBRARIES if getattr(layer, lib)]


def into_torch(model, path):
    model.load_state_dict(safetensors.torch.load_file(path))
    return model


def into_nnx(model, path):
    state = nnx.state(model, nnx.Not(nnx.RngState))
    arrays = safetensors.numpy.load_file(path)
    shapes = {".".join(map(str, keys)): leaf.shape for keys, leaf in nnx.to_flat_state(state)}
    assert {name: array.shape for name, array in arrays.items()} == shapes
    nnx.replace_by_pure_dict(state, traverse_util.unflatten_dict(arrays, sep="."))
    nnx.update(model, state)
    return model


@pytest.mark.parametrize("name, library", CASES)
def test_each_layer_in_both_layouts(name, library, tmp_path):
    layer, path = LAYERS[name], tmp_path / "weights.safetensors"
    original = random_torch(layer)
    model = filled(library, layer, original)
    save_weights(path, model)
    back = into_torch(random_torch(layer), path)
    torch.testing.assert_close(back.state_dict(), original.state_dict(), rtol=0, atol=0)
    if not layer.nnx:
        with pytest.raises(CheckpointError, match="Flax has no transposed convolution with groups"):
            save_weights(path, model, "flax")
        return
    save_weights(path, model, "flax")
    back = filled("torch", layer, path)
    torch.testing.assert_close(back.state_dict(), original.state_dict(), rtol=0, atol=0)
    if layer.is_default:
        got = output(into_nnx(make("nnx", layer), path), layer)
        np.testing.assert_allclose(got, output(original, layer), atol=1e-5)


class Lists(nn.Module):
    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.randn(2, 4))
        self.ln_1 = nn.LayerNorm(4, eps=1e-6)
        self.layers = nn.ModuleList([nn.Linear(4, 4)])
        self.mlp = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))

    def forward(self, x):
        return self.mlp(self.layers[0](self.ln_1(x + self.token)))


class ListsInNNX(nnx.Module):
    def __init__(self):
        first, second, third = (nnx.Linear(4, 4, rngs=RNGS) for _ in range(3))
        self.token, self.ln_1 = nnx.Param(np.ones((2, 4), np.float32)), nnx.LayerNorm(4, rngs=RNGS)
        self.layers, self.mlp = nnx.List([first]), nnx.Sequential(second, nnx.tanh, third)

    __call__ = Lists.forward


class ListsInLinen(linen.Module):
    def setup(self):
        self.token = self.param("token", linen.initializers.ones, (2, 4))
        self.ln_1, self.layers = linen.LayerNorm(), [linen.Dense(4)]
        self.mlp = linen.Sequential([linen.Dense(4), linen.tanh, linen.Dense(4)])

    def __call__(self, x):
        return Lists.forward(self, x)


def test_sequences_and_lists_get_the_other_librarys_names(tmp_path):
    path, x = tmp_path / "file", torch.randn(2, 4)
    in_linen = ListsInLinen().bind(ListsInLinen().init(KEY, x.numpy()))
    for model in (ListsInNNX(), in_linen):
        save_weights(path, model)
        np.testing.assert_allclose(
            into_torch(Lists(), path)(x).detach(), model(x.numpy()), atol=1e-5
        )
    save_weights(path, original := Lists(), "flax")
    got = into_nnx(ListsInNNX(), path)(x.numpy())
    np.testing.assert_allclose(got, original(x).detach(), atol=1e-5)
    save_weights(path, eqx.nn.Sequential([eqx.nn.Linear(4, 4, key=KEY)]))
    assert safetensors.numpy.load_file(path).keys() == {"0.weight", "0.bias"}


def test_rename_dtypes_ties_and_metadata(tmp_path):
    model = nn.ModuleDict({"embed": nn.Embedding(5, 4), "head": nn.Linear(4, 5)}).bfloat16()
    model.head.weight = model.embed.weight
    save_weights(tmp_path / "file", model, "flax", {"embed": "tokens", "head.bias": None})
    arrays = safetensors.torch.load_file(tmp_path / "file")
    expected = {"tokens.embedding": model.embed.weight, "head.kernel": model.embed.weight.T}
    torch.testing.assert_close(arrays, expected, rtol=0, atol=0)
    with safetensors.safe_open(tmp_path / "file", "numpy") as file:
        assert file.metadata()["format"] == "flax"


def test_dropping_a_prefix_drops_no_weight(tmp_path):
    model = nn.ModuleDict({"body": nn.Sequential(nn.Embedding(2, 2)), "head": nn.Embedding(2, 2)})
    save_weights(tmp_path / "file", model, rename={"body.": ""})
    assert safetensors.numpy.load_file(tmp_path / "file").keys() == {"0.weight", "head.weight"}
    flat = nn.ModuleDict({"0": nn.Embedding(2, 2), "head": nn.Embedding(2, 2)})
    with pytest.raises(CheckpointError, match='add the entry "": ""'):
        load_weights(flat, model, {"body.": ""})
    assert load_weights(flat, model, {"body.": "", "": ""}).missing == []


def test_two_tensors_that_would_share_a_name_are_refused(tmp_path):
    model = nn.Linear(4, 3)
    model.scale = nn.Parameter(torch.ones(3))
    with pytest.raises(CheckpointError, match=r"weight, scale would not each get a name.*convert="):
        save_weights(tmp_path / "file", model, "flax")
    save_weights(tmp_path / "file", model, "flax", convert={"scale": lambda array: {"gain": array}})
    assert safetensors.numpy.load_file(tmp_path / "file").keys() == {"kernel", "bias", "gain"}


def test_conv1d_becomes_a_kernel(tmp_path):
    ours, theirs = gpt2_block()
    save_weights(tmp_path / "file", theirs, "flax")
    kernel = into_nnx(ours, tmp_path / "file")["attn"]["c_proj"].kernel[...]
    np.testing.assert_array_equal(kernel, theirs.attn.c_proj.weight.detach())


def test_a_flatten_needs_convert(tmp_path):
    (model, original), path, images = classifiers(), tmp_path / "file", torch.randn(2, 3, 4, 4)
    for source, layout in ((original, "flax"), (model, "torch")):
        with pytest.raises(CheckpointError, match=r"beside a flatten.*convert="):
            save_weights(path, source, layout)
    save_weights(path, original, "flax", convert={"2.weight": channels_last})
    got = into_nnx(model, path)(images.permute(0, 2, 3, 1).numpy())
    np.testing.assert_allclose(got, original(images).detach(), atol=1e-5)


def failing(array):
    failing.calls += 1
    if failing.calls > 1:  # the first call only tells the shape
        raise KeyboardInterrupt
    return array


def test_a_refusal_or_a_failure_leaves_the_old_file(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    failing.calls = 0
    with pytest.raises(KeyboardInterrupt):
        save_weights(path, nn.Linear(4, 4), "flax", convert={"bias": failing})
    with pytest.raises(CheckpointError, match=r"LSTM at the root.*convert="):
        save_weights(path, nn.LSTM(4, 4), "flax")
    with pytest.raises(CheckpointError, match="a shape without values"):
        save_weights(path, make("nnx", LAYERS["linear"]))
    with pytest.raises(ValueError, match="layout must be one of 'torch', 'flax'"):
        save_weights(path, nn.Linear(4, 4), "jax")
    with pytest.raises(TypeError, match="use save"):
        save_weights(path, {"weight": np.ones(2)})
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]


def test_it_holds_one_weight_at_a_time(tmp_path):
    model = nn.ModuleList(nn.MultiheadAttention(512, 8) for _ in range(16))  # 67 MB
    save_weights(tmp_path / "warm", model[0], "flax")
    tracemalloc.start()
    save_weights(tmp_path / "file", model, "flax")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    assert load_weights(model, tmp_path / "file").unused == []
