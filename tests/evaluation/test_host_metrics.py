"""Metrics of strings and objects, beside compiled ones."""

import logging
from pathlib import Path

import numpy as np
import pytest

import xutils as xu
from tests.evaluation.test_evaluate import ACCURACY, BATCHES, W, X, Y, linear
from tests.libraries import params
from xutils import metrics as M

NAMES = np.array(["ant", "bee", "cat"])
EXACT = M.mean_of_each(lambda pred, target: pred == target)
IS_NAMED = M.mean_of_each(lambda pred, target: NAMES[pred.argmax()] == target)
WITH_TEXT = [
    {"x": x, "y": y, "name": NAMES[y].tolist(), "file": [Path(f"{i}.png") for i in y * 7]}
    for x, y in BATCHES
]
only_jax = pytest.mark.parametrize("framework", params("jax"), indirect=True)


def run(framework, batches, metrics, step=None, model=linear):
    return xu.evaluate(model, batches, metrics, step=step, variables={"w": framework(W)}, jit=True)


def test_array_metrics_stay_compiled_beside_host_ones(framework, compilations):
    metrics = {"acc": M.Accuracy(), "named": IS_NAMED.on(target="name"), "loss": M.Loss()}
    evaluator = xu.Evaluator(metrics, jit=True)
    for rows in (slice(11), slice(11, 22)):
        logits, labels = framework(np.float32(X @ W)[rows]), framework(Y[rows])
        evaluator.update(logits, labels, name=NAMES[Y[rows]].tolist(), loss=0.5)
    assert evaluator.compute() == pytest.approx({"acc": ACCURACY, "named": ACCURACY, "loss": 0.5})
    assert compilations() == 1


def test_a_source_may_turn_text_into_an_array_metrics_input(backend):
    by_name = M.Grouped(M.Mean(), 2).on(group=lambda language: [x == "de" for x in language])
    evaluator = xu.Evaluator({"mean": by_name}, jit=backend.name == "jax")
    evaluator.update(backend([1.0, 2.0, 4.0]), language=["en", "de", "de"])
    assert evaluator.compute()["mean"].tolist() == [1, 3]


def test_a_batch_level_loss_weighs_as_many_samples_as_the_lists_have():
    lengths = M.mean_of_each(lambda pred, target: len(pred))
    evaluator = xu.Evaluator({"loss": M.Loss(), "length": lengths})
    evaluator.update([np.ones(9)] * 3, [np.ones(9)] * 3, loss=1.0)
    evaluator.update([np.ones(1)], [np.ones(1)], loss=5.0)
    assert evaluator.compute() == {"loss": 2, "length": 7}


def test_a_failure_on_the_host_changes_no_metric(backend):
    evaluator = xu.Evaluator({"mean": M.Mean().on(values="size"), "exact": EXACT})
    evaluator.update(["a"], ["a"], size=backend([1.0]))
    with pytest.raises(ValueError, match=r"MeanOfEach 'exact': .*lengths"):
        evaluator.update(["a"], ["a", "b"], size=backend([9.0]))
    assert evaluator.compute() == {"mean": 1, "exact": 1}


def test_the_state_resumes_and_merges(backend):
    metrics = {
        "exact": M.Interval(EXACT),
        "each": M.PerSample(EXACT),
        "sum": M.Sum().on(values="n"),
    }
    first, second, whole = (xu.Evaluator(metrics) for _ in range(3))
    first.update(["a", "b"], ["a", "c"], n=backend([1.0, 2.0]))
    second.load_state_dict(first.state_dict())
    second.update(["d"], ["d"], n=backend([4.0]))
    second.merge(first)
    whole.update(list("abdab"), list("acdac"), n=[1, 2, 4, 1, 2])
    np.testing.assert_allclose(*[list(e.compute().scalars().values()) for e in (second, whole)])


def test_a_step_hands_text_on_and_is_compiled_once_a_shape(framework, compilations, caplog):
    def step(model, batch):
        return {"pred": model(batch["x"]), "target": batch["y"], "name": batch["name"]}

    metrics = {"acc": M.Accuracy(), "named": IS_NAMED.on(target="name")}
    report = run(framework, WITH_TEXT[:2], metrics, step)
    hits = ((X @ W).argmax(-1) == Y)[:16].mean()
    assert report == pytest.approx({"acc": hits, "named": hits})
    assert compilations() == 2  # the model, and the array metrics
    assert "uncompiled" not in caplog.text


def test_text_targets_need_no_step(framework):
    batches = [(x, NAMES[y]) for x, y in BATCHES[:2]]
    hits = ((X @ W).argmax(-1) == Y)[:16].mean()
    assert run(framework, batches, {"named": IS_NAMED}) == pytest.approx({"named": hits})


@only_jax
def test_ragged_targets_reach_the_host_as_they_are(framework, compilations):
    batches = [(X[:2], [{"boxes": np.full((n, 4), 0.1)}] * 2) for n in range(1, 8)]
    metric = M.mean_of_each(
        lambda pred, target: len(target["boxes"]) * (target["boxes"] == 0.1).all()
    )
    assert (run(framework, batches, {"boxes": metric}), compilations()) == ({"boxes": 4}, 1)


@only_jax
@pytest.mark.parametrize(
    "read",
    [
        lambda word: word == "two",
        lambda word: word.startswith("t"),
        lambda word: word > "p",
        lambda word: word in {"two"},
        lambda word: f"{word}" == "two",
        lambda word: isinstance(word, str) and len(word) == 3,
    ],
)
def test_a_step_that_reads_text_is_not_frozen_on_the_first(framework, read, caplog):
    def step(model, batch):
        return {"values": batch["x"] * (2 if read(batch["word"]) else 1)}

    batches = [{"x": np.ones(1), "word": word} for word in ("two", "once")]
    with caplog.at_level(logging.WARNING):
        assert run(framework, batches, {"sum": M.Sum()}, step) == {"sum": 3}
    assert "uncompiled" in caplog.text


@only_jax
def test_a_step_may_decode_on_the_host(framework):
    def step(model, batch):
        return {"pred": [NAMES[i] for i in model(batch["x"]).argmax(-1)], "target": batch["name"]}

    assert run(framework, WITH_TEXT, {"exact": EXACT}, step) == pytest.approx({"exact": ACCURACY})


@only_jax
def test_lists_of_numbers_are_handed_on_as_they_are(framework, compilations):
    def step(model, batch):
        return {"pred": model(batch["x"]), "target": batch["ids"]}

    batches = [{"x": X[:2], "ids": [[2**40 + 1] * n, []]} for n in (1, 2, 3)]
    metric = M.mean_of_each(lambda pred, target: target.count(2**40 + 1))
    assert (run(framework, batches, {"found": metric}, step), compilations()) == ({"found": 1}, 1)


@only_jax
def test_a_step_that_reads_a_list_of_numbers_is_still_compiled(framework, caplog):
    def step(model, batch):
        return {"values": batch["x"] * sum(batch["scales"])}

    batches = [{"x": np.ones(1), "scales": [1.0, scale]} for scale in (2.0, 4.0)]
    assert (run(framework, batches, {"sum": M.Sum()}, step), caplog.text) == ({"sum": 8}, "")
