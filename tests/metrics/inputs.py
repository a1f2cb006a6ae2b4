"""Makers of the table's inputs, each from a generator and a number of samples.

Inputs are NumPy arrays by the names that `update` takes, with the samples on the first axis. Their
floats are multiples of 1/64 below 4, which even bfloat16 holds exactly.
"""

import numpy as np
from scipy import special

CLASSES = 4


def coarse(values, steps=64):
    return (np.round(np.clip(values, -3.9, 3.9) * steps) / steps).astype(np.float32)


def values(rng, n):
    return {"values": coarse(rng.normal(size=(n, 3)))}


def losses(rng, n):
    return {"loss": coarse(rng.random(n))}


def norms(rng, n):
    return {"grad_norm": coarse(rng.random(n))}


def classes(rng, n):
    target = rng.permutation(n) % CLASSES
    return {
        "pred": coarse(rng.normal(size=(n, CLASSES)) + np.eye(CLASSES)[target], 4),
        "target": target,
    }


def logits(rng, n):
    """Each sample has an offset, which its softmax lacks."""
    target = rng.permutation(n) % CLASSES
    pred = rng.normal(size=(n, CLASSES)) + np.eye(CLASSES)[target] + rng.normal(size=(n, 1))
    return {"pred": coarse(0.7 * pred), "target": target}


def soft_labels(rng, n):
    return {"pred": logits(rng, n)["pred"], "target": probabilities(rng, n)["pred"]}


def tokens(rng, n):
    return {"pred": coarse(rng.normal(size=(n, 3, 5))), "target": rng.integers(0, 5, (n, 3))}


def probabilities(rng, n):
    pred = rng.multinomial(64, special.softmax(2 * rng.normal(size=(n, CLASSES)), -1)) / 64
    return {"pred": pred.astype(np.float32), "target": rng.permutation(n) % CLASSES}


def binary(rng, n):
    target = rng.permutation(n) % 2
    return {"pred": coarse(0.7 * rng.random(n) + 0.25 * target, 16), "target": target}


def multilabel(rng, n):
    target = rng.integers(0, 2, (n, CLASSES))
    return {"pred": coarse(0.7 * rng.random((n, CLASSES)) + 0.25 * target, 16), "target": target}


def label_maps(rng, n):
    target = rng.integers(0, CLASSES, (n, 3, 5))
    return {"pred": np.where(rng.random(target.shape) < 0.4, 1, target), "target": target}


def noisy(shape, noise=0.4):
    def make(rng, n):
        target = rng.normal(size=(n, *shape)) + 0.5
        return {
            "pred": coarse(0.8 * target + noise * rng.normal(size=target.shape)),
            "target": coarse(target),
        }

    make.__name__ = f"noisy{shape}"
    return make


def positives(rng, n):
    return {"pred": coarse(rng.random(n) + 1), "target": coarse(rng.random(n) + 1)}


def clips(rng, n):
    return {**noisy((100,))(rng, n), "lengths": rng.integers(40, 101, n)}


def long_clips(rng, n):
    return {**noisy((600,))(rng, n), "lengths": rng.integers(300, 601, n)}


def spectrograms(rng, n):
    return {**noisy((3, 9, 2))(rng, n), "lengths": rng.integers(4, 10, n)}


def speech(rng, n):
    """Half a second at 8 kHz, with a pause."""
    inputs = noisy((4500,))(rng, n)
    inputs["target"][:, 1000:1500] = 0
    return {**inputs, "lengths": rng.integers(4000, 4501, n)}


def mixtures(rng, n):
    inputs = noisy((3, 40))(rng, n)
    return {**inputs, "pred": np.stack([rng.permutation(clip) for clip in inputs["pred"]])}


def images(*shape):
    def make(rng, n):
        target = rng.random((n, *shape))
        pred = np.clip(target + 0.2 * rng.normal(size=target.shape), 0, 1)
        return {"pred": coarse(pred), "target": coarse(target)}

    make.__name__ = f"images{shape}"
    return make


def queries(rng, n):
    relevance = rng.integers(0, 4, (n, 6)) * (rng.random((n, 6)) < 0.4)
    return {"pred": coarse(rng.random((n, 6)), 8), "target": relevance}


def _with_extra(make, prefix, extra, of_rank):
    def make_with_extra(rng, n):
        return {**make(rng, n), extra: of_rank(rng.permutation(n))}

    make_with_extra.__name__ = f"{prefix}_{make.__name__}"  # which seeds the inputs
    return make_with_extra


def grouped(make):
    return _with_extra(make, "grouped", "group", lambda rank: rank % 2)


def in_units(make):
    return _with_extra(make, "in_units", "unit", lambda rank: rank // 2 * 3)
