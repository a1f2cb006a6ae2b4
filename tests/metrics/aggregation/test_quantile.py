"""Quantiles, exact and from a histogram: against NumPy, and at their limits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.metrics.helpers import fed, reported, run
from xutils import metrics as M

FLOATS = st.floats(-(2.0**100), 2.0**100, width=32, allow_subnormal=False)


@given(st.lists(FLOATS, min_size=1), st.floats(0, 1))
def test_a_quantile_is_numpys(values, q):
    slack = 1e-13 * np.abs(values).max()
    assert run(np.asarray, M.Quantile(q), values) == pytest.approx(
        np.quantile(values, q), abs=slack
    )


@given(st.lists(FLOATS, min_size=1), st.floats(0, 1), st.sampled_from([0.5, 0.01, 2**-7, 0.001]))
def test_the_histogram_keeps_to_its_stated_error(values, q, error):
    found = run(np.asarray, M.Quantile(q, relative_error=error), values)
    beside = [np.quantile(values, q, method=method) for method in ("lower", "higher")]
    slack = error * np.abs(beside).max() + 1e-13 * np.abs(values).max()
    assert abs(found - np.quantile(values, q)) <= slack


def test_the_histogram_is_the_same_on_every_backend_and_does_not_grow(backend):
    metric = M.Quantile((0.5, 0.999), relative_error=0.01)
    values = np.float32(np.random.default_rng(0).lognormal(3, 2, 100_000))
    few, many = (fed(metric, {"values": backend(own)}) for own in (values[:5], values))
    assert dict(many.compute()) == reported(metric, {"values": values})
    assert many.compute()["/p99.9"] == pytest.approx(np.quantile(values, 0.999), rel=0.01)
    sizes = [own.state_dict()["fields"][""]["histogram"].size for own in (few, many)]
    assert sizes == [2**15] * 2


@pytest.mark.parametrize("error", [None, 0.01])
def test_timeouts_zeros_and_nan_in_a_quantile(backend, error):
    metric = M.Quantile((0, 0.5, 1), relative_error=error)
    found = run(backend, metric, [0.0, 2.0, np.inf])
    assert found == {"p0": 0, "p50": pytest.approx(2, rel=0.01), "p100": np.inf}
    assert np.isnan([*run(backend, metric, [1.0, 2.0, np.nan]).values()]).all()


def test_weights_that_sum_to_1_leave_a_quantile_as_it_is():
    values = np.random.default_rng(0).normal(size=30)
    found = run(np.asarray, M.Quantile(0.9), values, weights=np.full(30, 1 / 30))
    assert found == pytest.approx(np.quantile(values, 0.9))


def test_the_histogram_refuses_what_no_float32_holds():
    with pytest.raises(ValueError, match="1 values lie beyond"):
        run(np.asarray, M.Quantile(0.5, relative_error=0.1), [1.0, 1e60])
