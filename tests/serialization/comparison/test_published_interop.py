"""Ports of published models: no finding if they are right, and the right one for each mistake."""

import copy
import sys
from functools import partial

import jax.numpy as jnp
import pytest
import torch
from flax import nnx
from torch import nn

from tests.serialization.helpers import run
from xutils.serialization import compare_layers, load_weights

pytestmark = pytest.mark.slow
transformers = pytest.importorskip("transformers")


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = (
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.conv2, self.bn2 = (
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


@pytest.fixture(scope="module")
def resnet():
    from huggingface_hub import hf_hub_download

    from examples import pretrained

    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    model.act, model.pool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    for index, (a, b) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], start=1):
        model.add_module(f"layer{index}", nn.Sequential(Block(a, b), Block(b, b)))
    model.mean, model.flat, model.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    load_weights(model, hf_hub_download(*pretrained.WEIGHTS))
    return pretrained.pretrained(), model, pretrained.photos()[:1]


@pytest.fixture(scope="module")
def minilm():
    from examples import porting

    reference = transformers.AutoModel.from_pretrained(porting.NAME)
    model = porting.ported(reference, partial(nnx.gelu, approximate=False))
    return model, reference, porting.batch(), porting.RENAME


def changed(model, path, change):
    model = layer = nnx.clone(model)
    *keys, last = path.split(".")
    for key in keys:
        layer = layer[int(key)] if key.isdigit() else getattr(layer, key)
    old = getattr(layer, last)
    setattr(layer, last, type(old)(change(old[...])) if isinstance(old, nnx.Variable) else change)
    return model


def check(result, first, cause):
    assert [each.name for each in result.findings] == ([first] if first else [])
    assert cause in result.cause if first else result.notes == []


@pytest.mark.parametrize(
    "path, change, first, cause",
    [
        ("conv1.padding", 3, None, None),
        ("conv1.padding", "SAME", "conv1", "padding: 'SAME' in the model, 3 in the reference"),
        ("layer3.layers.0.conv1.padding", "SAME", "layer3.layers.0.conv1", "padding"),
        ("layer2.layers.1.bn1.epsilon", 1e-3, "layer2.layers.1.bn1", "epsilon: 0.001 in the model"),
        (
            "layer1.layers.1.conv2.kernel",
            jnp.matrix_transpose,
            "layer1.layers.1.conv2",
            "transposed",
        ),
        ("layer4.layers.0.bn2.var", jnp.ones_like, "layer4.layers.0.bn2", "unloaded tensor"),
    ],
)
def test_resnet(resnet, path, change, first, cause):
    model, reference, images = resnet
    check(compare_layers(changed(model, path, change), reference, images), first, cause)


def test_resnet_with_a_head_after_a_flatten(resnet):
    model, reference, images = resnet
    reference = nn.Sequential(
        reference.conv1, reference.bn1, nn.Flatten(), nn.Linear(64 * 16**2, 10)
    )
    head = nnx.Linear(64 * 16**2, 10, rngs=nnx.Rngs(0))
    model = nnx.Sequential(model.conv1, model.bn1, lambda x: x.reshape(len(x), -1), head)
    load_weights(model, reference, ignore_settings=["flatten"])
    check(compare_layers(model, reference, images[:, :32, :32]), "layers.3", "order of a flatten")


@pytest.mark.parametrize(
    "path, change, first, cause",
    [
        ("norm.epsilon", 1e-12, None, None),
        ("blocks.2.norm1.epsilon", 1e-6, "blocks.2.norm1", "epsilon: 1e-06 in the model, 1e-12"),
        (
            "blocks.3.activation",
            nnx.gelu,
            "blocks.3.fc2",
            "the form of GELU: the tanh GELU in the model",
        ),
        ("blocks.1.key.kernel", jnp.transpose, "blocks.1.key", "transposed square weight"),
        ("blocks.5.fc1.bias", jnp.zeros_like, "blocks.5.fc1", "unloaded tensor: blocks.5.fc1.bias"),
    ],
)
def test_minilm(minilm, path, change, first, cause):
    model, reference, batch, rename = minilm
    result = compare_layers(changed(model, path, change), reference, *batch, rename=rename)
    check(result, first, cause)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_right_ports_against_half_precision(resnet, minilm, dtype):
    model, reference, batch, rename = minilm
    check(
        compare_layers(model, copy.deepcopy(reference).to(dtype), *batch, rename=rename), None, None
    )
    model, reference, images = resnet
    check(
        compare_layers(model, copy.deepcopy(reference).to(dtype), images[:, :64, :64]), None, None
    )


def test_attention_that_magnifies_rounding(resnet):
    load = partial(transformers.AutoModel.from_pretrained, "facebook/dinov2-small")
    model = load(attn_implementation="eager", dtype=torch.bfloat16)
    result = compare_layers(model, load(), resnet[2])
    assert result.first is None and max(each.before for each in result.layers) > result.tolerance


def test_the_example():
    lines = run([sys.executable, "examples/porting.py"]).stdout.splitlines()
    assert "between blocks.0.fc1 and blocks.0.fc2: the form of GELU" in lines[-2]
    assert lines[-1].endswith("is None")
