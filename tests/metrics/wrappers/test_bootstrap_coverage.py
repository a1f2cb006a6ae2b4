"""A bootstrap's intervals are about SciPy's, and hold the truth about as often as they say."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import xutils as xu
from benchmarks import simulation
from benchmarks.simulation import DESIGNS, MODELS, RATIO, WITH_UNIT, Design, coverage, intervals
from xutils import metrics as M

pytestmark = [pytest.mark.slow, pytest.mark.once]

RESAMPLES = 4000  # so that the two widths differ by the buckets more than by the draws


def widths(metric, statistic, *inputs, method="auto"):
    evaluator = xu.Evaluator({"m": M.Bootstrap(metric, RESAMPLES, method=method)})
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
    ours, theirs = widths(metric, statistic, pred, target, method="percentile")
    assert ours == pytest.approx(theirs, rel=0.1)


def test_cifar10_has_scipys_width(data):
    pred = np.load(data / "cifar10" / "probabilities.npy").argmax(1)
    target = np.load(data / "cifar10" / "labels.npy").astype(int)
    ours, theirs = widths(M.F1(10), lambda p, t: sk.f1_score(t, p, average="macro"), pred, target)
    assert ours == pytest.approx(theirs, rel=0.1)


def at_least(goal, runs):
    return goal - 2 * np.sqrt(goal * (1 - goal) / runs)


@pytest.mark.parametrize("name", MODELS)
def test_an_ordinary_interval_covers_and_is_about_as_wide_as_a_plain_bootstraps(name):
    found = intervals(MODELS[name], WITH_UNIT, 150, "Bootstrap", "plain")
    assert coverage(MODELS[name], found["Bootstrap"]) > at_least(0.935, 150)
    assert 1 < np.median(simulation.width_ratios(found)) < 1.12


@pytest.mark.parametrize(
    ("model", "design", "goal", "runs"),
    [
        (simulation.accuracy(0.99), Design(100), 0.93, 100),
        (simulation.accuracy(0.99), replace(WITH_UNIT, units=20), 0.92, 100),
        (simulation.RARE_F1, Design(100), 0.91, 200),
        (simulation.auroc(2.476), Design(30), 0.92, 200),
        (RATIO, Design(5), 0.92, 300),
        (simulation.SKEWED, Design(30), 0.91, 600),
        (simulation.mutual_information(), Design(200), 0.92, 50),
    ],
    ids=["99%", "99% in units", "rare classes", "AUROC", "ratio", "skewed", "biased"],
)
def test_an_interval_covers_where_percentiles_fall_short(model, design, goal, runs):
    found = intervals(model, design, runs, "Bootstrap")
    assert coverage(model, found["Bootstrap"]) > at_least(goal, runs)


def test_correlated_samples_need_their_units():
    found = intervals(MODELS["mean"], DESIGNS["correlated, no `unit=`"], 100, "Bootstrap")
    assert coverage(MODELS["mean"], found["Bootstrap"]) < 0.8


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
    rng, ratios = np.random.default_rng(0), []
    for seed in range(20):
        unit = design.unit_of_each(rng)
        values = design.ordered(design.trait(rng, unit, 1))
        inputs, extras = {"values": values}, design.extras(rng, unit)
        report = simulation.evaluated(MODELS["mean"], inputs, extras, seed, design.shards).compute()
        parts = np.bincount(unit, values[:, 0] - values.mean()) / len(unit)
        ratios.append(report["m/std_error"] / np.linalg.norm(parts))
    assert np.median(ratios) == pytest.approx(1, abs=0.06)
