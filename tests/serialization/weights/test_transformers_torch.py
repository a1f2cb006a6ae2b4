"""Folders of `save_pretrained`, against `from_pretrained`."""

import pytest
import torch
from torch import nn

from xutils.serialization import CheckpointError, load_weights, save

transformers = pytest.importorskip("transformers")

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,  # square weights do not show a wrong layout by their shapes
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}
TEXT = SIZES | {"vocab_size": 20, "num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 2}
OPTIONS = {
    "ViTForImageClassification": SIZES | {"image_size": 16},
    "MixtralForCausalLM": TEXT | {"num_local_experts": 12},  # expert 10 comes after expert 2
    "GPTNeoXForCausalLM": TEXT,
    "Qwen2MoeForCausalLM": TEXT
    | {"num_experts": 4, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8},
    "Dinov2Model": SIZES | {"use_swiglu_ffn": True},
    "BertForMaskedLM": TEXT,
    "MarianMTModel": {
        **dict.fromkeys(("d_model", "encoder_ffn_dim", "decoder_ffn_dim", "vocab_size"), 16),
        **dict.fromkeys(("encoder_layers", "decoder_layers", "pad_token_id"), 1),
        "decoder_start_token_id": 1,
    },
}


def new(name, **changes):
    cls = getattr(transformers, name)
    model = cls(cls.config_class(**OPTIONS[name] | changes))
    for parameter in model.parameters():
        if parameter.requires_grad:
            nn.init.normal_(parameter)
    return model


def assert_same(got, expected):
    torch.testing.assert_close(got.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_folder_loads_into_the_class_that_wrote_it(name, tmp_path):
    (source := new(name)).save_pretrained(tmp_path, max_shard_size="20KB")
    model = load_weights(new(name), tmp_path).model
    assert_same(model, type(source).from_pretrained(tmp_path))
    assert_same(model, source)


@pytest.mark.parametrize("name", OPTIONS)
def test_the_models_own_names_are_not_converted(name, tmp_path):
    save(tmp_path / "ours", source := new(name))
    for each in (source, source.state_dict(), tmp_path / "ours"):
        assert_same(load_weights(new(name), each).model, source)


def test_a_model_inside_another_and_in_another_dtype(tmp_path):
    (source := new("MixtralForCausalLM").bfloat16()).save_pretrained(tmp_path)
    model = nn.ModuleDict({"body": new("MixtralForCausalLM"), "head": nn.Linear(2, 2, bias=False)})
    loaded = load_weights(nn.DataParallel(model), tmp_path, {"": "body"}, strict=False)
    assert (loaded.missing, loaded.unused) == (["head.weight"], [])
    assert_same(model["body"], source.float())


def test_the_base_models_prefix_is_added_or_removed(tmp_path):
    source, model = new("ViTForImageClassification"), new("ViTForImageClassification")
    source.save_pretrained(tmp_path / "whole")
    load_weights(model.vit, tmp_path / "whole", {"classifier": None})
    assert_same(model.vit, source.vit)
    source.vit.save_pretrained(tmp_path / "base")
    loaded = load_weights(new("ViTForImageClassification"), tmp_path / "base", strict=False)
    assert loaded.missing == ["classifier.weight", "classifier.bias"]
    assert_same(loaded.model.vit, source.vit)


def test_convert_sees_the_files_names(tmp_path):
    (source := new("GPTNeoXForCausalLM")).save_pretrained(tmp_path)
    model = new("GPTNeoXForCausalLM")
    load_weights(model, tmp_path, convert={"embed_out.weight": lambda weight: -weight})
    assert torch.equal(model.get_output_embeddings().weight, -source.get_output_embeddings().weight)


def test_experts_that_do_not_fit_are_an_error(tmp_path):
    new("MixtralForCausalLM").save_pretrained(tmp_path)
    with pytest.raises(CheckpointError, match=r"misshapen: .*experts"):
        load_weights(new("MixtralForCausalLM", num_local_experts=4), tmp_path)
    one_expert = {"model.layers.*.block_sparse_moe.experts.3.w1": None}
    with pytest.raises(CheckpointError, match=r"missing: .*experts"):
        load_weights(new("MixtralForCausalLM"), tmp_path, one_expert)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "repository"),
    [("Dinov2Model", "facebook/dinov2-small"), ("WhisperModel", "openai/whisper-tiny")],
)
def test_a_published_folder(name, repository):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(repository, allow_patterns=["config.json", "model.safetensors"])
    reference = getattr(transformers, name).from_pretrained(folder)
    assert_same(load_weights(type(reference)(reference.config), folder).model, reference)
