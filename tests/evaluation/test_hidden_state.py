"""State that frameworks and threads keep or change while `evaluate` runs."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xutils as xu
from tests.libraries import TORCH_COMPILERS, params, to_numpy
from xutils import metrics as M

OUTPUTS = {"each": M.PerSample(M.Mean().on(values="pred"))}
ZEROS = [(np.zeros(1, np.float32), np.zeros(1))] * 3


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("framework", params(*TORCH_COMPILERS), indirect=True)
def test_autocast_keeps_no_old_weights(framework, jit):
    import torch

    model = torch.nn.Linear(2, 2, bias=False, device=framework.device)
    inputs, right = framework(np.eye(2, dtype="f")), {"weight": torch.eye(2)}
    model.load_state_dict({"weight": 1 - torch.eye(2)})

    def accuracy():
        return xu.evaluate(model, [(inputs, np.arange(2))], {"": M.Accuracy()}, jit=jit)[""]

    with torch.autocast(framework.device):
        assert accuracy() == 0
        model(inputs).sum().backward()  # fails on a copy that was made without gradients
        with xu.serialization.swap_state(model, right):
            assert model(inputs).argmax(-1).tolist() == [0, 1]
            assert accuracy() == 1
        assert model(inputs).argmax(-1).tolist() == [1, 0]
        model.load_state_dict(right)
        assert accuracy() == 1


def counting_model(framework, kind):
    if framework.backend == "torch":
        import torch

        class Counting(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.calls = torch.nn.Buffer(framework(np.zeros((), "f")))

            def forward(self, inputs):
                return inputs + self.calls.add_(1)

        return Counting()
    from flax import nnx

    class Counting(nnx.Module):
        def __init__(self):
            if kind != "made late":
                self.calls = getattr(nnx, kind)(framework(0.0))

        def __call__(self, inputs):
            if not hasattr(self, "calls"):
                self.calls = nnx.Cache(framework(0.0))
            self.calls[...] += 1
            self.seen = nnx.Intermediate(inputs)
            return inputs + self.calls[...]

    return Counting()


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("kind", ["Cache", "Variable", "made late"])
def test_a_models_state_carries_over(framework, kind, jit):
    model = counting_model(framework, kind)
    assert xu.evaluate(model, ZEROS, OUTPUTS, jit=jit)["each"].tolist() == [1, 2, 3]
    assert to_numpy(model.calls[...]) == 3


def normalising_model(framework):
    """A model that changes in training mode, and a function that tells whether it is in that."""
    if framework.backend == "torch":
        import torch

        model = torch.nn.BatchNorm1d(1, eps=0.0, device=framework.device)
        return model, lambda: model.training
    from flax import nnx

    model = nnx.BatchNorm(1, epsilon=0, rngs=nnx.Rngs(0))
    return model, lambda: not model.use_running_average


def test_overlapping_evaluations_of_one_model(framework):
    model, is_training = normalising_model(framework)
    batch = np.float32([[1], [3]]), np.zeros(2)
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    def batches(began, awaited):
        began.set()
        assert awaited.wait(60)
        yield batch

    def evaluate(*events):
        return xu.evaluate(model, batches(*events), OUTPUTS, jit=False)["each"].tolist()

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(evaluate, first_began, second_began)
        assert first_began.wait(60)
        second = pool.submit(evaluate, second_began, first_ended)
        assert first.result() == [1, 3]
        first_ended.set()
        assert second.result() == [1, 3]
    assert is_training()


def test_threads_may_share_an_evaluator(backend):
    evaluator, one, interval = (
        xu.Evaluator({"sum": M.Sum()}),
        backend([1.0]),
        sys.getswitchinterval(),
    )

    def work(_):
        for _ in range(200):
            evaluator.update(one)
        evaluator.merge(xu.Evaluator({"sum": M.Sum()}))

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert evaluator.compute() == {"sum": 800}
