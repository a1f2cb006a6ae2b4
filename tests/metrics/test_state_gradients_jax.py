"""A state carries no gradient: asking for one is an error, and reporting a metric is not."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec

from tests.metrics.helpers import assert_same
from xutils import metrics as M
from xutils.distributed import sync

TARGET = np.float32([[0, 1, 2], [3, 4, 5]])
METRIC = M.MSE()
refused = partial(pytest.raises, ValueError, match="^MSE: .* no gradient.* cross_entropy")


def updated(state, weight, target=TARGET):
    return METRIC.update(state, weight * (target + 0.1), target)


def mse(weight):
    return METRIC.compute(updated(METRIC.init("jax"), weight))


def scanned(weight):
    def step(state, target):
        return updated(state, weight, target), None

    return METRIC.compute(jax.lax.scan(step, METRIC.init("jax"), TARGET)[0])


def merged(weight):
    state = updated(METRIC.init("jax"), weight)
    return METRIC.compute(METRIC.merge(METRIC.init("jax"), state))


def in_a_collection(weight):
    suite = M.Collection({"mse": METRIC.on(pred="image")})
    state = suite.update(suite.init("jax"), {"image": weight * (TARGET + 0.1)}, TARGET)
    return suite.compute(state)["mse"]


def synced(weight):
    def of_row(target):
        state = sync(METRIC, updated(METRIC.init("jax"), weight, target), axis_name="rows")
        return METRIC.compute(state)

    return jax.vmap(of_row, axis_name="rows")(TARGET)[0]


def sharded(weight):
    mesh = jax.make_mesh((1,), ("data",), (AxisType.Auto,), devices=jax.devices()[:1])

    @partial(jax.shard_map, mesh=mesh, in_specs=PartitionSpec("data"), out_specs=PartitionSpec())
    def of_shard(pred, target):
        state = METRIC.update(METRIC.init("jax"), pred, target)
        return METRIC.compute(sync(METRIC, state, axis_name="data"))

    return jax.jit(of_shard)(weight * (TARGET + 0.1), TARGET)


def in_each_step(weight):
    """The result is in the carry, whose cotangents JAX fills with zeros."""

    def step(carry, target):
        state = updated(carry[0], weight, target)
        return (state, METRIC.compute(state), carry[2] + weight), METRIC.compute(state)

    (_, last, total), each = jax.lax.scan(step, (METRIC.init("jax"), 0.0, 0.0), TARGET)
    return total, (last + each[-1]) / 2


def beside_a_loss(function):
    return lambda weight: (2 * weight, function(weight))


def in_a_branch(weight):
    return jax.lax.cond(weight > 0, beside_a_loss(mse), lambda weight: (weight, weight), weight)


WAYS = {
    **{f.__name__: beside_a_loss(f) for f in (mse, scanned, merged, in_a_collection, synced)},
    "sharded": beside_a_loss(sharded),
    "jit": jax.jit(beside_a_loss(mse)),
    "remat": jax.checkpoint(beside_a_loss(scanned)),
    "in_each_step": in_each_step,
    "in_each_step under jit and remat": jax.jit(jax.checkpoint(in_each_step)),
    "cond": in_a_branch,
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@each_way
def test_the_gradient_of_a_result_is_refused(way):
    with refused():
        jax.grad(lambda weight: sum(way(weight)))(1.0)


@each_way
def test_a_metric_is_reported_from_inside_a_loss(way):
    gradient, result = jax.grad(way, has_aux=True)(1.0)
    assert gradient == 2
    assert_same(result, 0.01)


def test_a_result_whose_gradient_is_stopped_is_a_constant():
    assert_same(jax.grad(lambda weight: weight * jax.lax.stop_gradient(mse(weight)))(1.0), 0.01)


def test_forward_mode_gives_nan_for_the_result_alone():
    assert np.isnan(jax.jacfwd(mse)(1.0))
    hessian, result = jax.hessian(lambda weight: (weight**3, mse(weight)), has_aux=True)(1.0)
    assert hessian == 6
    assert_same(result, 0.01)


def test_no_zeros_flow_back_through_what_only_a_metric_reads():
    """They would give NaN in the root, and an error in the loop."""

    def step(weight, carry, target):
        doubled = jax.lax.while_loop(lambda x: x < 2, lambda x: 2 * x, weight)
        state = METRIC.update(carry[0], jnp.sqrt(doubled - 2) + target, target)
        return (state, carry[1] + weight), None

    def loss(weight):
        return jax.lax.scan(partial(step, weight), (METRIC.init("jax"), 0.0), TARGET)[0][::-1]

    gradient, state = jax.grad(loss, has_aux=True)(1.0)
    assert (gradient, METRIC.compute(state)) == (2, 0)


def test_an_uncompiled_loss_keeps_every_sample_and_raises_for_bad_values():
    def loss(scores, labels):
        metric = M.AUROC()
        return scores.sum(), metric.compute(metric.update(metric.init("jax"), scores, labels))

    gradient = partial(jax.grad(loss, has_aux=True), jnp.array([0.1, 0.5, 0.3]))
    assert gradient(jnp.array([0, 0, 1]))[1] == 0.5
    with pytest.raises(ValueError, match=r"^AUROC: 1 "):
        gradient(jnp.array([0, 7, 1]))
