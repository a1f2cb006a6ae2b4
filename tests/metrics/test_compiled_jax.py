"""The pure form inside a user's own JAX transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.metrics.helpers import assert_same, bounded, take
from tests.metrics.table import TABLE
from xutils import metrics as M

CURVES = (M.PrecisionRecallCurve, M.ROCCurve)


def distinct_points(curve):
    _, first = np.unique(-curve["thresholds"], return_index=True)
    return {key: values[first] for key, values in curve.items()}


@pytest.mark.sweep
@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_update_and_compute_run_under_jit_vmap_and_scan_with_one_trace(row):
    inputs = take(row.inputs(), slice(row.samples // 3 * 3))
    metric = bounded(row.metric, row.samples // 3 * 3)
    traces = []

    def step(state, batch):
        traces.append(1)
        return metric.update(state, **batch), None

    @jax.jit
    @jax.vmap
    def evaluate(batches):
        return metric.compute(jax.lax.scan(step, metric.init("jax"), batches)[0])

    two_runs = {k: np.stack([v.reshape(3, -1, *v.shape[1:])] * 2) for k, v in inputs.items()}
    result = jax.tree.map(lambda both: np.asarray(both[1]), evaluate(two_runs))

    assert len(traces) == 1
    assert_same(
        distinct_points(result) if isinstance(metric, CURVES) else result, row.expected(inputs)
    )


def test_a_hundred_updates_compile_once():
    metric = M.Accuracy(top_k=(1, 2))
    update, state = jax.jit(metric.update), metric.init("jax")
    for _ in range(100):
        state = update(state, jnp.eye(3), jnp.array([0, 1, 0]))
    assert update._cache_size() == 1
    assert_same(metric.compute(state), {"top1": 2 / 3, "top2": 1.0})


def test_bad_values_give_nan_under_a_trace():
    def result(metric, *inputs):
        return jax.jit(lambda *x: metric.compute(metric.update(metric.init("jax"), *x)))(*inputs)

    assert np.isnan(result(M.Accuracy(), jnp.eye(2), jnp.array([0, 2])))
    assert np.isnan(result(M.AUROC(capacity=1), jnp.array([0.1, 0.2]), jnp.array([0, 1])))


def test_a_growing_state_under_jit_names_capacity():
    metric = M.AveragePrecision()
    with pytest.raises(ValueError, match="capacity="):
        jax.jit(metric.update)(metric.init("jax"), jnp.ones(2), jnp.ones(2))


def test_a_state_from_another_backend_is_converted_or_refused():
    metric = M.Mean()
    state = metric.update(metric.update(metric.init(), [1.0]), jnp.array([2.0]))
    assert metric.compute(metric.update(jax.device_get(state), jnp.array([6.0]))) == 3
    with pytest.raises(ValueError, match="this metric's init"):
        jax.jit(metric.update)(metric.init("numpy"), jnp.ones(2))


def test_integers_past_32_bits_do_not_wrap():
    metric = M.Mean()
    assert metric.compute(metric.update(metric.init("jax"), np.array([2**33]))) == 2.0**33


def test_indices_beside_names_run_under_jit():
    metric = M.Recall(names=("no", "yes"), average=None)

    @jax.jit
    def recall(pred, target):
        return metric.compute(metric.update(metric.init("jax"), pred, target))

    assert_same(recall(jnp.array([1, 0, 1]), jnp.array([1, 0, 0])), {"no": 0.5, "yes": 1})
