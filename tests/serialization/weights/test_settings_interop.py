"""Differences in layers' settings, checked by whether the layers' outputs agree."""

import itertools
from functools import partial

import equinox as eqx
import jax
import numpy as np
import pytest
import torch
from flax import linen, nnx
from torch import nn

from xutils.serialization import CheckpointError, load_weights, save

RNGS, KEY = nnx.Rngs(0), jax.random.key(0)


def output(layer, x):
    if isinstance(layer, nn.Module):
        return layer(torch.from_numpy(x)).detach().numpy()
    if isinstance(layer, eqx.Module):
        return np.asarray(layer(x[0]))[None]
    return np.asarray(layer(x.swapaxes(1, 2))).swapaxes(1, 2)


def check_that_only_other_outputs_are_refused(layers):
    """A padding may agree at some lengths only, so three are tried."""
    inputs = [np.random.default_rng(0).normal(size=(1, 2, n)).astype(np.float32) for n in (7, 8, 9)]
    filled = [load_weights(each, layers[0], ignore_settings=True).model for each in layers]
    outputs = [[output(layer, x) for x in inputs] for layer in filled]
    verdicts = set()
    for (i, ours), (j, theirs) in itertools.combinations(enumerate(filled), 2):
        is_same = all(
            a.shape == b.shape and np.allclose(a, b, atol=1e-5)
            for a, b in zip(outputs[i], outputs[j], strict=True)
        )
        try:
            is_accepted = bool(load_weights(ours, theirs))
        except CheckpointError:
            is_accepted = False
        assert is_accepted == is_same, (ours, theirs)
        verdicts.add(is_same)
    assert verdicts == {True, False}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("size, stride", [(1, 2), (3, 1), (3, 2), (4, 1), (2, 2), (4, 2), (3, 3)])
def test_convolutions_are_refused_exactly_if_their_outputs_differ(size, stride):
    of_torch = partial(nn.Conv1d, 2, 2, size, stride)
    of_flax = partial(nnx.Conv, 2, 2, size, stride, rngs=RNGS)
    of_equinox = partial(eqx.nn.Conv1d, 2, 2, size, stride, key=KEY)
    paddings = ("SAME", "VALID", "CIRCULAR", "REFLECT", "CAUSAL", 1, [(1, 2)])
    check_that_only_other_outputs_are_refused(
        [of_torch(padding) for padding in (0, 1, "valid", *["same"] * (stride == 1))]
        + [of_torch(1, padding_mode=mode) for mode in ("circular", "reflect", "replicate")]
        + [of_torch(dilation=2), nn.Conv1d(2, 2, size, 9), of_torch(padding_mode="reflect")]
        + [of_flax(padding=padding) for padding in paddings]
        + [of_flax(padding=0, kernel_dilation=2), of_flax(padding=0, input_dilation=2)]
        + [of_equinox(padding) for padding in ("SAME", "SAME_LOWER", 0, [(1, 2)])]
        + [of_equinox(1, padding_mode="REPLICATE")]
    )


@pytest.mark.parametrize("size, stride", [(3, 1), (3, 2), (4, 2), (2, 3)])
def test_transposed_convolutions_are_refused_exactly_if_their_outputs_differ(size, stride):
    of_torch = partial(nn.ConvTranspose1d, 2, 2, size, stride)
    of_flax = partial(nnx.ConvTranspose, 2, 2, size, stride, rngs=RNGS)
    of_equinox = partial(eqx.nn.ConvTranspose1d, 2, 2, size, stride, key=KEY)
    extras = range(min(stride, 2))
    check_that_only_other_outputs_are_refused(
        [of_torch(padding, extra) for padding in (0, 1) for extra in extras]
        + [of_flax(padding=padding) for padding in ("SAME", "VALID", 1, 2, [(1, 2)])]
        + [of_flax(padding="SAME", transpose_kernel=True), of_torch(dilation=2)]
        + [of_equinox(padding=padding) for padding in ("SAME", "SAME_LOWER", "VALID", 1)]
    )


def stem(blocks=12):
    of_torch = nn.ModuleDict({"conv": nn.Conv2d(3, 4, 7, 2, 3)})
    of_torch["norms"] = nn.ModuleList(nn.LayerNorm(4) for _ in range(blocks))
    norms = nnx.List([nnx.LayerNorm(4, rngs=RNGS) for _ in range(blocks)])
    return nnx.Dict(conv=nnx.Conv(3, 4, (7, 7), 2, rngs=RNGS), norms=norms), of_torch


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("through_a_file", [False, True])
def test_each_difference_has_one_line_with_both_values(strict, through_a_file, tmp_path):
    model, source = stem()
    before = np.array(model["conv"].kernel[...])
    if through_a_file:
        save(tmp_path / "run", {"model": source, "step": 3})
    with pytest.raises(CheckpointError) as error:
        load_weights(model, tmp_path / "run" if through_a_file else source, strict=strict)
    lines = str(error.value).splitlines()
    assert lines[1:3] == [
        "  padding: 'SAME' in the model, 3 in the source, at conv",
        "  epsilon: 1e-06 in the model, 1e-05 in the source, at norms.*",
    ]
    assert len(lines) == 4 and "ignore_settings=['padding', 'epsilon']" in lines[3]
    np.testing.assert_array_equal(model["conv"].kernel[...], before)


def test_the_keyword_accepts_what_it_names():
    with pytest.raises(CheckpointError, match="padding") as error:
        load_weights(*stem(), ignore_settings="epsilon")
    assert "epsilon" not in str(error.value)
    for accepted in (True, ["epsilon", "padding"]):
        assert load_weights(*stem(), ignore_settings=accepted).missing == []


def linen_norm(**options):
    norm = linen.GroupNorm(epsilon=1e-5, **options)
    return norm.bind(norm.init(KEY, np.ones((1, 2, 8))))


def around(layer):
    return nn.Sequential(nn.Linear(4, 4), layer, nn.Linear(4, 4))


def around_in_equinox(layer):
    return eqx.nn.Sequential([eqx.nn.Linear(4, 4, key=KEY), layer, eqx.nn.Linear(4, 4, key=KEY)])


def encoder(**options):
    return nn.TransformerEncoderLayer(4, 2, 8, **options)


@pytest.mark.parametrize(
    "setting, source, same, other",
    [
        (
            "groups",
            nn.GroupNorm(2, 8),
            *[nnx.GroupNorm(8, n, epsilon=1e-5, rngs=RNGS) for n in (2, 4)],
        ),
        (
            "groups",
            nn.GroupNorm(2, 8),
            *[linen_norm(num_groups=None, group_size=n) for n in (4, 2)],
        ),
        ("groups", nn.Conv1d(4, 4, 1, groups=2), nn.Conv1d(4, 4, 1, groups=2), nn.Conv1d(2, 4, 1)),
        ("epsilon", nn.RMSNorm(4), *[nnx.RMSNorm(4, epsilon=e, rngs=RNGS) for e in (2**-23, 1e-6)]),
        ("epsilon", nn.BatchNorm2d(4, 1e-3), nn.BatchNorm2d(4, 1e-3, 0.5), nn.BatchNorm2d(4)),
        (
            "epsilon",
            around(nn.InstanceNorm1d(4)),
            *[around(nn.InstanceNorm1d(4, e)) for e in (1e-5, 1)],
        ),
        (
            "max_norm",
            nn.Embedding(4, 4, 0, 1.0),
            nn.Embedding(4, 4, 1, 1.0),
            nnx.Embed(4, 4, rngs=RNGS),
        ),
        ("activation", around(nn.ReLU(True)), around(nn.ReLU()), around(nn.LeakyReLU())),
        ("activation", around(nn.GELU()), around(nn.GELU("none")), around(nn.GELU("tanh"))),
        ("activation", encoder(activation="gelu"), encoder(activation=nn.GELU()), encoder()),
        ("norm_first", encoder(), encoder(dropout=0.5), encoder(norm_first=True)),
        (
            "stride",
            around(nn.MaxPool1d(2)),
            *[around_in_equinox(eqx.nn.MaxPool1d(2, s)) for s in (2, 1)],
        ),
    ],
)
def test_other_settings(setting, source, same, other):
    load_weights(same, source)
    with pytest.raises(CheckpointError, match=f"{setting}: .* in the model, .* in the source"):
        load_weights(other, source)


def test_a_layer_that_is_not_loaded_may_have_any_settings():
    ours, theirs = nn.Sequential(nn.Conv1d(2, 4, 3, 2)), nn.Sequential(nn.Conv1d(3, 4, 3))
    assert load_weights(ours, theirs, strict=False).missing == ["0.weight"]
    shifted = nn.Sequential(nn.Tanh(), nn.ReLU(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    load_weights(shifted, around(nn.Tanh()), {"0": "2", "2": "4"})


def test_a_layer_that_cannot_be_described_is_still_saved(tmp_path):
    model = nn.Sequential(nn.GroupNorm(2, 4))
    del model[0].num_groups
    save(tmp_path / "file", model)
    assert load_weights(nn.Sequential(nn.GroupNorm(2, 4)), tmp_path / "file").missing == []
