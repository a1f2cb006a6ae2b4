"""The same parameters and gradients, behind one interface for each kind of model."""

import copy

import numpy as np

from xutils.training import make_optimizer, weight_decay_groups

SHAPES = {"kernel": (3, 4), "bias": (4,), "embedding": (2, 3)}


def draw(seed, scale=1.0):
    rng = np.random.default_rng(seed)
    return {name: np.float32(scale * rng.normal(size=shape)) for name, shape in SHAPES.items()}


START = draw(0)
# Gradients that shrink tell AMSGrad from Adam.
GRADIENTS = [draw(step, 0.7**step) for step in range(1, 21)]


def grouped(model):
    return weight_decay_groups(model, 0.3, skip=["embedding"])


def on_torch(spec, start, gradients, select=lambda model: model, state=None):
    import torch

    model = torch.nn.ParameterDict({name: torch.tensor(value) for name, value in start.items()})
    optimizer = make_optimizer(select(model), spec, state=state)
    for gradient in gradients:
        for name, parameter in model.items():
            parameter.grad = torch.tensor(gradient[name])
        optimizer.step()
    end = {name: parameter.detach().numpy() for name, parameter in model.items()}
    return end, copy.deepcopy(optimizer.state_dict())


def on_nnx(spec, start, gradients, select=lambda model: model, state=None):
    import jax.numpy as jnp
    from flax import nnx

    def module(values):
        return nnx.Dict({name: nnx.Param(jnp.array(value)) for name, value in values.items()})

    model = module(start)
    optimizer = make_optimizer(select(model), spec, state=state)
    for gradient in gradients:
        optimizer.update(model, nnx.state(module(gradient)))
    return {name: np.asarray(model[name][...]) for name in start}, nnx.state(optimizer)


def on_linen(spec, start, gradients, select=lambda model: model, state=None):
    import jax
    import optax

    params = jax.device_put(start)
    transform = make_optimizer(select({"params": params}), spec, state=state)
    state = transform.init(params)
    for gradient in gradients:
        updates, state = transform.update(gradient, state, params)
        params = optax.apply_updates(params, updates)
    return jax.device_get(params), state
