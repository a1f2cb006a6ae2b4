"""The calls of an ordinary JAX script, beside hand-written jitted steps that check nothing."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import xutils as xu
from benchmarks.harness import Contender, Race
from xutils import metrics as M

Shape = tuple[int, ...]
UPDATES = 500


def _count(state: Any, logits: Any, labels: Any, loss: Any) -> Any:
    predicted = logits.argmax(-1)
    return {
        "hits": state["hits"].at[labels].add(predicted == labels),
        "predicted": state["predicted"].at[predicted].add(1),
        "true": state["true"].at[labels].add(1),
        "loss": state["loss"] + loss * len(labels),
    }


def with_loss(shape: Shape, is_first: bool = False) -> Race:
    """With `is_first`, each run starts with empty caches, and so traces and compiles."""
    rng, (rows, classes) = np.random.default_rng(0), shape
    labels = rng.permutation(rows) % classes
    logits = np.float32(rng.normal(size=shape) + 3 * np.eye(classes)[labels])
    logits, labels, loss = jax.device_put((logits, labels, np.float32(0.7)))
    counts = dict.fromkeys(("hits", "predicted", "true"), np.zeros(classes, np.int32))
    zeros, step = jax.device_put({**counts, "loss": np.float32(0)}), jax.jit(_count)
    tallied = {kind.__name__: kind(classes) for kind in (M.Precision, M.Recall, M.F1)}
    evaluator = xu.Evaluator({"acc": M.Accuracy(), **tallied, "loss": M.Loss()})

    def run_theirs() -> Any:
        state = zeros
        for _ in range(UPDATES):
            state = step(state, logits, labels, loss)
        hits, total, predicted, true = map(np.asarray, jax.tree.leaves(state))
        scores = hits / np.maximum(predicted, 1), hits / true, 2 * hits / (predicted + true)
        return [hits.sum() / true.sum(), *map(np.mean, scores), total / true.sum()]

    def run_ours() -> Any:
        evaluator.reset()
        for _ in range(UPDATES):
            evaluator.update(logits, labels, loss=loss)
        return [*evaluator.compute().values()]

    peer, ours = (
        Contender("a jitted step", run_theirs, run_theirs),
        Contender("JAX", run_ours, run_ours),
    )
    title = "accuracy, precision, recall, F1 and a loss"
    if is_first:
        return Race(f"{title}, the first run", peer, [ours], before_each=jax.clear_caches)
    return Race(title, peer, [ours])


def _mlp(weights: Any, inputs: Any) -> Any:
    return jax.nn.relu(inputs @ weights["w1"] + weights["b1"]) @ weights["w2"] + weights["b2"]


@jax.jit
def _evaluate_batch(totals: Any, weights: Any, inputs: Any, labels: Any) -> Any:
    logits = _mlp(weights, inputs)
    losses = -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], -1)
    hits, loss, rows = totals
    return hits + (logits.argmax(-1) == labels).sum(), loss + losses.sum(), rows + len(labels)


def loop(count: int, shape: Shape) -> Race:
    rng, (rows, classes) = np.random.default_rng(0), shape
    shapes = {"w1": (32, 64), "b1": (64,), "w2": (64, classes), "b2": (classes,)}
    weights = jax.device_put({n: np.float32(rng.normal(0, 0.1, own)) for n, own in shapes.items()})
    batches = [
        jax.device_put((np.float32(rng.normal(size=(rows, 32))), rng.integers(classes, size=rows)))
        for _ in range(count)
    ]
    zeros = jax.device_put((np.int32(0), np.float32(0), np.int32(0)))

    def run_theirs() -> Any:
        totals = zeros
        for batch in batches:
            totals = _evaluate_batch(totals, weights, *batch)
        return [float(total) / float(totals[2]) for total in totals[:2]]

    def run_ours() -> Any:
        metrics = {"acc": M.Accuracy(), "ce": M.CrossEntropy()}
        return [*xu.evaluate(_mlp, batches, metrics, variables=weights, progress=False).values()]

    peer = Contender("a jitted loop", run_theirs, run_theirs)
    title = f"a repeated `evaluate` of an MLP, {count} batches"
    return Race(title, peer, [Contender("JAX", run_ours, run_ours)])


def races(scores: list[Shape]) -> Iterator[tuple[Callable[[Shape], Race], list[Shape]]]:
    """Each row's race, with its usual shape and then some neighbours."""
    yield with_loss, scores
    yield partial(loop, 300), scores
    yield partial(loop, 20), scores
    yield partial(with_loss, is_first=True), scores
