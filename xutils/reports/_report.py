"""`Report`: the results of an evaluation, under flat names such as `acc/top1`."""

import json
import math
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NoReturn, cast

import numpy as np

from xutils._util import check_integer, flatten_names, is_number, tree_map
from xutils.reports._class_names import by_class_name
from xutils.reports._outcome import Outcome, with_known_origins
from xutils.reports._printing import format_report
from xutils.reports._results import Origin, closest_parent, direction_among, results_of
from xutils.reports._significance import POWER, Test
from xutils.reports._slices import Slices, Slicing, samples_of, slices_in


class Report(dict[str, Any]):
    """A dict from flat names to Python numbers, or to NumPy arrays for per-class results.

    The report of a whole evaluation also keeps what `compare` needs, but neither the samples nor
    the metrics. For each number under `Bootstrap`, it keeps the value in up to 1,024 resamples.
    That is 8 KB for a macro F1, and 66 MB for a confusion matrix of 90 classes. Each `Bootstrap`
    adds 32 KB. Pickles, `copy.copy`, `with_prefix` and `with_class_names` preserve these data and
    `samples`, and a comparison of renamed reports has the metrics' original names. `dict(report)`,
    the methods of `dict`, JSON and the report of `Evaluator.step` do not have the data.

    In print, `X/low` and `X/high` go on the line of `X/value` or `X/mean`, with the number of
    resamples in which the metric was undefined, if there were any. A report with an interval ends
    with its sample count. An array with intervals, or an array in a comparison, prints a row for
    each element, up to 100 elements, or 1,000 classes with intervals. Other arrays print as arrays,
    and a comparison shows only their shapes. A p-value below 0.001 prints as `<0.001`.

    >>> report = Report({"acc/top1": 0.8125, "f1": np.array([0.5, 1.0])})
    >>> print(report)
    acc/top1  0.8125
    f1        [0.5 1. ]
    >>> report.scalars()
    {'acc/top1': 0.8125, 'f1/0': 0.5, 'f1/1': 1.0}
    """

    samples: int | None = None
    """The number of samples that were evaluated, or None if it is unknown."""

    __slices__ = cast(Slices, MappingProxyType({}))
    __outcomes__ = cast(Mapping[str, Outcome], MappingProxyType({}))
    __origins__ = cast(Mapping[str, Origin | None], MappingProxyType({}))
    __tests__ = cast(Mapping[str, Test], MappingProxyType({}))
    __remarks__ = cast(tuple[str, ...], ())

    def higher_is_better(self, name: str) -> bool | None:
        """Look up the tag of the metric that gave a result.

        Args:
            name: The result's name, such as "acc" or "acc/value".

        Returns:
            None if the metric has no direction, or if the report is not of a whole evaluation.
        """
        results = {x.name: x for x in with_known_origins(results_of(self), self.__outcomes__)}
        parent = closest_parent(name, results)
        if parent is None or (origin := results[parent].origin) is None:
            return None
        name = origin.name + name[len(parent) :]
        tags = {metric: own.higher_is_better for metric, own in self.__outcomes__.items()}
        return direction_among(tags, name)

    def units_needed(
        self, name: str, difference: float, *, power: float = POWER, units: int | None = None
    ) -> int:
        """Estimate, from a comparison, how large a test set must be to detect a difference.

        The new set is taken to be like the compared one: it has the same mix of slices, and the
        same test, correction and number of seeds. For a slice or a class, the answer is the size of
        the whole set. More units do not shrink the spread between seeds, so if that spread alone
        hides the difference, this method raises an error.

        Args:
            name: A result of this comparison, such as "acc" or "ours/acc".
            difference: The true difference to detect, on the metric's own scale.
            power: The share of such test sets in which the difference is to be significant.
            units: How many units were compared. It is needed only if `unit=` joined the samples
                into more than about 5,000 units, which the state cannot count. It counts fewer
                units to within about 7%.

        Returns:
            The number of units, which without `unit=` is the number of samples.
        """
        if not (is_number(difference) and 0 < abs(difference) < math.inf and 0.5 <= power < 1):
            raise ValueError(
                "the difference must be a finite number other than 0, and power from 0.5 to below "
                f"1; got {difference!r} and {power!r}"
            )
        check_integer("units", units, least=2, optional=True)
        tested = [x for x in results_of(self) if x.origin and x.origin.name in self.__tests__]
        origins = {x.name: x.origin for result in tested for x in result.elements() if x.origin}
        if name not in origins:
            raise ValueError(
                f"{name!r} is no tested number: ask the result of compare about a metric under "
                f"Bootstrap. This report has {list(origins)!r:.300}"
            )
        test, position = self.__tests__[origins[name].name], int(origins[name].positions)
        if (units := units or test.units) is None:
            raise ValueError("there are too many units to count: pass their number as units=")
        return test.units_needed(position, abs(difference), power, units)

    def scalars(self) -> dict[str, float]:
        """Flatten the report to single numbers, as loggers expect.

        Returns:
            A dict with an entry for each number and each element of an array. Text is left out.
        """
        flat = flatten_names({name: _by_index(np.asarray(x).tolist()) for name, x in self.items()})
        return {name: x for name, x in flat.items() if not isinstance(x, (str, bytes))}

    def with_prefix(self, prefix: str) -> "Report":
        """Add a prefix to each name, so that `acc` becomes `val/acc`, for example.

        Args:
            prefix: The text to prepend. If it ends in a letter or digit, a slash follows.

        Returns:
            A new report.

        >>> Report({"acc": 0.5}).with_prefix("val/")
        {'val/acc': 0.5}
        """
        prefix += "/" if prefix[-1:].isalnum() else ""
        slices = {prefix + name: info for name, info in self.__slices__.items()}
        # A training loop may prefix each step's report, which has nothing to look up by origin.
        results = results_of(self) if self.__outcomes__ or self.__tests__ else []
        origins = {prefix + result.name: result.origin for result in results}
        return self._with({prefix + name: value for name, value in self.items()}, slices, origins)

    def with_class_names(
        self, names: Iterable[object], *metrics: str, axis: int | None = None
    ) -> "Report":
        """Split arrays into a named entry for each class or slice.

        The results must be named, because an array of three numbers may be of three classes or of
        three slices. To name the classes of a curve or a confusion matrix, pass `class_names` to
        its plot instead.

        The names must be distinct. Names that together would read as an interval (`low`, `high`,
        and `value` or `mean`) or as a comparison (`a`, `b` and `difference`) raise an error.

        Args:
            names: A name for each class, in the order of the class indices.
            *metrics: The names of the results to split.
            axis: The axis of the classes, needed only for an array with several axes. In a
                per-class result of `Grouped`, the slices are axis 0 and the classes are axis -1.

        Returns:
            A new report, in which `f1` has become `f1/cat` and `f1/dog`, and `f1/low` has become
            `f1/cat/low` and `f1/dog/low`.

        >>> Report({"f1": np.array([0.5, 1.0])}).with_class_names(["cat", "dog"], "f1")
        {'f1/cat': 0.5, 'f1/dog': 1.0}
        """
        results, slices = by_class_name(self, self.__slices__, names, metrics, axis)
        entries = {name: x for result in results for name, x in result.entries().items()}
        return self._with(entries, slices, {result.name: result.origin for result in results})

    def to_json(self, *, indent: int | None = None) -> str:
        """Serialize the report as standard JSON.

        Args:
            indent: The number of spaces to indent each level. By default the text is one line.

        Returns:
            Text in which arrays are lists, NaN is null, and an infinity is the string "Infinity".
        """
        plain = {name: np.asarray(value).tolist() for name, value in self.items()}
        return json.dumps(tree_map(_json_number, plain), indent=indent, allow_nan=False)

    def __missing__(self, name: object) -> NoReturn:
        """If `name` is a metric with several entries, as under `Bootstrap`, name those entries."""
        if entries := [key for key in self if str(key).startswith(f"{name}/")]:
            raise KeyError(f"{name!r} is not a key: use one of {entries!r:.300}")
        raise KeyError(name)

    def __str__(self) -> str:
        return "\n".join([format_report(self, samples_of(self, self)), *self.__remarks__])

    def _with(
        self, entries: Mapping[str, Any], slices: Slices, origins: dict[str, Origin | None]
    ) -> "Report":
        report = Report(entries)
        vars(report).update(vars(self), __slices__=slices, __origins__=origins)
        return report


def build_report(
    results: Mapping[str, Any], slicings: Mapping[str, Slicing], samples: int | None
) -> Report:
    """Build a report from each metric's nested result."""
    arrays = {name: np.asarray(result) for name, result in flatten_names(results).items()}
    report = Report({name: x.item() if x.ndim == 0 else x for name, x in arrays.items()})
    report.samples = samples
    for name, slicing in slicings.items():
        if slices := slices_in(name, slicing, results[name]):
            report.__slices__ = report.__slices__ | slices
    return report


def _by_index(value: Any) -> Any:
    return dict(enumerate(map(_by_index, value))) if isinstance(value, list) else value


def _json_number(number: Any) -> Any:
    if not isinstance(number, float) or math.isfinite(number):
        return number
    return None if math.isnan(number) else json.dumps(number)
