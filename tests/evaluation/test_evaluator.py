"""Evaluator and Report."""

import copy
import gc
import json
import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import xutils as xu
from tests.metrics import references
from xutils import metrics as M
from xutils._util import tree_leaves
from xutils.backend import host
from xutils.evaluation._buffering import MAX_BATCHES

SCORES, LABELS = np.float32([[3, 2, 1], [3, 2, 1], [1, 2, 3]]), np.array([0, 1, 2])


def filled(lib, **options):
    metrics = {
        "acc": M.Accuracy((1, 2)),
        "ap": M.AveragePrecision(3, from_logits=False),
        "loss": M.Loss(),
        "max": M.Max().on(values="pred"),
    }
    evaluator = xu.Evaluator(metrics, **options)
    evaluator.update(lib(SCORES), LABELS, loss={"kl": 0.5})
    return evaluator


def test_a_report_has_flat_names_and_python_numbers(lib):
    report = filled(lib).compute()
    assert report == pytest.approx(
        {"acc/top1": 2 / 3, "acc/top2": 1, "ap": 11 / 18, "loss/kl": 0.5, "max": 3}
    )
    assert {type(value) for value in report.values()} == {float}


def test_a_report_prints_and_becomes_json():
    report = xu.Report({"a": 0.123456789, "long/name": np.array([[1, np.nan], [np.inf, 2]])})
    assert str(report).splitlines()[0] == "a          0.123457"
    assert json.loads(report.to_json()) == {
        "a": 0.123456789,
        "long/name": [[1, None], ["Infinity", 2]],
    }
    assert list(report.scalars())[-1] == "long/name/1/1"


def test_compute_changes_nothing_and_reset_forgets(backend):
    evaluator = filled(backend)
    assert evaluator.compute() == evaluator.compute()
    evaluator.reset()
    assert np.isnan(list(evaluator.compute().values())).all()


def test_a_failed_update_changes_nothing(backend):
    evaluator = filled(backend)
    before = evaluator.compute()
    with pytest.raises(ValueError, match="Loss 'loss': needs loss"):
        evaluator.update(backend(SCORES), LABELS[::-1])
    with pytest.raises(ValueError, match="no metric reads los:"):
        evaluator.update(backend(SCORES), LABELS, los=1.0)
    assert evaluator.compute() == before


def test_loss_keys_may_come_late(backend):
    evaluator = xu.Evaluator({"loss": M.Loss()})
    evaluator.update(loss={"ce": backend(1.0), "unused": None})
    evaluator.update(loss={"ce": backend(3.0), "kl": backend([1.0, 2.0])})
    assert evaluator.compute() == {"loss/ce": 2, "loss/kl": 1.5}
    evaluator.update(loss=1.0)
    with pytest.raises(ValueError, match="a dict in some batches and a single value in others"):
        evaluator.compute()


def test_collected_samples_do_not_alias_the_callers_arrays(backend):
    evaluator, scores = xu.Evaluator({"auroc": M.AUROC()}), np.float32([1, 2])
    evaluator.update(scores, backend([0, 1]))
    scores[:] = [2, 1]
    assert evaluator.compute() == {"auroc": 1}


def test_host_batches_may_come_before_and_after_a_frameworks(backend):
    evaluator = xu.Evaluator({"mean": M.Mean()})
    for values in (1.0, backend([2.0]), np.array([3.0]), [6]):
        evaluator.update(values)
    assert evaluator.compute() == {"mean": 3}


def test_state_is_float64_and_loads_only_into_the_same_metrics(backend):
    evaluator = filled(backend)
    state = evaluator.state_dict()
    assert {leaf.dtype.name for leaf in tree_leaves(state["fields"])} == {"float64", "int64"}
    assert copy.deepcopy(evaluator).compute() == evaluator.compute()

    other = xu.Evaluator(
        {
            "acc": M.Accuracy((1, 3)),
            "ap": M.AveragePrecision(3, from_logits=False),
            "loss": M.Loss(),
        }
    )
    with pytest.raises(
        ValueError, match=r"\(1, 3\)\) here and .*\(1, 2\)\) there; 'max' is absent"
    ):
        other.load_state_dict(state)
    with pytest.raises(ValueError, match="configured alike"):
        other.merge(evaluator)
    with pytest.raises(ValueError, match="upgrade xutils"):
        evaluator.load_state_dict({**state, "version": 3})
    state["fields"]["acc"]["ranks"] = np.zeros(5)
    with pytest.raises(ValueError, match="fields of 'acc'"):
        evaluator.load_state_dict(state)


def test_merge_adds_the_other_evaluators_batches(backend):
    merged, whole, other = filled(backend), filled(backend), filled(np.asarray)
    other.reset()
    for evaluator in (whole, other):
        evaluator.update(SCORES, LABELS[::-1], loss={"ce": 2.0})
    merged.merge(other)
    assert merged.compute() == pytest.approx(whole.compute())


def test_merging_many_shards_joins_their_samples_only_once(monkeypatch):
    metrics, joined, join = {"auroc": M.AUROC()}, [], type(host()).join_rows
    scores, labels = np.random.default_rng(0).random((200, 4)), np.array([0, 1, 1, 0])

    def counted(ops, chunks):
        joined.append(sum(map(len, chunks)))
        return join(ops, chunks)

    monkeypatch.setattr(type(host()), "join_rows", counted)
    total = xu.Evaluator(metrics)
    for row in scores:
        (shard := xu.Evaluator(metrics)).update(row, labels)
        total.merge(shard)
    assert total.compute()["auroc"] == pytest.approx(roc_auc_score([*labels] * 200, scores.ravel()))
    assert 0 < sum(joined) <= 10 * scores.size  # each of three columns, in its shard and at the end


@pytest.mark.parametrize("metrics", [M.Mean(), [M.Mean()], {}, {"mean": M.Mean}, {"mean": "mean"}])
def test_metrics_must_be_a_dict_of_instances(metrics):
    with pytest.raises(ValueError, match="metrics must"):
        xu.Evaluator(metrics)


def test_growing_states_late_values_and_new_evaluators_compile_once(framework, compilations):
    metrics = {"ap": M.AveragePrecision(3, from_logits=False), "loss": M.Loss()}
    for _ in range(2):
        evaluator = xu.Evaluator(metrics, jit=True)
        for step in range(12):
            evaluator.update(framework(SCORES), framework(LABELS), loss={"kl": float(step)})
        assert evaluator.compute() == pytest.approx({"ap": 11 / 18, "loss/kl": 5.5})
    assert compilations() == 1


def test_errors_come_through_the_compiler(framework):
    evaluator = xu.Evaluator({"acc": M.Accuracy()}, jit=True)
    with pytest.raises(ValueError, match=r"Accuracy 'acc': .*must have shape"):
        evaluator.update(framework(SCORES), framework(LABELS[None, :]))


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("names", [["cat", "dog", "ant"], np.array(["cat", "dog", "ant"])])
def test_strings_beside_scores_are_told_to_need_names(framework, names, jit):
    with pytest.raises(ValueError, match="pass names="):
        xu.Evaluator({"acc": M.Accuracy()}, jit=jit).update(framework(SCORES), names)


def test_images_of_twenty_sizes_stop_being_compiled(framework, compilations):
    rng, expected = np.random.default_rng(0), []
    metrics = {"ssim": M.SSIM(data_range=1), "each": M.PerSample(M.PSNR(data_range=1))}
    evaluator = xu.Evaluator(metrics, jit=True)
    for size in range(12, 32):
        pred, target = rng.random((2, 1, 3, size, 43 - size))
        evaluator.update(framework(np.float32(pred)), framework(np.float32(target)))
        expected.append([references.ssim(pred, target)[0], references.psnr(pred, target)[0]])
    report = evaluator.compute()
    assert compilations() == 4
    assert report["ssim"] == pytest.approx(np.mean(expected, axis=0)[0], abs=1e-6)
    np.testing.assert_allclose(report["each"], np.array(expected)[:, 1], rtol=1e-5)


def test_memory_stays_flat(backend):
    evaluator, scores, labels = (
        xu.Evaluator({"acc": M.Accuracy()}),
        backend(SCORES),
        backend(LABELS),
    )

    def held_after(updates):
        for _ in range(updates):
            evaluator.update(scores, labels)
        gc.collect()
        # Other threads allocate too, such as the one through which xdist deals out tests.
        from_here = tracemalloc.Filter(True, __file__, all_frames=True)
        return sum(t.size for t in tracemalloc.take_snapshot().filter_traces([from_here]).traces)

    for _ in range(10):
        evaluator.update(scores, labels)
    tracemalloc.start(50)
    try:
        held_after(MAX_BATCHES)  # the filter's first use compiles a pattern, which `re` keeps
        before = held_after(2 * MAX_BATCHES)
        assert held_after(8 * MAX_BATCHES) - before < 8000
    finally:
        tracemalloc.stop()


@pytest.mark.torch
def test_a_later_batch_on_another_device_takes_the_state_along():
    import torch

    evaluator = xu.Evaluator({"mean": M.Mean()})
    for device in ("cpu", "cpu", "meta"):
        evaluator.update(torch.ones(3, device=device))
        assert evaluator._updater.flush().place.like.device.type == device


@pytest.mark.torch
def test_tensors_that_need_gradients_are_not_kept():
    import weakref

    import torch

    evaluator = xu.Evaluator({"loss": M.Loss(), "auroc": M.AUROC()})
    leaf = torch.ones(2, requires_grad=True)
    evaluator.update(leaf * 2, torch.tensor([0, 1]), loss=(leaf * leaf).sum())
    alive = weakref.ref(leaf)
    del leaf
    gc.collect()
    assert alive() is None


@pytest.mark.jax
def test_an_evaluator_inside_jit_points_to_the_pure_form():
    import jax

    with pytest.raises(ValueError, match="pure form"):
        jax.jit(xu.Evaluator({"mean": M.Mean()}).update)(np.ones(2))


def test_text_among_the_losses_is_named(framework):
    with pytest.raises(ValueError, match="Loss 'loss': 'note' must be a number"):
        xu.Evaluator({"loss": M.Loss()}, jit=True).update(loss={"kl": framework(1.0), "note": "x"})


def test_a_reports_names_stay_apart():
    assert str(xu.Report({"a\nb": 1, "$c$": 2})) == "'a\\nb'  1\n$c$     2"
    with pytest.raises(ValueError, match="two values are named 'f1/0'"):
        xu.Report({"f1": np.ones(2), "f1/0": 0.5}).scalars()
