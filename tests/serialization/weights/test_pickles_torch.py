"""Files of `torch.save`: which are read on which torch version, and the errors for the rest."""

import json
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.torch_version import TorchVersion

from tests.cli.command import printed, refusal
from xutils.serialization import CheckpointError, load_weights

FORMATS = pytest.mark.parametrize("zipped", [True, False])


@pytest.fixture(params=["installed", "2.9.1+cu128", "2.10.0a0+git1", "2.10.0", "2.10.0+cpu"])
def is_safe(request, monkeypatch):
    """Fake torch's version. The nox session with the oldest torch tests a real old one."""
    if request.param == "installed":
        return tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 10)
    monkeypatch.setattr(torch, "__version__", TorchVersion(request.param))
    return request.param in ("2.10.0", "2.10.0+cpu")


@FORMATS
@pytest.mark.parametrize("name", ["a.bin", "pytorch_model.bin.index.json", "."])
def test_an_old_torch_reads_only_a_trusted_pickle(is_safe, zipped, name, tmp_path, monkeypatch):
    source, path = nn.Linear(2, 2), tmp_path / name
    torch.save(source.state_dict(), tmp_path / "a.bin", _use_new_zipfile_serialization=zipped)
    index = {"weight_map": dict.fromkeys(source.state_dict(), "a.bin")}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    model = load_weights(nn.Linear(2, 2), path, trust_pickle=not is_safe).model
    assert torch.equal(model.weight, source.weight)
    assert "weight" in printed("inspect", str(path), *([] if is_safe else ["--trust-pickle"]))
    if not is_safe:
        monkeypatch.delattr(torch, "load")  # the refusal comes before any unpickling
        with pytest.raises(CheckpointError, match=r"Upgrade to torch 2\.10.*trust_pickle=True"):
            load_weights(model, path)
        assert "--trust-pickle" in refusal("inspect", str(path))


def test_trust_is_a_bool():
    with pytest.raises(TypeError, match="trust_pickle"):
        load_weights(nn.Linear(2, 2), "a.pth", trust_pickle="no")


@FORMATS
def test_protocol_3_loads(zipped, tmp_path):
    source, path = nn.Linear(2, 2), tmp_path / "a.pth"
    torch.save(source.state_dict(), path, pickle_protocol=3, _use_new_zipfile_serialization=zipped)
    model = load_weights(nn.Linear(2, 2), path, trust_pickle=True).model
    assert torch.equal(model.weight, source.weight)


@FORMATS
@pytest.mark.parametrize("protocol", [4, 5])
def test_a_later_protocol_gets_a_cure_that_works(protocol, zipped, tmp_path):
    source, model, path = nn.Linear(2, 2), nn.Linear(2, 2), tmp_path / "a.pth"
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(source.state_dict(), path, **options)
    with pytest.raises(CheckpointError, match=f"protocol {protocol}.*weights_only=False"):
        load_weights(model, path)
    load_weights(model, torch.load(path, weights_only=False))
    assert torch.equal(model.weight, source.weight)


def test_other_pickles_get_none_of_torchs_advice(tmp_path):
    (tmp_path / "plain").write_bytes(pickle.dumps({"weight": [1.0]}, 4))
    (tmp_path / "damaged").write_bytes(b"\x80\2\xff" + b"x" * 20)
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated
        torch.jit.save(torch.jit.script(nn.Linear(2, 2)), tmp_path / "script")
    causes = {"plain": r"pickle\.load", "damaged": "damaged", "script": "TorchScript program"}
    for name, cause in causes.items():
        with pytest.raises(CheckpointError, match=cause) as error:
            load_weights(nn.Linear(2, 2), tmp_path / name, trust_pickle=True)
        assert "PyTorch" not in str(error.value)
