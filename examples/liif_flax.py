"""The model of liif.py in Flax. Images are channels-last."""

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from xutils import coords

WIDTH, HIDDEN, LAYERS = 32, 64, 4


class LIIF(nnx.Module):
    """An encoder gives a feature map, and a decoder gives the colour at any point of it."""

    def __init__(self, rngs):
        # torch's initial weights, which are smaller than Flax's.
        init = {
            "rngs": rngs,
            "kernel_init": nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
        }
        self.stem = nnx.Conv(3, WIDTH, (3, 3), **init)
        self.layers = nnx.List(nnx.Conv(WIDTH, WIDTH, (3, 3), **init) for _ in range(LAYERS))
        self.decoder = nnx.Sequential(
            nnx.Linear(WIDTH + 4, HIDDEN, **init),
            nnx.relu,
            nnx.Linear(HIDDEN, HIDDEN, **init),
            nnx.relu,
            nnx.Linear(HIDDEN, 3, **init),
        )

    def __call__(self, low, coord, cell):
        features = self.stem(4 * low - 2)
        for layer in self.layers:
            features = features + layer(nnx.relu(features))
        vectors, offsets, weights = coords.local_ensemble(features, coord, channel_axis=-1)
        cell = cell * jnp.array(low.shape[1:3])  # in the units of the offsets
        cells = jnp.broadcast_to(cell[..., None, :], offsets.shape)
        guesses = self.decoder(jnp.concat([vectors, offsets, cells], axis=-1))
        detail = (guesses * weights[..., None]).sum(-2)
        return coords.sample_at(low, coord, channel_axis=-1) + detail / 4


@nnx.jit
def train_step(model, optimizer, low, coord, cell, colours):
    gradients = nnx.grad(lambda model: abs(model(low, coord, cell) - colours).mean())(model)
    optimizer.update(model, gradients)


def fit(batches, steps):
    model = LIIF(nnx.Rngs(0))
    schedule = optax.cosine_decay_schedule(3e-3, steps)
    optimizer = nnx.Optimizer(model, optax.adam(schedule), wrt=nnx.Param)
    for batch in batches:
        train_step(model, optimizer, *batch)
    return model


def enlarge(model, low, size):
    low = jnp.asarray(low)
    coord, cell = coords.make_coord(size, like=low), coords.make_cell(size, like=low)
    colours = model(low[None], coord[None], cell[None])[0]
    return np.asarray(coords.from_pixel_samples(colours, size, channel_axis=-1))
