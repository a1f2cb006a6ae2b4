"""torch modules, from the files that torch and safetensors write."""

import argparse
import copy
import json
import tracemalloc

import pytest
import safetensors.torch
import torch
from torch import nn

from tests.distributed.loopback import INTERFACE
from tests.serialization.helpers import flip, python, run
from xutils.serialization import CheckpointError, load_weights, save


class Net(nn.Module):
    def __init__(self, classes=5):
        super().__init__()
        self.embed, self.rnn, self.norm = nn.Embedding(classes, 4), nn.GRU(4, 4), nn.BatchNorm1d(4)
        self.conv = nn.Conv2d(4, 4, 2).to(memory_format=torch.channels_last)
        self.head = nn.Linear(4, classes, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("mask", torch.ones(3), persistent=False)
        self.norm(torch.randn(3, 4))


def assert_same(got, expected):
    torch.testing.assert_close(got.state_dict(), expected.state_dict(), rtol=0, atol=0)


def in_shards(model, path):
    places = {name: f"{i % 2}.bin" for i, name in enumerate(model.state_dict())}
    path.mkdir()
    for shard in set(places.values()):
        torch.save(
            {k: v for k, v in model.state_dict().items() if places[k] == shard}, path / shard
        )
    (path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))


SAVERS = {
    "ours": lambda model, path: save(path, model),
    "safetensors": lambda model, path: safetensors.torch.save_model(model, str(path)),
    "pth": lambda model, path: torch.save(model.state_dict(), path),
    "old pth": lambda model, path: torch.save(
        model.state_dict(), path, _use_new_zipfile_serialization=False
    ),
    "checkpoint": lambda model, path: torch.save(
        {"state_dict": nn.DataParallel(model).state_dict(), "args": argparse.Namespace(lr=1)}, path
    ),
    "older mask": lambda model, path: torch.save(model.state_dict() | {"mask": model.mask}, path),
    "shards": in_shards,
}


@pytest.mark.parametrize("saver", SAVERS)
def test_files(saver, tmp_path):
    source, model = Net(), Net()
    SAVERS[saver](source, tmp_path / "weights")
    parameters = list(model.parameters())
    assert load_weights(model, tmp_path / "weights", trust_pickle=True).model is model
    assert_same(model, source)
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))
    assert model.conv.weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dtypes", [(torch.bfloat16, torch.float32), (torch.float64, torch.half)])
@pytest.mark.parametrize("step", [1, -1])
def test_casts_are_those_of_load_state_dict(dtypes, step, tmp_path, pytestconfig):
    theirs, ours = dtypes[::step]
    source, model = Net().to(theirs), Net().to(pytestconfig.getoption("device"), ours)
    (expected := copy.deepcopy(model)).load_state_dict(source.state_dict())
    save(tmp_path / "weights", source)
    for each in (source, tmp_path / "weights"):
        assert_same(load_weights(copy.deepcopy(model), each).model, expected)


def test_wrappers_on_either_side():
    source, model = Net(), Net()
    load_weights(torch.compile(model), nn.DataParallel(source))
    assert_same(model, source)


def test_a_failed_load_leaves_the_model_alone(tmp_path):
    before = copy.deepcopy(model := Net())
    with pytest.raises(CheckpointError, match=r"embed.weight \(\(5, 4\) in the model, \(7, 4\)"):
        load_weights(model, Net(7))
    save(tmp_path / "weights", Net())
    flip(tmp_path / "weights")
    with pytest.raises(CheckpointError, match="checksum"):
        load_weights(model, tmp_path / "weights")
    with pytest.raises(CheckpointError, match="are tied, but the source's values differ"):
        load_weights(model, Net().state_dict() | {"head.weight": torch.zeros(5, 4)})
    assert_same(model, before)
    assert load_weights(model, Net(7), strict=False).missing == ["embed.weight", "head.weight"]


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_runs_no_code(tmp_path, zipped, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    content = {"model": Net().state_dict(), "extra": Payload(tmp_path / "ran")}
    torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(CheckpointError, match=r"holds a _?io\.open.*could run code"):
        load_weights(Net(), tmp_path / "a.pth", trust_pickle=True)
    assert not (tmp_path / "ran").exists()


def test_a_truncated_pth(tmp_path):
    torch.save(Net().state_dict(), path := tmp_path / "a.pth")
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(CheckpointError, match=r"cannot load .*a\.pth"):
        load_weights(Net(), path, trust_pickle=True)


def test_layers_that_load_in_their_own_way():
    from torch.ao.quantization import PerChannelMinMaxObserver

    source = nn.Sequential(
        nn.Linear(3, 2), PerChannelMinMaxObserver(1), nn.InstanceNorm1d(4, affine=True)
    )
    source[:2](torch.randn(5, 3)), nn.init.normal_(source[2].weight)
    model = nn.Sequential(
        nn.LazyLinear(2), PerChannelMinMaxObserver(1), nn.InstanceNorm1d(4, affine=True)
    )
    assert_same(load_weights(model, source).model, source)
    lazy = load_weights(nn.LazyLinear(2, bias=False), {"kernel": source[0].weight.T}).model
    assert torch.equal(lazy.weight, source[0].weight)


def test_what_holds_no_plain_values_is_refused():
    with pytest.raises(ValueError, match="to_empty"):
        load_weights(nn.Linear(2, 2, device="meta"), nn.Linear(2, 2))
    with pytest.raises(CheckpointError, match="a shape without values"):
        load_weights(nn.Linear(2, 2), nn.Linear(2, 2, device="meta"))
    (sparse := nn.Module()).register_buffer("weight", torch.eye(2).to_sparse())
    for pair in ((sparse, nn.Embedding(2, 2)), (nn.Embedding(2, 2), sparse)):
        with pytest.raises(CheckpointError, match="no dense array"):
            load_weights(*pair)


def test_a_look_alike_of_a_linear_layer_is_not_copied():
    (turned := nn.Module()).weight = nn.Parameter(torch.randn(2, 2))
    with pytest.raises(CheckpointError, match="the Module at the root is not a layer whose layout"):
        load_weights(nn.Linear(2, 2, bias=False), turned)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript():
    source, model = (torch.jit.script(nn.Sequential(nn.Linear(2, 2))) for _ in range(2))
    assert_same(load_weights(model, source).model, source)


def test_a_model_may_be_its_own_source():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    swapped = nn.Sequential(*copy.deepcopy(model)[::-1].children())
    assert_same(load_weights(model, model, {"0": "1", "1": "0"}).model, swapped)


def test_autograd_notices_the_new_values():
    model = nn.Linear(2, 2)
    loss = model(torch.randn(2, requires_grad=True)).sum()
    load_weights(model, nn.Linear(2, 2))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("word", ["weight", "kernel"])
def test_a_file_is_never_in_memory_whole(tmp_path, word):
    model = nn.Sequential(*[nn.Linear(2048, 4096, bias=False) for _ in range(3)])
    tensors = {f"{i}.{word}": torch.randn(4096, 2048) for i in range(3)}
    save(tmp_path / "weights", {k: v if word == "weight" else v.T for k, v in tensors.items()})
    tracemalloc.start()  # it tracks NumPy's allocations too
    try:
        load_weights(model, tmp_path / "weights")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert torch.equal(model[2].weight, tensors[f"2.{word}"])
    assert 0 < peak < model[0].weight.nbytes


@pytest.mark.slow
def test_from_a_bucket(bucket):
    source = Net()
    save(f"{bucket.url}/folder/model.safetensors", source, storage_options=bucket.options)
    loaded = load_weights(Net(), f"{bucket.url}/folder", storage_options=bucket.options)
    assert_same(loaded.model, source)


@pytest.mark.slow
def test_a_sharded_module_keeps_its_sharding(tmp_path):
    code = """
        import os, sys, torch, torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        from xutils.serialization import load_weights

        rank = int(os.fork() == 0)
        dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=2)
        kernel = torch.arange(16.0).reshape(4, 4)
        mesh = dist.init_device_mesh("cpu", (2,))
        model = fully_shard(torch.nn.Linear(4, 4, bias=False), mesh=mesh)
        load_weights(model, {"kernel": kernel})
        print(torch.equal(model.weight.to_local(), kernel.T[2 * rank :][:2]), flush=True)
        dist.barrier()
        os._exit(0 if rank else os.wait()[1])
    """
    assert run(python(code, tmp_path), GLOO_SOCKET_IFNAME=INTERFACE).stdout.count("True") == 2
