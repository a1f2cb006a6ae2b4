"""The torch peers: torcheval and torchmetrics, or where one is missing, plain torch."""

import importlib
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch

from benchmarks import plain_torch
from benchmarks.harness import Contender, Race
from benchmarks.workloads import SCENE_CLASSES, Workload, has_channels_last
from xutils.backend import backend_for

_TALLIED = ("Precision", "Recall", "F1Score")


def _top_k(peer: Any, classes: int) -> list[Any]:
    return [peer.MulticlassAccuracy(), peer.MulticlassAccuracy(k=5)]


def _collection(peer: Any, classes: int) -> list[Any]:
    kinds = [getattr(peer.classification, f"Multiclass{name}") for name in ("Accuracy", *_TALLIED)]
    metrics = {  # it sorts them by name
        str(place): kind(classes, average="macro" if place else "micro", validate_args=False)
        for place, kind in enumerate(kinds)
    }
    return [peer.MetricCollection(metrics)]


def _suite(peer: Any, classes: int) -> list[Any]:
    kinds = [getattr(peer, f"Multiclass{name}") for name in _TALLIED]
    return [peer.MulticlassAccuracy(), *[k(num_classes=classes, average="macro") for k in kinds]]


# For each workload: the peer's module, and its metrics from that and the length of axis 1.
PEERS: dict[str, tuple[str, Callable[[Any, int], list[Any]]]] = {
    "top_k": ("torcheval.metrics", _top_k),
    "small_top_k": ("torcheval.metrics", _top_k),
    "suite": ("torchmetrics", _collection),
    "small_suite": ("torcheval.metrics", _suite),
    "snr": ("torchmetrics.audio", lambda peer, _: [peer.SignalNoiseRatio()]),
    "psnr": ("torchmetrics.image", lambda peer, _: [peer.PeakSignalNoiseRatio(1.0, dim=(1, 2, 3))]),
    "ssim": (
        "torchmetrics.image",
        lambda peer, _: [peer.StructuralSimilarityIndexMeasure(data_range=1.0)],
    ),
    "mean_ap": (
        "torchmetrics.classification",
        lambda peer, n: [peer.MultilabelAveragePrecision(n)],
    ),
    "confusion": (
        "torchmetrics.classification",
        lambda peer, _: [peer.MulticlassConfusionMatrix(SCENE_CLASSES)],
    ),
}


def race(name: str, workload: Workload, device: str, plain: bool) -> Race:
    ops = backend_for("torch").ops
    workload = theirs = workload.on(lambda array: ops.asarray(array).to(device))
    if has_channels_last(workload.pred.shape):
        theirs = workload.on(lambda images: images.movedim(-1, 1))
    library = PEERS[name][0].partition(".")[0] if name in PEERS else None
    if plain or library is None or not find_spec(library):
        peer = plain_torch.contender(name, theirs)
    else:
        module, make = PEERS[name]
        metrics = make(importlib.import_module(module), workload.pred.shape[1])
        peer = _contender(library, [metric.to(device) for metric in metrics], theirs)
    ours = [workload.ours("torch eager", jit=False)]
    if name != "mean_ap":  # whose updates only keep the samples
        ours.append(workload.ours("torch compiled", jit=True))
    # torchmetrics pads its images for SSIM, and so also averages over their border.
    return Race(workload.title, peer, ours, rtol=1e-3 if name == "ssim" else 1e-4)


def _contender(library: str, metrics: list[Any], workload: Workload) -> Contender:
    batches = workload.batches()

    def run() -> Any:
        for metric in metrics:
            metric.reset()
        for pred, target in batches:
            for metric in metrics:
                metric.update(pred, target)
        results = [metric.compute() for metric in metrics]
        results = list(results[0].values()) if isinstance(results[0], dict) else results
        return torch.stack(results).squeeze().cpu()

    return Contender(library, run, run)
