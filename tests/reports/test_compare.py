"""Pairing two evaluators. `test_compare_calibration` checks that the p-values are calibrated."""

import pickle

import numpy as np
import pytest

import xutils as xu
from tests.metrics.helpers import assert_same
from xutils import metrics as M

RNG = np.random.default_rng(0)
SIZE = 400
ROWS, LABELS = np.arange(SIZE), RNG.integers(3, size=SIZE)
OLD = np.float32(RNG.normal(size=(SIZE, 3)) + np.eye(3)[LABELS])
NEW = np.float32(OLD + 0.05 * np.eye(3)[LABELS])
SUITE = {"loss": M.Bootstrap(M.CrossEntropy(), 200), "acc": M.Accuracy()}


def seen(logits, rows=ROWS, labels=LABELS, metrics=SUITE, convert=np.asarray, batch=SIZE, **extras):
    evaluator = xu.Evaluator(metrics)
    for own in np.split(rows, range(batch, len(rows), batch)):
        named = {name: array[own] for name, array in extras.items()}
        evaluator.update(convert(logits[own]), convert(labels[own]), **named)
    return evaluator


def merged(first, second):
    first.merge(second)
    return first


def test_a_small_consistent_gain_shows_though_the_intervals_overlap():
    old, new = seen(OLD), seen(NEW)
    a, b, found = old.compute(), new.compute(), xu.compare(old, new)
    assert a["loss/low"] < b["loss/value"] < a["loss/value"] < b["loss/high"]
    assert (found["loss/a"], found["loss/b"]) == (a["loss/value"], b["loss/value"])
    assert found["loss/difference"] == b["loss/value"] - a["loss/value"]
    assert found["loss/low"] < found["loss/difference"] < found["loss/high"] < 0
    assert found["loss/p_value"] < 1e-50  # the loss falls on each of 400 samples
    assert found.samples == SIZE


def test_a_metric_without_a_bootstrap_gets_its_values_and_difference():
    found = xu.compare(seen(OLD), seen(NEW))
    a, b = (np.mean(logits.argmax(1) == LABELS) for logits in (OLD, NEW))
    plain = {name: value for name, value in found.items() if name.startswith("acc")}
    assert plain == pytest.approx({"acc/a": a, "acc/b": b, "acc/difference": b - a})


@pytest.mark.parametrize("wrap", [lambda metric: metric, lambda metric: M.Running(metric, 2)])
def test_an_interval_is_refused_as_it_has_no_test(wrap):
    metrics = {"acc": wrap(M.Interval(M.Accuracy()))}
    with pytest.raises(ValueError, match=r"'acc'.*too little to pair.*: use Bootstrap"):
        xu.compare(seen(OLD, metrics=metrics), seen(NEW, metrics=metrics))


def test_a_system_does_not_differ_from_itself_on_another_backend(backend):
    metrics = {"f1": M.Bootstrap(M.F1(3), 200)}
    found = xu.compare(
        seen(OLD, metrics=metrics), seen(OLD, metrics=metrics, convert=backend, batch=64)
    )
    assert [found[f"f1/{key}"] for key in ("difference", "std_error", "p_value")] == [0, 0, 1]
    assert -0.02 < found["f1/low"] == -found["f1/high"] < 0  # other samples might tell them apart


def test_swapping_the_systems_mirrors_the_result():
    other = np.float32(OLD + RNG.normal(size=OLD.shape) / 10)
    there, back = xu.compare(seen(OLD), seen(other)), xu.compare(seen(other), seen(OLD))
    assert there["loss/low"] == pytest.approx(-back["loss/high"])
    assert 0.01 < there["loss/p_value"] == back["loss/p_value"] < 1


def test_restored_states_compare_as_live_ones(tmp_path):
    xu.serialization.save(tmp_path / "old.safetensors", seen(OLD).state_dict())
    old = xu.Evaluator(SUITE)
    old.load_state_dict(xu.serialization.load(tmp_path / "old.safetensors"))
    found = xu.compare(old, pickle.loads(pickle.dumps(seen(NEW))))
    assert (found, found.samples) == (xu.compare(seen(OLD), seen(NEW)), SIZE)


@pytest.mark.parametrize(
    "reordered",
    [
        lambda **extras: seen(NEW, RNG.permutation(SIZE), **extras),
        lambda **extras: merged(seen(NEW, ROWS[::2], **extras), seen(NEW, ROWS[1::2], **extras)),
        lambda **extras: merged(seen(NEW, ROWS[:200], **extras), seen(NEW, ROWS[200:], **extras)),
    ],
    ids=["shuffled", "dealt out", "cut"],
)
def test_another_order_is_refused_unless_the_samples_have_units(reordered):
    with pytest.raises(ValueError, match=r"'loss'.*shuffled or sharded.*pass unit="):
        xu.compare(seen(OLD), reordered())
    found = xu.compare(seen(OLD, unit=ROWS), reordered(unit=ROWS))
    assert_same(dict(found), dict(xu.compare(seen(OLD), seen(NEW))))


@pytest.mark.parametrize(
    "change", [{"unit": ROWS[::-1]}, {"labels": np.append(LABELS[:-1], (LABELS[-1] + 1) % 3)}]
)
def test_other_units_or_one_other_target_are_refused(change):
    with pytest.raises(ValueError, match="same units with the same targets"):
        xu.compare(seen(OLD, unit=ROWS), seen(NEW, **{"unit": ROWS} | change))


def test_sequences_pair_whatever_their_padding():
    def padded(width, filler):
        evaluator = xu.Evaluator({"acc": M.Bootstrap(M.Accuracy(), 50)})
        mask = np.arange(width) < 1 + ROWS[:, None] % 4
        target = np.where(mask, LABELS[:, None], filler)
        evaluator.update(np.eye(3)[np.ones_like(target)], target, mask=mask)
        return evaluator

    assert xu.compare(padded(4, 0), padded(9, 2))["acc/p_value"] == 1


def test_texts_pair_by_their_references():
    metrics = {"exact": M.Bootstrap(M.mean_of_each(lambda pred, target: pred == target), 50)}
    texts = [f"sentence {row}" for row in range(30)]
    a, b, shuffled = (xu.Evaluator(metrics) for _ in range(3))
    a.update(["?"] * 30, texts)
    b.update(texts, texts)
    shuffled.update(texts[::-1], texts[::-1])
    assert xu.compare(a, b)["exact/difference"] == 1
    with pytest.raises(ValueError, match="unit="):
        xu.compare(a, shuffled)


def test_resamples_without_a_difference_are_counted():
    pair = [xu.Evaluator({"auroc": M.Bootstrap(M.AUROC(), 200)}) for _ in range(2)]
    for evaluator in pair:
        evaluator.update(RNG.random(12), np.arange(12) < 1)
    assert xu.compare(*pair)["auroc/undefined"] == pair[0].compute()["auroc/undefined"] > 0
    assert "undefined in" in str(xu.compare(*pair))


def test_other_metrics_counts_or_objects_are_errors():
    old, fewer = seen(OLD), {**SUITE, "loss": M.Bootstrap(M.CrossEntropy(), 100)}
    with pytest.raises(ValueError, match=r"'loss' is .*resamples=200.*resamples=100"):
        xu.compare(old, seen(NEW, metrics=fewer))
    with pytest.raises(ValueError, match="a has seen 400 samples and b 399"):
        xu.compare(old, seen(NEW, ROWS[1:]))
    with pytest.raises(TypeError, match="Evaluators or their Reports, but b is a dict"):
        xu.compare(old, old.state_dict())
    for numbers in (xu.Report(old.compute()), seen(OLD).step(OLD, LABELS)):
        with pytest.raises(ValueError, match=r"has only numbers.* compute it again"):
            xu.compare(old, numbers)
    with pytest.raises(ValueError, match="resamples"):
        xu.compare(old, old, resamples=0)
    with pytest.raises(ValueError, match="ask for at most"):
        xu.compare(old, seen(NEW), resamples=10**12)


def test_reports_compare_as_their_evaluators_do(backend):
    metrics = SUITE | {"median": M.Bootstrap(M.Quantile(0.5).on(values="pred"), 50)}
    old, new = (seen(logits, metrics=metrics, convert=backend) for logits in (OLD, NEW))
    expected = xu.compare(old, new, resamples=5000)
    reports = [
        xu.evaluate(lambda x: x, [(backend(x), backend(LABELS))], metrics) for x in (OLD, NEW)
    ]
    computed = old.compute()
    pairs = [reports, (old, reports[1]), (computed, pickle.loads(pickle.dumps(reports[1])))]
    for pair in [*pairs, [report.with_prefix("val") for report in reports]]:
        found = xu.compare(*pair, resamples=5000)
        assert_same(dict(found), dict(expected))
        assert found.samples == SIZE
    old.update(NEW, LABELS)
    assert xu.compare(computed, new, resamples=5000) == expected


def test_a_report_keeps_neither_the_samples_nor_the_metric():
    metrics = {"auroc": M.Bootstrap(M.AUROC().on(pred=lambda pred: -pred), 50)}
    evaluator = xu.Evaluator(metrics)
    evaluator.update(RNG.random(50_000), np.arange(50_000) % 2)
    assert len(pickle.dumps(evaluator.compute())) < 32_000


def test_more_resamples_give_a_lower_p_value_from_the_same_state():
    assert xu.compare(seen(OLD), seen(NEW), resamples=100_000)["loss/p_value"] < 1e-5


def test_the_percentile_method_draws_as_many_resamples_as_are_asked_for():
    metrics = {"loss": M.Bootstrap(M.CrossEntropy(), 200, method="percentile"), "acc": SUITE["acc"]}
    old, new = seen(OLD, metrics=metrics), seen(NEW, metrics=metrics)
    assert xu.compare(old, new)["loss/p_value"] == 1 / 201
    assert xu.compare(old, new, resamples=500)["loss/p_value"] == 1 / 501
    assert xu.compare(old.compute(), new, resamples=99)["loss/p_value"] == 1 / 100
    with pytest.raises(ValueError, match="keeps only its 200 resamples"):
        xu.compare(old.compute(), new, resamples=500)
    with pytest.raises(ValueError, match="give both the same method"):
        xu.compare(old, seen(NEW))
