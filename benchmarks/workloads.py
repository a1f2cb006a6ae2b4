"""The inputs of each workload, and xutils' side of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import xutils as xu
from benchmarks.harness import Contender
from xutils import metrics as M

Shape = tuple[int, ...]
SCENE_CLASSES, STREAM_BATCH = 19, 512


@dataclass(frozen=True)
class Workload:
    """A run of `batches`, and then the result. It is named after the arrays that it starts from."""

    name: str
    metrics: Mapping[str, M.Metric]
    pred: Any
    target: Any
    updates: int | None = 20
    """How often the whole batch is added. With None it is a data set, which is cut into batches."""

    @property
    def title(self) -> str:
        return f"{self.name}, {' x '.join(f'{size:,}' for size in self.pred.shape)}"

    def on(self, convert: Callable[[Any], Any]) -> "Workload":
        return replace(self, pred=convert(self.pred), target=convert(self.target))

    def batches(self) -> list[tuple[Any, Any]]:
        if self.updates is not None:
            return [(self.pred, self.target)] * self.updates
        starts = range(0, len(self.pred), STREAM_BATCH)
        return [
            (self.pred[i : i + STREAM_BATCH], self.target[i : i + STREAM_BATCH]) for i in starts
        ]

    def ours(self, name: str, *, jit: bool) -> Contender:
        evaluator, batches = xu.Evaluator(self.metrics, jit=jit), self.batches()

        def run() -> Any:
            evaluator.reset()
            for pred, target in batches:
                evaluator.update(pred, target)
            return np.squeeze([*evaluator.compute().values()])

        return Contender(name, run, run)


def _scores(shape: Shape) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    labels = rng.integers(0, shape[1], shape[0])
    scores = rng.standard_normal(shape, np.float32)
    scores[np.arange(shape[0]), labels] += 3
    return scores, labels


def top_k(shape: Shape, updates: int) -> Workload:
    return Workload("top-1 and top-5", {"acc": M.Accuracy((1, 5))}, *_scores(shape), updates)


def suite(shape: Shape, updates: int) -> Workload:
    tallied = {kind.__name__: kind(shape[1]) for kind in (M.Precision, M.Recall, M.F1)}
    metrics = {"acc": M.Accuracy(), **tallied}
    return Workload("accuracy, precision, recall and F1", metrics, *_scores(shape), updates)


def perplexity(shape: Shape) -> Workload:
    logits, labels = _scores(shape)
    logits = logits.astype(ml_dtypes.bfloat16)
    return Workload("perplexity, bf16", {"ppl": M.Perplexity()}, logits, labels, updates=2)


def _noisy(shape: Shape) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    target = rng.random(shape, np.float32)
    return np.clip(target + 0.1 * rng.standard_normal(shape, np.float32), 0, 1), target


def snr(shape: Shape) -> Workload:
    return Workload("SNR", {"snr": M.SNR()}, *_noisy(shape))


def has_channels_last(shape: Shape) -> bool:
    return shape[-1] == 3


def images(kind: Any, shape: Shape, updates: int) -> Workload:
    metric = kind(data_range=1.0, channel_axis=-1 if has_channels_last(shape) else -3)
    return Workload(kind.__name__, {"score": metric}, *_noisy(shape), updates)


def mean_ap(shape: Shape) -> Workload:
    rng = np.random.default_rng(0)
    positive = rng.random(shape, np.float32) < 0.004
    logits = rng.standard_normal(shape, np.float32) + np.float32(2) * positive
    scores, labels = 1 / (1 + np.exp(-logits)), positive.astype(np.int32)
    return Workload("exact mAP", {"ap": M.AveragePrecision(shape[1])}, scores, labels, None)


def confusion(shape: Shape) -> Workload:
    rng = np.random.default_rng(0)
    target = rng.integers(0, SCENE_CLASSES, shape)
    pred = np.where(rng.random(shape) < 0.8, target, rng.integers(0, SCENE_CLASSES, shape))
    metrics = {"matrix": M.ConfusionMatrix(SCENE_CLASSES)}
    return Workload("confusion matrix", metrics, pred, target, updates=3)


_IMAGES = [(8, 3, 512, 512), (8, 512, 512, 3), (5, 3, 481, 321), (31, 255, 257, 3)]

WORKLOADS: dict[str, tuple[Callable[[Shape], Workload], list[Shape]]] = {
    "top_k": (partial(top_k, updates=50), [(1024, 1000), (509, 1001), (2049, 527)]),
    "small_top_k": (partial(top_k, updates=500), [(32, 10), (17, 7), (128, 37)]),
    "suite": (partial(suite, updates=200), [(256, 1000), (127, 1001), (513, 365)]),
    "small_suite": (partial(suite, updates=500), [(64, 10), (33, 7), (128, 37)]),
    "perplexity": (perplexity, [(900, 49_152), (511, 50_257), (257, 128_256)]),
    "snr": (snr, [(64, 64_000), (33, 48_001), (255, 16_000)]),
    "psnr": (partial(images, M.PSNR, updates=20), _IMAGES),
    "ssim": (partial(images, M.SSIM, updates=1), _IMAGES),
    "mean_ap": (mean_ap, [(20_371, 527), (10_231, 200), (40_137, 81)]),
    "confusion": (confusion, [(8, 512, 1024), (3, 769, 769), (16, 257, 255)]),
}
"""How to make each, with its usual shape and then some neighbours."""


def make(name: str, *, scale: int = 1, neighbour: int = 0) -> Workload:
    """`scale` multiplies the batch."""
    maker, shapes = WORKLOADS[name]
    rows, *rest = shapes[neighbour]
    return maker((scale * rows, *rest))
