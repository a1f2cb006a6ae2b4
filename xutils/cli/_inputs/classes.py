"""Inputs of classification and clustering metrics.

The classes are found in the files, unless the metric's options list them.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from xutils._engine import parameters_of, parse_metric_name, parse_metric_options, registered
from xutils._util import repeated
from xutils.cli._inputs.columns import classes_in, match_columns
from xutils.cli._inputs.labels import as_label, is_integer, preview, sort_labels
from xutils.cli._inputs.mistakes import (
    refuse_confidences,
    refuse_labels_as_scores,
    refuse_look_alikes,
    refuse_other_numbering,
    refuse_unrelated_labels,
)
from xutils.cli._inputs.sides import MAX_LABELS, MetricInputs, Reader, Side, Sides
from xutils.cli._job import create_metric

_MAX_PAIRS = 10_000**2
_BOOLEANS = {"false": "0", "true": "1"}
_SAME_FOR_BOTH_CLASSES = ("auroc", "balanced_accuracy", "matthews_correlation", "cohen_kappa")


def class_inputs(spec: str, sides: Sides) -> MetricInputs:
    task = _Task(spec, sides)
    if task.target.width is not None:
        return _from_class_columns(task)
    has_scores = task.pred.width is not None
    is_binary = "threshold" not in task.options or task.stated.get("threshold") is not None
    return _from_scores(task) if has_scores or is_binary else _from_labels(task)


def clustering_inputs(spec: str, sides: Sides) -> MetricInputs:
    """Index each side's labels separately, since cluster names need not match class names."""
    name = parse_metric_name(spec)
    target, has_features = sides.target(name), "num_features" in parameters_of(registered()[name])
    counts, views = [], []
    for side in [*sides.preds, *([] if has_features else [target])]:
        side.require_one_value(name)
        index = _index(sort_labels(set(side.labels.values())))
        counts.append(max(2, len(index)))
        views.append(side.indices({cell: index[label] for cell, label in side.labels.items()}))
    if has_features:
        metric = create_metric(
            spec, {"num_clusters": max(counts), "num_features": target.width or 1}
        )
        return MetricInputs(metric, views, {"features": lambda rows: np.c_[target.numbers(rows)]})
    _check_pairs(name, max(counts[:-1]) * counts[-1])
    metric = create_metric(spec, {"num_clusters": max(counts[:-1]), "num_classes": counts[-1]})
    return MetricInputs(metric, views[:-1], {"target": views[-1]})


class _Task:
    """A classification metric as the user wrote it, with the predictions and targets to score."""

    def __init__(self, spec: str, sides: Sides) -> None:
        self.spec, self.name = spec, parse_metric_name(spec)
        self.stated = parse_metric_options(spec)
        self.options = parameters_of(registered()[self.name])
        self.preds, self.pred, self.target = sides.preds, sides.preds[0], sides.target(self.name)
        self.names = _option_labels(self.stated.get("names"))
        if self.names and (len(self.names) < 2 or repeated(self.names)):
            raise ValueError(f"{spec}: names must list each class once, as in names=(no, yes)")
        for side in self.preds:
            if side.width != self.pred.width:
                raise ValueError(
                    f"{side.cells.path} has {side.width or 1} values a row, and "
                    f"{self.pred.cells.path} {self.pred.width or 1}: give labels or scores for both"
                )

    def with_option(self, option: str) -> str:
        """Return the spec with one more option, quoted for a shell, to suggest in an error."""
        stated = self.spec.partition("(")[2].rpartition(")")[0].strip(", ")
        return f"'{self.name}({stated}{', ' if stated else ''}{option})'"

    def inputs(
        self, classes: Sequence[str], preds: Sequence[Reader], target: Reader, **defaults: Any
    ) -> MetricInputs:
        """Create the metric, with the labels in its options replaced by class indices."""
        index, changed = _index(classes), dict[str, Any](names=None)
        chosen = [self.spelling_in(x, classes) for x in _option_labels(self.stated.get("classes"))]
        for label in set(chosen) - set(index):
            raise ValueError(f"{self.spec}: {label!r} is none of the classes, {preview(classes)}")
        if chosen:
            changed["classes"] = tuple(index[label] for label in chosen)
        if self.ignored(classes) is not None and self.target.width is None:
            is_binary = defaults.get("num_classes") is None and len(classes) == 2
            changed["ignore_index"] = -1 if is_binary else index.get(self.ignored(classes), -1)
        if self.stated.get("num_classes") not in (None, len(classes)):
            raise ValueError(
                f"{self.spec}: the classes are {preview(classes)}: leave out num_classes"
            )
        metric = create_metric(self.spec, defaults, changed, fixed=("class_axis",))
        found = MetricInputs(metric, preds, {"target": target}, classes=classes)
        if self.name.startswith("confusion") or self.stated.get("average", "") is None:
            axis = 0 if self.name == "confusion_matrix" else -1
            if axis == 0 or getattr(metric, "num_classes", None):
                return found._replace(named_axis=axis, listed=chosen or classes)
        return found

    def ignored(self, classes: Sequence[str]) -> Any:
        label = self.stated.get("ignore_index")
        return None if label is None else self.spelling_in(str(label), classes)

    def spelling_in(self, label: str, classes: Collection[str]) -> str:
        """Return `label` as `classes` spells it. A boolean may be spelled true, TRUE or 1."""
        if label in classes:
            return label
        number = _BOOLEANS.get(label.lower(), label)
        return next(
            (name for name in classes if _BOOLEANS.get(name.lower(), name) == number), label
        )

    def indices(self, side: Side, classes: Sequence[str], cure: str) -> Reader:
        index, ignored = _index(classes), self.ignored(classes)
        by_cell = {}
        has_word_names = self.names and not any(map(is_integer, self.names))
        if has_word_names and all(map(is_integer, side.labels.values())):
            index = {**index, **{str(i): i for i in range(len(classes))}}
        for cell, label in side.labels.items():
            name = label if label in index else self.spelling_in(label, classes)
            if name not in index and not (name == ignored and side is self.target):
                raise ValueError(
                    f"{side.cells.place_of(cell)}: the label {label!r} is none of "
                    f"{preview(classes)}. {cure}"
                )
            by_cell[cell] = index.get(name, -1)
        return side.indices(by_cell)

    def refuse_ambiguous_average(self, classes: Sequence[str]) -> None:
        """Require a choice for two classes: papers report the positive class, or the average."""
        has_chosen = {"average", "classes", "num_classes"} & set(self.stated)
        differs = "average" in self.options and self.name not in _SAME_FOR_BOTH_CLASSES
        if len(classes) == 2 and differs and not has_chosen:
            raise ValueError(
                f"{self.name} of two classes is ambiguous: write "
                f"{self.with_option(f'classes={_quoted(classes[1])}')} for that class as the "
                f"positive one, or {self.with_option('average=macro')} for the mean of both"
            )


def _from_labels(task: _Task) -> MetricInputs:
    """Build the inputs when predictions and targets both have one label per row."""
    name, stated, sides = task.name, task.stated, [task.target, *task.preds]
    task.target.refuse_ambiguous_numbers()
    if "-100" in task.target.labels.values() and not stated.keys() & {"ignore_index", "names"}:
        raise ValueError(
            f"{task.target.cells.path} has the label -100, which marks padding: write "
            f"{task.with_option('ignore_index=-100')}, or if it is a class, list all in names="
        )
    true, *predicted = [set(side.labels.values()) for side in sides]
    labels = set[str]().union(true, *predicted)
    if all(is_integer(label) or label.lower() in _BOOLEANS for label in labels):
        labels = {_BOOLEANS.get(label.lower(), label) for label in labels}
        for side, found in () if task.names else zip(task.preds, predicted, strict=True):
            refuse_other_numbering(side, found, true)
    elif not task.names:
        for side, found in zip(task.preds, predicted, strict=True):
            refuse_unrelated_labels(task.with_option("threshold=0.5"), side, found, true)
            if "num_classes" not in stated:
                refuse_look_alikes(name, found, true, has_classes="num_classes" in task.options)
    classes = task.names or sort_labels(labels | {"0", "1"} if labels <= {"0", "1"} else labels)
    if not task.names and (stated.get("num_classes") or stated.get("weighting")):
        classes = _full_class_range(task, labels - {task.ignored(classes)})
    if name == "confusion_matrix" or stated.get("weighting"):
        _check_pairs(name, len(classes) ** 2)
    views = [task.indices(side, classes, "List every label in names=") for side in sides]
    task.refuse_ambiguous_average([label for label in classes if label != task.ignored(classes)])
    if name == "exact_match":
        views = [_as_column(view) for view in views]
    return task.inputs(classes, views[1:], views[0], num_classes=len(classes))


def _from_scores(task: _Task) -> MetricInputs:
    """Build the inputs when targets are labels, and predictions are class scores or one score."""
    name, width = task.name, task.pred.width
    preds: list[Reader] = [side.numbers for side in task.preds]
    labels = set(task.target.labels.values()) - {task.ignored(())}
    wanted = task.names or labels
    as_numbers = {_BOOLEANS.get(label.lower(), label) for label in wanted}
    columns = [
        classes_in(side.cells.names, wanted) or classes_in(side.cells.names, as_numbers)
        for side in task.preds
    ]
    classes = task.names or _classes_of_scores(task, columns, as_numbers)
    for side in task.preds if len(labels) > 1 else ():
        refuse_confidences(side, classes)
    if width and not task.names and not all(columns):
        for side in task.preds:
            refuse_labels_as_scores(side, width)
    if len(classes) != (width or 2):
        raise ValueError(f"{task.spec}: names must list {width or 2} classes, for these scores")
    for system, found in enumerate(columns):
        order = [task.spelling_in(label, found or ()) for label in classes]
        if found and sorted(found) == sorted(order):
            preds[system] = _reordered(preds[system], list(map(found.index, order)))
    how, example = (
        ("in the order of the scores", "cat, dog, fox")
        if width
        else ("as the negative class and then the positive one", "no, yes")
    )
    cure = f"List the classes {how}, as in {task.with_option(f'names=({example})')}"
    cure = "List every label in names=" if task.names else cure
    target = task.indices(task.target, classes, cure)
    if width:
        task.refuse_ambiguous_average(classes)
    elif name in ("cross_entropy", "perplexity"):
        preds = [_for_both_classes(task, view) for view in preds]
    elif name == "exact_match":
        *preds, target = map(_as_column, [*preds, target])
    return task.inputs(classes, preds, target, num_classes=width)


def _classes_of_scores(
    task: _Task, columns: Sequence[list[str] | None], labels: set[str]
) -> list[str]:
    """Return the classes that the score columns are named after, or else the column indices."""
    width, named = task.pred.width, columns[0] if all(columns) else None
    indices = [str(index) for index in range(width or 2)]
    if named and not all(map(is_integer, named)):
        return named
    if named and labels <= set(indices) and set(named) != set(indices):
        raise ValueError(
            f"the labels may be the numbers in the column names, {preview(named)}, or column "
            f"indices from 0: list the classes in '{task.name}(names=(...))'"
        )
    if width and not named and not all(map(is_integer, labels)):
        raise ValueError(
            f"the {width} scores of {task.pred.cells.path} are not named after the labels, "
            f"{preview(sort_labels(labels))}: name a column for each, or list the classes in the "
            f"order of the scores, as in {task.with_option('names=(cat, dog, fox)')}"
        )
    return sort_labels(named) if named else indices


def _from_class_columns(task: _Task) -> MetricInputs:
    """Build the inputs when the targets have a column per class (multilabel or one-hot)."""
    target, defaults = task.target, dict[str, Any](num_classes=task.target.width)
    preds = [match_columns(target, side) for side in task.preds]
    names = target.cells.names if len(target.cells.names) > 1 else range(target.width or 0)
    if "threshold" in task.options and "threshold" not in task.stated:
        are_decisions = all(side.all_rows(lambda x: (x == 0) | (x == 1)) for side in task.preds)
        sides = [target, *task.preds] if are_decisions else [target]
        is_one_hot = all(side.all_rows(lambda x: x.sum(axis=1) == 1) for side in sides)
        if not is_one_hot and task.name == "accuracy":
            raise ValueError(
                "accuracy of several labels a row is ambiguous: write exact_match for the share of "
                "fully correct rows, or 'accuracy(threshold=0.5)' for the share of correct labels"
            )
        if not is_one_hot and not are_decisions:
            raise ValueError(
                f"{task.name} of several labels a row needs a threshold: write "
                f"{task.with_option('threshold=0.5')} for probabilities, or 0 for logits"
            )
        if not is_one_hot or (are_decisions and task.name == "exact_match"):
            defaults["threshold"] = 0.5
    return task.inputs(task.names or list(map(str, names)), preds, target.numbers, **defaults)


def _full_class_range(task: _Task, labels: set[str]) -> list[str]:
    """List the classes, including absent numbers, for options that use their order or count."""
    count, are_numbers = task.stated.get("num_classes"), all(map(is_integer, labels))
    if not are_numbers and task.stated.get("weighting"):
        raise ValueError(f"{task.spec} needs the labels' order: list them in names=")
    if not are_numbers or not isinstance(count, int | None):
        return sort_labels(labels)
    numbers = range(count) if count else range(min(map(int, labels)), max(map(int, labels)) + 1)
    if numbers.stop - numbers.start > MAX_LABELS:
        raise ValueError(f"{task.spec} is past the limit of {MAX_LABELS:,} classes")
    return list(map(str, numbers))


def _for_both_classes(task: _Task, view: Reader) -> Reader:
    from_logits = task.stated.get("from_logits")
    if from_logits is None:
        raise ValueError(
            f"one score a row is ambiguous: write '{task.name}(from_logits=false)' for "
            "probabilities, or true for logits"
        )
    return lambda rows: np.c_[np.zeros(len(rows)) if from_logits else 1 - view(rows), view(rows)]


def _check_pairs(name: str, pairs: int) -> None:
    if pairs > _MAX_PAIRS:
        raise ValueError(
            f"{name} counts each pair of labels, and these are past the limit of 10,000 by "
            "10,000: check the columns"
        )


def _option_labels(option: Any) -> list[str]:
    values = () if option is None else option if isinstance(option, tuple) else (option,)
    if None in values:
        raise ValueError('a label that is spelled none or null needs quotes, as in "none"')
    return [value if isinstance(value, str) else as_label(str(value)) for value in values]


def _index(classes: Sequence[str]) -> Mapping[str, int]:
    return {label: index for index, label in enumerate(classes)}


def _as_column(view: Reader) -> Reader:
    return lambda rows: view(rows)[:, None]


def _reordered(view: Reader, order: list[int]) -> Reader:
    return lambda rows: view(rows)[:, order]


def _quoted(label: str) -> str:
    return label if is_integer(label) else f'"{label}"'
