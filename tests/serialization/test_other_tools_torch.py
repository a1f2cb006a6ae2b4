"""Exchanging files with torch and related tools, and states that only torch has."""

import copy

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import xutils as xu
from tests.serialization.helpers import python, run
from xutils import metrics as M
from xutils import seeding
from xutils.serialization import Checkpointer, CheckpointError, copy_state, load, save, swap_state


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*(torch.ao.quantization|reduce_range)")
def test_a_quantization_aware_model_loads_into_a_fresh_one(path):
    from torch.ao import quantization

    def fresh(width=4):
        model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(3, width, 1), nn.ReLU())
        model.qconfig = quantization.get_default_qat_qconfig("fbgemm")
        return quantization.prepare_qat(model)

    trained, x = fresh(), torch.randn(2, 3, 4, 4)
    trained(x)
    save(path, trained)
    loaded = load(path, like=fresh())
    assert loaded[1].weight_fake_quant.scale.shape == (4,)
    assert_equal(loaded.state_dict(), trained.state_dict())
    assert_equal(loaded(x), trained(x))
    with pytest.raises(CheckpointError, match=r"misshapen: 1\.weight"):
        load(path, like=fresh(width=5))


@pytest.mark.parametrize("name", ["float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_every_float8_of_safetensors(path, name):
    tensor = torch.arange(256, dtype=torch.uint8).view(getattr(torch, name))
    safetensors.torch.save_file({"w": tensor}, path)
    assert_equal(load(path, like="torch")["w"].view(torch.uint8), tensor.view(torch.uint8))
    np.testing.assert_array_equal(load(path)["w"].astype("f4"), tensor.float())
    save(path, {"w": tensor})
    again = safetensors.torch.load_file(path)["w"]
    assert again.dtype == tensor.dtype and again.view(torch.uint8).equal(tensor.view(torch.uint8))


@pytest.mark.parametrize("protocol", [{}, {"_use_new_zipfile_serialization": False}])
def test_load_sends_a_pth_to_load_weights(path, protocol):
    torch.save({"w": torch.ones(2)}, path, **protocol)
    with pytest.raises(CheckpointError, match=r"torch\.save.*load_weights"):
        load(path)


def test_a_tied_model_that_safetensors_wrote(path):
    def tied():
        model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
        model[1].weight = model[0].weight
        return model

    safetensors.torch.save_model(model := tied(), path)
    assert_equal(load(path, like=tied()).state_dict(), model.state_dict())
    with pytest.raises(CheckpointError, match=r"missing: 1\.weight"):
        load(path, like=nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5)))


def test_the_version_of_torch_and_omegaconfs_betas(tmp_path):
    config = pytest.importorskip("omegaconf").OmegaConf.create({"betas": [0.8, 0.9]})

    def parts(betas):
        optimizer = torch.optim.Adam([nn.Parameter(torch.ones(1))])
        optimizer.param_groups[0]["betas"] = betas
        return {"optimizer": optimizer, "torch": torch.__version__}

    Checkpointer(tmp_path).save(1, parts(config.betas))
    Checkpointer(tmp_path).restore(restored := parts((0.1, 0.2)))
    assert list(restored["optimizer"].param_groups[0]["betas"]) == [0.8, 0.9]
    assert restored["torch"] == torch.__version__ and restored["torch"] > (2, 0)


class Graph(nn.Module):
    def __init__(self, adjacency):
        super().__init__()
        self.register_buffer("adjacency", adjacency)


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta", "ignore:Sparse invariant")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_a_sparse_buffer_with_another_count_of_entries(path, layout):
    def sparse(dense):
        blocks = {"blocksize": (2, 2)} if layout[0] == "b" else {}
        return dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), **blocks)

    saved, model = Graph(sparse(torch.rand(4, 4).triu())), Graph(sparse(torch.eye(4)))
    with swap_state(model, copy_state(saved)):
        assert_equal(model.adjacency, saved.adjacency)
    assert_equal(model.adjacency, sparse(torch.eye(4)))
    save(path, saved)
    assert_equal(load(path, like=model).adjacency, saved.adjacency)
    assert_equal(load(path)["adjacency"], saved.adjacency)
    for other in (sparse(torch.eye(6)), torch.eye(4)):
        with pytest.raises(CheckpointError, match="misshapen: adjacency"):
            load(path, like=Graph(other))


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_training_with_sparse_momentum_goes_on_bit_for_bit(tmp_path):
    def start():
        model = nn.Embedding(9, 3, sparse=True)
        return {"model": model, "sgd": torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)}

    def train(parts):
        for ids in ([1, 1, 4], [4, 7, 1]):
            parts["sgd"].zero_grad()
            parts["model"](torch.tensor(ids)).sin().sum().backward()
            parts["sgd"].step()

    train(steady := start())
    Checkpointer(tmp_path).save(1, steady)
    Checkpointer(tmp_path).restore(resumed := start())
    train(steady), train(resumed)
    assert_equal(resumed["model"].weight, steady["model"].weight)


def test_sparse_indices_that_point_outside_are_refused(path):
    save(path, torch.sparse_coo_tensor([[7]], [1.0], (2,), check_invariants=False))
    with pytest.raises(CheckpointError, match=r"torch\.sparse"):
        load(path)
    code = "import sys, xutils.serialization as s; print(s.load(sys.argv[1])['values'])"
    assert run(python(code, path)).stdout == "[1.]\n"  # without torch, it loads as a dict


def evaluator():
    return xu.Evaluator({"f1": M.F1(3, average=None), "acc": M.Accuracy()})


def test_the_form_for_torch_save(tmp_path):
    path = tmp_path / "state.pt"
    logits, labels = torch.randn(20, 3), torch.randint(3, (20,))
    (first := evaluator()).update(logits, labels)
    generator = np.random.default_rng(0)
    state = {"report": first.compute(), "evaluator": first, "random": seeding, "own": generator}
    torch.save(copy_state(state, like="torch"), path)
    draws = np.random.rand(), torch.rand(()).item(), generator.random()

    loaded = torch.load(path)
    (second := evaluator()).load_state_dict(loaded["evaluator"])
    seeding.set_state(loaded["random"])
    generator.bit_generator.state = loaded["own"]
    assert (np.random.rand(), torch.rand(()).item(), generator.random()) == draws
    assert xu.Report(loaded["report"]).scalars() == first.compute().scalars()
    assert xu.Report(loaded["report"]).to_json() == second.compute().to_json()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:lightning.*", "ignore:.*LeafSpec")
def test_lightning_resumes(tmp_path):
    lightning = pytest.importorskip("lightning")

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.linear, self.seen = nn.Linear(2, 3), xu.Evaluator({"acc": M.Accuracy()})

        def training_step(self, batch):
            logits = self.linear(batch[0] + torch.rand(2))
            self.seen.update(logits.detach(), batch[1])
            return nn.functional.cross_entropy(logits, batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

        def on_save_checkpoint(self, checkpoint):
            checkpoint["xutils"] = copy_state({"seen": self.seen, "random": seeding}, like="torch")

        def on_load_checkpoint(self, checkpoint):
            self.seen.load_state_dict(checkpoint["xutils"]["seen"])
            seeding.set_state(checkpoint["xutils"]["random"])

    def fit(model, epochs, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = lightning.Trainer(max_epochs=epochs, accelerator="cpu", **quiet)
        trainer.fit(model, torch.utils.data.DataLoader(batches, None), **options)
        return trainer

    batches = [(torch.randn(8, 2), torch.randint(3, (8,))) for _ in range(3)]
    steady, stopped, resumed = Classifier(), Classifier(), Classifier()
    stopped.load_state_dict(copy.deepcopy(steady.state_dict()))
    torch.manual_seed(0), fit(steady, 2)
    torch.manual_seed(0), fit(stopped, 1).save_checkpoint(tmp_path / "last.ckpt")
    torch.manual_seed(1), fit(resumed, 2, ckpt_path=tmp_path / "last.ckpt", weights_only=True)
    assert resumed.seen.compute() == steady.seen.compute()
    assert_equal(resumed.state_dict(), steady.state_dict())
