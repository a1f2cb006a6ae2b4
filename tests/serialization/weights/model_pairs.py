"""The same layer in each library. Channel counts are equal, so shapes cannot reveal a layout."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
import torch
from flax import linen, nnx
from torch import nn

from xutils.serialization import load_weights

C = 4
LIBRARIES = ("torch", "nnx", "linen", "equinox")


@dataclass(frozen=True)
class Layer:
    """A layer in each library. Inputs have channels last, and `space` spatial axes."""

    shape: tuple[int, ...]
    torch: Any
    nnx: Any = None
    linen: Any = None
    equinox: Any = None
    space: int = 0
    inputs: int = 1
    is_default: bool = True
    """Whether a file's names are enough to tell its layout."""


def convolution(space, groups=1):
    kernel, flax = (C,) * space, {"padding": "VALID", "feature_group_count": groups}
    return Layer(
        (2, *[5] * space, C),
        partial(getattr(nn, f"Conv{space}d"), C, C, C, groups=groups),
        partial(nnx.Conv, C, C, kernel, **flax),
        partial(linen.Conv, C, kernel, **flax),
        partial(eqx.nn.Conv, space, C, C, C, groups=groups),
        space,
    )


def transposed(space, groups=1, bias=True, transpose_kernel=False):
    kernel, strides = (C,) * space, (2,) * space
    flax = {"padding": "VALID", "use_bias": bias, "transpose_kernel": transpose_kernel}
    return Layer(
        (2, *[2] * space, C),
        partial(getattr(nn, f"ConvTranspose{space}d"), C, C, C, 2, groups=groups, bias=bias),
        groups == 1 and partial(nnx.ConvTranspose, C, C, kernel, strides, **flax),
        groups == 1 and partial(linen.ConvTranspose, C, kernel, strides, **flax),
        partial(eqx.nn.ConvTranspose, space, C, C, C, 2, groups=groups, use_bias=bias),
        space,
        is_default=not transpose_kernel,
    )


def batch_norm(mode):
    return Layer(
        (2, 3, C),
        partial(nn.BatchNorm1d, C),
        partial(nnx.BatchNorm, C, use_running_average=True),
        partial(linen.BatchNorm, use_running_average=True),
        lambda key: eqx.nn.BatchNorm(C, "batch", inference=True, mode=mode),
        space=1,
    )


def attention(bias=True, width=C):
    biases = {f"use_{name}_bias": bias for name in ("query", "key", "value", "output")}
    return Layer(
        (2, 3, C),
        partial(nn.MultiheadAttention, C, 2, bias=bias, kdim=width, vdim=width, batch_first=True),
        partial(nnx.MultiHeadAttention, 2, C, in_kv_features=width, use_bias=bias, decode=False),
        partial(linen.MultiHeadDotProductAttention, 2, use_bias=bias),
        partial(eqx.nn.MultiheadAttention, 2, C, width, width, **biases),
        inputs=width,
    )


EPSILON = {"epsilon": 1e-5}
LAYERS = {
    "linear": Layer(
        (2, C),
        partial(nn.Linear, C, C),
        partial(nnx.Linear, C, C),
        partial(linen.Dense, C),
        partial(eqx.nn.Linear, C, C),
    ),
    **{f"conv{space}d": convolution(space) for space in (1, 2, 3)},
    "grouped": convolution(2, groups=2),
    "depthwise": convolution(1, groups=C),
    **{f"transposed{space}d": transposed(space) for space in (1, 2, 3)},
    "transposed-grouped": transposed(2, groups=2),
    "transposed-no-bias": transposed(1, bias=False),
    "transpose_kernel": transposed(2, transpose_kernel=True),
    "embedding": Layer(
        (C,),
        partial(nn.Embedding, C, C),
        partial(nnx.Embed, C, C),
        partial(linen.Embed, C, C),
        partial(eqx.nn.Embedding, C, C),
    ),
    "batch-norm": batch_norm("batch"),
    "batch-norm-ema": batch_norm("ema"),
    "layer-norm": Layer(
        (2, C),
        partial(nn.LayerNorm, C),
        partial(nnx.LayerNorm, C, **EPSILON),
        partial(linen.LayerNorm, **EPSILON),
        lambda key: eqx.nn.LayerNorm(C),
    ),
    "group-norm": Layer(
        (2, 3, C),
        partial(nn.GroupNorm, 2, C),
        partial(nnx.GroupNorm, C, 2, **EPSILON),
        partial(linen.GroupNorm, 2, **EPSILON),
        lambda key: eqx.nn.GroupNorm(2, C),
        space=1,
    ),
    "rms-norm": Layer(
        (2, C),
        partial(nn.RMSNorm, C, 1e-5),
        partial(nnx.RMSNorm, C, **EPSILON),
        partial(linen.RMSNorm, **EPSILON),
        lambda key: eqx.nn.RMSNorm(C, use_bias=False),
    ),
    "attention": attention(),
    "attention-no-bias": attention(bias=False),
    "cross-attention": attention(width=6),
}


class Compact(linen.Module):
    make: Any

    @linen.compact
    def __call__(self, *inputs):
        return self.make(name="layer")(*inputs)


def inputs_of(layer):
    if layer.shape == (C,):
        return [np.arange(C)]
    random = np.random.default_rng(0)
    x = random.normal(size=layer.shape).astype(np.float32)
    memory = random.normal(size=(2, 5, layer.inputs)).astype(np.float32)
    return [x] if layer.inputs == 1 else [x, memory, memory]


def random_torch(layer):
    model = nn.ModuleDict({"layer": layer.torch()}).eval()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if "var" in name else -1, 1).div_(tensor[0].numel() ** 0.5)
    return model


def make(library, layer):
    """A model with the one layer `layer`. JAX models are abstract, to avoid compiling an init."""
    if library == "torch":
        return random_torch(layer)
    if library == "nnx":
        return nnx.eval_shape(lambda: nnx.Dict(layer=layer.nnx(rngs=nnx.Rngs(0))))
    if library == "linen":
        module = Compact(layer.linen)
        return module.bind(jax.eval_shape(module.init, jax.random.key(0), *inputs_of(layer)))
    with_state = eqx.nn.make_with_state(lambda key: Single(layer.equinox(key=key)))
    return eqx.filter_eval_shape(with_state, jax.random.key(0))


class Single(eqx.Module):
    layer: eqx.Module


def filled(library, layer, source):
    loaded = load_weights(model := make(library, layer), source)
    assert (loaded.missing, loaded.unused) == ([], [])
    return Compact(layer.linen).bind(loaded.model) if isinstance(model, Compact) else loaded.model


def output(model, layer):
    inputs = inputs_of(layer)
    if isinstance(model, (nnx.Module, linen.Module)):
        return np.asarray((model["layer"] if isinstance(model, nnx.Module) else model)(*inputs))
    inputs = [np.moveaxis(x, -1, 1) if layer.space else x for x in inputs]
    if isinstance(model, nn.Module):
        result = model["layer"](*map(torch.from_numpy, inputs))
        result = (result[0] if isinstance(result, tuple) else result).detach().numpy()
    elif isinstance(model[0].layer, eqx.nn.BatchNorm):
        result = jax.vmap(lambda x: model[0].layer(x, model[1])[0], axis_name="batch")(*inputs)
    else:
        result = jax.vmap(model[0].layer)(*inputs)
    return np.moveaxis(np.asarray(result), 1, -1) if layer.space else np.asarray(result)
