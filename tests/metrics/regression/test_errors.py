"""Errors and deviances: against their references, and at the limits of float32."""

import numpy as np
import pytest
from sklearn import metrics as sk

from tests.metrics.helpers import assert_same, run
from xutils import metrics as M


@pytest.mark.parametrize("by", ["mean", "range", "std", "l2"])
def test_each_scale_of_the_rmse(backend, by):
    pred, target = np.float32([-1, -4, -2]), np.float32([-2, -5, -1])
    scale = {"mean": 8 / 3, "range": 4, "std": target.std(), "l2": 30**0.5}[by]
    assert_same(run(backend, M.NormalizedRMSE(by=by), pred, target), 1 / scale)


@pytest.mark.parametrize("power", [-1, 0, 1, 1.2, 2, 3])
def test_each_tweedie_deviance_with_targets_at_the_edge_of_its_domain(backend, power):
    pred = np.float32([0.5, 2, 3, 1e-3, 7])
    target = np.float32([-2 if power <= 0 else 0 if power < 2 else 1e-3, 2, 1, 40, 9])
    expected = sk.mean_tweedie_deviance(target.astype(float), pred.astype(float), power=power)
    assert_same(run(backend, M.TweedieDeviance(power), pred, target), expected)


@pytest.mark.parametrize(
    ("metric", "pred", "target", "expected"),
    [
        (M.TweedieDeviance(1), 1e6, 1.001e6, 2 * (1.001e6 * np.log1p(1e-3) - 1e3)),
        (M.MSLE(), 1e7, 1e7 + 1, np.log1p(1 / (1e7 + 1)) ** 2),
        (M.MSLE(), 0, 1e12, np.log1p(1e12) ** 2),
        (M.LogCosh(), 1e-5, 0, 5e-11),
        (M.LogCosh(), 0, 1e30, 1e30),
        (M.SMAPE(), 0, 0, 0),
    ],
)
def test_float32_keeps_the_digits_of_very_small_and_large_errors(
    backend, metric, pred, target, expected
):
    found = run(backend, metric, np.float32([pred]), np.float32([target]))
    assert found == pytest.approx(expected, rel=3e-4, abs=0)
