"""Restoring an NNX state fills the model or optimizer that it was taken from."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from xutils.serialization import Checkpointer, CheckpointError


def new_model(seed):
    return nnx.Sequential(
        nnx.Linear(3, 3, rngs=nnx.Rngs(seed)), nnx.Dropout(0.5, rngs=nnx.Rngs(seed))
    )


def assert_state(state, seed):
    model = nnx.merge(nnx.graphdef(new_model(9)), state, copy=True)
    np.testing.assert_array_equal(model(jnp.ones((9, 3))), new_model(seed)(jnp.ones((9, 3))))


@pytest.fixture
def checkpoints(tmp_path):
    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(1, {"model": new_model(1)})
    return checkpoints


@pytest.fixture
def with_average(tmp_path):
    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(1, {"model": new_model(1), "average": new_model(2)})
    return checkpoints


@pytest.mark.parametrize("take", [nnx.state, lambda model: nnx.split(model)[1]])
def test_a_state_fills_its_model_and_can_be_read_back(checkpoints, take):
    model = new_model(0)
    parts = {"model": take(model)}
    checkpoints.restore(parts)
    assert_state(nnx.state(model), 1)
    assert_state(parts["model"], 1)


def test_a_state_fills_its_optimizer(tmp_path):
    model, checkpoints = nnx.Linear(2, 2, rngs=nnx.Rngs(0)), Checkpointer(tmp_path)
    used, new = (nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param) for _ in range(2))
    used.update(model, nnx.state(model))
    checkpoints.save(1, {"optimizer": used})
    checkpoints.restore({"optimizer": nnx.state(new)})
    assert new.step[...] == 1
    np.testing.assert_equal(*(jax.device_get(jax.tree.leaves(nnx.state(o))) for o in (new, used)))


@pytest.mark.parametrize("first", [lambda model: model, nnx.state])
def test_an_average_that_starts_as_the_state_leaves_the_model_alone(with_average, first):
    model = new_model(0)
    parts = {"model": first(model), "average": nnx.state(model)}
    with_average.restore(parts)
    assert_state(nnx.state(model), 1)
    assert_state(parts["average"], 2)


def test_an_abstract_state_is_the_template_of_many_restores(with_average):
    abstract = nnx.eval_shape(lambda: new_model(0))
    first, second = {"model": nnx.state(abstract)}, {"average": nnx.state(abstract)}
    with_average.restore(first)
    with_average.restore(second)
    assert_state(first["model"], 1)
    assert_state(second["average"], 2)


def test_a_template_for_an_average_does_not_overwrite_the_model(tmp_path):
    model, average = (nnx.Linear(2, 2, rngs=nnx.Rngs(seed)) for seed in (0, 1))
    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(1, {"model": model, "ema": nnx.state(average, nnx.Param)})
    with pytest.raises(CheckpointError, match="'model' fits that model too"):
        checkpoints.restore({"ema": nnx.state(model, nnx.Param)})
