"""The torch peers: torcheval and torchmetrics, with their default checks."""

from collections.abc import Callable
from typing import Any

import torch
from torcheval.metrics import MulticlassAccuracy
from torchmetrics import audio, classification, image

from benchmarks.harness import Contender, Race
from benchmarks.workloads import AUDIO_CLASSES, SCENE_CLASSES, Workload
from xutils.backend import backend_for

wait = backend_for("torch").ops.wait

# For each workload: the peer's metrics, and the goals of eager and of compiled xutils.
PEERS: dict[str, tuple[Callable[[], list[Any]], float, float | None]] = {
    "accuracy": (lambda: [MulticlassAccuracy(), MulticlassAccuracy(k=5)], 2.5, 4),
    "call": (lambda: [MulticlassAccuracy(), MulticlassAccuracy(k=5)], 1, None),
    "snr": (lambda: [audio.SignalNoiseRatio()], 2, 4),
    "psnr": (lambda: [image.PeakSignalNoiseRatio(1.0, dim=(1, 2, 3))], 1.3, 2.5),
    "ssim": (lambda: [image.StructuralSimilarityIndexMeasure(data_range=1.0)], 15, 15),
    "mean_ap": (lambda: [classification.MultilabelAveragePrecision(AUDIO_CLASSES)], 10, None),
    "confusion": (lambda: [classification.MulticlassConfusionMatrix(SCENE_CLASSES)], 5, 5),
}


def race(name: str, workload: Workload, device: str) -> Race:
    workload = workload.on(lambda array: torch.tensor(array, device=device))
    make, eager_goal, compiled_goal = PEERS[name]
    metrics = [metric.to(device) for metric in make()]
    library = type(metrics[0]).__module__.partition(".")[0]
    if name == "mean_ap":
        ours = workload.whole_stream("torch eager", eager_goal, jit=False)
        return Race(workload.title, _whole_stream(library, metrics[0], workload), [ours])

    def update() -> None:
        for metric in metrics:
            metric.update(workload.pred, workload.target)
        wait(workload.pred)

    peer = Contender(
        library, update, lambda: torch.stack([m.compute() for m in metrics]).squeeze().cpu()
    )
    others = [
        workload.one_update("torch eager", eager_goal, jit=False),
        workload.one_update("torch compiled", compiled_goal, jit=True),
    ]
    if name in ("accuracy", "snr", "psnr"):
        others.append(
            Contender(
                "(torch reads the inputs)",
                lambda: wait([workload.pred.sum(), workload.target.sum()]),
            )
        )
    # torchmetrics pads its images for SSIM, and so also averages over their border.
    return Race(workload.title, peer, others, rtol=1e-3 if name == "ssim" else 1e-4)


def _whole_stream(library: str, metric: Any, workload: Workload) -> Contender:
    batches = workload.batches()

    def run() -> float:
        metric.reset()
        for pred, target in batches:
            metric.update(pred, target)
        return float(metric.compute())

    return Contender(library, run, run)
