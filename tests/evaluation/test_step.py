"""`step` leaves the same state as `update`, and reports what a new evaluator would."""

import dataclasses
import warnings

import numpy as np
import pytest

import xutils as xu
from tests.conftest import library_fixture
from tests.libraries import as_on_an_accelerator
from tests.metrics.helpers import assert_same, fed, on, reported, take
from tests.metrics.host_table import HOST_TABLE
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils._util import tree_items
from xutils.evaluation._executors import MAX_SHAPES

framework = library_fixture("torch-dynamo", "jax")

RNG = np.random.default_rng(0)
SCORES, LABELS = np.float32(RNG.normal(size=(40, 8, 3))), RNG.integers(0, 3, (40, 8))
VALUES = np.float32([1, 2, 6])


def by_name(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


def assert_same_state(evaluator, other):
    ours, theirs = (dict(tree_items(each.state_dict()["fields"])) for each in (evaluator, other))
    assert ours.keys() == theirs.keys()
    for path, own in ours.items():
        expected = theirs[path]
        if path[1].startswith("votes_too"):  # one vote is cast for all batches that were joined
            own, expected = np.sign(own), np.sign(expected)
        np.testing.assert_allclose(own, expected, rtol=1e-6, atol=1e-6, strict=True)
    assert evaluator.compute().samples == other.compute().samples


def assert_is_of_the_batch(report, metrics, batch):
    alone = xu.Evaluator(metrics)
    alone.update(**batch)
    assert_same(dict(report), dict(alone.compute()))
    assert report.samples == alone.compute().samples


def check_halves(row, place, jit):
    """Both halves have one shape, so that each way compiles once."""
    half = row.samples // 2
    stepped, updated = (xu.Evaluator({"": row.metric}, jit=jit) for _ in range(2))
    for start in (0, half):
        batch = take(row.inputs(), slice(start, start + half))
        assert_is_of_the_batch(stepped.step(**place(batch)), {"": row.metric}, batch)
        updated.update(**place(batch))
    return stepped, updated


@by_name(TABLE)
@pytest.mark.sweep("jax")
@pytest.mark.unoptimised
def test_every_metric(backend, row):
    stepped, updated = check_halves(row, lambda batch: on(backend, batch), jit=None)
    if backend.backend == "jax":
        assert_same_state(stepped, updated)
    else:
        np.testing.assert_equal(stepped.state_dict(), updated.state_dict())


@by_name([row for row in TABLE if row.stands_for_its_kind])
@pytest.mark.unoptimised
def test_every_kind_of_state_in_the_other_mode(framework, row):
    is_torch = framework.backend == "torch"
    assert_same_state(*check_halves(row, lambda batch: on(framework, batch), jit=is_torch))


@by_name(HOST_TABLE)
def test_every_host_metric(row):
    stepped, updated = check_halves(row, dict, jit=None)
    np.testing.assert_equal(stepped.state_dict(), updated.state_dict())


@pytest.mark.parametrize("is_accelerator", [False, True])
@pytest.mark.unoptimised
def test_wrappers_found_keys_masks_and_host_metrics_together(backend, is_accelerator):
    metrics = {
        "recent": M.Running(M.Accuracy(), 3),
        "f1": M.Bootstrap(M.F1(3), resamples=20),
        "ap": M.Grouped(M.AveragePrecision(3, from_logits=True), names=("en", "de")),
        "loss": M.Loss(),
        "wer": M.WER().on(pred="heard", target="said"),
    }
    with as_on_an_accelerator(backend, is_accelerator):
        stepped, updated = xu.Evaluator(metrics), xu.Evaluator(metrics)
        for place in range(5):
            arrays = {"pred": SCORES[place], "target": LABELS[place], "mask": np.arange(8) > place}
            texts = {
                "group": ["en", "de"] * 4,
                "heard": ["a b"] * 8,
                "said": ["a" + " b" * place] * 8,
            }
            batch = {**texts, "loss": {"kl" if place % 2 else "ce": float(place)}}
            own = stepped.step(**on(backend, arrays), **batch)
            updated.update(**on(backend, arrays), **batch)
            assert_is_of_the_batch(own, metrics, arrays | batch)
            assert own.samples == 7 - place
        assert_same_state(stepped, updated)


def test_it_mixes_with_updates_that_are_kept_back(backend):
    metrics = {"acc": M.Accuracy(), "f1": M.F1(3), "recent": M.Running(M.Accuracy(), 4)}
    mixed, updated = xu.Evaluator(metrics), xu.Evaluator(metrics)
    for place, (scores, labels) in enumerate(zip(SCORES, LABELS, strict=True)):
        updated.update(backend(scores), backend(labels))
        if place % 7 == 3:
            own = mixed.step(backend(scores), backend(labels))
            assert own["acc"] == own["recent"] == np.mean(scores.argmax(-1) == labels)
        else:
            mixed.update(backend(scores), backend(labels))
    np.testing.assert_equal(mixed.state_dict(), updated.state_dict())


def test_a_bootstrap_late_in_a_run_has_the_batchs_value_and_about_its_spread():
    evaluator, values = xu.Evaluator({"": M.Bootstrap(M.Mean())}), SCORES.ravel()
    evaluator.update(values + 9)
    own = evaluator.step(values[:200])
    assert own["/value"] == pytest.approx(values[:200].mean())
    assert own["/std_error"] == pytest.approx(values[:200].std() / 200**0.5, rel=0.15)


@pytest.mark.parametrize("on_host", [False, True])
def test_a_batch_is_measured_once(backend, on_host):
    calls = []

    @dataclasses.dataclass(frozen=True)
    class Counting(M.Metric):
        measures_on_host = on_host

        def fields(self):
            return {"mean": M.kinds.Mean(), "all": M.kinds.Samples()}

        def measure(self, batch, pred):
            calls.append(1)
            return {"mean": pred, "all": {"value": pred}}

        def result(self, ops, totals):
            return {"mean": totals["mean"], "sum": ops.xp.sum(totals["all"]["value"])}

    for jit in (False, None):  # when compiled, this counts the calls in the traced step
        calls.clear()
        evaluator = xu.Evaluator({"m": Counting()}, jit=jit)
        assert evaluator.step(backend(VALUES)) == {"m/mean": 3, "m/sum": 9}
        assert evaluator.step(backend(VALUES[:2])) == {"m/mean": 1.5, "m/sum": 3}
        assert evaluator.compute() == pytest.approx({"m/mean": 2.4, "m/sum": 12})
        assert len(calls) == 2


def test_compilations_are_bounded(framework, compilations):
    metrics = {"mean": M.Mean(), "each": M.PerSample(M.Mean()), "recent": M.Running(M.Mean(), 2)}
    evaluator, sizes = xu.Evaluator(metrics, jit=True), [2, 2, 2, *range(3, 10)]
    for size in sizes:
        values = np.arange(size, dtype=np.float32)
        own = evaluator.step(framework(values))
        evaluator.update(framework(values))
        assert_same(dict(own), {"mean": values.mean(), "each": values, "recent": values.mean()})
        assert size > 2 or compilations() == 2
    assert compilations() == 2 * MAX_SHAPES
    assert evaluator.compute().samples == 2 * sum(sizes)


def test_bad_values_give_nan_and_a_warning_and_are_kept_for_compute(backend):
    metrics = {"acc": M.Accuracy((1, 2)), "table": M.ConfusionMatrix(3), "loss": M.Loss()}
    stepped, updated = xu.Evaluator(metrics), xu.Evaluator(metrics)
    scores, good = backend(SCORES[0]), backend(LABELS[0])
    bad = backend(np.where(np.arange(8) < 2, 7, LABELS[0]))
    with pytest.warns(UserWarning, match="'(acc|table)': 2 labels are not valid.*compute") as seen:
        own = stepped.step(scores, bad, loss=0.5)
    assert {warning.filename for warning in seen} == {__file__}
    nothing = {"acc/top1": np.nan, "acc/top2": np.nan, "table": np.full((3, 3), np.nan)}
    assert_same(dict(own), {**nothing, "loss": 0.5})
    assert stepped.step(scores, good, loss=0.5)["table"].sum() == 8
    for labels in (bad, good):
        updated.update(scores, labels, loss=0.5)
    np.testing.assert_equal(stepped.state_dict(), updated.state_dict())
    with pytest.raises(ValueError, match="2 labels are not valid"):
        stepped.compute()


@by_name([row for row in TABLE if not isinstance(row.metric, M.PRDC)])  # it refuses weights
def test_every_metric_survives_bad_weights(row):
    inputs, evaluator = row.inputs(), xu.Evaluator({"": row.metric})
    with pytest.warns(UserWarning, match="weights are negative"):
        own = evaluator.step(**inputs, weights=np.linspace(-1, 1, row.samples))
    assert list(own) == list(reported(row.metric, inputs))
    assert np.isnan(list(own.scalars().values())).all()


def test_what_a_batch_does_not_define_spoils_nothing(backend):
    evaluator = xu.Evaluator({"auroc": M.AUROC()})
    scores = backend(np.float32([0.2, 0.6]))
    assert np.isnan(evaluator.step(scores, backend([0, 0]))["auroc"])
    assert np.isnan(evaluator.step(scores, backend([0, 1]), mask=backend([False, False]))["auroc"])
    assert np.isnan(evaluator.step(scores + 0.1, backend([1, 1]))["auroc"])
    assert evaluator.compute() == {"auroc": 0.75}


def test_a_batch_with_two_readings_has_a_result_once_another_has_settled_them(backend):
    evaluator, tokens = xu.Evaluator({"acc": M.Accuracy()}), np.arange(6).reshape(2, 3) % 3
    square, short = ((backend(np.eye(3)[x]), backend(x)) for x in (tokens, tokens[:, :2]))
    with pytest.warns(UserWarning, match="class_axis"):
        assert np.isnan(evaluator.step(*square)["acc"])
    assert evaluator.step(*short) == evaluator.step(*square) == evaluator.compute() == {"acc": 1}


@dataclasses.dataclass(frozen=True)
class Inverse(M.Mean):
    def result(self, ops, totals):
        return 1 / float(super().result(ops, totals))


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"typo": 1}, ValueError),
        ({"said": ["a"]}, ValueError),  # a host metric raises after the others ran
        ({"values": 0 * VALUES}, ZeroDivisionError),  # raised by the batch's own result
        ({"weights": -VALUES}, UserWarning),
    ],
)
def test_an_error_changes_nothing(backend, changes, error):
    evaluator = xu.Evaluator({"inverse": Inverse(), "wer": M.WER().on(pred="heard", target="said")})
    batch = {"values": backend(VALUES), "heard": ["a"] * 3, "said": ["b"] * 3}
    evaluator.step(**batch)
    before = evaluator.state_dict()
    with warnings.catch_warnings(action="error"), pytest.raises(error):
        evaluator.step(**batch | changes)
    np.testing.assert_equal(evaluator.state_dict(), before)


def test_a_loaded_state_is_not_in_the_batchs_report(backend):
    evaluator = xu.Evaluator({"": M.Mean()})
    evaluator.load_state_dict(fed(M.Mean(), {"values": [7.0]}).state_dict())
    assert evaluator.step(backend(VALUES)) == {"": 3}
    assert evaluator.compute() == {"": 4}


def test_a_refused_batch_does_not_spoil_the_report_of_the_next(backend):
    evaluator = xu.Evaluator({"snr": M.SNR()})
    clean = backend(np.ones((1, 100), np.float32))
    with pytest.warns(UserWarning, match="silent"):
        assert np.isnan(evaluator.step(clean, 0 * clean)["snr"])
    assert evaluator.step(1.1 * clean, clean)["snr"] == pytest.approx(20)
    with pytest.raises(ValueError, match="silent"):
        evaluator.compute()
