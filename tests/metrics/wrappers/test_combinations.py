"""Intervals cover at their stated rate, and wrappers combine."""

import numpy as np
import pytest
from scipy import stats

import xutils as xu
from tests.metrics import references
from tests.metrics.helpers import assert_same, run
from xutils import metrics as M

TRIALS = 4000


def coverage(metric, truth, **inputs):
    """How often the interval of a trial, one entry of the inputs' first axis, holds `truth`."""
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in inputs.items()}
    group = np.repeat(np.arange(TRIALS), next(iter(inputs.values())).shape[1])
    result = run(np.asarray, M.Grouped(metric, TRIALS), **flat, group=group)
    return np.mean((result["low"] <= truth) & (truth <= result["high"]))


def three_sigma(level):
    return pytest.approx(level, abs=3 * np.sqrt(level * (1 - level) / TRIALS))


@pytest.mark.parametrize(("size", "level"), [(3, 0.95), (10, 0.8), (100, 0.99)])
@pytest.mark.slow
@pytest.mark.once
def test_the_interval_of_a_mean_covers(size, level):
    values = np.random.default_rng(0).normal(5, 2, (TRIALS, size))
    assert coverage(M.Interval(M.Mean(), level), 5, values=values) == three_sigma(level)


@pytest.mark.parametrize(("size", "rate"), [(200, 0.7), (100, 0.97), (100, 0.99)])
@pytest.mark.slow
@pytest.mark.once
def test_the_interval_of_an_accuracy_covers(size, rate):
    hits = np.random.default_rng(0).random((TRIALS, size)) < rate
    # The count of hits is discrete, so no interval can cover at exactly the stated rate.
    covered = coverage(M.Interval(M.Accuracy(threshold=0.5)), rate, pred=hits, target=hits | True)
    ends = np.array([stats.binomtest(k, size).proportion_ci() for k in range(size + 1)])
    chances = stats.binom.pmf(np.arange(size + 1), size, rate)
    exact = chances[(ends[:, 0] <= rate) & (rate <= ends[:, 1])].sum()
    assert exact > 0.95
    assert covered == three_sigma(exact)


@pytest.mark.slow
@pytest.mark.once
def test_the_interval_covers_when_the_tokens_of_a_sequence_are_correlated():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(TRIALS, 80, 1)) + 0.3 * rng.normal(size=(TRIALS, 80, 8))
    mask = np.arange(8) < rng.integers(1, 9, (TRIALS, 80, 1))
    assert coverage(M.Interval(M.Mean()), 0, values=values, mask=mask) == three_sigma(0.95)


@pytest.mark.parametrize(("size", "error"), [(2, 1e-9), (3, 1e-9), (4, 2e-3), (10, 1e-5)])
def test_small_samples_get_students_interval(size, error):
    values = np.arange(size, dtype=float) - (size - 1) / 2
    assert_same(
        run(np.asarray, M.Interval(M.Mean()), values), references.student_interval(values), error
    )


def test_an_accuracy_gets_the_exact_interval(lib):
    hits = np.arange(2000) < 1990
    result = run(lib, M.Interval(M.Accuracy(threshold=0.5)), hits, hits | True)
    low, high = stats.binomtest(1990, 2000).proportion_ci(method="exact")
    assert_same(result, {"mean": 0.995, "low": low, "high": high})
    perfect = run(lib, M.Interval(M.Accuracy(threshold=0.5)), hits, hits)
    assert 0.99 < perfect["low"] < perfect["high"] == pytest.approx(1)


@pytest.mark.parametrize("scale", [1, 1e-3])
@pytest.mark.slow
@pytest.mark.once
def test_weights_may_be_lengths_at_any_scale(scale):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 100, (TRIALS, 50))
    rates = rng.normal(0.2, 0.1, lengths.shape)
    covered = coverage(M.Interval(M.Mean()), 0.2, values=rates, weights=scale * lengths)
    assert covered == three_sigma(0.95)


def test_one_sample_has_no_interval(lib):
    assert_same(run(lib, M.Interval(M.Mean()), [3.0]), {"mean": 3, "low": np.nan, "high": np.nan})


def test_wrappers_keep_keys_sources_and_the_final_function(backend):
    evaluator = xu.Evaluator(
        {
            "acc": M.PerSample(M.Accuracy((1, 2)).on(pred="logits")),
            "rmse": M.Interval(M.RMSE().on(pred="guess")),
            "loss": M.Grouped(M.Loss(), 2).on(group="speaker"),
        }
    )
    logits, target = backend([[3.0, 2, 1], [3, 2, 1], [3, 2, 1]]), backend([0, 1, 2])
    evaluator.update(
        None, target, logits=logits, guess=[3, 4, 6], loss={"kl": [1, 2, 4]}, speaker=[0, 1, 1]
    )
    expected = {
        "acc/top1": np.array([1, 0, 0]),
        "acc/top2": np.array([1, 1, 0]),
        "loss/kl": np.array([1, 3]),
    }
    of_squares = references.student_interval(np.array([9.0, 9.0, 16.0]))
    expected |= {f"rmse/{key}": np.sqrt(square) for key, square in of_squares.items()}
    assert_same(dict(evaluator.compute()), expected)


def test_a_batch_of_one_loss_is_one_sample():
    assert run(np.asarray, M.PerSample(M.Loss()), [3.0]).tolist() == [3]


def test_a_nan_score_spoils_only_its_own_group(lib):
    result = run(lib, M.Grouped(M.F1(2), 2), [[1.0, 0.0], [np.nan, 0.0]], [0, 0], group=[0, 1])
    assert_same(result, np.array([1, np.nan]))


def test_a_small_group_keeps_its_precision_beside_a_huge_one(lib):
    result = run(lib, M.Grouped(M.Mean(), 2), np.float32([1e20, 1e-20, 3e-20]), group=[0, 1, 1])
    np.testing.assert_allclose(result, [1e20, 2e-20], rtol=1e-6)


@pytest.mark.parametrize("names", [("1", "2", "3"), ("True", "False", "?"), ("1.0", "2.0", "9.0")])
def test_numbers_that_could_be_names_or_indices_are_refused(backend, names):
    metric = M.Grouped(M.Mean(), names=names)
    with pytest.raises(ValueError, match="pass the names as strings"):
        run(backend, metric, [5.0, 7.0], group=[1, 2])
    result = metric.compute(metric.update(metric.init(), backend([5.0, 7.0]), group=names[:2]))
    assert [result[name] for name in names[:2]] == [5, 7]


@pytest.mark.parametrize("names", [("0", "1"), ("2019", "2020")])
def test_names_that_are_numbers_may_leave_no_doubt(backend, names):
    result = run(backend, M.Grouped(M.Mean(), names=names), [5.0, 7.0], group=[1, 0])
    assert [result[name] for name in names] == [7, 5]


@pytest.mark.parametrize("wrap", [lambda metric: metric, lambda metric: M.Running(metric, 2)])
def test_an_interval_does_not_pass_over_the_units_of_a_bootstrap(backend, wrap):
    values, unit = backend(np.arange(360.0) // 30), np.arange(360) // 30
    suite = {"bootstrap": M.Bootstrap(M.Mean(), 8), "interval": wrap(M.Interval(M.Mean()))}
    with pytest.raises(ValueError, match=r"'interval'.*use Bootstrap.*\.on\(unit=None\)"):
        xu.Evaluator(suite).update(values, unit=unit)
    with pytest.raises(ValueError, match="use Bootstrap"):
        suite["interval"].on(unit="speaker")
    evaluator = xu.Evaluator({**suite, "interval": suite["interval"].on(unit=None)})
    evaluator.update(values, unit=np.arange(360))
    assert evaluator.compute()["interval/mean"] == 5.5


@pytest.mark.parametrize("metric", [M.Bootstrap(M.Mean(), 8), M.Grouped(M.Mean(), 2)], ids=repr)
@pytest.mark.parametrize("name", ["mask", "weights"])
def test_a_mask_of_more_rows_than_there_are_is_refused(backend, metric, name):
    extras = {name: backend([1, 1, 0, 1])} | ({"group": [0]} if hasattr(metric, "names") else {})
    with pytest.raises(ValueError, match=rf"{name} has shape \(4,\).*reshape it"):
        xu.Evaluator({"": metric}).update(backend([1.0]), **extras)
