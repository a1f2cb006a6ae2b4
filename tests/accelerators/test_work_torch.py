"""Budgets for launches, traffic, waits and memory. They are counts, and so the same everywhere."""

import numpy as np
import pytest
import torch

import xutils as xu
from tests.accelerators.counting import Work, on_device
from tests.metrics.every_metric import extras_of, metrics_of, padded_to
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils._util import tree_map
from xutils.training import global_norm
from xutils_torch.arrays import TorchArrays

SCORES = {"pred": on_device(256, 1000), "target": on_device(256, dtype=torch.int64)}
TOKENS = {
    "pred": on_device(200, 49_152, dtype=torch.bfloat16),
    "target": on_device(200, dtype=torch.int64),
}
IMAGES = {"pred": on_device(2, 3, 128, 128), "target": on_device(2, 3, 128, 128)}
TALLIED = (M.Precision, M.Recall, M.F1, M.MatthewsCorrelation)

# The metrics, their inputs, the most launches, and the most traffic over the inputs' bytes.
BUDGETS = {
    "top-1": ([M.Accuracy()], SCORES, 12, 1.1),
    "suite": ([M.Accuracy(), *[kind(1000) for kind in TALLIED]], SCORES, 30, 2.5),
    "loss": ([M.Loss()], {**SCORES, "loss": on_device()}, 4, 0),
    "loss as a number": ([M.Loss()], {**SCORES, "loss": 0.5}, 4, 0),
    "perplexity": ([M.Perplexity(from_logits=True, shift=False)], TOKENS, 16, 9),
    "perplexity, judging 8 rows": ([M.Perplexity(shift=False)], TOKENS, 22, 9.3),
    "perplexity, judging the shift too": ([M.Perplexity()], TOKENS, 33, 11.3),
    "PSNR": ([M.PSNR(data_range=(0, 1))], IMAGES, 8, 3),
    "PSNR, judging the range": ([M.PSNR(data_range=1.0)], IMAGES, 19, 3),
    "SSIM": ([M.SSIM(data_range=(0, 1))], IMAGES, 47, 43),
    "SSIM, judging the range": ([M.SSIM(data_range=1.0)], IMAGES, 52, 43),
}


@pytest.fixture(autouse=True)
def inputs_seem_large(request, monkeypatch):
    """A buffer would hide the work on scores and images, which are seldom as small as here."""
    if not request.node.get_closest_marker("buffered"):
        monkeypatch.setattr(TorchArrays, "most_to_buffer", 2048)


@pytest.fixture(autouse=True)
def values_seem_readable(monkeypatch):
    """Treat meta tensors as readable, so that code that would wait for a real device raises."""
    monkeypatch.setattr(TorchArrays, "is_traced", lambda self, array: False)


def second_update(metrics, given):
    evaluator = xu.Evaluator(metrics if isinstance(metrics, dict) else numbered(metrics))
    evaluator.update(**given)
    with Work() as work:
        evaluator.update(**given)
    return work


def numbered(metrics):
    return {str(place): metric for place, metric in enumerate(metrics)}


@pytest.mark.parametrize("name", BUDGETS)
def test_an_update_keeps_to_its_budget(name):
    metrics, given, launches, traffic = BUDGETS[name]
    work = second_update(metrics, given)
    passes = work.traffic / sum(getattr(value, "nbytes", 0) for value in given.values())
    print(f"{name}: {len(work.launches)} launches, {passes:.3f} times the inputs")
    assert 0 < len(work.launches) <= launches, work.launches
    assert round(passes, 1) <= traffic


@pytest.mark.buffered
@pytest.mark.parametrize("loss", [on_device(), 0.5], ids=type)
@pytest.mark.parametrize("shape", [(64, 10), (33, 7), (128, 100)])
def test_accuracy_with_a_loss_averages_at_most_4_launches(shape, loss):
    evaluator = xu.Evaluator({"acc": M.Accuracy(), "loss": M.Loss()})
    with Work() as work:
        for _ in range(256):
            evaluator.update(on_device(*shape), on_device(shape[0], dtype=torch.int64), loss=loss)
    print(f"{len(work.launches) / 256:.2f} launches")
    assert 0 < len(work.launches) <= 4 * 256 and work.waits == 0


@pytest.mark.parametrize("dtypes", [[torch.float32], [torch.float32, torch.bfloat16]])
def test_the_norm_of_300_gradients_takes_a_few_launches(dtypes):
    gradients = [on_device(64, 64, dtype=dtypes[i % len(dtypes)]) for i in range(300)]
    with Work() as work:
        global_norm(gradients)
    print(f"global_norm: {len(work.launches)} launches")
    assert 0 < len(work.launches) <= 10


@pytest.mark.parametrize("shift", [0, 1], ids=["whole", "shifted"])
@pytest.mark.parametrize("metric", [M.Accuracy(), M.Accuracy(5), M.Perplexity()], ids=repr)
def test_4_gb_of_logits_need_at_most_1_gib_more(metric, shift):
    logits = on_device(8, 2048, 128_256, dtype=torch.bfloat16)[:, : 2048 - shift]
    labels = on_device(8, 2048, dtype=torch.int64)[:, shift:]
    work = second_update([metric], {"pred": logits, "target": labels})
    print(f"{work.peak / 2**20:.1f} MiB")
    assert 0 < work.peak <= 2**30


@pytest.mark.parametrize(
    "metric",
    [
        M.Perplexity(shift=True),
        M.BitsPerByte(shift=True).on(num_bytes="target"),
        M.KLDivergence(from_logits=True, log_target=True, shift=True).on(target="original"),
        M.JSDivergence(from_logits=True, log_target=True).on(target="original"),
    ],
    ids=lambda metric: type(metric).__name__,
)
def test_a_bootstrap_of_language_models_needs_at_most_1_gib_more(metric):
    logits, original = (on_device(4, 2048, 128_256, dtype=torch.bfloat16) for _ in range(2))
    given = {"pred": logits, "target": on_device(4, 2048, dtype=torch.int64)}
    given |= {"original": original} if hasattr(metric, "log_target") else {}
    work = second_update([M.Bootstrap(metric)], given)
    print(f"{work.peak / 2**20:.1f} MiB")
    assert 0 < work.peak <= 2**30


@pytest.mark.parametrize(("images", "convolves"), [(1, True), (2, True), (2**17, False)])
def test_only_what_suits_the_depthwise_kernel_is_convolved(images, convolves):
    grey = on_device(images, 1, 128, 128)
    work = second_update([M.SSIM(data_range=1.0)], {"pred": grey, "target": grey})
    assert any("conv" in launch for launch in work.launches) == convolves


def test_a_buffer_of_samples_is_copied_once_an_update():
    work = second_update([M.AUROC(1000, capacity=50_000)], SCORES)
    assert 1 < work.peak / (50_000 * 1000 * (8 + 1)) < 1.1


def test_a_blocking_copy_counts_as_a_wait():
    with Work() as work:
        torch.ones(2).to("meta")
    assert work.waits == 1


def test_no_metric_waits_in_an_update():
    rows = [row for row in TABLE if not row.metric.measures_on_host]
    extras = tree_map(lambda x: torch.tensor(x, device="meta"), extras_of(rows, padded_to(2)))
    assert second_update(metrics_of(rows), extras).waits == 0


@pytest.mark.parametrize(
    "labels", [torch.zeros(256).long(), np.zeros(256, int), [0] * 256], ids=type
)
def test_labels_on_the_host_are_sent_without_waiting(labels):
    assert second_update([M.Accuracy()], {**SCORES, "target": labels}).waits == 0


def test_resizing_does_not_wait():
    with Work() as work:
        xu.coords.resize(IMAGES["pred"], (50, 70))
    assert work.launches and work.waits == 0


def test_evaluate_does_not_wait_in_its_loop():
    work, batch = Work(), (torch.ones(32, 4), torch.zeros(32).long())

    def batches():
        yield batch
        with work:
            yield from [batch] * 3
        raise EOFError  # there is no result to read

    metrics = {"acc": M.Accuracy(), "ce": M.CrossEntropy()}
    with pytest.raises(EOFError):
        xu.evaluate(torch.nn.Linear(4, 10, device="meta"), batches(), metrics)
    assert work.launches and work.waits == 0


def test_a_device_without_float64_gets_narrowed_tensors_and_states(monkeypatch):
    def widest_float(self, like):
        return torch.float32 if like is not None and like.is_meta else torch.float64

    monkeypatch.setattr(TorchArrays, "widest_float", widest_float)
    metric = M.MAE()
    state = metric.update(metric.init("torch"), on_device(3), torch.ones(3, dtype=torch.float64))
    assert {array.dtype for array in state.values()} == {torch.float32}
    assert state["mean"].shape == metric.init(on_device())["mean"].shape


def test_a_timer_waits_for_every_gpu_in_use(monkeypatch):
    waited = []
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "synchronize", waited.append)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda i: i != 2, raising=False)
    xu.backend.backend_for("torch").ops.wait()
    assert waited == [0, 1, 3]
