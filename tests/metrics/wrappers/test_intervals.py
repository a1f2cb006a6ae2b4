"""The intervals of `Bootstrap` and `Interval` against known answers, at the edges too."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import xutils as xu
from tests.conftest import library_fixture
from tests.libraries import to_numpy
from tests.metrics.helpers import assert_same, fed, flat, on, reported, run
from xutils import metrics as M
from xutils._statistics import distributions
from xutils.backend import backend_for, host

compiling = library_fixture("torch-dynamo", "jax")

RNG = np.random.default_rng(0)
LABELS = np.arange(40) % 2
SCORES = np.float32(1 / (1 + np.exp(RNG.normal(0.5 - LABELS))))
BOTH = pytest.mark.parametrize("wrap", [M.Bootstrap, M.Interval])


def ends(metric, **batch):
    report = reported(metric, batch)
    return np.array([report["/low"], report["/high"]])


def exact(hits, size):
    return pytest.approx(stats.binomtest(hits, size).proportion_ci(), rel=1e-6)


@pytest.mark.parametrize("level", [0.05, 0.8, 0.95, 0.9999])
def test_the_distributions_are_scipys(level):
    freedom = np.array([1, 1.3, 2, 4, 9.5, 30, 1000])
    t = distributions.student_quantile(host(), freedom, level)
    np.testing.assert_allclose(t, stats.t.ppf((1 + level) / 2, freedom), rtol=1e-8)
    with host().ignore_float_errors():
        p_values = distributions.student_p_value(host(), freedom, t)
    np.testing.assert_allclose(p_values, 1 - level, rtol=1e-6)
    rate, trials = np.meshgrid([1e-3, 0.04, 0.5, 0.99], [2.5, 25, 1e5])
    low, high = distributions.clopper_pearson(host(), rate, trials, level)
    hits, misses, tail = rate * trials, (1 - rate) * trials, (1 - level) / 2
    np.testing.assert_allclose(low, stats.beta.ppf(tail, hits, misses + 1), rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(high, stats.beta.isf(tail, hits + 1, misses), rtol=1e-7)


@BOTH
@pytest.mark.parametrize(
    ("hits", "size"), [(0, 25), (25, 25), (1, 2), (4, 5), (99, 100), (990, 1267), (1, 100_000)]
)
def test_right_and_wrong_answers_get_the_exact_interval(wrap, hits, size):
    right = np.arange(size) < hits
    assert ends(wrap(M.Accuracy()), pred=1 * right, target=np.ones(size, int)) == exact(hits, size)
    for values in (right, np.float32(right)):
        assert ends(wrap(M.Mean()), values=values) == exact(hits, size)


def test_two_million_right_answers_leave_room_for_a_wrong_one():
    low, high = ends(M.Bootstrap(M.Mean()), values=np.ones(2_000_000))
    assert (1 - low, high) == pytest.approx((1 - 0.025 ** (1 / 2e6), 1), rel=1e-6)


@BOTH
def test_a_users_function_may_be_a_proportion(wrap):
    metric = wrap(M.mean_of_each(lambda pred, target: pred == target))
    assert ends(metric, pred=["no"] * 25, target=["yes"] * 25) == exact(0, 25)


@BOTH
def test_one_other_value_in_any_batch_ends_a_proportion_unless_it_is_masked(wrap, backend):
    def high(mask):
        last = {"values": backend([0.0, 50.0]), "mask": backend([True, mask])}
        return reported(wrap(M.Mean()), {"values": backend(np.zeros(24))}, last)["/high"]

    assert [0, high(False)] == exact(0, 25)
    assert high(True) > 5


def test_a_window_forgets_the_values_that_were_no_proportion():
    batches = [{"values": np.full(5, 0.3)}, {"values": np.zeros(25)}]
    report = reported(M.Running(M.Bootstrap(M.Mean()), 1), *batches)
    assert [report["/low"], report["/high"]] == exact(0, 25)


@pytest.mark.parametrize(
    ("metric", "batch"),
    [
        (M.Interval(M.Mean()), {"values": np.full(300, 0.3)}),
        (M.Bootstrap(M.Mean()), {"values": np.full(300, 0.3)}),
        (M.Bootstrap(M.Sum()), {"values": np.ones(300)}),
        (M.Bootstrap(M.Quantile(0.5)), {"values": np.ones(30)}),
        (M.Bootstrap(M.MAE()), {"pred": np.zeros(30), "target": np.zeros(30)}),
        (M.Bootstrap(M.WER()), {"pred": ["a b"] * 30, "target": ["a b"] * 30}),
        (M.Bootstrap(M.Pearson()), {"pred": [1.0, 2, 4], "target": [1.0, 3, 4]}),
        (M.Bootstrap(M.Quantile(0.99)), {"values": SCORES}),
        (M.Bootstrap(M.MinDCF()), {"pred": SCORES, "target": LABELS}),
        (M.Bootstrap(M.SensitivityAtSpecificity(0.9)), {"pred": SCORES, "target": LABELS}),
        (M.Bootstrap(M.Mean()), {"values": [1.0]}),
        (M.Bootstrap(M.Mean()), {"values": np.zeros(0)}),
    ],
    ids=lambda x: repr(x)[:30] if isinstance(x, M.Metric) else "",
)
def test_where_nothing_can_be_said_the_ends_are_nan(metric, batch):
    assert np.isnan(ends(metric, **batch)).all()


@pytest.mark.parametrize("weight", [1, 1e-3])
def test_a_tail_that_three_samples_reach_has_an_interval(weight):
    weights = np.full(40, weight)
    assert np.ptp(ends(M.Bootstrap(M.Quantile(0.925)), values=SCORES, weights=weights)) > 0
    for metric in (M.SensitivityAtSpecificity(0.85), M.EER()):
        assert np.ptp(ends(M.Bootstrap(metric), pred=SCORES, target=LABELS, weights=weights)) > 0


def test_a_calibrated_model_is_not_found_to_be_off():
    lows = []
    for chances, luck in np.random.default_rng(0).random((20, 2, 300)):
        lows.append(ends(M.Bootstrap(M.CalibrationError()), pred=chances, target=luck < chances)[0])
    assert np.count_nonzero(lows) <= 3


def test_a_perfect_or_nil_score_rests_on_the_samples_that_it_is_of():
    labels = 1 * (np.arange(1000) >= 3)
    assert ends(M.Bootstrap(M.Recall(2, average=None)), pred=labels, target=labels)[:, 0] == exact(
        3, 3
    )
    wrong = {"pred": 1 - labels, "target": labels}  # three are predicted positive
    assert ends(M.Bootstrap(M.Precision(threshold=0.5)), **wrong) == exact(0, 3)
    by_slice = M.Bootstrap(M.Grouped(M.Precision(threshold=0.5), 1))
    assert ends(by_slice, **wrong, group=0 * labels)[:, 0] == exact(0, 3)
    sliced = ends(M.Bootstrap(M.Grouped(M.Mean(), 2)), values=np.ones(1000), group=labels)
    assert sliced[:, 0] == exact(3, 3)
    low, high = ends(M.Bootstrap(M.AUROC()), pred=-np.arange(1000.0), target=1 - labels)
    assert (low, high) == exact(3, 3)


@pytest.mark.parametrize("metric", [M.BalancedAccuracy(2), M.Recall(2), M.F1(2)], ids=repr)
def test_a_rare_class_without_an_error_still_widens_an_average(metric):
    target = 1 * (np.arange(1000) < 5)
    report = reported(M.Bootstrap(metric), {"pred": target, "target": target})
    assert 0.7 < report["/low"] < 0.9  # a recall of 0.8 gives 5 of 5 in a third of all sets


def test_a_small_slice_is_as_unsure_as_it_is_alone():
    values, group = RNG.normal(size=100), 1 * (np.arange(100) >= 4)
    sliced = ends(M.Bootstrap(M.Grouped(M.Mean(), 2)), values=values, group=group)[:, 0]
    assert np.ptp(sliced) == pytest.approx(
        np.ptp(ends(M.Bootstrap(M.Mean()), values=values[:4])), rel=0.1
    )


@pytest.mark.parametrize(
    ("metric", "statistic"),
    [
        (M.MAE(), sk.mean_absolute_error),
        (M.Specificity(threshold=0.5), lambda t, p: sk.recall_score(1 - t, p <= 0.5)),
        (M.Pearson(), lambda target, pred: stats.pearsonr(pred, target)[0]),
        (M.AUROC(), sk.roc_auc_score),
    ],
    ids=["sums", "counts", "moments", "samples"],
)
def test_the_standard_error_is_the_jackknifes(metric, statistic):
    each = np.array([statistic(np.delete(LABELS, i), np.delete(SCORES, i)) for i in range(40)])
    each = each[~np.isclose(each, statistic(LABELS, SCORES), rtol=1e-12)]
    report = reported(M.Bootstrap(metric), {"pred": SCORES, "target": LABELS})
    assert report["/std_error"] == pytest.approx(each.std() * math.sqrt(len(each) - 1), rel=1e-5)


def test_a_quantile_has_the_spread_of_its_resamples_and_not_a_jackknifes():
    values = RNG.normal(size=101)
    theirs = stats.bootstrap([values], np.median, method="percentile", rng=0).standard_error
    report = reported(M.Bootstrap(M.Quantile(0.5)), {"values": values})
    assert report["/std_error"] == pytest.approx(theirs, rel=0.1)


SKEWED = np.random.default_rng(0).lognormal(sigma=2, size=(8, 20))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_medians_interval_keeps_to_the_range_of_the_values(sign):
    metric, touches = M.Bootstrap(M.Quantile(0.5), 200), 0
    for values in sign * SKEWED:
        padded = {"values": np.append(values, -sign * 1e9), "mask": np.arange(21) < 20}
        low, high = ends(metric, **padded)
        assert values.min() <= low < np.median(values) < high <= values.max()
        touches += low == values.min() or high == values.max()
    assert touches


def test_each_slices_quantile_keeps_to_the_range_of_its_own_values():
    values = SKEWED + 100 * np.arange(8)[:, None]
    metric = M.Bootstrap(M.Grouped(M.Quantile((0.5, 0.6)), 8), 200)
    report = reported(metric, {"values": values.ravel(), "group": np.arange(160) // 20})
    for key in ("p50", "p60"):
        assert np.min(report[f"/{key}/low"] - values.min(axis=1)) == 0


def test_an_interval_passes_the_range_where_the_truth_may_lie_beyond_it():
    values = np.linspace(0, 1, 60)
    assert ends(M.Bootstrap(M.Quantile(0.95)), values=values)[1] > 1  # 0.95^60 is 4.6%
    assert ends(M.Bootstrap(M.Quantile(0.5)), values=values, unit=np.arange(60) // 20)[0] < 0


class InterquartileRange(M.Quantile):
    def result(self, ops, totals):
        quartiles = super().result(ops, totals)
        return quartiles["p75"] - quartiles["p25"]


def test_what_is_derived_from_quantiles_is_not_kept_to_the_range_of_the_values():
    low, high = ends(M.Bootstrap(InterquartileRange((0.25, 0.75))), values=100 + SCORES)
    assert low < np.ptp(np.quantile(SCORES, (0.25, 0.75))) < high < 2


def test_a_biased_score_has_both_its_value_and_the_truth_in_its_interval():
    pred, target = RNG.integers(10, size=(2, 200))
    report = reported(M.Bootstrap(M.NormalizedMutualInfo(10, 10)), {"pred": pred, "target": target})
    assert 0 == report["/low"] < 0.05 < report["/value"] < report["/high"]
    low, high = ends(M.Bootstrap(M.AdjustedMutualInfo(10, 10)), pred=pred, target=target)
    assert -0.1 < low < 0 < high < 0.1


@dataclass(frozen=True)
class Grades(M.SampleMean):
    result_bounds = (1, 5)

    def per_sample(self, batch, values):
        return values


@BOTH
def test_a_users_bounds_are_kept(wrap):
    low, high = ends(wrap(Grades()), values=np.full(25, 5.0))
    assert [(low - 1) / 4, (high - 1) / 4] == exact(25, 25)
    low, high = ends(wrap(Grades()), values=np.ones(25))
    assert [(low - 1) / 4, (high - 1) / 4] == exact(0, 25)
    assert 1 < ends(wrap(Grades()), values=[5.0, 5.0, 4.0])[1] <= 5


@BOTH
@pytest.mark.parametrize("bounds", [(1, 0), (0, None), 1])
def test_bounds_that_are_no_range_are_refused(wrap, bounds):
    with pytest.raises(ValueError, match=r"result_bounds must be \(least, most\)"):
        wrap(type("Odd", (Grades,), {"result_bounds": bounds})())


def test_inherited_bounds_that_a_result_leaves_are_dropped():
    class InPercent(M.AUROC):
        def result(self, ops, totals):
            return 100 * super().result(ops, totals)

    low, high = ends(M.Bootstrap(InPercent()), pred=SCORES, target=LABELS)
    assert 30 < low < 100 * sk.roc_auc_score(LABELS, SCORES) < high
    pair = [
        fed(M.Bootstrap(InPercent()), {"pred": x, "target": LABELS}) for x in (SCORES, SCORES[::-1])
    ]
    found = xu.compare(*pair)
    assert found["/high"] - found["/low"] > 3 * found["/std_error"] > 10


def test_each_of_a_dict_of_losses_rests_on_its_own_samples():
    few, many = RNG.normal(size=4), RNG.normal(size=60)
    report = reported(M.Bootstrap(M.Loss()), {"loss": {"a": few}}, {"loss": {"b": many}})
    for key, values in {"a": few, "b": many}.items():
        assert report[f"/{key}/std_error"] == pytest.approx(stats.sem(values))


def test_either_method_reads_the_others_state():
    percentile = M.Bootstrap(M.Mean(), method="percentile")
    evaluator = fed(percentile)
    evaluator.load_state_dict(fed(M.Bootstrap(M.Mean()), {"values": SCORES}).state_dict())
    assert evaluator.compute() == reported(percentile, {"values": SCORES})
    with pytest.raises(ValueError, match="percentile"):
        M.Bootstrap(M.Mean(), method="bca")


PAIR = {"pred": SCORES, "target": LABELS, "unit": np.arange(40)}
CASES = {
    "proportion": (M.Mean(), {"values": np.float32(SCORES > 0.4), "unit": np.arange(40) // 2}),
    "unbounded": (M.MAE(), PAIR),
    "perfect": (M.Recall(2, average=None), {**PAIR, "pred": LABELS}),
    "resampled": (M.Quantile(0.5, capacity=40), {"values": SCORES, "unit": np.arange(40)}),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.unoptimised
def test_a_compiled_interval_is_that_of_the_host(compiling, name):
    metric, inputs = M.Bootstrap(CASES[name][0], 16), CASES[name][1]
    state = metric.update(metric.init(compiling.backend), **on(compiling, inputs))
    found = backend_for(compiling.backend).ops.compiler.jit(metric.compute)(state)
    found = {key: to_numpy(x) for key, x in flat(found).items()}
    assert_same(found, flat(run(np.asarray, metric, **inputs)), rtol=1e-4)
