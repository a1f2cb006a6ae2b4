"""A model whose kernel and keys are sharded over all devices, and whose bias is replicated."""

import jax
import numpy as np
import optax
from flax import nnx

from tests.distributed.programs.meshes_jax import mesh_of, spread


def make(seed, sharded=True):
    model = nnx.Linear(12, 2, rngs=nnx.Rngs(seed))
    words = np.arange(24, dtype=np.uint32).reshape(12, 2) + seed
    key, marker = np.uint32([seed, 1]), np.float32([np.nan, seed])
    if sharded:
        mesh = mesh_of("auto")
        model.kernel.set_value(spread(np.asarray(model.kernel[...]), mesh))
        model.bias.set_value(spread(np.asarray(model.bias[...]), mesh, ()))
        words, (key, marker) = spread(words, mesh), spread((key, marker), mesh, ())
    optimizer = nnx.Optimizer(model, _ADAM, wrt=nnx.Param)
    others = [jax.random.wrap_key_data(words), jax.random.wrap_key_data(key), marker]
    return {"model": model, "optimizer": optimizer, "a/b": others}


_ADAM = optax.adam(0.1)


@nnx.jit
def _step(model, optimizer):
    inputs = np.arange(24, dtype=np.float32).reshape(2, 12) / 24
    optimizer.update(model, nnx.grad(lambda model: (model(inputs) ** 2).mean())(model))


def train(parts):
    _step(parts["model"], parts["optimizer"])


def _arrays(parts):
    keys, key, marker = parts["a/b"]
    state = jax.tree.leaves(nnx.state((parts["model"], parts["optimizer"])))
    return [*state, jax.random.key_data(keys), jax.random.key_data(key), marker]


def values(parts):
    def whole(array):
        if isinstance(array, np.ndarray) or array.is_fully_replicated:
            return np.array(array)
        return np.array(jax.device_put(array, array.sharding.update(spec=jax.P())))

    return [whole(array) for array in _arrays(parts)]


def is_sharded(parts):
    large = [array for array in _arrays(parts) if array.shape == (12, 2)]
    return {array.addressable_data(0).shape[0] for array in large} == {12 // jax.device_count()}
