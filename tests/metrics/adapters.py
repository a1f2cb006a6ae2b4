"""Outside references, made to take the table's inputs."""

import numpy as np
from sklearn import metrics as sk

from tests.metrics.inputs import CLASSES


def by_group(reference):
    def grouped_reference(group, **inputs):
        return np.array(
            [reference(**{k: v[group == g] for k, v in inputs.items()}) for g in (0, 1)]
        )

    return grouped_reference


def sklearn(function, decide=lambda pred: pred, **options):
    return lambda pred, target: function(target, decide(pred), **options)


def of_top_class(function, **options):
    return sklearn(function, lambda pred: pred.argmax(-1), **options)


def of_decisions(function, **options):
    return sklearn(function, lambda pred: (pred > 0.5).astype(int), **options)


def of_pixels(function, **options):
    return lambda pred, target: function(target.ravel(), pred.ravel(), **options)


def one_vs_rest(function, **options):
    return lambda pred, target: function(np.eye(CLASSES)[target], pred, **options)


def top_k(pred, target, k):
    return np.mean(
        [
            label in np.argsort(-row, kind="stable")[:k]
            for row, label in zip(pred, target, strict=True)
        ]
    )


def specificity(pred, target):
    return np.mean([sk.recall_score(target != c, pred.argmax(-1) != c) for c in range(CLASSES)])


def top_class_outcomes(function):
    return lambda pred, target: function(pred.max(-1), pred.argmax(-1) == target, 4)


def by_column(function):
    return lambda pred, target: np.array(
        [function(*pair)[0] for pair in zip(pred.T, target.T, strict=True)]
    )


def in_bins(pred):
    return np.minimum(np.floor(pred * 8), 7)


def _mix(word):
    word = (word ^ word >> 16) * 0x21F0AAAD % 2**31
    word = (word ^ word >> 15) * 0x735A2D97 % 2**31
    return word ^ word >> 15


def bootstrapped(reference, resamples):
    """Draws whole units, of ids under 128, as a percentile `Bootstrap` does at seed 0."""

    def of_resamples(unit, **inputs):
        members = [np.flatnonzero(unit == own) for own in np.unique(unit)]
        results = []
        for resample in range(1, resamples + 1):
            key = _mix(_mix(resample) ^ _mix(2**31 - 1))
            drawn = [_mix(key ^ _mix(2**30 + i)) % len(members) for i in range(len(members))]
            rows = np.concatenate([members[i] for i in drawn])
            results.append(reference(**{name: array[rows] for name, array in inputs.items()}))
        low, high = np.nanpercentile(results, [2.5, 97.5], axis=0)
        return {
            "value": reference(**inputs),
            "low": low,
            "high": high,
            "std_error": np.nanstd(results, axis=0, ddof=1),
            "undefined": np.isnan(results).sum(0),
        }

    return of_resamples
