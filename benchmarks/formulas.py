"""The textbook formulas that the plain code of both frameworks uses."""

from collections.abc import Callable
from typing import Any

import numpy as np

_BELL = np.exp(-0.5 * (np.arange(-5, 6) / 1.5) ** 2)
WINDOW = np.float32(_BELL / _BELL.sum())


def ssim_of(blurred: Callable[[Any], Any], x: Any, y: Any) -> Any:
    a, b = blurred(x), blurred(y)
    cross, squares = a * b, a * a + b * b
    structure = (2 * (blurred(x * y) - cross) + 9e-4) / (blurred(x * x + y * y) - squares + 9e-4)
    return (structure * (2 * cross + 1e-4) / (squares + 1e-4)).mean()


def suite_of(counts: Any) -> list[float]:
    """Accuracy and macro precision, recall and F1, from each class's hits, truths and guesses."""
    counts = np.array(counts.tolist())
    hits, true, predicted = counts[:, counts.any(axis=0)]
    wholes = (predicted, true, (true + predicted) / 2)
    return [hits.sum() / true.sum(), *[np.mean(hits / np.maximum(n, 0.5)) for n in wholes]]
