import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

from xutils import compat as utils


def attention():
    return nnx.MultiHeadAttention(2, 4, bias_init=nnx.initializers.ones, rngs=nnx.Rngs(0))


def test_the_mask_goes_into_optax_for_an_nnx_module():
    model = attention()
    mask = utils.add_weight_decay(model, skip_list=["out.kernel", "of_another_model"])
    before = nnx.clone(model)
    optimizer = nnx.Optimizer(model, optax.adamw(1, weight_decay=0.5, mask=mask), wrt=nnx.Param)
    optimizer.update(model, jax.tree.map(jnp.zeros_like, nnx.state(model, nnx.Param)))
    np.testing.assert_array_equal(model.key.kernel[...], before.key.kernel[...] / 2)
    np.testing.assert_array_equal(model.key.bias[...], np.ones((2, 2)))
    np.testing.assert_array_equal(model.out.kernel[...], before.out.kernel[...])


def test_the_mask_mirrors_linens_variables():
    params = {"dense": {"kernel": jnp.ones((2, 2)), "bias": jnp.ones((2, 2))}, "gain": jnp.ones(2)}
    mask = {"dense": {"kernel": True, "bias": False}, "gain": False}
    assert utils.add_weight_decay(params) == mask
    variables = {"params": params, "batch_stats": {"mean": jnp.ones((2, 2))}}
    assert utils.add_weight_decay(variables) == {"params": mask, "batch_stats": {"mean": False}}
    with pytest.raises(TypeError, match="weight_decay_groups"):
        utils.make_optimizer(utils.add_weight_decay(params), {"name": "sgd", "args": {}})


def test_an_optimizer_loads_its_state_only_on_request():
    model, spec = attention(), {"name": "adam", "args": {"lr": 0.1}}
    optimizer = utils.make_optimizer(model, spec)
    optimizer.update(model, nnx.state(model, nnx.Param))
    spec["sd"] = utils.copy_state(nnx.state(optimizer))
    assert utils.make_optimizer(model, spec).step[...] == 0
    loaded = utils.make_optimizer(model, spec, load_sd=True)
    np.testing.assert_equal(*[jax.device_get(jax.tree.leaves(o)) for o in (loaded, optimizer)])


def test_counts_and_the_ids_of_norms_and_biases():
    rngs = nnx.Rngs(0)
    conv, norm = nnx.Conv(2, 2, 3, rngs=rngs), nnx.BatchNorm(2, rngs=rngs)
    net = nnx.Sequential(conv, norm, nnx.Linear(2, 2, use_bias=False, rngs=rngs))
    assert utils.count_parameters(net) == utils.compute_num_params(net) == 14 + 4 + 4
    assert utils._get_bn_param_ids(net) == [id(conv.bias), id(norm.scale), id(norm.bias)]


def test_a_half_precision_copy_is_timed():
    seen = []

    class NNX(nnx.Linear):
        def __call__(self, x):
            seen.append((y := super().__call__(x)).dtype)
            return y

    class Linen(linen.Module):
        @linen.compact
        def __call__(self, x):
            seen.append((y := linen.Dense(2)(x)).dtype)
            return y

    inputs, model = jnp.ones((1, 2)), NNX(2, 2, rngs=nnx.Rngs(0))
    for module in (model, Linen().bind(Linen().init(jax.random.key(0), inputs))):
        seen.clear()
        assert utils.measure_inference_time(module, inputs, 3, use_16b=True)[0] > 0
        assert seen == [jnp.float16]
    assert model.kernel.dtype == jnp.float32
    with pytest.raises(TypeError, match=r"bind\(variables\)"):
        utils.measure_inference_time(Linen(), inputs)
