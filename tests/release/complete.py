"""What a release's complete set adds to the earlier subjects. The writer and the tests share it."""

import argparse
import random
from pathlib import Path

import numpy as np

import xutils as xu
from tests.release import additions
from tests.release.additions import Subject
from tests.release.subjects import INPUTS
from xutils import metrics as M
from xutils.serialization import capture_init

CLASSES = ("cat", "dog", "émeu", "owl")
FEATURES = np.sin(np.arange(60.0) ** 2).reshape(20, 3)
TREE = {
    "arrays": [np.arange(6, dtype=np.uint16).reshape(2, 3), np.array([1 + 2j]), np.float32(0.5)],
    "plain": (None, True, 2**70, float("inf"), "naïve", b"\xff", {1, 2}, Path("a/b")),
    3: {"names": np.array(CLASSES), "options": argparse.Namespace(rate=0.1)},
}
_LABELS, _TASKS = {"target": CLASSES}, {"group": ["math", "law", "math"]}


def errors(pred, target):
    return {"signed": pred - target, "absolute": abs(pred - target)}


SUBJECTS = additions.SUBJECTS | {
    "accuracy-names": Subject(M.Accuracy(names=CLASSES), "accuracy", _LABELS),
    "f1-names": Subject(M.F1(names=CLASSES, average=None), "accuracy", _LABELS),
    "auroc-names": Subject(
        M.AUROC(names=CLASSES, average=None, from_logits=True), "auroc", _LABELS
    ),
    "confusion_matrix-names": Subject(M.ConfusionMatrix(names=CLASSES), "accuracy", _LABELS),
    "cross_entropy-probabilities": Subject(
        M.CrossEntropy(from_logits=False), "accuracy", {"pred": [[0.1, 0.2, 0.3, 0.4]]}
    ),
    "mean-direction": Subject(M.Mean(higher_is_better=False), "mean"),
    "mean_of-dict": Subject(M.mean_of(errors), "mae"),
    "psnr-sizes": Subject(M.PSNR(data_range=1.0), "psnr", {"sizes": [[6, 7], [4, 5]]}),
    "ssim-pair": Subject(M.SSIM(data_range=(0, 1), window=7, sigma=1.0), "ssim"),
    "ms_ssim-scales": Subject(M.MSSSIM(data_range=1.0, channel_axis=None, scales=2), "ms_ssim"),
    "stft_distance-sizes": Subject(M.STFTDistance(8000, (64, 128)), "stft_distance"),
    "wer-normalised": Subject(M.WER(lowercase=True, no_punct=True), "wer"),
    "rouge-unicode": Subject(M.ROUGE(tokenize="unicode"), "rouge"),
    "interval-weights": Subject(M.Interval(M.MAE()), "mae", {"weights": [1.0, 5.0, 2.0]}),
    "bootstrap-proportion": Subject(M.Bootstrap(M.Mean()), "mean", {"values": [0.0, 1.0, 1.0]}),
    "bootstrap-perplexity": Subject(M.Bootstrap(M.Perplexity()), "perplexity"),
    "bootstrap-tasks": Subject(
        M.Bootstrap(M.Grouped(M.MAE(), names=("math", "law"), average="macro")), "mae", _TASKS
    ),
}


def system(skill):
    """An evaluator of one of several systems that saw the same samples."""
    scores, labels = np.sin(np.arange(160.0) ** 2).reshape(40, 4), np.arange(40) % 4
    evaluator = xu.Evaluator(
        {"acc": M.Bootstrap(M.Accuracy(), 8), "loss": M.Bootstrap(M.CrossEntropy(), 8)}
    )
    evaluator.update(scores + skill * np.eye(4)[labels], labels)
    return evaluator


def reports():
    """By system, the report of each seed."""
    skills = {"base": (0.2, 0.3), "ours": (1.0, 1.2)}
    return {name: [system(skill).compute() for skill in own] for name, own in skills.items()}


def comparisons(reports):
    return {
        "runs": xu.compare(reports["base"][0], reports["ours"][0]),
        "seeds": xu.compare(reports, baseline="base"),
    }


def draws():
    return [random.random(), np.random.random()]


# One network in each library. Its first layer is square, so only a right layout gives its outputs.


def torch_net(seed):
    import torch

    class Net(torch.nn.Module):
        @capture_init
        def __init__(self, width):
            super().__init__()
            self.hidden, self.head = torch.nn.Linear(3, width), torch.nn.Linear(width, 2)
            self.norm = torch.nn.LayerNorm(width)

        def forward(self, x):
            return self.head(self.norm(self.hidden(torch.as_tensor(x))))

    torch.manual_seed(seed)
    return Net(3)


def nnx_net(seed):
    from flax import nnx

    class Net(nnx.Module):
        @capture_init
        def __init__(self, width, *, rngs):
            self.hidden = nnx.Linear(3, width, rngs=rngs)
            self.norm = nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)
            self.head = nnx.Linear(width, 2, rngs=rngs)

        def __call__(self, x):
            return self.head(self.norm(self.hidden(x)))

    return Net(3, rngs=nnx.Rngs(seed))


def equinox_net(seed):
    import equinox as eqx
    import jax

    class Net(eqx.Module):
        hidden: eqx.nn.Linear
        norm: eqx.nn.LayerNorm
        head: eqx.nn.Linear

        @capture_init
        def __init__(self, width, *, key):
            first, second = jax.random.split(key)
            self.hidden = eqx.nn.Linear(3, width, key=first)
            self.norm = eqx.nn.LayerNorm(width)
            self.head = eqx.nn.Linear(width, 2, key=second)

        def __call__(self, x):
            return jax.vmap(lambda row: self.head(self.norm(self.hidden(row))))(x)

    return Net(3, key=jax.random.key(seed))


NETS = {"torch": torch_net, "nnx": nnx_net, "equinox": equinox_net}


def outputs_of(net):
    return np.array(net(INPUTS).tolist())
