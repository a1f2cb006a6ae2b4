"""The option `names`, which allows string labels and keys results by class name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from xutils._engine import MaskOf, Strings, shapes_match
from xutils._util import InputError, repeated, tree_map
from xutils.backend import Array
from xutils.metrics._common.encoders import looks_like_other_index, parse_integer
from xutils.metrics._common.hashing import hash_text
from xutils.reports import results_of


def checked_names(names: Any, thing: str) -> tuple[str, ...]:
    """Validate `names` and return a tuple. `thing` is what errors call one entry, as "class"."""
    is_listed = isinstance(names, (tuple, list)) or getattr(names, "ndim", None) == 1
    if not is_listed or not len(names):
        raise InputError(
            f'names must be a list of strings in a fixed order, as in names=("en", "de"), got '
            f"{names!r:.200}"
        )
    for name in names:
        if not (isinstance(name, str) and name):
            raise InputError(
                f"names must be a list of strings that are not empty, but has {name!r:.60}: put "
                'numbers and bools in quotes, as in names=("-1", "1"), and pass the labels as '
                "strings too"
            )
    each = tuple([str.__str__(name) for name in names])  # unwraps members of a string enum
    if len(set(each)) < len(each):
        raise InputError(
            f"names has {repeated(each)[0]!r} more than once: give each {thing} its own name"
        )
    return each


def checked_class_names(names: Any) -> tuple[str, ...] | None:
    if names is None:
        return None
    checked = checked_names(names, "class")
    if len(checked) < 2:
        raise InputError(f"names has only {checked[0]!r}: list all classes, two or more")
    return checked


def check_as_keys(names: Iterable[str]) -> None:
    """Reject names that a report would mistake for the keys of an interval or a comparison."""
    for result in results_of(dict.fromkeys(names, 0.0)):
        if len(result.parts) > 1:
            raise InputError(
                f"the names {list(result.parts)} would together read as an interval or a "
                "comparison: rename one of them, for example by capitalizing it"
            )


def by_name(stacked: Any, names: Iterable[str] | None) -> Any:
    """Split a result with one row per name into a dict by name. Without names, return it as is."""
    if names is None:
        return stacked
    return {name: tree_map(itemgetter((row, ...)), stacked) for row, name in enumerate(names)}


class ClassNames:
    """Converts string labels to class indices. If `names` is empty, it rejects strings."""

    def __init__(self, names: tuple[str, ...] = (), takes_predicted_labels: bool = False) -> None:
        self.names, self.key = names, f"{names}"
        self._takes_predicted_labels = takes_predicted_labels
        self._indices = {name: index for index, name in enumerate(names)}
        # Names such as "2" make a numeric label ambiguous, more so if 2 is another class's index.
        self._numerals = [n for i, n in enumerate(names) if parse_integer(n) not in (None, i)]
        self._like_indices = [n for i, n in enumerate(names) if looks_like_other_index(names, i)]

    def __call__(self, inputs: Mapping[str, Any], kept: MaskOf) -> dict[str, Array]:
        given = {name: value for name, value in inputs.items() if isinstance(value, Strings)}
        if "pred" in given and not self._takes_predicted_labels:
            raise InputError(
                f"pred holds {_example(given['pred'])}, but must hold scores: the order is "
                "(pred, target)"
            )
        if not self.names:
            first = next(iter(given.values()))
            raise InputError(
                f"{first.name} holds {_example(first)}: pass names= with all classes in order, "
                'as in names=("no", "yes")'
            )
        if "pred" in given:
            _check_same_shape(inputs)
        cure = (
            f"which is not among names={self.names!r:.200}: add it, or hide those samples with "
            "mask="
        )
        return {name: value.numbered(self._lookup, kept, cure) for name, value in given.items()}

    def check_numbers(self, name: str) -> None:
        """Reject the numeric input `name` if its numbers could be class names or class indices."""
        if self._like_indices:
            raise InputError(
                f"{name} holds numbers, and {self._like_indices[0]!r} could be either a class "
                "name or a class index: pass the labels as strings"
            )

    def check_integer_scores(self) -> None:
        """Reject an integer or bool `pred` that is to be thresholded, if it could hold names."""
        if self._numerals:
            raise InputError(
                f"pred holds integers, which could be scores or names such as "
                f"{self._numerals[0]!r}: pass labels as strings, and scores as floats"
            )

    def index_of(self, option: str, label: Any) -> Any:
        """Return the index of `label`, a class that `option` gives by name or by index."""
        if isinstance(label, str) and self.names:
            if label not in self._indices:
                raise InputError(
                    f"{option} has {label!r}, which is not among names={self.names!r:.200}: add it"
                )
            return self._indices[label]
        for name in self._numerals:
            if parse_integer(name) == label:
                raise InputError(
                    f"{option} has {label}, which could be an index or the name {name!r}: give "
                    "the name of the class that you mean, in quotes"
                )
        return label

    def _lookup(self, label: str) -> int:
        return self._indices.get(label, -1)


@dataclass(frozen=True)
class AnyStrings:
    """Encodes strings without `names`, for metrics that only test `pred == target`."""

    key = "equal"

    def __call__(self, inputs: Mapping[str, Any], kept: MaskOf) -> dict[str, Array]:
        pred, target = inputs["pred"], inputs["target"]
        given = {name: value for name, value in inputs.items() if isinstance(value, Strings)}
        if not any(value.labels for value in given.values()):  # an empty list has no dtype
            return {name: value.codes for name, value in given.items()}
        for value, other in ((pred, "target"), (target, "pred")):
            if other not in given:
                raise InputError(
                    f"{value.name} holds {_example(value)}, and {other} numbers: pass names= with "
                    "the classes in the order of their indices or scores"
                )
        _check_same_shape(inputs)
        indices = {label: index for index, label in enumerate(dict.fromkeys(target.labels))}
        predicted = pred.numbered(lambda label: indices.get(label, len(indices)), kept)
        are_equal = predicted.ravel() == target.numbered(indices.__getitem__, kept).ravel()
        # Bootstrap pairs two systems by their targets, so a label's code must not vary by batch.
        true = target.numbered(_hashed_label, kept)
        predicted = np.where(are_equal, true.ravel(), -1).reshape(predicted.shape)
        return {"pred": predicted, "target": true}


def _hashed_label(label: str) -> int:
    """Hash to a valid label far above any `ignore_index`. Two strings may get the same hash."""
    return 2**29 + hash_text(label) % 2**29


def _check_same_shape(inputs: Mapping[str, Any]) -> None:
    pred, target = (
        tuple(np.shape(value.codes if isinstance(value, Strings) else value))
        for value in (inputs["pred"], inputs["target"])
    )
    if not shapes_match(pred, target):
        raise InputError(
            f"pred holds strings of shape {pred}, and target has shape {target}: give one "
            "predicted label for each true label"
        )


def _example(strings: Strings) -> str:
    labels = [label for label in strings.labels if label is not None]
    return f"strings such as {labels[0]!r:.60}" if labels else "missing values"
