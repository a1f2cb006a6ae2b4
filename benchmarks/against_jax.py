"""The JAX peers, each jitted."""

from collections.abc import Callable
from typing import Any

import dm_pix
import jax
import jax.numpy as jnp
import metrax
from flax import nnx
from sklearn.metrics import average_precision_score

from benchmarks.harness import Contender, Race
from benchmarks.workloads import SCENE_CLASSES, Workload
from xutils import metrics as M


def top_k(pred: Any, target: Any) -> Any:
    hits = jax.lax.top_k(pred, 5)[1] == target[:, None]
    return jnp.stack([hits[:, 0].mean(), hits.any(axis=1).mean()])


def bincount(pred: Any, target: Any) -> Any:
    cells = (target * SCENE_CLASSES + pred).ravel()
    return jnp.bincount(cells, length=SCENE_CLASSES**2).reshape(SCENE_CLASSES, SCENE_CLASSES)


# For each workload: the peer's name, its function of (pred, target), and our goal.
PEERS: dict[str, tuple[str, Callable[..., Any], float]] = {
    "accuracy": ("lax.top_k", top_k, 5),
    "snr": ("metrax", lambda *pair: metrax.SNR.from_model_output(*pair).compute(), 1.2),
    "psnr": ("dm-pix", lambda *pair: dm_pix.psnr(*pair).mean(), 1.2),
    "ssim": ("dm-pix", lambda *pair: dm_pix.ssim(*pair).mean(), 25),
    "confusion": ("jnp.bincount", bincount, 1),
}


def race(name: str, on_host: Workload, device: str) -> Race:
    workload = on_host.on(lambda array: jax.device_put(array, jax.devices(device)[0]))
    if name == "call":
        return _against_nnx(workload)
    if name == "mean_ap":

        def reference() -> Any:
            return average_precision_score(on_host.target, on_host.pred)

        ours = workload.whole_stream("JAX", 15, jit=True)
        return Race(workload.title, Contender("scikit-learn", reference, reference), [ours])

    library, function, goal = PEERS[name]
    inputs = [workload.pred, workload.target]
    if library == "dm-pix":  # which wants the channels last
        inputs = [jnp.moveaxis(array, 1, -1) for array in inputs]
    peer = _jitted(library, function, inputs)
    others = [workload.one_update("JAX", goal, jit=True)]
    if name in ("accuracy", "snr", "psnr"):
        others.append(_jitted("(JAX reads the inputs)", lambda a, b: (a.sum(), b.sum()), inputs))
        others[-1].result = None
    return Race(workload.title, peer, others)


def _jitted(name: str, function: Callable[..., Any], inputs: list[Any]) -> Contender:
    compiled = jax.jit(function)

    def run() -> Any:
        return jax.block_until_ready(compiled(*inputs))

    return Contender(name, run, run)


def _against_nnx(workload: Workload) -> Race:
    """NNX has no top-5, so here both sides compute top-1 alone."""
    workload.metric, metric = M.Accuracy(), nnx.metrics.Accuracy()

    @nnx.jit
    def update(metric: Any, logits: Any, labels: Any) -> None:
        metric.update(logits=logits, labels=labels)

    def run() -> None:
        update(metric, workload.pred, workload.target)
        metric.total.get_value().block_until_ready()

    peer = Contender("nnx.metrics", run, metric.compute)
    return Race(
        workload.title.replace(" and top-5", ""), peer, [workload.one_update("JAX", 2, jit=True)]
    )
