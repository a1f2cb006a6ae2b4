"""Sums that do not drift and counts that do not wrap."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import r2_score

import xutils as xu
from tests.libraries import Library, params
from tests.metrics.helpers import assert_same, on, run
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils._engine import compensated_sum
from xutils.backend import arrays_for

NO_FLOAT64 = Library("strict-float32")


def stream(lib, metric, *batches):
    evaluator = xu.Evaluator({"m": metric})
    for batch in batches:
        evaluator.update(**on(lib, batch))
    return evaluator.compute()["m"]


def repeated(lib, metric, values, times):
    evaluator, values = xu.Evaluator({"m": metric}), lib(values)
    for _ in range(times):
        evaluator.update(values)
    return evaluator.compute()["m"]


def test_uneven_batches(lib):
    assert stream(lib, M.Mean(), {"values": [1.0, 1.0, 1.0]}, {"values": [0.0]}) == 0.75


@pytest.mark.slow
def test_200_000_float32_batches_do_not_drift(backend):
    mean = repeated(backend, M.Mean(), np.full(256, 0.1, np.float32), 200_000)
    assert mean == pytest.approx(float(np.float32(0.1)), rel=1e-10)


def test_bfloat16_batches_do_not_stall(backend):
    assert repeated(backend, M.Mean(), np.ones(1, ml_dtypes.bfloat16), 1000) == 1


@pytest.mark.slow
def test_counts_pass_2_to_the_31(backend):
    assert repeated(backend, M.Mean(), np.ones(2**20, np.float32), 3000) == 1


def test_counts_stay_exact_past_2_to_the_31(lib):
    metric = M.ConfusionMatrix(2)
    many, one = xu.Evaluator({"m": metric}), xu.Evaluator({"m": metric})
    many.update(lib([1]), lib([1]), weights=lib([2.0**40]))
    many.update(lib([1]), lib([1]))
    one.update(lib([1]), lib([1]))
    many.merge(one)
    assert many.compute()["m"].tolist() == [[0, 0], [0, 2**40 + 2]]


def test_one_batch_past_2_to_the_24_is_counted_exactly(backend):
    labels = np.zeros(2**24 + 1, np.uint8)
    assert (
        stream(backend, M.ConfusionMatrix(2), {"pred": labels, "target": labels})[0, 0] == 2**24 + 1
    )


def test_many_weights_in_one_cell_do_not_drift(backend):
    labels, weights = np.zeros(2**20, np.uint8), np.full(2**20, 0.1, np.float32)
    matrix = stream(
        backend, M.ConfusionMatrix(2), {"pred": labels, "target": labels, "weights": weights}
    )
    assert matrix[0, 0] == pytest.approx(2**20 * float(weights[0]), rel=1e-12)


def test_a_small_value_survives_between_large_ones(lib):
    assert stream(lib, M.Sum(), {"values": np.float32([1e8, 1, -1e8])}) == 1
    assert stream(lib, M.Sum(), {"values": np.int32([2**30 + 1, 2**30 + 1, -7])}) == 2**31 - 5


@pytest.mark.parametrize("metric", [M.Mean(), M.Grouped(M.Mean(), 1)], ids=["plain", "grouped"])
def test_an_infinite_value_gives_an_infinite_mean(lib, metric):
    group = {"group": [0, 0]} if isinstance(metric, M.Grouped) else {}
    assert (
        stream(lib, metric, {"values": [np.inf, 1], **group}, {"values": [1.0, 2], **group})
        == np.inf
    )


@pytest.mark.parametrize("size", [1000, 7])
def test_variances_of_values_near_10_000(lib, size):
    rng = np.random.default_rng(0)
    target = (10_000 + rng.normal(size=(60, size))).astype(np.float32)
    pred = (target + rng.normal(size=target.shape)).astype(np.float32)
    evaluator = xu.Evaluator({"std": M.Std().on(values="target"), "r2": M.R2(), "r": M.Pearson()})
    for batch in zip(pred, target, strict=True):
        evaluator.update(*map(lib, batch))
    pred, target = pred.ravel().astype(float), target.ravel().astype(float)
    expected = {
        "std": target.std(),
        "r2": r2_score(target, pred),
        "r": stats.pearsonr(pred, target)[0],
    }
    assert evaluator.compute() == pytest.approx(expected, abs=1e-6)


def test_a_constant_has_no_spread_and_no_correlation(lib):
    rng, constant = np.random.default_rng(0), np.full(30, 0.1, np.float32)
    metrics = {"std": M.Std().on(values="target"), "r": M.Pearson(), "r2": M.R2()}
    metrics["mcc"] = M.MatthewsCorrelation(3).on(pred="guess", target="label")
    labels = {"guess": np.ones(30, int), "label": np.arange(30) % 3}
    for _ in range(10):
        evaluator = xu.Evaluator(metrics)
        for _ in range(2):
            evaluator.update(lib(rng.random(30)), constant, weights=rng.random(30), **labels)
        np.testing.assert_equal(
            dict(evaluator.compute()), {"std": 0, "r": np.nan, "r2": np.nan, "mcc": 0}
        )


@pytest.mark.parametrize("lib", params("numpy", "strict", "torch", "jax-x64"), indirect=True)
def test_large_integers_keep_their_digits_where_there_is_float64(lib):
    times = 1_700_000_000 + np.arange(4)
    assert run(lib, M.MAE(), times + 30, times) == 30
    assert run(lib, M.AUROC(), times, [0, 0, 1, 1]) == 1
    assert run(lib, M.PerSample(M.Mean()), times).tolist() == times.tolist()


@given(st.lists(st.tuples(st.floats(-(2.0**60), 2.0**60, width=32), st.integers(0, 2)), min_size=1))
def test_float32_pairs_agree_with_exact_sums(pairs):
    values, index = np.float32([pair[0] for pair in pairs]), np.array([pair[1] for pair in pairs])
    ops, _ = arrays_for(NO_FLOAT64(values))
    whole = compensated_sum.to_float64(ops, compensated_sum.total(ops, NO_FLOAT64(values)))
    parts = compensated_sum.to_float64(
        ops, compensated_sum.segment_total(ops, NO_FLOAT64(values), NO_FLOAT64(index), 3)
    )
    for found, terms in [(whole, values), *[(parts[i], values[index == i]) for i in range(3)]]:
        assert found == pytest.approx(math.fsum(terms), abs=2**-44 * math.fsum(abs(terms)) + 1e-37)


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_every_metric_on_a_device_without_float64(row):
    inputs = row.inputs()
    result = run(NO_FLOAT64, row.metric, **inputs, weights=np.ones(row.samples))
    assert_same(result, row.expected(inputs))
