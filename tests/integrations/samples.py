"""Logits that stand for a model's, and what scikit-learn makes of them."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn import metrics as reference

import xutils as xu
from xutils import metrics as M

CLASSES = 3
RNG = np.random.default_rng(0)
LABELS = RNG.integers(CLASSES, size=64)
LOGITS = RNG.normal(size=(64, CLASSES)) + np.eye(CLASSES)[LABELS]
METRICS = {
    "acc": M.Accuracy(),
    "f1": M.F1(CLASSES),
    "ce": M.CrossEntropy(),
    "confusion": M.ConfusionMatrix(CLASSES),
}


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def expected(indices, name="{}"):
    """The single numbers of `METRICS`, to be compared with `==`."""
    labels, logits = LABELS[list(indices)], LOGITS[list(indices)]
    results = {
        "acc": reference.accuracy_score(labels, logits.argmax(1)),
        "f1": reference.f1_score(labels, logits.argmax(1), average="macro"),
        "ce": reference.log_loss(labels, softmax(logits, 1), labels=range(CLASSES)),
    }
    return {name.format(key): pytest.approx(value, rel=1e-12) for key, value in results.items()}


def confusion(indices):
    labels, logits = LABELS[list(indices)], LOGITS[list(indices)]
    return reference.confusion_matrix(labels, logits.argmax(1), labels=range(CLASSES)).tolist()


def assert_compares_with_a_perfect_system(report, metrics, indices):
    labels, perfect = np.asarray(LABELS)[list(indices)], xu.Evaluator(metrics)
    perfect.update(labels, labels)
    errors = round(len(labels) * (1 - report["acc/value"]))
    assert 0 < errors < 12
    assert xu.compare(report, perfect)["acc/p_value"] == 2 / 2**errors
