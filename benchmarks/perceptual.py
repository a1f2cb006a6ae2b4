"""LPIPS and DISTS against their authors' packages: `nox -s torchvision -- bench`."""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.harness import HEADER, Contender, Race
from tests.metrics.image import authors
from tests.metrics.image.networks import weights_file
from xutils import metrics as M
from xutils.metrics.image._backbone_weights import _downloaded

# A batch's shape, and whether it is a loss, of which the gradient is taken too.
WORKLOADS = {
    "4 x 256 x 256": ((4, 3, 256, 256), False),
    "loss, 8 x 96 x 96": ((8, 3, 96, 96), True),
}


def in_torch(name: str, score: Callable[..., Any], images: Any, is_loss: bool) -> Contender:
    pred, target = map(torch.tensor, images)

    def run() -> float:
        with torch.set_grad_enabled(is_loss):
            total = score(pred.requires_grad_(is_loss), target).sum()
        if is_loss:
            torch.autograd.grad(total, pred)
        return total.item()

    return Contender(name, run, run)


def in_jax(score: Callable[..., Any], weights: Any, images: Any, is_loss: bool) -> Contender:
    def total(pred: Any, target: Any, weights: Any) -> Any:
        return score(pred, target, weights=weights).sum()

    step, arrays = (
        jax.jit(jax.value_and_grad(total) if is_loss else total),
        jax.device_put([*images]),
    )

    def run() -> float:
        return float(jax.tree.leaves(jax.block_until_ready(step(*arrays, weights)))[0])

    return Contender("JAX", run, run)


def races(names: list[str]) -> Iterator[Race]:
    for name in names:
        net, path = ("alex", weights_file("alex")) if name == "alex" else ("vgg", _downloaded())
        ours = partial(M.dists if name == "dists" else partial(M.lpips, net=net), data_range=1.0)
        theirs, eager = authors.score(name, path), partial(ours, weights=path)
        for title, (shape, is_loss) in WORKLOADS.items():
            images = np.random.default_rng(0).random((2, *shape), np.float32)
            torch.compiler.reset()
            others = [
                in_torch("torch eager", eager, images, is_loss),
                in_torch("torch compiled", torch.compile(eager, fullgraph=True), images, is_loss),
                in_jax(ours, M.perceptual_weights(net, path, like="jax"), images, is_loss),
            ]
            yield Race(f"{name}, {title}", in_torch("authors", theirs, images, is_loss), others)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.perceptual")
    parser.add_argument("names", nargs="*", default=["vgg", "alex", "dists"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    # On one core, since the idle threads of one framework would slow the next contender.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    print(*HEADER, sep="\n")
    for race in races(options.names):
        race.run(options.rounds)
        print(*race.rows(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
