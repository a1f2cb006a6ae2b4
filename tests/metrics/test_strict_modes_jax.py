"""Every metric and function under the switches with which JAX finds mistakes."""

import contextlib
import gc

import jax
import numpy as np
import pytest

import xutils as xu
from tests.conftest import library_fixture
from tests.metrics.functions import FUNCTIONS
from tests.metrics.helpers import assert_same, bounded, flat, on
from tests.metrics.table import TABLE

pytestmark = pytest.mark.unoptimised
lib = library_fixture("jax", "jax-x64")


@pytest.fixture(autouse=True)
def quick_collections():
    """The leak check collects garbage after each trace. It need not search the older objects."""
    gc.freeze()


@contextlib.contextmanager
def strictly():
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
        jax.checking_leaks(),
    ):
        yield


@pytest.mark.sweep
@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_a_metric_runs_in_an_evaluator_and_in_the_users_jit(lib, row):
    inputs, metric = row.inputs(), bounded(row.metric, 90)
    counting = {"mask": np.ones(row.samples, int), "weights": np.ones(row.samples, np.float32)}
    evaluator, batch = xu.Evaluator({"": row.metric}), on(lib, {**inputs, **counting})

    def whole(batch):
        return metric.compute(
            metric.merge(metric.init("jax"), metric.update(metric.init("jax"), **batch))
        )

    with strictly():
        evaluator.update(**batch)
        jax.eval_shape(whole, on(lib, inputs))
        report = evaluator.compute()
    assert_same(dict(report), flat(row.expected(inputs)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_runs(lib, name):
    function, arrays = FUNCTIONS[name]
    expected, arrays = function(*arrays), [*map(lib, arrays)]
    with strictly():
        result = jax.jit(function)(*arrays)
    assert_same(result, expected, rtol=1e-4)


def test_huge_vectors_make_no_nan_on_the_way(lib):
    vector = lib(np.float32([1e20, 2e20]))
    with strictly():
        assert_same(xu.metrics.cosine_similarity(vector, vector), 1.0)


def test_a_leak_is_found():
    kept = []
    with strictly(), pytest.raises(Exception, match="Leaked trace"):
        jax.jit(kept.append)(np.ones(2, np.float32))
