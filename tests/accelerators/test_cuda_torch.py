"""Checks on real CUDA of what the meta device can only count. They need `--device cuda`."""

import pytest
import torch

import xutils as xu
from xutils import metrics as M


@pytest.fixture(autouse=True)
def cuda(request):
    if request.config.getoption("device") != "cuda":
        pytest.skip("needs --device cuda")


@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
def test_an_update_does_not_wait():
    evaluator = xu.Evaluator({"acc": M.Accuracy((1, 5)), "f1": M.F1(1000), "ce": M.CrossEntropy()})
    batch = torch.randn(256, 1000, device="cuda"), torch.randint(1000, (256,))
    evaluator.update(*batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        evaluator.update(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected = torch.nn.functional.cross_entropy(batch[0].cpu(), batch[1]).item()
    assert evaluator.compute()["ce"] == pytest.approx(expected)


def test_pinned_labels_may_be_overwritten_while_the_gpu_is_busy():
    evaluator, labels = xu.Evaluator({"acc": M.Accuracy()}), torch.arange(100).pin_memory()
    scores = torch.eye(100, device="cuda")
    evaluator.update(scores, labels)
    torch.cuda._sleep(10**9)
    evaluator.update(scores, labels)
    labels.zero_()
    assert evaluator.compute()["acc"] == 1


def test_4_gb_of_logits_need_at_most_1_gib_more():
    logits = torch.zeros(8, 2048, 128_256, dtype=torch.bfloat16, device="cuda")
    evaluator = xu.Evaluator({"top1": M.Accuracy(), "top5": M.Accuracy(5), "ppl": M.Perplexity()})
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    evaluator.update(logits, torch.zeros(8, 2048, dtype=torch.int64))
    assert evaluator.compute() == pytest.approx({"top1": 1, "top5": 1, "ppl": 128_256}, rel=1e-5)
    assert torch.cuda.max_memory_allocated() - before <= 2**30
