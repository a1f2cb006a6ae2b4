"""A half-precision model's outputs under torch.compile: rounded, differentiable, and not copied."""

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import xutils as xu
from xutils import metrics as M


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def halves(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).bfloat16() for shape in shapes]


@pytest.mark.slow
def test_evaluate_finds_a_model_right_about_its_own_outputs():
    hidden, table = halves((64, 32), (100, 32))

    def model(hidden):
        return (hidden @ table.T) * 0.9

    metrics = {"acc": M.Accuracy((1, 5)).on(target=lambda target: target.argmax(-1)), "e": M.MAE()}
    report = xu.evaluate(model, [(hidden, model(hidden))], metrics, jit=True)
    assert dict(report) == {"acc/top1": 1.0, "acc/top5": 1.0, "e": 0.0}


def loss(pred, target):
    return M.cosine_similarity(3 * pred, target).sum()


def backward(function):
    return lambda pred, target: torch.autograd.grad(function(pred.requires_grad_(), target), pred)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_function_keeps_its_gradient_and_spares_its_inputs(backend):
    inputs, copies = ([array.float() for array in halves((4, 8), (4, 8))] for _ in range(2))
    compiled = torch.compile(loss, fullgraph=True, backend=backend)
    torch.testing.assert_close(backward(compiled)(*inputs), backward(loss)(*copies))
    torch.testing.assert_close(inputs, copies, rtol=0, atol=0)


def test_a_compiled_function_runs_under_torchs_own_transforms():
    inputs = [array.float() for array in halves((4, 8), (4, 8))]
    each = torch.vmap(torch.func.grad(loss))
    compiled = torch.compile(each, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), each(*inputs))


@pytest.mark.slow
def test_shifted_and_widened_logits_are_not_copied():
    hidden, table = halves((2, 9, 16), (1009, 16))
    metric = M.Accuracy()

    def step(state, hidden, table, labels):
        return metric.update(state, (hidden @ table.T).float()[:, :-1], labels)

    arguments = metric.init("torch"), hidden, table, torch.zeros(2, 8, dtype=torch.int64)
    _, (code,) = run_and_get_code(torch.compile(step, fullgraph=True), *arguments)
    of_logits = [line for line in code.splitlines() if "= empty_strided" in line and "1009" in line]
    assert len(of_logits) == 1
    assert "bfloat16" in of_logits[0]
