"""Each kind of layer between every pair of libraries, checked by the layers' outputs."""

import equinox as eqx
import jax
import numpy as np
import pytest
import torch
from flax import linen, nnx
from torch import nn

from tests.serialization.weights.model_pairs import (
    LAYERS,
    LIBRARIES,
    Single,
    filled,
    make,
    output,
    random_torch,
)
from xutils.serialization import CheckpointError, load_weights, save

CASES = [
    (name, lib) for name, layer in LAYERS.items() for lib in LIBRARIES[1:] if getattr(layer, lib)
]
RNGS, KEY = nnx.Rngs(0), jax.random.key(0)
KEYS = jax.random.split(KEY, 4)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        yield


def assert_same_bits(got, expected):
    torch.testing.assert_close(got.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name, library", CASES)
def test_a_layer_computes_the_same_and_comes_back_bit_for_bit(name, library, tmp_path):
    layer, path = LAYERS[name], tmp_path / "weights.safetensors"
    original = random_torch(layer)
    save(path, original)
    for source in (original, path):
        model = filled(library, layer, source)
        with jax.default_matmul_precision("highest"):
            np.testing.assert_allclose(output(model, layer), output(original, layer), atol=1e-5)
    for other in LIBRARIES:
        if getattr(layer, other):
            assert_same_bits(filled("torch", layer, filled(other, layer, model)), original)

    is_linen, has_state = library == "linen", library == "equinox" and "batch" in name
    save(
        path,
        model.variables
        if is_linen
        else model[0]
        if isinstance(model, tuple) and not has_state
        else model,
    )
    assert_same_bits(filled("torch", layer, filled(library, layer, path)), original)
    if is_linen and name.startswith("transpose"):  # variables do not say how they are used
        with pytest.raises(CheckpointError, match="transpose_kernel"):
            filled("torch", layer, path)
    if not has_state and (layer.is_default or not is_linen):
        ignored = ["transpose_kernel"] if is_linen else False
        back = load_weights(random_torch(layer), path, ignore_settings=ignored).model
        assert_same_bits(back, original)


def test_equinox_statistics_are_read_with_their_correction_and_survive_a_step():
    layer, x = LAYERS["batch-norm"], np.random.default_rng(0).normal(3, 2, (8, 4, 3))

    def step(model, state):
        call = jax.vmap(lambda x: model.layer(x, state, inference=False), 0, (0, None), "batch")
        return model, call(x.astype(np.float32))[1]

    trained = step(*eqx.nn.make_with_state(Single)(layer.equinox(KEY)))
    np.testing.assert_allclose(
        output(filled("torch", layer, trained), layer), output(trained, layer), atol=1e-4
    )
    for name in ("batch-norm", "batch-norm-ema"):
        original = random_torch(LAYERS[name])
        after = filled("torch", layer, step(*filled("equinox", LAYERS[name], original)))
        expected = 0.99 * original.layer.running_mean.numpy() + 0.01 * x.mean((0, 2))
        np.testing.assert_allclose(after.layer.running_mean, expected, atol=1e-5)


def test_an_equinox_model_without_its_state():
    source = random_torch(LAYERS["batch-norm"]).layer
    with pytest.raises(ValueError, match=r"pair \(model, state\)"):
        load_weights(make("equinox", LAYERS["batch-norm"])[0], source)
    model = load_weights(LAYERS["batch-norm"].equinox(KEY), source).model
    np.testing.assert_array_equal(
        eqx.nn.State(model).get(model.batch_state_index)[1], source.running_var
    )


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    "ours, theirs, named",
    [
        (lambda: nnx.LSTMCell(4, 4, rngs=RNGS), lambda: nn.LSTMCell(4, 4), "LSTMCell at cell"),
        (lambda: eqx.nn.GRUCell(4, 4, key=KEY), lambda: nn.GRUCell(4, 4), "GRUCell at cell"),
        (lambda: nn.Linear(4, 4), lambda: nnx.Einsum("ni,oi->no", (4, 4), rngs=RNGS), "Einsum at"),
        (lambda: nnx.Linear(4, 4, rngs=RNGS), lambda: nn.Bilinear(4, 4, 4), "Bilinear at cell"),
        (
            lambda: nnx.vmap(lambda key: nnx.Linear(4, 4, rngs=nnx.Rngs(key)))(KEYS),
            lambda: eqx.filter_vmap(lambda key: eqx.nn.Linear(4, 4, key=key))(KEYS),
            "stack of Linear layers at cell",
        ),
    ],
)
def test_an_unknown_layer_is_named(ours, theirs, named, strict):
    with pytest.raises(CheckpointError, match=f"{named}.*convert="):
        load_weights(holding(ours()), holding(theirs()), strict=strict)


class Holding(eqx.Module):
    cell: eqx.Module


def holding(cell):
    if isinstance(cell, eqx.Module):
        return Holding(cell)
    return nn.ModuleDict({"cell": cell}) if isinstance(cell, nn.Module) else nnx.Dict(cell=cell)


@pytest.mark.parametrize(
    "ours, theirs, cause",
    [
        (lambda: nnx.MultiHeadAttention(4, 8, rngs=RNGS), nn.MultiheadAttention(8, 2), "4 heads"),
        (lambda: eqx.nn.MultiheadAttention(4, 8, key=KEY), nn.MultiheadAttention(8, 2), "4 heads"),
        (lambda: nnx.Conv(4, 4, (4,), rngs=RNGS), nn.ConvTranspose1d(4, 4, 4), "transposed conv"),
        (lambda: nnx.RMSNorm(4, rngs=RNGS), nn.LayerNorm(4, bias=False), "RMS norm in the model"),
        (lambda: nn.Embedding(4, 4), {"kernel": np.ones((4, 4))}, "has no kernel"),
    ],
)
def test_equal_shapes_do_not_hide_another_layer(ours, theirs, cause):
    with pytest.raises(CheckpointError, match=cause):
        load_weights(ours(), theirs)


def test_heads_are_checked_against_a_file():
    source = nnx.to_pure_dict(nnx.state(nnx.MultiHeadAttention(4, 8, rngs=RNGS)))
    with pytest.raises(CheckpointError, match="2 heads, and the source 4"):
        load_weights(nn.MultiheadAttention(8, 2), source)


def test_separate_projections_go_into_attention():
    original = nn.MultiheadAttention(4, 2)
    separate = nn.ModuleDict({f"{each}_proj": nn.Linear(4, 4) for each in ("q", "k", "v", "out")})
    load_weights(separate, original)
    assert torch.equal(separate["k_proj"].weight, original.in_proj_weight[4:8])
    through_flax = load_weights(nnx.MultiHeadAttention(2, 4, rngs=RNGS), separate).model
    assert_same_bits(load_weights(nn.MultiheadAttention(4, 2), through_flax).model, original)


def test_sequences_and_loose_parameters_need_no_renaming():
    class Linen(linen.Module):
        def setup(self):
            self.token = self.param("token", linen.initializers.zeros, (4, 4))
            self.body = linen.Sequential([linen.Dense(4), linen.tanh, linen.Dense(4)])

        def __call__(self, x):
            return self.body(x @ self.token)

    class NNX(nnx.Module):
        def __init__(self):
            self.token = nnx.Param(np.zeros((4, 4), np.float32))
            layers = [nnx.Linear(4, 4, rngs=RNGS), nnx.tanh, nnx.Linear(4, 4, rngs=RNGS)]
            self.body = nnx.Sequential(*layers)

    original = nn.ModuleDict({"body": nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))})
    original.token, x = nn.Parameter(torch.randn(4, 4)), torch.randn(2, 4)
    expected = original.body(x @ original.token).detach()
    model = load_weights(NNX(), original).model
    variables = load_weights(Linen(), model, variables=Linen().init(KEY, x.numpy())).model
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(model.body(x.numpy() @ model.token[...]), expected, atol=1e-5)
        np.testing.assert_allclose(Linen().apply(variables, x.numpy()), expected, atol=1e-5)


def test_a_linen_convolution_is_never_guessed():
    class Picky(linen.Module):
        @linen.compact
        def __call__(self, x, shift):
            return linen.ConvTranspose(4, (4,), padding="VALID", name="up")(x + shift["by"])

    original, x = nn.ConvTranspose1d(4, 4, 4), torch.randn(1, 3, 4)
    source, inputs = {"up": original.state_dict()}, (x.numpy(), {"by": 0})
    variables = Picky().init(KEY, *inputs)
    for arguments in ({"model": Picky(), "variables": variables}, {"model": variables}):
        with pytest.raises(CheckpointError, match=r"up\.kernel.*example="):
            load_weights(source=source, strict=False, **arguments)
    for other in (original, nnx.ConvTranspose(4, 4, (4,), rngs=RNGS)):
        other = nn.ModuleDict({"up": other}) if other is original else nnx.Dict(up=other)
        with pytest.raises(CheckpointError, match=r"up\.kernel.*example="):
            load_weights(other, Picky().bind(variables))
    new = load_weights(Picky(), source, variables=variables, example=inputs).model
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(
            Picky().apply(new, *inputs), original(x.mT).mT.detach(), atol=1e-5
        )


def test_a_linen_module_of_several_arguments_is_traced():
    class Timed(linen.Module):
        @linen.compact
        def __call__(self, x, time, train):
            up = linen.ConvTranspose(4, (4,), padding="VALID", transpose_kernel=True, name="up")
            return up(x * time[:, None, None])

    x, model = torch.randn(1, 3, 4), nn.ModuleDict({"up": nn.ConvTranspose1d(4, 4, 4)})
    inputs = x.numpy(), np.ones(1, np.float32), False
    load_weights(model, source := Timed().bind(Timed().init(KEY, *inputs)))
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(source(*inputs), model.up(x.mT).mT.detach(), atol=1e-5)


def test_a_square_conv1d_of_gpt2_and_a_fused_projection_by_convert():
    fused = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    source = {"c_attn.weight": fused, "c_proj.weight": fused[:, :4]}
    model = nnx.Dict({n: nnx.Linear(4, 4, use_bias=False, rngs=RNGS) for n in ("q", "k", "c_proj")})
    halves = {"c_attn.*": lambda w: {"q.kernel": w[:, :4], "k.kernel": w[:, 4:]}}
    load_weights(model, source, convert=halves | {"c_proj.weight": lambda w: w})
    np.testing.assert_array_equal(model["k"].kernel[...], fused[:, 4:])
    np.testing.assert_array_equal(model["c_proj"].kernel[...], fused[:, :4])


def test_jax_shares_no_memory_with_the_source():
    source = nn.Embedding(64, 64)
    before = source.weight.detach().clone()
    model = load_weights(nnx.Embed(64, 64, rngs=RNGS), source).model
    source.weight.data.zero_()
    np.testing.assert_array_equal(model.embedding[...], before)


def test_a_tied_head_needs_no_place_in_flax():
    source = nn.ModuleDict({"embed": nn.Embedding(5, 4), "head": nn.Linear(4, 5, bias=False)})
    source.head.weight = source.embed.weight
    assert load_weights(nnx.Dict(embed=nnx.Embed(5, 4, rngs=RNGS)), source).unused == []
