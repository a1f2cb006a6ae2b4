"""The JAX peers, each jitted, or where one is missing or there is none, plain JAX."""

import importlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import plain_jax
from benchmarks.harness import Contender, Race
from benchmarks.workloads import Workload, has_channels_last
from xutils import metrics as M

# For each workload: the peer's module, and a batch's mean from that module, pred and target.
PEERS: dict[str, tuple[str, Callable[..., Any]]] = {
    "snr": ("metrax", lambda peer, *pair: peer.SNR.from_model_output(*pair).compute()),
    "psnr": ("dm_pix", lambda peer, *pair: peer.psnr(*pair).mean()),
    "ssim": ("dm_pix", lambda peer, *pair: peer.ssim(*pair).mean()),
}


def race(name: str, on_host: Workload, device: str, plain: bool) -> Race:
    workload = theirs = on_host.on(lambda array: jax.device_put(array, jax.devices(device)[0]))
    if workload.pred.ndim == 4 and not has_channels_last(workload.pred.shape):
        theirs = workload.on(lambda images: jnp.moveaxis(images, 1, -1))

    def has(library: str) -> bool:
        return not plain and find_spec(library) is not None

    if name == "small_top_k" and has("flax"):  # NNX has no top-5
        workload = replace(workload, name="top-1", metrics={"acc": M.Accuracy()})
        peer = _nnx(workload)
    elif name == "mean_ap" and has("sklearn"):
        score = importlib.import_module("sklearn.metrics").average_precision_score
        peer = Contender("scikit-learn", *[partial(score, on_host.target, on_host.pred)] * 2)
    elif name in PEERS and has(PEERS[name][0]):
        library, mean = PEERS[name]
        of_batch = partial(mean, importlib.import_module(library))
        peer = _jitted(library.replace("_", "-"), of_batch, np.divide, theirs)
    else:
        peer = _jitted("plain JAX", *plain_jax.PLAIN[name], theirs)
    return Race(workload.title, peer, [workload.ours("JAX", jit=True)])


def _jitted(
    name: str, of_batch: Callable[..., Any], finish: Callable[..., Any], workload: Workload
) -> Contender:
    pair, updates = (workload.pred, workload.target), workload.updates or 1
    layout = jax.eval_shape(of_batch, *pair)
    zeros = jnp.zeros(layout.shape, layout.dtype, device=workload.pred.device)
    step = jax.jit(lambda total, *pair: total + of_batch(*pair))

    def run() -> Any:
        total = zeros
        for _ in range(updates):
            total = step(total, *pair)
        return finish(np.asarray(total), updates)

    return Contender(name, run, run)


def _nnx(workload: Workload) -> Contender:
    nnx = importlib.import_module("flax.nnx")
    metric, batches = nnx.metrics.Accuracy(), workload.batches()
    update = nnx.jit(lambda metric, logits, labels: metric.update(logits=logits, labels=labels))

    def run() -> float:
        metric.reset()
        for batch in batches:
            update(metric, *batch)
        return float(metric.compute())

    return Contender("nnx.metrics", run, run)
