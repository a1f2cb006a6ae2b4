"""Each workload as a few lines of JAX, with no checks: a batch's sums, and the result of all."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.formulas import WINDOW, ssim_of, suite_of
from benchmarks.workloads import SCENE_CLASSES


def top_k(pred: Array, target: Array) -> Array:
    hits = jax.lax.top_k(pred, 5)[1] == target[:, None]
    return jnp.stack([hits[:, 0].mean(), hits.any(axis=1).mean()])


def counts(pred: Array, target: Array) -> Array:
    predicted = pred.argmax(-1)
    amounts = [(target, (predicted == target).astype(int)), (target, None), (predicted, None)]
    return jnp.stack([jnp.bincount(*each, length=pred.shape[1]) for each in amounts])


def cross_entropy(pred: Array, target: Array) -> Array:
    logits = pred.astype(jnp.float32)
    return (jax.nn.logsumexp(logits, -1) - logits[jnp.arange(len(target)), target]).mean()


def snr(pred: Array, target: Array) -> Array:
    return 10 * jnp.log10((target**2).sum(-1) / ((pred - target) ** 2).sum(-1)).mean()


def psnr(pred: Array, target: Array) -> Array:
    return -10 * jnp.log10(((pred - target) ** 2).mean((1, 2, 3))).mean()


def ssim(pred: Array, target: Array) -> Array:
    def blurred(planes: Array) -> Array:
        for shape in ((1, 1, -1, 1), (1, 1, 1, -1)):
            window = jnp.array(WINDOW).reshape(shape)
            planes = jax.lax.conv(planes, window, (1, 1), "VALID", "highest")
        return planes

    planes = [jnp.moveaxis(x, -1, 1).reshape(-1, 1, *x.shape[1:3]) for x in (pred, target)]
    return ssim_of(blurred, *planes)


def mean_ap(pred: Array, target: Array) -> Array:
    hits = jnp.take_along_axis(target, pred.argsort(0, descending=True), 0)
    precision = hits.cumsum(0) / jnp.arange(1, len(hits) + 1)[:, None]
    return ((precision * hits).sum(0) / hits.sum(0)).mean()


def confusion(pred: Array, target: Array) -> Array:
    cells = (target * SCENE_CLASSES + pred).ravel()
    return jnp.bincount(cells, length=SCENE_CLASSES**2).reshape(SCENE_CLASSES, -1)


# For each workload: the function of a batch, and that of their sum and their number.
PLAIN: dict[str, tuple[Callable[..., Array], Callable[..., Any]]] = {
    **dict.fromkeys(("top_k", "small_top_k"), (top_k, np.divide)),
    **dict.fromkeys(("suite", "small_suite"), (counts, lambda total, _: suite_of(total))),
    "perplexity": (cross_entropy, lambda total, updates: np.exp(total / updates)),
    **{function.__name__: (function, np.divide) for function in (snr, psnr, ssim, mean_ap)},
    "confusion": (confusion, lambda total, _: total),
}
