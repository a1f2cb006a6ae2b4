"""Each workload as a few lines of torch, with no checks: a batch's sums, and the result of all."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.formulas import WINDOW, ssim_of, suite_of
from benchmarks.harness import Contender
from benchmarks.workloads import SCENE_CLASSES, Workload


def top_k(pred: Tensor, target: Tensor) -> Tensor:
    return (pred.topk(5).indices == target[:, None]).float().mean(0).cumsum(0)[::4]


def counts(pred: Tensor, target: Tensor) -> Tensor:
    predicted, ones = pred.argmax(-1), torch.ones_like(target)
    amounts = [(target, (predicted == target).long()), (target, ones), (predicted, ones)]
    return torch.stack([target.new_zeros(pred.shape[1]).index_add_(0, *each) for each in amounts])


def snr(pred: Tensor, target: Tensor) -> Tensor:
    return 10 * (target.square().sum(-1) / (pred - target).square().sum(-1)).log10().mean()


def psnr(pred: Tensor, target: Tensor) -> Tensor:
    return -10 * (pred - target).square().mean((1, 2, 3)).log10().mean()


def ssim(x: Tensor, y: Tensor) -> Tensor:
    window = torch.tensor(WINDOW, device=x.device).expand(3, 1, 1, -1)

    def blurred(images: Tensor) -> Tensor:
        return functional.conv2d(functional.conv2d(images, window, groups=3), window.mT, groups=3)

    return ssim_of(blurred, x, y)


def mean_ap(pred: Tensor, target: Tensor) -> Tensor:
    hits = target.gather(0, pred.argsort(0, descending=True))
    precision = hits.cumsum(0) / torch.arange(1, len(hits) + 1, device=hits.device)[:, None]
    return ((precision * hits).sum(0) / hits.sum(0)).mean()


def confusion(pred: Tensor, target: Tensor) -> Tensor:
    cells = (target * SCENE_CLASSES + pred).flatten()
    return cells.bincount(minlength=SCENE_CLASSES**2).view(SCENE_CLASSES, -1)


# For each workload: the function of a batch, and that of their sum and their number.
PLAIN: dict[str, tuple[Callable[..., Tensor], Callable[..., Any]]] = {
    **dict.fromkeys(("top_k", "small_top_k"), (top_k, torch.div)),
    **dict.fromkeys(("suite", "small_suite"), (counts, lambda total, _: suite_of(total))),
    "perplexity": (
        lambda pred, target: functional.cross_entropy(pred.float(), target),
        lambda total, updates: (total / updates).exp(),
    ),
    **{function.__name__: (function, torch.div) for function in (snr, psnr, ssim, mean_ap)},
    "confusion": (confusion, lambda total, _: total),
}


def contender(name: str, workload: Workload) -> Contender:
    (of_batch, finish), updates = PLAIN[name], workload.updates or 1

    def run() -> Any:
        total = sum(of_batch(workload.pred, workload.target) for _ in range(updates))
        return finish(total.cpu(), updates)

    return Contender("plain torch", run, run)
