"""The inputs of each workload, and xutils' side of it. `scale` multiplies the batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import xutils as xu
from benchmarks.harness import Contender
from xutils import metrics as M
from xutils.backend import arrays_for, backend_for

AUDIO_CLASSES, SCENE_CLASSES, STREAM_BATCH = 527, 19, 512


@dataclass
class Workload:
    title: str
    metric: M.Metric
    pred: Any
    target: Any

    def on(self, convert: Callable[[Any], Any]) -> "Workload":
        return Workload(self.title, self.metric, convert(self.pred), convert(self.target))

    def batches(self) -> list[tuple[Any, Any]]:
        starts = range(0, len(self.pred), STREAM_BATCH)
        return [
            (self.pred[i : i + STREAM_BATCH], self.target[i : i + STREAM_BATCH]) for i in starts
        ]

    def one_update(self, name: str, goal: float | None, *, jit: bool) -> Contender:
        evaluator = xu.Evaluator({"metric": self.metric}, jit=jit)
        ops, is_torch = arrays_for(self.pred)[0], backend_for(self.pred).name == "torch"

        def run() -> None:
            evaluator.update(self.pred, self.target)
            # torch waits for a whole device, as it does for its peers; JAX for given arrays.
            ops.wait(self.pred if is_torch else evaluator._updater.store.fixed)  # noqa: SLF001

        return Contender(name, run, lambda: np.squeeze([*evaluator.compute().values()]), goal)

    def whole_stream(self, name: str, goal: float | None, *, jit: bool) -> Contender:
        batches = self.batches()

        def run() -> Any:
            evaluator = xu.Evaluator({"metric": self.metric}, jit=jit)
            for pred, target in batches:
                evaluator.update(pred, target)
            return evaluator.compute()["metric"]

        return Contender(name, run, run, goal)


def _title(name: str, shape: tuple[int, ...]) -> str:
    return f"{name}, {' x '.join(f'{size:,}' for size in shape)}"


def _top_k(samples: int, classes: int) -> Workload:
    rng = np.random.default_rng(0)
    labels = rng.integers(0, classes, samples)
    scores = rng.standard_normal((samples, classes), np.float32)
    scores[np.arange(samples), labels] += 3
    return Workload(_title("top-1 and top-5", scores.shape), M.Accuracy((1, 5)), scores, labels)


def accuracy(scale: int) -> Workload:
    return _top_k(1024 * scale, 1000)


def call(scale: int) -> Workload:
    return _top_k(32 * scale, 10)


def _noisy(name: str, metric: M.Metric, shape: tuple[int, ...]) -> Workload:
    rng = np.random.default_rng(0)
    target = rng.random(shape, np.float32)
    pred = np.clip(target + 0.1 * rng.standard_normal(shape, np.float32), 0, 1)
    return Workload(_title(name, shape), metric, pred, target)


def snr(scale: int) -> Workload:
    return _noisy("SNR", M.SNR(), (64 * scale, 64_000))


def psnr(scale: int) -> Workload:
    return _noisy("PSNR", M.PSNR(data_range=1.0), (8 * scale, 3, 512, 512))


def ssim(scale: int) -> Workload:
    return _noisy("SSIM", M.SSIM(data_range=1.0), (8 * scale, 3, 512, 512))


def mean_ap(scale: int) -> Workload:
    rng, shape = np.random.default_rng(0), (20_371 * scale, AUDIO_CLASSES)
    positive = rng.random(shape, np.float32) < 0.004
    scores = 1 / (
        1 + np.exp(-rng.standard_normal(shape, np.float32) - 2 * positive, dtype=np.float32)
    )
    metric = M.AveragePrecision(AUDIO_CLASSES)
    return Workload(_title("exact mAP", shape), metric, scores, positive.astype(np.int32))


def confusion(scale: int) -> Workload:
    rng, shape = np.random.default_rng(0), (8 * scale, 512, 1024)
    target = rng.integers(0, SCENE_CLASSES, shape)
    pred = np.where(rng.random(shape) < 0.8, target, rng.integers(0, SCENE_CLASSES, shape))
    return Workload(
        _title("confusion matrix", shape), M.ConfusionMatrix(SCENE_CLASSES), pred, target
    )


WORKLOADS = {w.__name__: w for w in (accuracy, call, snr, psnr, ssim, mean_ap, confusion)}
