"""A bootstrap's intervals are SciPy's, and hold the truth about as often as they say."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import xutils as xu
from benchmarks import coverage as simulation
from benchmarks.coverage import DESIGNS, INDEPENDENT, MODELS, RATIO, Design, coverage, intervals
from xutils import metrics as M

RESAMPLES = 4000  # so that the two widths differ by the buckets more than by the draws


def widths(metric, statistic, *inputs):
    evaluator = xu.Evaluator({"m": M.Bootstrap(metric, RESAMPLES)})
    evaluator.update(*inputs)
    report = evaluator.compute()
    options = {"paired": True, "method": "percentile", "n_resamples": RESAMPLES, "batch": 200}
    theirs = stats.bootstrap(inputs, statistic, rng=np.random.default_rng(0), **options)
    return report["m/high"] - report["m/low"], np.ptp(theirs.confidence_interval)


def f1(pred, target, axis):
    return 2 * np.sum((pred > 0.5) * target, axis) / np.sum((pred > 0.5) + target, axis)


def auroc(pred, target, axis):
    positives = target.sum(axis)
    wins = np.sum(stats.rankdata(pred, axis=axis) * target, axis) - positives * (positives + 1) / 2
    return wins / positives / (target.shape[axis] - positives)


@pytest.mark.parametrize("size", [40, 300, 2000])
@pytest.mark.parametrize(
    ("metric", "statistic"),
    [
        (M.MAE(), lambda pred, target, axis: np.abs(pred - target).mean(axis)),
        (M.F1(threshold=0.5), f1),
        (M.Pearson(), lambda pred, target, axis: stats.pearsonr(pred, target, axis=axis)[0]),
        (M.AUROC(), auroc),
    ],
    ids=["sums", "counts", "moments", "samples"],
)
def test_each_kind_of_state_has_scipys_width(metric, statistic, size):
    target = np.arange(size) % 2
    pred = 1 / (1 + np.exp(np.random.default_rng(size).normal(0.5 - target)))
    ours, theirs = widths(metric, statistic, pred, target)
    assert ours == pytest.approx(theirs, rel=0.1)


@pytest.mark.slow
def test_cifar10_has_scipys_width(data):
    pred = np.load(data / "cifar10" / "probabilities.npy").argmax(1)
    target = np.load(data / "cifar10" / "labels.npy").astype(int)
    ours, theirs = widths(M.F1(10), lambda p, t: sk.f1_score(t, p, average="macro"), pred, target)
    assert ours == pytest.approx(theirs, rel=0.1)


@pytest.mark.parametrize("data", [*DESIGNS][:2])
@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("mean", 1000),
        ("ratio", 1000),
        pytest.param("AUROC", 200, marks=pytest.mark.slow),
        pytest.param("macro F1", 100, marks=pytest.mark.slow),
    ],
)
def test_an_interval_covers_as_a_plain_bootstraps_does(name, runs, data):
    found = intervals(MODELS[name], DESIGNS[data], runs, "plain")
    shortfall = 0.01 if data == "independent" else 0.02  # a percentile interval's, at these sizes
    three_sigma = 3 * np.sqrt(0.95 * 0.05 / runs)
    assert coverage(MODELS[name], found["Bootstrap"]) == pytest.approx(
        0.95 - shortfall, abs=three_sigma
    )
    assert np.median(simulation.width_ratios(found)) == pytest.approx(1, abs=0.03)


def test_correlated_samples_need_their_units():
    found = intervals(MODELS["mean"], DESIGNS["correlated, no `unit=`"], 300)
    assert coverage(MODELS["mean"], found["Bootstrap"]) < 0.8


def test_weights_that_are_lengths_need_a_bootstrap():
    found = intervals(RATIO, INDEPENDENT, 300, "Interval")
    assert coverage(RATIO, found["Interval"]) < 0.4 < 0.9 < coverage(RATIO, found["Bootstrap"])


@pytest.mark.parametrize(
    "design",
    [
        Design(30, 5, "strings"),
        Design(5000, period=5000),
        Design(4096, period=1024),
        Design(400, period=400, shards=8),
    ],
    ids=["few strings", "sorted", "periodic", "sorted shards"],
)
def test_the_buckets_keep_the_spread(design):
    ratios = simulation.width_ratios(intervals(MODELS["mean"], design, 200, "plain"))
    assert np.median(ratios) == pytest.approx(1, abs=0.06)
