"""`evaluate` on torch modules."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import xutils as xu
from tests.libraries import TORCH_COMPILERS, params
from xutils import metrics as M

METRICS = {"ce": M.CrossEntropy()}
pytestmark = pytest.mark.parametrize("framework", params(*TORCH_COMPILERS), indirect=True)


@pytest.fixture
def setting(framework):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 3))
    dataset = TensorDataset(torch.randn(22, 5), torch.randint(3, (22,)))
    return model.to(framework.device), DataLoader(dataset, batch_size=8)


def loss_of(model, loader):
    inputs, labels = (tensor.to(model[0].weight.device) for tensor in loader.dataset.tensors)
    return nn.functional.cross_entropy(model(inputs), labels)


def test_training_in_between_compiles_nothing_more(setting, compilations):
    model, loader = setting
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        loss_of(model.train(), loader).backward()
        optimizer.step()
        report = xu.evaluate(model, loader, METRICS, jit=True)
        assert report["ce"] == pytest.approx(loss_of(model.eval(), loader).item(), rel=1e-5)
    assert compilations() == 2  # for the full batches, and for the last


def test_each_submodules_mode_comes_back_even_after_an_exception(setting):
    model, loader = setting
    model[1].eval()
    modes = [module.training for module in model.modules()]

    def step(model, batch):
        assert not torch.is_grad_enabled()
        assert not any(module.training for module in model.modules())
        raise KeyError("from the step")

    with pytest.raises(KeyError, match="from the step"):
        xu.evaluate(model, loader, METRICS, step=step)
    assert [module.training for module in model.modules()] == modes
    assert torch.is_grad_enabled()


def test_a_model_of_two_inputs_with_a_dict_for_output(framework):
    class Pair(nn.Bilinear):
        def forward(self, left, right):
            return {"logits": super().forward(left, right)}

    def step(model, batch):
        return {"pred": model(batch["left"], batch["right"]), "target": batch["label"]}

    model, left = Pair(2, 2, 3), np.random.default_rng(0).normal(size=(5, 2))
    loader = DataLoader(
        [{"left": np.float32(x), "right": np.float32(-x), "label": 1} for x in left], 3
    )
    report = xu.evaluate(
        model, loader, {"ce": M.CrossEntropy().on(pred="logits")}, step=step, jit=True
    )
    logits = model(torch.tensor(left).float(), torch.tensor(-left).float())["logits"]
    assert report["ce"] == pytest.approx(-logits.log_softmax(-1)[:, 1].mean().item())


def test_a_model_with_a_graph_break_still_runs_and_says_so(framework):
    class Branching(nn.Module):
        def forward(self, inputs):
            return inputs if inputs.sum() > 0 else -inputs

    with pytest.warns(UserWarning, match="compiled in pieces"):
        report = xu.evaluate(
            Branching(),
            [(-torch.ones(2), torch.zeros(2))],
            {"mean": M.Mean().on(values="pred")},
            jit=True,
        )
    assert report == {"mean": 1}


@pytest.mark.parametrize("buffers", [False, True])
def test_a_model_whose_weights_accelerate_has_offloaded(setting, framework, buffers):
    accelerate = pytest.importorskip("accelerate")
    model, loader = setting
    expected = loss_of(model.eval(), loader).item()
    accelerate.cpu_offload(model, torch.device(framework.device), offload_buffers=buffers)
    assert model[0].weight.is_meta
    assert xu.evaluate(model, loader, METRICS)["ce"] == pytest.approx(expected, rel=1e-5)
    assert xu.training.measure_inference_time(model, torch.ones(2, 5), repetitions=1).mean > 0
