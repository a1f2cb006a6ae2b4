"""Logits as scores of one class against the rest."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xutils._engine import shared
from xutils.backend import Array, Kernels
from xutils.metrics._labels import SUM_TOLERANCE


def sigmoid(xp: Any, logits: Array) -> Array:
    return 1 / (1 + xp.exp(-logits))


@shared
def log_odds(ops: Kernels, logits: Array) -> Array:
    """The logit of each class's softmax. It ranks alike, but is not rounded into ties at 0 or 1."""
    xp = ops.xp
    is_top = xp.argmax(logits, axis=-1)[..., None] == ops.last_axis_index(logits)
    below = logits - xp.max(logits, axis=-1, keepdims=True)
    others = xp.where(is_top, -xp.inf, below)
    second = xp.max(others, axis=-1, keepdims=True)
    second = xp.where(second == -xp.inf, 0.0, second)  # all others are ruled out
    scaled = xp.exp(others - second)
    total = xp.sum(scaled, axis=-1, keepdims=True)
    beside_top = xp.log1p((total - scaled) * xp.exp(second))
    return below - xp.where(is_top, second + xp.log(total), beside_top)


# On the host, with or without a leading axis of groups: whether every sample has exactly one class,
# while the scores cannot be a softmax. Logits rank the samples otherwise than that does.


def samples_lack_softmax(samples: Mapping[str, Array], are_log_odds: bool) -> bool:
    scores, labels, counted = samples["score"], samples["label"], samples["weight"] != 0
    if not counted.all():
        scores, labels = scores[counted], labels[counted]
    if np.count_nonzero(labels) != len(labels) or not np.all(labels.max(axis=-1) == 1):
        return False
    chances = sigmoid(np, scores) if are_log_odds else scores
    return bool(np.any(chances < 0) or np.any(np.abs(chances.sum(axis=-1) - 1) > SUM_TOLERANCE))


def bins_lack_softmax(histogram: Array, low: float, high: float) -> bool:
    classes, bins, _ = histogram.shape[-3:]
    counts = histogram.reshape(-1, bins, 2).sum(axis=0)
    samples, scores = counts[:, 1].sum(), counts.sum(axis=-1)
    if not np.isclose(samples * classes, scores.sum(), rtol=1e-6, atol=0):
        return False
    edges = np.linspace(low, high, bins + 1)
    least, most = scores @ edges[:-1], scores @ edges[1:]
    is_outside = np.any(scores[(edges[1:] < 0) | (edges[:-1] > 1)])
    slack = samples * SUM_TOLERANCE
    return bool(is_outside or not least - slack <= samples <= most + slack)
