"""A half-precision model that is asked about its own answers, in each of JAX's transformations."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import AxisType, PartitionSpec

import xutils as xu
from tests.libraries import Library, as_on_an_accelerator
from xutils import metrics as M
from xutils_jax import barrier

ROWS = PartitionSpec("data")


class TiedHead(nnx.Module):
    def __init__(self):
        self.embed = nnx.Embed(1000, 512, dtype=jnp.bfloat16, rngs=nnx.Rngs(0))

    def __call__(self, hidden):
        return self.embed.attend(hidden)


def dense_head():
    bias = nnx.initializers.normal(1.0)
    return nnx.Linear(512, 1000, dtype=jnp.bfloat16, bias_init=bias, rngs=nnx.Rngs(0))


@pytest.mark.parametrize("make", [dense_head, TiedHead])
def test_evaluate_finds_a_model_right_about_its_own_answers(make):
    model, hidden = make(), jax.random.normal(jax.random.key(0), (64, 512))
    report = xu.evaluate(model, [(hidden, model(hidden).argmax(-1))], {"acc": M.Accuracy((1, 5))})
    assert dict(report) == {"acc/top1": 1.0, "acc/top5": 1.0}


def errors(hidden, outputs, scale):
    """How far a metric and a function find the model from its own outputs."""
    pred, metric = hidden * scale, M.MAE()
    of_metric = metric.compute(metric.update(metric.init("jax"), pred, outputs))
    is_exact = jnp.isinf(M.psnr(pred, outputs, data_range=1.0, channel_axis=None))
    return of_metric + jnp.sum(~is_exact)


def under_grad(hidden, outputs, scale):
    def loss(scale):
        return M.snr(hidden * scale, outputs + 1).sum(), errors(hidden, outputs, scale)

    return jax.grad(loss, has_aux=True)(scale)[1]


def under_vmap(hidden, outputs, scale):
    return jax.vmap(partial(errors, scale=scale))(hidden, outputs).sum()


def under_scan(hidden, outputs, scale):
    return jax.lax.map(lambda both: errors(*both, scale), (hidden, outputs)).sum()


def under_shard_map(hidden, outputs, scale):
    mesh = jax.make_mesh((1,), ("data",), (AxisType.Auto,), devices=jax.devices()[:1])

    @partial(jax.shard_map, mesh=mesh, in_specs=ROWS, out_specs=ROWS)
    def of_shard(hidden, outputs):
        return errors(hidden, outputs, scale)[None]

    return of_shard(hidden, outputs).sum()


def products(dtype):
    rng = np.random.default_rng(0)
    hidden, scale = (jnp.asarray(rng.random(shape), dtype) for shape in ((2, 8, 16), (16,)))
    return hidden, hidden * scale, scale


each_dtype = pytest.mark.parametrize("dtype", ["bfloat16", "float32"])


@each_dtype
@pytest.mark.parametrize("step", [errors, under_grad, under_vmap, under_scan, under_shard_map])
def test_a_users_own_step_sees_the_rounded_outputs(step, dtype):
    assert jax.jit(step)(*products(dtype)) == 0


@each_dtype
def test_so_does_a_step_on_an_explicit_mesh(dtype):
    hidden, outputs, scale = products(dtype)
    mesh = jax.make_mesh((1,), ("data",), (AxisType.Explicit,), devices=jax.devices()[:1])
    with jax.set_mesh(mesh):
        assert jax.jit(errors)(*jax.device_put((hidden, outputs), ROWS), np.asarray(scale)) == 0


@pytest.mark.parametrize("step", [errors, under_grad, under_vmap, under_shard_map])
def test_so_does_an_accelerators_form_for_huge_outputs(step, monkeypatch):
    monkeypatch.setattr(barrier, "HUGE", 1)
    with as_on_an_accelerator(Library("jax")):
        assert jax.jit(step)(*products("bfloat16")) == 0


def test_a_state_that_is_a_constant_of_the_step_keeps_its_digits():
    metric = M.Sum()
    state = metric.update(metric.init("jax"), jnp.array([2.0**24]))
    state = jax.jit(partial(metric.update, state))(jnp.array([0.25]))
    assert metric.compute(metric.update(state, jnp.array([-(2.0**24)]))) == 0.25
