"""The pure form under torch.compile, vmap, autocast, and on the meta device."""

from functools import partial

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import xutils as xu
from tests.metrics.helpers import assert_same, bounded, flat, take
from tests.metrics.table import TABLE
from xutils import metrics as M

every_metric = pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def tensors(inputs, device="cpu"):
    return {name: torch.tensor(array, device=device) for name, array in inputs.items()}


@pytest.mark.sweep
@every_metric
def test_update_is_one_graph_compiled_once(row):
    inputs, metric = row.inputs(), bounded(row.metric, row.samples)
    counter = CompileCounterWithBackend("eager")
    update = torch.compile(metric.update, fullgraph=True, backend=counter)
    state = metric.init("torch")
    for part in np.array_split(np.arange(row.samples), 3):
        state = update(state, **tensors({**inputs, "mask": np.isin(np.arange(row.samples), part)}))
    assert counter.frame_count == 1
    assert_same(metric.compute(state), row.expected(inputs))


@every_metric
def test_on_the_meta_device_nothing_is_read_or_left_elsewhere(row):
    metric = bounded(row.metric, row.samples)
    batch = tensors(row.inputs(), "meta")
    on_host = {"mask": np.ones(row.samples, bool), "weights": torch.ones(row.samples)}
    start = metric.init(torch.empty(0, device="meta"))
    state = metric.update(metric.update(start, **batch), **batch, **on_host)
    assert {k: (v.shape, v.dtype) for k, v in state.items()} == {
        k: (v.shape, v.dtype) for k, v in start.items()
    }
    result = flat(metric.compute(metric.merge(state, state)))
    assert all(array.is_meta for array in [*state.values(), *result.values()])
    xu.Evaluator({"metric": row.metric}).update(**batch, **on_host)


@every_metric
def test_update_runs_under_vmap(row):
    half = row.samples // 2
    inputs, metric = take(row.inputs(), slice(2 * half)), bounded(row.metric, row.samples)
    halves = {name: array.unflatten(0, (2, half)) for name, array in tensors(inputs).items()}
    states = torch.vmap(lambda batch: metric.update(metric.init("torch"), **batch))(halves)
    state = metric.merge(*[{key: array[i] for key, array in states.items()} for i in (0, 1)])
    assert_same(metric.compute(state), row.expected(inputs))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # in torch's own jvp
def test_a_bootstrap_hashes_a_target_that_has_a_tangent():
    metric, target = M.Bootstrap(M.MAE()), torch.linspace(-1, 1, 5)

    def step(target):
        state = metric.update(metric.init("torch"), 2 * target, target, unit=torch.arange(5))
        return target.sum(), state

    *_, state = torch.func.jvp(step, (target,), (target,), has_aux=True)
    assert_same(state, step(target)[1])


@every_metric
def test_autocast_and_autograd_leave_no_trace(row):
    batch = {k: v.requires_grad_(v.is_floating_point()) for k, v in tensors(row.inputs()).items()}
    with torch.autocast("cpu", dtype=torch.bfloat16):
        state = row.metric.update(row.metric.init("torch"), **batch)
    assert not any(array.requires_grad for array in state.values())
    assert_same(row.metric.compute(state), row.expected(row.inputs()))


@pytest.mark.slow
def test_each_kind_of_state_and_primitive_is_right_through_the_real_compiler():
    names = ["accuracy", "iou", "average_precision-capacity", "auroc", "pearson", "si_snr", "max"]
    rows = [row for row in TABLE if row.name in (*names, "calibration_error", "grouped", "ndcg")]
    metrics, extras = {}, {}
    for index, row in enumerate(rows):
        inputs = tensors(row.inputs())
        metrics[row.name] = row.metric.on(**{name: f"{name}{index}" for name in inputs})
        extras.update({f"{name}{index}": array for name, array in inputs.items()})
    evaluator = xu.Evaluator(metrics, jit=True)
    for kept in (torch.arange(25) < 10, torch.arange(25) >= 10):
        evaluator.update(mask=kept, **extras)
    expected = {row.name: row.expected(row.inputs()) for row in rows}
    assert_same(dict(evaluator.compute()), expected)


def test_a_hundred_updates_compile_once():
    counter = CompileCounterWithBackend("eager")

    @torch.compile(fullgraph=True, backend=counter)
    def step(state, logits, labels):
        return metric.update(state, logits, labels), M.snr(logits, logits + 1)

    metric = M.Accuracy(top_k=(1, 2))
    state = metric.init("torch")
    for _ in range(100):
        state, _ = step(state, torch.eye(3), torch.tensor([0, 1, 0]))
    assert counter.frame_count == 1
    assert_same(metric.compute(state), {"top1": 2 / 3, "top2": 1.0})


def test_a_metric_may_be_made_inside_the_compiled_function():
    auroc = torch.compile(M.auroc, fullgraph=True, backend="eager")
    assert auroc(torch.tensor([0.1, 0.5, 0.3]), torch.tensor([0, 0, 1])) == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("stored_last", [True, False])
def test_compiled_ssim_reads_views_of_channels_last_images(stored_last):
    pixels = torch.rand(2, 3, 3, 24, 29, generator=torch.Generator().manual_seed(0))
    last = pixels.movedim(-3, -1)
    pred, target = last.contiguous() if stored_last else last
    pred.requires_grad_()

    def score(pred, target):
        return M.ssim(pred[1:], target[1:], data_range=1.0, channel_axis=-1, crop=2 * stored_last)

    found, expected = torch.compile(score, fullgraph=True)(pred, target), score(pred, target)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*[torch.autograd.grad(x.sum(), pred) for x in (found, expected)])


def test_an_error_comes_through_the_users_own_compilation():
    metric, pair = M.MAE(), (torch.ones(2), torch.ones(3))
    with pytest.raises(ValueError, match=r"^MAE: pred has shape"):
        torch.compile(metric.update, backend="eager")(metric.init("torch"), *pair)
    with pytest.raises(ValueError, match=r"^snr: pred has shape"):
        torch.compile(M.snr, backend="eager")(*pair)


def test_compute_under_a_trace_gives_the_result_or_nan():
    metric = M.AveragePrecision(3, capacity=4)

    @torch.compile(fullgraph=True, backend="eager")
    def result(state, scores, labels):
        return metric.compute(metric.update(state, scores, labels))

    assert result(metric.init("torch"), torch.eye(3), torch.tensor([0, 1, 2])) == 1
    assert result(metric.init("torch"), torch.eye(3), torch.tensor([0, 1, 3])).isnan()


def test_a_recorded_graph_holds_for_other_levels_than_its_examples():
    from torch.fx.experimental.proxy_tensor import make_fx

    ones = torch.ones(2, 3)
    recorded = make_fx(lambda pred, target: M.cosine_similarity(pred, target))(ones, ones)
    assert recorded(1e-25 * ones, 1e20 * ones).tolist() == pytest.approx([1, 1])


def test_indices_beside_names_are_one_graph():
    names, scores = ("no", "yes"), torch.tensor([[0.0, 1.0], [2.0, 0.0], [0.0, 3.0]])
    suite = M.Collection(
        {"recall": M.Recall(names=names, average=None), "acc": M.Accuracy(names=names)}
    )
    compiled = partial(torch.compile, fullgraph=True, backend="eager")
    state = compiled(suite.update)(suite.init("torch"), scores, torch.tensor([1, 0, 0]))
    assert_same(suite.compute(state), {"recall/no": 0.5, "recall/yes": 1, "acc": 2 / 3})
    hits = compiled(lambda *x: M.accuracy(*x, names=names))(scores, torch.tensor([1, 0, 0]))
    assert hits.tolist() == [1, 1, 0]


def test_labels_are_read_under_dynamic_shapes():
    metric = M.F1(3)
    update = torch.compile(metric.update, fullgraph=True, backend="eager", dynamic=True)
    assert metric.compute(update(metric.init("torch"), torch.eye(3), torch.arange(3))) == 1


def test_the_axis_of_classes_may_be_dynamic():
    metric, scores = M.Precision(4), torch.eye(4).repeat(2, 1)
    torch._dynamo.maybe_mark_dynamic(scores, 1)  # as it becomes after a call with other classes
    update = torch.compile(metric.update, fullgraph=True, backend="eager")
    assert metric.compute(update(metric.init("torch"), scores, torch.arange(8) % 4)) == 1


def test_groups_and_units_are_read_under_dynamic_shapes():
    metric = M.Bootstrap(M.Grouped(M.F1(3), num_groups=2), resamples=4)
    update = torch.compile(metric.update, fullgraph=True, backend="eager", dynamic=True)
    scores, rows = torch.rand(5, 3), torch.arange(5)
    extras = {"group": rows % 2, "unit": rows[:, None], "mask": rows > 0}
    arguments = metric.init("torch"), scores, rows % 3
    assert_same(update(*arguments, **extras), metric.update(*arguments, **extras))
