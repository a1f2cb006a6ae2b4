"""Buffering small batches changes nothing but the time and the last bits of a sum."""

import pickle

import numpy as np
import pytest
from sklearn.metrics import f1_score, top_k_accuracy_score

import xutils as xu
from tests.libraries import Library, params
from tests.metrics.helpers import assert_same, flat, on, take
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils._engine.stage import Stage
from xutils.evaluation import _batch_buffer

RNG = np.random.default_rng(0)
SCORES, LABELS = np.float32(RNG.random((300, 4, 5))), RNG.integers(0, 5, (300, 4))
SUITE = {"acc": M.Accuracy(2), "f1": M.F1(5)}


@pytest.fixture(params=params("numpy", "torch"))
def eager(request):
    return Library(request.param, request.config.getoption("device"))


@pytest.fixture
def steps(monkeypatch):
    calls, step = [], Stage.step
    monkeypatch.setattr(Stage, "step", lambda *given: calls.append(1) or step(*given))
    return calls


def fed(eager, metrics, batches, **extras):
    evaluator = xu.Evaluator(metrics)
    for scores, labels in zip(SCORES[:batches], LABELS, strict=False):
        evaluator.update(eager(scores), eager(labels), **{n: eager(x) for n, x in extras.items()})
    return evaluator


def test_a_loader_may_reuse_its_buffers_and_few_steps_run(eager, steps):
    evaluator, scores, labels = xu.Evaluator(SUITE), eager(SCORES[0]), eager(LABELS[0])
    for place in range(300):
        scores[...], labels[...] = eager(SCORES[place]), eager(LABELS[place])
        evaluator.update(scores, labels, mask=labels != 9)
        assert len(evaluator._updater._buffer) <= _batch_buffer.MAX_BATCHES
    evaluator.update(scores[:1], labels[:1], mask=labels[:1] == 9)
    all_scores, truth = SCORES.reshape(-1, 5), LABELS.ravel()
    assert evaluator.compute() == pytest.approx(
        {
            "acc": top_k_accuracy_score(truth, all_scores),
            "f1": f1_score(truth, all_scores.argmax(-1), average="macro"),
        }
    )
    assert len(steps) < 10


def test_only_the_first_batch_is_measured_alone(eager, steps):
    fed(eager, SUITE, 5).compute()
    assert len(steps) == 2


@pytest.mark.torch
def test_batches_may_come_in_and_out_of_inference_mode():
    import torch

    evaluator, on_torch = xu.Evaluator(SUITE), Library("torch", "cpu")
    for place, batch in enumerate(zip(SCORES, LABELS, strict=True)):
        with torch.inference_mode(place % 3 < 2):
            evaluator.update(*map(on_torch, batch))
    assert evaluator.compute() == fed(on_torch, SUITE, 300).compute()


def test_every_way_to_the_state_sees_all_batches(eager):
    whole, other = xu.Evaluator(SUITE), xu.Evaluator(SUITE)
    whole.update(np.concatenate(SCORES[:9]), np.concatenate(LABELS[:9]))
    other.merge(fed(eager, SUITE, 9))
    for evaluator in (
        fed(eager, SUITE, 9),
        other,
        pickle.loads(pickle.dumps(fed(eager, SUITE, 9))),
    ):
        np.testing.assert_equal(evaluator.state_dict(), whole.state_dict())


def test_resetting_and_loading_forget_what_was_kept_back(eager):
    reset, loaded, first = fed(eager, SUITE, 9), fed(eager, SUITE, 9), fed(eager, SUITE, 1)
    reset.reset()
    loaded.load_state_dict(first.state_dict())
    assert np.isnan(reset.compute()["acc"])
    assert loaded.compute() == first.compute()


def test_a_mistake_is_raised_at_its_own_update_and_loses_nothing(eager):
    evaluator = fed(eager, SUITE, 9)
    for _ in range(2):
        with pytest.raises(ValueError, match="num_classes=5"):
            evaluator.update(eager(SCORES[0, :, :3]), eager(LABELS[0]))
    assert evaluator.compute() == fed(eager, SUITE, 9).compute()


def test_bad_labels_are_counted(eager):
    evaluator = fed(eager, SUITE, 9)
    evaluator.update(eager(SCORES[0]), eager(LABELS[0] * 0 + 5))
    with pytest.raises(ValueError, match="4 labels are not valid"):
        evaluator.compute()


@pytest.mark.parametrize(
    ("metric", "extras"),
    [
        (M.Accuracy().on(pred=lambda pred: pred - pred[:1]), {}),
        (M.mean_of(lambda pred, target: pred[:, 0] - pred[0, 0]), {}),
        (M.Loss(), {"loss": np.ones(4)}),
        (M.Accuracy(), {"mask": np.array([True])}),
    ],
)
def test_what_joining_could_change_runs_at_once(eager, steps, metric, extras):
    fed(eager, {"acc": M.Accuracy(), "other": metric}, 5, **extras)
    assert len(steps) == 5


def test_classes_along_the_first_axis_are_not_joined(eager):
    evaluator, scores = xu.Evaluator({"acc": M.Accuracy(class_axis=0)}), SCORES[:9, :, :4]
    for table in scores:
        evaluator.update(eager(table), eager(np.arange(4)))
    assert evaluator.compute()["acc"] == pytest.approx(np.mean(scores.argmax(1) == np.arange(4)))


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_every_metric_is_right_in_batches_of_one_layout(eager, row, monkeypatch):
    monkeypatch.setattr(_batch_buffer, "MAX_BATCHES", 2)  # the fourth batch overwrites the second
    inputs, evaluator = (
        take(row.inputs(), slice(row.samples // 4 * 4)),
        xu.Evaluator({"": row.metric}),
    )
    for rows in np.split(np.arange(row.samples // 4 * 4), 4):
        evaluator.update(**on(eager, take(inputs, rows)))
    assert_same(dict(evaluator.compute()), flat(row.expected(inputs)))
    assert evaluator.compute().samples == 4 * len(rows)


@pytest.mark.parametrize(
    "metric",
    [M.CosineSimilarity(), M.R2(5), M.KLDivergence(log_target=True, from_logits=True), M.AUROC(5)],
    ids=repr,
)
def test_single_vectors_are_not_joined_into_one(eager, metric):
    pred, target = SCORES[:20, 0], np.float32(SCORES[:20, 1] > 0.5)
    single, whole = xu.Evaluator({"": metric}), xu.Evaluator({"": metric})
    whole.update(pred, target)
    for vectors in zip(pred, target, strict=True):
        single.update(*map(eager, vectors))
    assert_same(dict(single.compute()), dict(whole.compute()))


def test_floats_that_are_no_labels_are_refused_at_their_own_update(eager):
    evaluator, labels = xu.Evaluator({"f1": M.F1(5)}), eager(np.float32([0, 1, 2]))
    for _ in range(3):
        evaluator.update(labels, labels)
    with pytest.raises(ValueError, match="threshold="):
        evaluator.update(labels / 2, labels)
    assert evaluator.compute()["f1"] == 1


@pytest.mark.parametrize("batches", [2, 4, 5, 131, 300])
def test_a_running_window_holds_the_last_updates_of_those_kept_back(eager, steps, batches):
    metrics = {"short": M.Running(M.Sum(), 2), "long": M.Running(M.Sum(), 3), "all": M.Sum()}
    evaluator, values = xu.Evaluator(metrics), LABELS[:batches]
    for batch in values:
        evaluator.update(eager(batch))
    expected = {"short": values[-2:].sum(), "long": values[-3:].sum(), "all": values.sum()}
    assert evaluator.compute() == expected
    assert len(steps) < 20
