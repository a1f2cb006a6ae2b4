import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx
from flax.training.train_state import TrainState

from tests.libraries import environment
from xutils.training import count_parameters, global_norm, make_optimizer, weight_decay_groups

DECAY_ONLY = {"name": "sgd", "args": {"lr": 1.0}}


class Net(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.first = nnx.Linear(3, 3, use_bias=False, rngs=rngs)
        self.again = self.first
        self.norm = nnx.BatchNorm(3, rngs=rngs)
        self.drop = nnx.Dropout(0.1, rngs=rngs)
        self.heads = nnx.LinearGeneral(3, (2, 2), bias_init=nnx.initializers.ones, rngs=rngs)


class LinenNet(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.BatchNorm(use_running_average=True)(x)
        boxed = linen.with_partitioning(linen.initializers.ones, (None, None))
        x = linen.Dense(3, use_bias=False, kernel_init=boxed)(x)
        return linen.DenseGeneral((2, 2), bias_init=linen.initializers.ones)(x)


@pytest.fixture(scope="module")
def variables():
    return LinenNet().init(jax.random.key(0), jnp.ones((1, 3)))


def by_name(tree):
    leaves = jax.tree.leaves_with_path(tree)
    return {f"{path[0].key}.{path[1].key}": np.array(leaf) for path, leaf in leaves}


def test_only_parameters_count_and_shared_ones_once(variables):
    expected = 9 + 6 + 12 + 4
    assert count_parameters(Net()) == count_parameters(nnx.state(Net())) == expected
    assert count_parameters(variables) == count_parameters(variables["params"]) == expected
    assert count_parameters(jax.device_get(variables)) == expected
    assert count_parameters(nnx.eval_shape(Net)) == expected
    state = TrainState.create(apply_fn=None, params=variables["params"], tx=optax.adam(1))
    assert count_parameters(state) == expected
    with pytest.raises(TypeError, match="pass its variables"):
        count_parameters(LinenNet())


def test_the_norm_is_optaxs_inside_and_outside_jit(variables):
    for tree in (nnx.state(Net(), nnx.Param), variables["params"]):
        expected = optax.tree.norm(tree)
        np.testing.assert_allclose(global_norm(tree), expected, rtol=1e-6)
        np.testing.assert_allclose(jax.jit(global_norm)(tree), expected, rtol=1e-6)
    np.testing.assert_allclose(jax.grad(global_norm)(jnp.array([3.0, -4.0])), [0.6, -0.8], 1e-6)
    with pytest.raises(TypeError, match="holds no gradients"):
        global_norm(Net())


@pytest.mark.parametrize(
    ("skip", "decayed"),
    [
        ((), {"again.kernel", "heads.kernel"}),
        (["first.kernel"], {"heads.kernel"}),
        (["again.kernel"], {"heads.kernel"}),
    ],
)
def test_nnx_decays_kernels_but_no_bias_of_any_rank(skip, decayed):
    model = Net()
    before = by_name(nnx.state(model, nnx.Param))
    optimizer = make_optimizer(weight_decay_groups(model, 0.5, skip=skip), DECAY_ONLY)
    zeros = jax.tree.map(jnp.zeros_like, nnx.state(model, nnx.Param))
    nnx.jit(nnx.Optimizer.update)(optimizer, model, zeros)
    for name, after in by_name(nnx.state(model, nnx.Param)).items():
        np.testing.assert_array_equal(after, before[name] * (0.5 if name in decayed else 1))


@pytest.mark.parametrize("whole", [True, False])
def test_linen_groups_serve_the_variables_or_their_params(variables, whole):
    transform = make_optimizer(weight_decay_groups(variables, 0.5), DECAY_ONLY)
    tree = variables if whole else variables["params"]
    updates, _ = transform.update(jax.tree.map(jnp.zeros_like, tree), transform.init(tree), tree)
    moved = by_name(updates["params"] if whole else updates)
    assert {name for name in moved if moved[name].any()} == {
        "Dense_0.kernel",
        "DenseGeneral_0.kernel",
    }


def test_the_learning_rate_may_be_a_schedule():
    params = {"w": jnp.ones(())}
    transform = make_optimizer(params, {"name": "sgd", "args": {"lr": lambda step: step + 2.0}})
    assert transform.update(params, transform.init(params), params)[0] == {"w": -2}


def test_the_state_of_another_optimizer_is_refused():
    state = nnx.state(make_optimizer(Net(), {"name": "sgd", "args": {"momentum": 0.9}}))
    with pytest.raises(ValueError, match="does not fit this optimizer and model"):
        make_optimizer(Net(), {"name": "adam"}, state=state)


def test_of_gradients_on_two_devices_only_the_norms_are_moved():
    code = """
import jax, numpy as np
from xutils.training import global_norm
jax.config.update("jax_num_cpu_devices", 2)
gradients = [jax.device_put(np.full(100, 3.0 + i), own) for i, own in enumerate(jax.devices("cpu"))]
put = jax.device_put
jax.device_put = lambda array, device: print(array.size) or put(array, device)
print(round(float(global_norm(gradients)), 3))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True)
    assert printed.split() == ["1", "50.0"]
