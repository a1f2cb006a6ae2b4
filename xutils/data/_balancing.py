"""Sampling weights that even out classes."""

from collections.abc import Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xutils._util import is_array
from xutils.backend import to_numpy

_FORMS = "N labels, an (N, C) multi-hot array, or a list of N sets of labels"


def balanced_weights(labels: Any) -> NDArray[np.float64]:
    """Weight each of N samples by N / count(class), summed over the sample's classes.

    Rows of numbers are always read as multi-hot, so use sets to list each sample's classes. For
    `choice(p=...)` in NumPy or JAX, divide the weights by their sum.

    Args:
        labels: N integers or strings, an (N, C) multi-hot array, or a list of N sets of labels.

    Returns:
        A NumPy array, which the samplers of every framework take.

    >>> balanced_weights([0, 1, 1, 1, 1]).tolist()
    [5.0, 1.25, 1.25, 1.25, 1.25]
    >>> balanced_weights([{"dog"}, {"dog", "rain"}]).tolist()
    [1.0, 3.0]
    """
    labels = labels if is_array(labels) else list(labels)
    if is_array(labels) or not all(isinstance(entry, Set) for entry in labels):
        labels = _on_host(labels)
    samples, classes = _memberships(labels)
    if classes.dtype.kind == "f" and not np.all(classes == np.round(classes)):
        raise ValueError(
            "balanced_weights: labels must be integers or strings, got fractions or NaN"
        )
    _, index, counts = np.unique(classes, return_inverse=True, return_counts=True)
    weights = np.bincount(samples, weights=len(labels) / counts[index], minlength=len(labels))
    return weights.astype(np.float64, copy=False)


def _memberships(labels: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """List all (sample, class) pairs, as an array of sample indices and an array of classes."""
    if not is_array(labels):
        samples = np.repeat(np.arange(len(labels)), [len(entry) for entry in labels])
        return samples, np.asarray([label for entry in labels for label in entry])
    if labels.ndim == 1:
        return np.arange(len(labels)), labels
    # A single column is ambiguous: it could hold the labels 0 and 1, or be multi-hot.
    if labels.ndim != 2 or labels.shape[1] == 1:
        raise ValueError(f"balanced_weights: labels must be {_FORMS}, got shape {labels.shape}")
    samples, classes = np.nonzero(labels)
    if not np.all(labels[samples, classes] == 1):
        raise ValueError(
            "balanced_weights: a multi-hot array holds only 0 and 1; "
            "to list each sample's classes, use sets"
        )
    return samples, classes


def _on_host(labels: Any) -> NDArray[Any]:
    if is_array(labels):
        return to_numpy(labels)
    entries = [_on_host(entry) if is_array(entry) else entry for entry in labels]
    try:
        return np.asarray(entries)
    except ValueError:
        raise ValueError(f"balanced_weights: labels must be {_FORMS}, got ragged rows") from None
