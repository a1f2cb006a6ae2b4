"""Results under flat names."""

import json
import math
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, cast

import numpy as np

from xutils._util import by_flat_name, tree_map
from xutils.reports._class_names import by_class_name
from xutils.reports._outcome import Outcome
from xutils.reports._printing import printed
from xutils.reports._slices import Slices, Slicing, samples_of, slices_in


class Report(dict[str, Any]):
    """A dict of flat names to Python numbers, or to NumPy arrays for per-class results.

    One of a whole evaluation also keeps what `compare` needs: for each number under `Bootstrap`,
    by default up to 8 KB. It keeps no samples.

    >>> report = Report({"acc/top1": 0.8125, "f1": np.array([0.5, 1.0])})
    >>> print(report)
    acc/top1  0.8125
    f1        [0.5 1. ]
    >>> report.scalars()
    {'acc/top1': 0.8125, 'f1/0': 0.5, 'f1/1': 1.0}
    """

    samples: int | None = None
    """How many samples the results are of, if that is known."""

    __slices__ = cast(Slices, MappingProxyType({}))
    __outcomes__ = cast(Mapping[str, Outcome], MappingProxyType({}))

    def scalars(self) -> dict[str, float]:
        """Numbers alone: what loggers take.

        Returns:
            A dict with an entry for each number, and for each element of an array, but no text.
        """
        flat = by_flat_name({name: _by_index(np.asarray(x).tolist()) for name, x in self.items()})
        return {name: x for name, x in flat.items() if not isinstance(x, (str, bytes))}

    def with_prefix(self, prefix: str) -> "Report":
        """The same results under longer names, such as `val/acc`.

        Args:
            prefix: What goes before each name. If it ends in a letter or digit, a slash follows.

        Returns:
            A new report.

        >>> Report({"acc": 0.5}).with_prefix("val/")
        {'val/acc': 0.5}
        """
        prefix += "/" if prefix[-1:].isalnum() else ""
        entries, slices = (
            {prefix + n: x for n, x in own.items()} for own in (self, self.__slices__)
        )
        return self._with(entries, slices)

    def with_class_names(
        self, names: Iterable[object], *metrics: str, axis: int | None = None
    ) -> "Report":
        """The same results with an entry for each class or slice, in place of arrays.

        Args:
            names: A name for each class, in their order.
            *metrics: The results that are of these classes.
            axis: The axis of the classes, needed only for an array that has several.

        Returns:
            A new report, in which `f1` has become `f1/cat` and `f1/dog`, and `f1/low` has become
            `f1/cat/low` and `f1/dog/low`.

        >>> Report({"f1": np.array([0.5, 1.0])}).with_class_names(["cat", "dog"], "f1")
        {'f1/cat': 0.5, 'f1/dog': 1.0}
        """
        entries, slices = by_class_name(self, self.__slices__, names, metrics, axis)
        return self._with(entries, slices)

    def to_json(self, *, indent: int | None = None) -> str:
        """The report as standard JSON.

        Args:
            indent: The spaces for each level; by default all is on one line.

        Returns:
            Text in which arrays are lists, NaN is null, and an infinity is the string "Infinity".
        """
        plain = {name: np.asarray(value).tolist() for name, value in self.items()}
        return json.dumps(tree_map(_json_number, plain), indent=indent, allow_nan=False)

    def __str__(self) -> str:
        return printed(self, samples_of(self, self))

    def _with(self, entries: Mapping[str, Any], slices: Slices) -> "Report":
        report = Report(entries)
        vars(report).update(vars(self), __slices__=slices)
        return report


def report_of(
    results: Mapping[str, Any], slicings: Mapping[str, Slicing], samples: int | None
) -> Report:
    arrays = {name: np.asarray(result) for name, result in by_flat_name(results).items()}
    report = Report({name: x.item() if x.ndim == 0 else x for name, x in arrays.items()})
    report.samples = samples
    for name, slicing in slicings.items():
        if own := slices_in(name, slicing, results[name]):
            report.__slices__ = report.__slices__ | own
    return report


def _by_index(value: Any) -> Any:
    return dict(enumerate(map(_by_index, value))) if isinstance(value, list) else value


def _json_number(number: Any) -> Any:
    if not isinstance(number, float) or math.isfinite(number):
        return number
    return None if math.isnan(number) else json.dumps(number)
