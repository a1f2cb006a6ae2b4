"""Published weights, against Hugging Face's own models. They download 400 MB, once."""

import re
import sys
from functools import partial

import numpy as np
import pytest

from tests.serialization.helpers import run
from xutils.serialization import CheckpointError, load_weights

pytestmark = [pytest.mark.slow, pytest.mark.torch, pytest.mark.jax]


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def name_in_transformers(name):
    for old, new in [
        (r"^conv1", "resnet.embedder.embedder.convolution"),
        (r"^bn1", "resnet.embedder.embedder.normalization"),
        (r"^layer(\d)", lambda match: f"resnet.encoder.stages.{int(match[1]) - 1}.layers"),
        (r"conv(\d)", lambda match: f"layer.{int(match[1]) - 1}.convolution"),
        (r"bn(\d)", lambda match: f"layer.{int(match[1]) - 1}.normalization"),
        (r"downsample\.0", "shortcut.convolution"),
        (r"downsample\.1", "shortcut.normalization"),
        (r"^fc", "classifier.1"),
    ]:
        name = re.sub(old, new, name)
    return name


def test_timms_resnet_in_flax_and_back(transformers):
    import jax
    import safetensors.torch
    import torch
    from flax import nnx
    from huggingface_hub import hf_hub_download

    from examples import pretrained

    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    reference, back = (transformers.ResNetForImageClassification(config).eval() for _ in range(2))
    published = safetensors.torch.load_file(hf_hub_download(*pretrained.WEIGHTS))
    reference.load_state_dict({name_in_transformers(k): v for k, v in published.items()})
    images, model = pretrained.photos(), pretrained.pretrained()
    expected = reference(torch.from_numpy(images).permute(0, 3, 1, 2)).logits.detach()
    with jax.default_matmul_precision("highest"):
        logits = nnx.jit(pretrained.ResNet18.__call__)(model, images)
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)

    load_weights(back, model, lambda name: name_in_transformers(name.replace(".layers", "")))
    for name, tensor in published.items():
        if "num_batches" not in name:
            assert torch.equal(back.state_dict()[name_in_transformers(name)], tensor)


def test_the_example_knows_a_cat_and_coffee():
    output = run([sys.executable, "examples/pretrained.py"]).stdout
    cat, coffee = map(int, re.findall(r"class (\d+)", output))
    assert cat in range(281, 286) and coffee == 967  # ImageNet's house cats, and its espresso


def test_distilgpt2_from_its_folder(transformers):
    import torch
    from flax import nnx
    from huggingface_hub import snapshot_download

    folder = snapshot_download(
        "distilbert/distilgpt2", allow_patterns=["config.json", "model.safetensors"]
    )
    reference = transformers.GPT2LMHeadModel.from_pretrained(folder)
    model = load_weights(transformers.GPT2LMHeadModel(reference.config).eval(), folder).model
    assert model.lm_head.weight is model.transformer.wte.weight
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)

    def block():
        linear = partial(nnx.Linear, rngs=nnx.Rngs(0))
        attn = nnx.Dict(c_attn=linear(768, 2304), c_proj=linear(768, 768))
        return nnx.Dict(attn=attn, mlp=nnx.Dict(c_fc=linear(768, 3072), c_proj=linear(3072, 768)))

    rename = {
        "transformer.h.0": "",
        "transformer.h.0.ln_*": None,
        "transformer.h.0.attn.bias": None,
    }
    not_square = dict.fromkeys(["*.c_attn.weight", "*.mlp.*.weight"], lambda weight: weight)
    for convert in (None, not_square):
        with pytest.raises(CheckpointError, match=r"square \S+attn\.c_proj\.weight.*convert="):
            load_weights(block(), folder, rename, convert, strict=False)
    from_file = load_weights(block(), folder, rename, {"*.c_*.weight": lambda weight: weight})
    from_model = load_weights(block(), model.transformer.h[0], {"ln_*": None})
    x, theirs = (
        torch.randn(2, 768, generator=torch.Generator().manual_seed(0)),
        model.transformer.h[0],
    )
    for ours in (from_file.model, from_model.model):
        got = ours["mlp"]["c_proj"](
            nnx.gelu(ours["mlp"]["c_fc"](ours["attn"]["c_proj"](x.numpy())))
        )
        expected = theirs.mlp(theirs.attn.c_proj(x)).detach()
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-3)
