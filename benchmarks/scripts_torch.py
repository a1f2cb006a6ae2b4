"""The calls of an ordinary torch script, beside torcheval and torchmetrics."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torcheval.metrics as torcheval
import torchmetrics
from torch import nn

import xutils as xu
from benchmarks.harness import Contender, Race
from xutils import metrics as M

Shape = tuple[int, ...]
UPDATES = 500


def _race(
    title: str, peer: str, theirs: list[Any], update: Callable[[], Any], ours: Any, **given: Any
) -> Race:
    """`update` gives the batch to the peer's metrics, and `given` is that batch for ours."""
    evaluator = xu.Evaluator(dict(zip(map(str, range(len(ours))), ours, strict=True)))

    def run_theirs() -> Any:
        for metric in theirs:
            metric.reset()
        for _ in range(UPDATES):
            update()
        return [float(metric.compute()) for metric in theirs]

    def run_ours() -> Any:
        evaluator.reset()
        for _ in range(UPDATES):
            evaluator.update(**given)
        return [*evaluator.compute().values()]

    return Race(title, Contender(peer, run_theirs, run_theirs), [_ours(run_ours)])


def _ours(run: Callable[[], Any]) -> Contender:
    return Contender("torch eager", run, run)


def _outputs(shape: Shape) -> tuple[Any, Any, Any]:
    """Logits and a loss that carry gradients, as they do in training, and the labels."""
    labels = torch.randperm(shape[0]) % shape[1]
    logits = torch.randn(shape, requires_grad=True) + 2 * nn.functional.one_hot(labels, shape[1])
    return logits, labels, nn.functional.cross_entropy(logits, labels)


def with_loss(shape: Shape, suite: bool = False) -> Race:
    (logits, labels, loss), classes = _outputs(shape), shape[1]
    names = ("Precision", "Recall", "F1Score") if suite else ()
    kinds = [getattr(torcheval, f"Multiclass{name}") for name in names]
    scores = [kind(num_classes=classes, average="macro") for kind in kinds]
    scores, mean = [torcheval.MulticlassAccuracy(), *scores], torcheval.Mean()

    def update() -> None:
        for metric in scores:
            metric.update(logits, labels)
        mean.update(loss, weight=len(labels))

    tallied = [kind(classes) for kind in (M.Precision, M.Recall, M.F1) if suite]
    title = "accuracy, precision, recall, F1 and a loss" if suite else "accuracy and a loss"
    ours, given = [M.Accuracy(), *tallied, M.Loss()], {"pred": logits, "target": labels}
    return _race(title, "torcheval", [*scores, mean], update, ours, **given, loss=loss)


def with_source(shape: Shape) -> Race:
    (logits, labels, _), theirs = _outputs(shape), torcheval.MulticlassAccuracy()
    outputs, ours = {"logits": logits, "hidden": torch.randn(shape)}, M.Accuracy().on(pred="logits")
    return _race(
        'accuracy with `.on(pred="logits")`',
        "torcheval",
        [theirs],
        lambda: theirs.update(outputs["logits"], labels),
        [ours],
        pred=outputs,
        target=labels,
    )


def with_function(shape: Shape) -> Race:
    pred, target = torch.randn(shape), torch.randn(shape)
    theirs: list[Any] = [torcheval.MeanSquaredError(), torchmetrics.MeanMetric()]

    def gap(pred: Any, target: Any) -> Any:
        return (pred - target).abs()

    def update() -> None:
        theirs[0].update(pred, target)
        theirs[1].update(gap(pred, target))

    peers, ours = "torcheval, torchmetrics", [M.MSE(), M.mean_of(gap)]
    return _race("MSE and a `mean_of`", peers, theirs, update, ours, pred=pred, target=target)


def signals(shape: Shape) -> Race:
    target = torch.rand(shape)
    pred = (target + 0.1 * torch.randn(shape)).clamp(0, 1)
    theirs: Any = torchmetrics.audio.ScaleInvariantSignalDistortionRatio()
    title, ours = "SI-SDR", [M.SISDR()]
    if len(shape) == 4:
        theirs = torchmetrics.image.PeakSignalNoiseRatio(1.0, dim=(1, 2, 3))
        title, ours = "PSNR", [M.PSNR(data_range=1.0)]  # type: ignore[list-item]
    given = {"pred": pred, "target": target}
    return _race(
        title, "torchmetrics", [theirs], lambda: theirs.update(pred, target), ours, **given
    )


def step(shape: Shape) -> Race:
    (logits, labels, _), evaluator = _outputs(shape), xu.Evaluator({"acc": M.Accuracy()})
    theirs = torchmetrics.classification.MulticlassAccuracy(shape[1], average="micro")

    def run_theirs() -> Any:
        theirs.reset()
        return [*[float(theirs(logits, labels)) for _ in range(UPDATES)], float(theirs.compute())]

    def run_ours() -> Any:
        evaluator.reset()
        each = [evaluator.step(logits, labels)["acc"] for _ in range(UPDATES)]
        return [*each, evaluator.compute()["acc"]]

    peer = Contender("torchmetrics' `forward`", run_theirs, run_theirs)
    return Race("`Evaluator.step` of accuracy", peer, [_ours(run_ours)])


def loop(shape: Shape) -> Race:
    rows, classes = shape
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, classes))
    batches = [(torch.randn(rows, 32), torch.randint(classes, (rows,))) for _ in range(300)]

    def run_theirs() -> Any:
        accuracy, mean = torcheval.MulticlassAccuracy(), torcheval.Mean()
        model.eval()
        with torch.no_grad():
            for inputs, labels in batches:
                logits = model(inputs)
                accuracy.update(logits, labels)
                mean.update(nn.functional.cross_entropy(logits, labels), weight=len(labels))
        return [float(accuracy.compute()), float(mean.compute())]

    def run_ours() -> Any:
        metrics = {"acc": M.Accuracy(), "ce": M.CrossEntropy()}
        return [*xu.evaluate(model, batches, metrics, progress=False).values()]

    peer = Contender("a loop with torcheval", run_theirs, run_theirs)
    return Race("`evaluate` of an MLP, 300 batches", peer, [_ours(run_ours)])


def races(scores: list[Shape]) -> Iterator[tuple[Callable[[Shape], Race], list[Shape]]]:
    """Each row's race, with its usual shape and then some neighbours."""
    torch.manual_seed(0)
    yield with_loss, scores
    yield lambda shape: with_loss(shape, suite=True), scores
    yield with_source, scores
    yield with_function, [(256,), (33,), (1000,)]
    yield signals, [(4, 3, 96, 96), (3, 3, 95, 97), (8, 3, 64, 64)]
    yield signals, [(4, 16_000), (3, 16_001), (8, 12_000)]
    yield step, scores
    yield loop, scores
