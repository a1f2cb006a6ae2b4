"""One small network in each library, with a mistake that can be planted in its ports."""

from functools import cache, partial

import equinox as eqx
import jax
import numpy as np
import torch
from flax import linen, nnx
from torch import nn

from xutils.serialization import load_weights

# Channels, height and width have the same size, so that no shape gives a layout away.
C = 4
IMAGES = np.random.default_rng(0).normal(size=(C, C, 2 * C, 2 * C)).astype(np.float32)


def gelu(mistake):
    return partial(jax.nn.gelu, approximate=mistake == "gelu")


def epsilon(mistake):
    return 1e-6 if mistake == "epsilon" else 1e-5


def padding(mistake):
    return "SAME" if mistake == "padding" else 1


class Torch(nn.Module):
    def __init__(self, mistake=None):
        super().__init__()
        self.conv = nn.Conv2d(
            C, C, 3, 2, 1, padding_mode="reflect" if mistake == "padding" else "zeros"
        )
        self.bn, self.norm = nn.BatchNorm2d(C), nn.LayerNorm(C, epsilon(mistake))
        self.attention = nn.MultiheadAttention(C, 2)
        self.fc1, self.fc2, self.head = nn.Linear(C, C), nn.Linear(C, C), nn.Linear(C**3, 3)
        self.relu, self.drop, self.mistake = nn.ReLU(inplace=True), nn.Dropout(), mistake

    def forward(self, x):
        x = self.norm(self.relu(self.bn(self.conv(x))).flatten(2).permute(2, 0, 1))
        x = x + self.attention(x, x, x, need_weights=False)[0]
        form = "tanh" if self.mistake == "gelu" else "none"
        x = self.drop(self.fc2(nn.functional.gelu(self.fc1(x), approximate=form)))
        return self.head(
            x.permute((1, 0, 2) if self.mistake == "flatten" else (1, 2, 0)).flatten(1)
        )


def forward_in_flax(self, x, train=False):
    x = self.norm(nnx.relu(self.bn(self.conv(x), not train)).reshape(len(x), -1, C))
    x = x + self.attention(x)
    x = self.drop(self.fc2(gelu(self.mistake)(self.fc1(x))), deterministic=not train)
    return self.head((x if self.mistake == "flatten" else x.mT).reshape(len(x), -1))


class NNX(nnx.Module):
    def __init__(self, mistake=None):
        rngs, self.mistake = nnx.Rngs(0), mistake
        self.conv = nnx.Conv(C, C, (3, 3), 2, padding=padding(mistake), rngs=rngs)
        self.bn = nnx.BatchNorm(C, rngs=rngs)
        self.norm = nnx.LayerNorm(C, epsilon=epsilon(mistake), rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, C, decode=False, rngs=rngs)
        self.fc1, self.fc2 = nnx.Linear(C, C, rngs=rngs), nnx.Linear(C, C, rngs=rngs)
        self.head, self.drop = nnx.Linear(C**3, 3, rngs=rngs), nnx.Dropout(0.5)

    def __call__(self, x):
        return forward_in_flax(self, x)


class Linen(linen.Module):
    mistake: str | None = None

    def setup(self):
        self.conv = linen.Conv(C, (3, 3), 2, padding(self.mistake))
        self.bn, self.norm = linen.BatchNorm(), linen.LayerNorm(epsilon(self.mistake))
        self.attention, self.drop = linen.MultiHeadDotProductAttention(2), linen.Dropout(0.5)
        self.fc1, self.fc2, self.head = linen.Dense(C), linen.Dense(C), linen.Dense(3)

    def __call__(self, x, train=True):
        return forward_in_flax(self, x, train)


class Equinox(eqx.Module):
    conv: eqx.Module
    bn: eqx.Module
    norm: eqx.Module
    attention: eqx.Module
    fc1: eqx.Module
    fc2: eqx.Module
    head: eqx.Module
    drop: eqx.Module
    mistake: str | None = eqx.field(static=True)

    def __init__(self, mistake=None):
        key, self.mistake = jax.random.key(0), mistake
        biases = {f"use_{name}_bias": True for name in ("query", "key", "value", "output")}
        self.conv = eqx.nn.Conv2d(C, C, 3, 2, padding(mistake), key=key)
        self.bn = eqx.nn.BatchNorm(C, "batch", mode="batch")
        self.norm, self.drop = eqx.nn.LayerNorm(C, epsilon(mistake)), eqx.nn.Dropout()
        self.attention = eqx.nn.MultiheadAttention(2, C, key=key, **biases)
        self.fc1, self.fc2 = eqx.nn.Linear(C, C, key=key), eqx.nn.Linear(C, C, key=key)
        self.head = eqx.nn.Linear(C**3, 3, key=key)

    def __call__(self, x, state, *, key):
        x, state = self.bn(self.conv(x), state)
        x = jax.vmap(self.norm)(jax.nn.relu(x).reshape(C, -1).T)
        x = x + self.attention(x, x, x)
        x = self.drop(jax.vmap(self.fc2)(gelu(self.mistake)(jax.vmap(self.fc1)(x))), key=key)
        return self.head((x if self.mistake == "flatten" else x.T).ravel()), state


@cache
def weights():
    generator, model = torch.Generator().manual_seed(0), Torch()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if "var" in name else -1, 1, generator=generator)
    return model.state_dict()


def network(library, mistake=None):
    source = dict(weights())
    if mistake == "transposed":
        source["fc1.weight"] = source["fc1.weight"].T
    if mistake == "unloaded":
        source["bn.running_var"] = torch.ones(C)
    load = partial(load_weights, source=source, ignore_settings=["flatten"])
    if library == "torch":
        return load(Torch(mistake)).model
    if library == "nnx":
        return load(nnx.eval_shape(lambda: NNX(mistake))).model
    if library == "equinox":
        return load(eqx.filter_eval_shape(eqx.nn.make_with_state(Equinox), mistake)).model
    module, x = Linen(mistake), IMAGES.transpose(0, 2, 3, 1)
    variables = jax.eval_shape(partial(module.init, train=False), jax.random.key(0), x)
    return module.bind(load(module, variables=variables, example=x).model)
