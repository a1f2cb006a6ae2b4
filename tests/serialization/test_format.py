"""Files of each format version, which every later release must read. Never regenerate them."""

import argparse
import json
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import xxhash

from tests.libraries import to_numpy
from tests.serialization.helpers import assert_same, python, run
from xutils.serialization import Checkpointer, capture_init, load, load_model, save

FIXTURES = Path(__file__).parent / "fixtures"
WEIGHT = np.arange(6, dtype="f4").reshape(2, 3)
TREE = {
    "arrays": [WEIGHT, WEIGHT.astype(ml_dtypes.bfloat16), np.int8(3), np.array([1j]), WEIGHT[:0]],
    "tied": WEIGHT,
    1: (None, True, "text", 0.5, float("nan"), 2**64, 1 + 2j, b"\0", Path("a/b"), {1}, np.float32),
}
TREE_2 = {
    "arguments": argparse.Namespace(rate=0.5, weight=WEIGHT),
    "options": SimpleNamespace(name="a"),
    "classes": np.array([["cat", "dog"]]),
    "small": [
        WEIGHT[1, 1:2].astype(getattr(ml_dtypes, f"float8_{kind}"))
        for kind in ("e4m3fnuz", "e5m2fnuz", "e8m0fnu")
    ],
}


class Gain:
    @capture_init
    def __init__(self, shape, name=""):
        self.name, self.weight = name, np.zeros(shape, "f4")

    def state_dict(self):
        return {"weight": self.weight}

    def load_state_dict(self, state):
        self.weight = state["weight"]


def test_a_tree_is_read_and_written_as_in_version_1(path):
    fixture = FIXTURES / "tree.safetensors"
    assert_same(load(fixture), TREE)
    save(path, TREE)
    assert path.read_bytes() == fixture.read_bytes()


def test_a_tree_is_read_and_written_as_in_version_2(path):
    fixture = FIXTURES / "tree-2.safetensors"
    loaded = load(fixture)
    assert type(loaded["arguments"]) is argparse.Namespace
    assert_same(
        loaded | {"arguments": vars(loaded["arguments"])},
        TREE_2 | {"arguments": vars(TREE_2["arguments"])},
    )
    save(path, TREE_2)
    assert path.read_bytes() == fixture.read_bytes()


@pytest.mark.torch
def test_a_sparse_tensor_of_version_2():
    import torch

    loaded = load(FIXTURES / "sparse-2.safetensors", like="torch")
    assert loaded.layout == torch.sparse_coo
    assert_same(loaded.to_dense().numpy(), WEIGHT)


def test_a_model_of_version_1():
    model = load_model(FIXTURES / "model.safetensors", Gain)
    assert_same([model.name, model.weight], ["first", WEIGHT])


def test_a_checkpoint_of_version_1():
    parts = {"model": Gain((2, 3)), "history": []}
    assert Checkpointer(FIXTURES / "run", best="loss", mode="min").restore(parts, "best") == 20
    assert_same([parts["model"].weight, parts["history"]], [WEIGHT, [{"loss": 0.25}]])


@pytest.mark.parametrize("origin", ["torch", "jax"])
def test_a_frameworks_file_loads_on_every_backend(backend, origin):
    tree = load(FIXTURES / f"{origin}.safetensors", like=backend.backend)
    assert type(tree["weight"]) is type(backend(WEIGHT))
    assert_same(to_numpy(tree["weight"]), WEIGHT.astype(ml_dtypes.bfloat16))


@pytest.mark.jax
def test_a_key_of_version_1():
    import jax

    assert load(FIXTURES / "jax.safetensors")["key"] == jax.random.key(7)


def test_loading_imports_no_framework():
    code = """
        import sys
        from xutils.serialization import load
        load(f"{sys.argv[1]}/torch.safetensors", like={"weight": None, "dtype": None})
        assert load(f"{sys.argv[1]}/jax.safetensors")["key"].tolist() == [0, 7]
        assert not {"torch", "jax", "flax"} & set(sys.modules)
    """
    run(python(code, FIXTURES))


def test_checksums_are_as_documented():
    content = (FIXTURES / "tree.safetensors").read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    metadata = header.pop("__metadata__")
    blanked = content[8:end].replace(metadata["xutils.checksum"].encode(), b"0" * 16, 1)
    assert xxhash.xxh3_64_hexdigest(blanked) == metadata["xutils.checksum"]
    assert json.loads(metadata["xutils.arrays"]) == {
        name: xxhash.xxh3_64_hexdigest(content[end:][slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }
