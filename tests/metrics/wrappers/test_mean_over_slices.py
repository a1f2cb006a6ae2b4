"""`Grouped(average=)`: a mean over tasks, with its own interval."""

import numpy as np
import pytest
from sklearn import metrics as sk

import xutils as xu
from benchmarks import comparisons
from benchmarks.comparisons import report_of
from xutils import metrics as M
from xutils.backend import backend_for

RNG = np.random.default_rng(0)
GROUP = RNG.permutation(np.repeat([0, 1, 2], [15, 35, 70]))
TARGET = RNG.integers(3, size=120)
LOGITS = np.float32(RNG.normal(size=(120, 3)) + GROUP[:, None] * np.eye(3)[TARGET])
BATCH = {"pred": LOGITS, "target": TARGET, "group": GROUP}


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_the_mean_is_of_the_slices_results(average, backend):
    weights, mask = np.float32(RNG.uniform(0.5, 2, 120)), RNG.random(120) < 0.8
    batch = {**BATCH, "weights": weights, "mask": mask}
    metric = M.Grouped(M.F1(3), names=("x", "y", "z"), average=average)
    found = report_of(metric, **{name: backend(x) for name, x in batch.items()})
    own = [weights * mask * (index == GROUP) for index in range(3)]
    each = [sk.f1_score(TARGET, LOGITS.argmax(1), average="macro", sample_weight=x) for x in own]
    mean = np.average(each, weights=np.sum(own, axis=1) if average == "weighted" else None)
    assert found == pytest.approx(
        dict(zip(["m/x", "m/y", "m/z", "m/mean"], [*each, mean], strict=True))
    )


@pytest.mark.parametrize("metric", [M.Accuracy((1, 2)), M.AUROC(3, from_logits=True)])
def test_it_keeps_the_protocol(metric):
    xu.testing.check_metric(M.Grouped(metric, 3, average="weighted"), LOGITS, TARGET, group=GROUP)


def test_a_row_of_tokens_is_one_sample():
    values, mask = np.array([[1.0, 1, 1], [4, 9, 9], [9, 9, 9]]), np.tri(3, dtype=bool)[[2, 0, 0]]
    mask[2] = False
    found = report_of(
        M.Grouped(M.Mean(), 2, average="weighted"), values=values, mask=mask, group=[0, 1, 1]
    )
    assert found == {"m/0": 1, "m/1": 4, "m/mean": 2.5}


def test_an_empty_slice_has_no_size_but_spoils_a_plain_mean():
    plain, weighted = (
        report_of(M.Grouped(M.Accuracy(), 4, average=x), **BATCH) for x in ("macro", "weighted")
    )
    assert np.isnan(plain["m/mean"])
    assert weighted["m/mean"] == pytest.approx(np.mean(LOGITS.argmax(1) == TARGET))


def test_the_standard_errors_are_the_stratified_and_the_pooled_one():
    values = RNG.normal(GROUP)
    plain, weighted = (
        report_of(M.Grouped(M.Bootstrap(M.Mean()), 3, average=x), values=values, group=GROUP)
        for x in ("macro", "weighted")
    )
    each = [plain[f"m/{index}/std_error"] for index in range(3)]
    assert plain["m/mean/std_error"] == pytest.approx(np.linalg.norm(each) / 3, rel=0.04)
    assert weighted["m/mean/std_error"] == pytest.approx(np.std(values, ddof=1) / np.sqrt(120))
    assert "|     120 |" in xu.table({"x": plain}, "m/mean")
    assert "|      15 |" in xu.table({"x": plain}, "m/0")


def test_what_has_no_such_mean_is_refused():
    with pytest.raises(ValueError, match="use Bootstrap in place of Interval"):
        M.Grouped(M.Interval(M.Accuracy()), 3, average="macro")
    with pytest.raises(ValueError, match="rename the slice"):
        M.Grouped(M.Accuracy(), names=("mean", "kind"), average="macro")
    with pytest.raises(ValueError, match="would together read as an interval"):
        M.Grouped(M.Accuracy(), names=("low", "high"), average="macro")
    with pytest.raises(ValueError, match="average must be one of"):
        M.Grouped(M.Accuracy(), 3, average="micro")


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_its_interval_and_its_test_keep_their_level(average):
    covered, significant = comparisons.over_tasks(average, [20, 40, 60], runs=200)
    assert covered > 0.92
    assert significant < 0.08


@pytest.mark.parametrize("is_right", [0, 1])
def test_a_small_slice_at_a_bound_is_still_uncertain(is_right):
    group, values = np.repeat([0, 1], [1000, 20]), np.r_[np.arange(1000) % 10 < 7, [is_right] * 20]
    found = report_of(
        M.Bootstrap(M.Grouped(M.Mean(), 2, average="macro")), values=values, group=group
    )
    for end in ("low", "high"):  # Zou and Donner's recovery of variance from the slices' intervals
        each = [found[f"m/{index}/{end}"] - found[f"m/{index}/value"] for index in range(2)]
        margin = abs(found[f"m/mean/{end}"] - found["m/mean/value"])
        assert margin == pytest.approx(np.linalg.norm(each) / 2, rel=0.06)


def test_slices_at_opposite_bounds_have_an_interval(backend):
    metric, ones = M.Bootstrap(M.Grouped(M.Mean(), 2, average="macro")), np.arange(20) % 2
    values, group, unit = map(backend, (np.float32(ones), ones, np.arange(20)))
    state = metric.update(metric.init(values), values, group=group, unit=unit)
    compute = (
        backend_for("jax").ops.compiler.jit(metric.compute)
        if backend.name == "jax"
        else metric.compute
    )
    found = compute(state)
    margin = float(found["0"]["high"]) / 2
    assert [float(found["mean"][x]) for x in ("low", "high")] == pytest.approx(
        [0.5 - margin, 0.5 + margin], rel=1e-4
    )


def test_the_mean_of_many_equal_slices_is_as_certain_as_the_mean_of_all():
    rows = np.arange(500)
    a, group = 1.0 * (rows * 7 % 11 < 6), rows // 10
    metrics = {"macro": M.Grouped(M.Mean(), 50, average="macro"), "all": M.Mean()}
    pair = [xu.Evaluator({name: M.Bootstrap(x) for name, x in metrics.items()}) for _ in "ab"]
    for evaluator, values in zip(pair, (a, np.maximum(a, rows % 7 == 0)), strict=True):
        evaluator.update(values, group=group)
    alone, found = pair[0].compute(), xu.compare(*pair, metrics=["macro/mean", "all"])
    assert alone["macro/mean/low"] == pytest.approx(alone["all/low"], abs=0.01)
    assert found["macro/mean/p_value"] < 1e-5
    assert found["macro/mean/detectable"] == pytest.approx(found["all/detectable"], rel=0.15)


@pytest.mark.buffered
def test_a_loss_without_rows_weighs_its_slice_by_its_count():
    evaluator = xu.Evaluator({"m": M.Grouped(M.Loss(), 2, average="weighted")})
    for _ in range(5):
        evaluator.update(loss=1.0, count=90, group=0)
        evaluator.update(loss=3.0, count=10, group=1)
    assert evaluator.compute()["m/mean"] == pytest.approx(1.2)


def test_a_small_task_on_which_two_systems_agree_could_hide_a_loss():
    rows, metric = np.arange(1020), M.Bootstrap(M.Grouped(M.Mean(), 2, average="macro"))
    pair = [
        report_of(metric, values=rows >= first, group=1 * (rows >= 1000)) for first in (340, 300)
    ]
    found = xu.compare(*pair)
    assert found["m/0/p_value"] < 1e-9  # 4 points, which one loss among 20 samples would cancel
    assert found["m/mean/p_value"] > 0.05
    assert found["m/mean/low"] < 0
