"""The option `names`: labels that are strings, and results by the names of their classes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from xutils._engine import (
    MaskOf,
    Strings,
    hash_text,
    looks_like_other_index,
    parse_integer,
    shapes_match,
)
from xutils._util import InputError, repeated, tree_map
from xutils.backend import Array
from xutils.reports import results_of


def checked_names(names: Any, thing: str) -> tuple[str, ...]:
    """`names`, which may be an array, as a tuple. Each is of one `thing`."""
    is_listed = isinstance(names, (tuple, list)) or getattr(names, "ndim", None) == 1
    if not is_listed or not len(names):
        raise InputError(
            f'names must be a list of strings in a fixed order, as in names=("en", "de"), got '
            f"{names!r:.200}"
        )
    for name in names:
        if not (isinstance(name, str) and name):
            raise InputError(
                f"names must be a list of strings, none empty, but has {name!r:.60}. If the labels "
                'are numbers or bools, put the names in quotes, as in names=("-1", "1"), and pass '
                "the labels as strings too"
            )
    each = tuple([str.__str__(name) for name in names])  # the value of an enum's member
    if len(set(each)) < len(each):
        raise InputError(
            f"names has {repeated(each)[0]!r} more than once: give each {thing} its own"
        )
    return each


def check_as_keys(names: Iterable[str]) -> None:
    """For names that become the keys of a result."""
    for result in results_of(dict.fromkeys(names, 0.0)):
        if len(result.parts) > 1:
            raise InputError(
                f"the names {list(result.parts)} would together read as an interval or a "
                "comparison: rename one, for example with a capital"
            )


def by_name(stacked: Any, names: Iterable[str] | None) -> Any:
    """A result whose arrays have a row for each name, as a dict of those rows."""
    if names is None:
        return stacked
    return {name: tree_map(itemgetter((row, ...)), stacked) for row, name in enumerate(names)}


class ClassNames:
    """Turns strings into the indices of their classes. Without `names`, it refuses them."""

    def __init__(self, names: tuple[str, ...] = (), takes_predicted_labels: bool = False) -> None:
        self.names, self.key = names, f"{names}"
        self._takes_predicted_labels = takes_predicted_labels
        self._places = {name: place for place, name in enumerate(names)}
        self._numerals = [n for i, n in enumerate(names) if parse_integer(n) not in (None, i)]
        self._misleading = [n for i, n in enumerate(names) if looks_like_other_index(names, i)]

    def __call__(self, inputs: Mapping[str, Any], kept: MaskOf) -> dict[str, Array]:
        given = {name: own for name, own in inputs.items() if isinstance(own, Strings)}
        if "pred" in given and not self._takes_predicted_labels:
            raise InputError(
                f"pred holds {_example(given['pred'])}, but must hold scores: the order is "
                "(pred, target)"
            )
        if not self.names:
            raise _without_names(next(iter(given.values())))
        if "pred" in given:
            _check_alike(inputs)
        cure = (
            f"which is not among names={self.names!r:.200}: add it, or hide those samples with "
            "mask="
        )
        return {name: own.numbered(self._place_of, kept, cure) for name, own in given.items()}

    def check_numbers(self, name: str) -> None:
        """For an input whose numbers are about to be read as indices."""
        if self._misleading:
            raise InputError(
                f"{name} holds numbers, and {self._misleading[0]!r} could be that name or the "
                "class at that index: pass the labels as strings, or give the classes names that "
                "are no numbers"
            )

    def check_whole_scores(self) -> None:
        """For a `pred` of integers or bools that is about to be compared with a threshold."""
        if self._numerals:
            raise InputError(
                f"pred holds integers, which could be scores or names such as "
                f"{self._numerals[0]!r}: pass labels as strings, and scores as floats"
            )

    def index_of(self, option: str, label: Any) -> Any:
        """A class that an option gives by its name or its index."""
        if isinstance(label, str) and self.names:
            if label not in self._places:
                raise InputError(
                    f"{option} has {label!r}, which is not among names={self.names!r:.200}: add it"
                )
            return self._places[label]
        for name in self._numerals:
            if parse_integer(name) == label:
                raise InputError(
                    f"{option} has {label}, which could be an index or the name {name!r}: give "
                    "the name of the class that you mean, in quotes"
                )
        return label

    def _place_of(self, label: str) -> int:
        return self._places.get(label, -1)


@dataclass(frozen=True)
class AnyStrings:
    """For a metric that asks only whether `pred` equals `target`, and so needs no names."""

    key = "equal"

    def __call__(self, inputs: Mapping[str, Any], kept: MaskOf) -> dict[str, Array]:
        pred, target = inputs["pred"], inputs["target"]
        given = {name: own for name, own in inputs.items() if isinstance(own, Strings)}
        if not any(own.labels for own in given.values()):  # an empty batch, whose [] has no type
            return {name: own.codes for name, own in given.items()}
        for own, other in ((pred, "target"), (target, "pred")):
            if other not in given:
                raise InputError(
                    f"{own.name} holds {_example(own)}, and {other} numbers: pass names= with the "
                    "classes in the order of their indices or scores, or make both sides strings"
                )
        _check_alike(inputs)
        places = {label: place for place, label in enumerate(dict.fromkeys(target.labels))}
        predicted = pred.numbered(lambda label: places.get(label, len(places)), kept)
        are_equal = predicted.ravel() == target.numbered(places.__getitem__, kept).ravel()
        # A bootstrap pairs two systems by their targets, so a label has one number in all batches.
        true = target.numbered(_number_of, kept)
        predicted = np.where(are_equal, true.ravel(), -1).reshape(predicted.shape)
        return {"pred": predicted, "target": true}


def _number_of(label: str) -> int:
    """A valid label that no `ignore_index` has. Two strings may share one."""
    return 2**29 + hash_text(label) % 2**29


def _check_alike(inputs: Mapping[str, Any]) -> None:
    pred, target = (
        tuple(np.shape(own.codes if isinstance(own, Strings) else own))
        for own in (inputs["pred"], inputs["target"])
    )
    if not shapes_match(pred, target):
        raise InputError(
            f"pred holds strings of shape {pred}, and target has shape {target}: give one "
            "predicted label for each true one"
        )


def _example(strings: Strings) -> str:
    labels = [label for label in strings.labels if label is not None]
    return f"strings such as {labels[0]!r:.60}" if labels else "missing values"


def _without_names(strings: Strings) -> InputError:
    return InputError(
        f"{strings.name} holds {_example(strings)}: pass names= with all classes in their order, "
        'as in names=("no", "yes")'
    )
