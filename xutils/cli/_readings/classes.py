"""Metrics of classes. The files give the classes, unless the metric states them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from xutils._engine import parameters_of, parse_metric_name, parse_metric_options, registered
from xutils._util import repeated
from xutils.cli._job import created
from xutils.cli._readings.columns import classes_in, in_order_of
from xutils.cli._readings.doubts import (
    refuse_confidences,
    refuse_look_alikes,
    refuse_other_numbering,
    refuse_strangers,
)
from xutils.cli._readings.labels import as_label, in_order, is_whole, some
from xutils.cli._readings.reading import (
    MOST_LABELS,
    Reading,
    Side,
    Sides,
    View,
)

_MOST_PAIRS = 10_000**2
_FLAGS = {"false": "0", "true": "1"}
_SAME_FOR_BOTH_CLASSES = ("auroc", "balanced_accuracy", "matthews_correlation", "cohen_kappa")


def reading(text: str, sides: Sides) -> Reading:
    problem = _Problem(text, sides)
    if problem.target.width is not None:
        return _of_columns(problem)
    has_scores = problem.pred.width is not None
    is_binary = "threshold" not in problem.options or problem.stated.get("threshold") is not None
    return _of_scores(problem) if has_scores or is_binary else _of_labels(problem)


def clusters(text: str, sides: Sides) -> Reading:
    """Each side's labels are its own, so they need not be spelled alike."""
    name = parse_metric_name(text)
    target, has_features = sides.target(name), "num_features" in parameters_of(registered()[name])
    counts, views = [], []
    for side in [*sides.preds, *([] if has_features else [target])]:
        side.need_one_value(name)
        index = _index(in_order(set(side.labels.values())))
        counts.append(max(2, len(index)))
        views.append(side.indices({cell: index[label] for cell, label in side.labels.items()}))
    if has_features:
        metric = created(text, {"num_clusters": max(counts), "num_features": target.width or 1})
        return Reading(metric, views, {"features": lambda rows: np.c_[target.numbers(rows)]})
    _check_pairs(name, max(counts[:-1]) * counts[-1])
    metric = created(text, {"num_clusters": max(counts[:-1]), "num_classes": counts[-1]})
    return Reading(metric, views[:-1], {"target": views[-1]})


class _Problem:
    """A metric as the user wrote it, and the sides that it is to score."""

    def __init__(self, text: str, sides: Sides) -> None:
        self.text, self.name, self.stated = (
            text,
            parse_metric_name(text),
            parse_metric_options(text),
        )
        self.options = parameters_of(registered()[self.name])
        self.preds, self.pred, self.target = sides.preds, sides.preds[0], sides.target(self.name)
        self.names = _labels_in(self.stated.get("names"))
        if self.names and (len(self.names) < 2 or repeated(self.names)):
            raise ValueError(f"{text}: names must list each class once, as in names=(no, yes)")
        for side in self.preds:
            if side.width != self.pred.width:
                raise ValueError(
                    f"{side.cells.path} has {side.width or 1} values a row, and "
                    f"{self.pred.cells.path} {self.pred.width or 1}: give labels or scores for both"
                )

    def written(self, option: str) -> str:
        """The metric with one more option, as a shell takes it."""
        stated = self.text.partition("(")[2].rpartition(")")[0].strip(", ")
        return f"'{self.name}({stated}{', ' if stated else ''}{option})'"

    def reading(
        self, classes: Sequence[str], preds: Sequence[View], target: View, **defaults: Any
    ) -> Reading:
        """Options that name labels are given their indices."""
        index, changed = _index(classes), dict[str, Any](names=None)
        chosen = [self.spelled(own, classes) for own in _labels_in(self.stated.get("classes"))]
        for label in set(chosen) - set(index):
            raise ValueError(f"{self.text}: {label!r} is none of the classes, {some(classes)}")
        if chosen:
            changed["classes"] = tuple(index[label] for label in chosen)
        if self.ignored(classes) is not None and self.target.width is None:
            is_binary = defaults.get("num_classes") is None and len(classes) == 2
            changed["ignore_index"] = -1 if is_binary else index.get(self.ignored(classes), -1)
        if self.stated.get("num_classes") not in (None, len(classes)):
            raise ValueError(f"{self.text}: the classes are {some(classes)}: leave out num_classes")
        metric = created(self.text, defaults, changed, fixed=("class_axis",))
        found = Reading(metric, preds, {"target": target}, classes=classes)
        if self.name.startswith("confusion") or self.stated.get("average", "") is None:
            axis = 0 if self.name == "confusion_matrix" else -1
            if axis == 0 or getattr(metric, "num_classes", None):
                return found._replace(named_axis=axis, listed=chosen or classes)
        return found

    def ignored(self, classes: Sequence[str]) -> Any:
        label = self.stated.get("ignore_index")
        return None if label is None else self.spelled(str(label), classes)

    def spelled(self, label: str, classes: Collection[str]) -> str:
        """A label as `classes` has it, where a truth value may be true, TRUE or 1."""
        if label in classes:
            return label
        flag = _FLAGS.get(label.lower(), label)
        return next((own for own in classes if _FLAGS.get(own.lower(), own) == flag), label)

    def indices(self, side: Side, classes: Sequence[str], cure: str) -> View:
        index, ignored = _index(classes), self.ignored(classes)
        by_cell = {}
        if (
            self.names
            and not any(map(is_whole, self.names))
            and all(map(is_whole, side.labels.values()))
        ):
            index = {**index, **{str(place): place for place in range(len(classes))}}
        for cell, label in side.labels.items():
            own = label if label in index else self.spelled(label, classes)
            if own not in index and not (own == ignored and side is self.target):
                raise ValueError(
                    f"{side.cells.place_of(cell)}: the label {label!r} is none of "
                    f"{some(classes)}. {cure}"
                )
            by_cell[cell] = index.get(own, -1)
        return side.indices(by_cell)

    def refuse_two_readings(self, classes: Sequence[str]) -> None:
        """Of two classes, papers report the positive one's score as often as the mean of both."""
        says = {"average", "classes", "num_classes"} & set(self.stated)
        differs = "average" in self.options and self.name not in _SAME_FOR_BOTH_CLASSES
        if len(classes) == 2 and differs and not says:
            raise ValueError(
                f"{self.name} of two classes has two readings: write "
                f"{self.written(f'classes={_written(classes[1])}')} for that class as the positive "
                f"one, or {self.written('average=macro')} for the mean of both"
            )


def _of_labels(problem: _Problem) -> Reading:
    """Both sides have a label a row."""
    name, stated, sides = problem.name, problem.stated, [problem.target, *problem.preds]
    problem.target.refuse_twins()
    if "-100" in problem.target.labels.values() and not stated.keys() & {"ignore_index", "names"}:
        raise ValueError(
            f"{problem.target.cells.path} has the label -100, which marks padding: write "
            f"{problem.written('ignore_index=-100')}, or if it is a class, list all in names="
        )
    true, *predicted = found = [set(side.labels.values()) for side in sides]
    labels = set[str]().union(*found)
    if all(is_whole(label) or label.lower() in _FLAGS for label in labels):
        labels = {_FLAGS.get(label.lower(), label) for label in labels}
        for side, own in () if problem.names else zip(problem.preds, predicted, strict=True):
            refuse_other_numbering(side, own, true)
    elif not problem.names:
        for side, own in zip(problem.preds, predicted, strict=True):
            refuse_strangers(problem.written("threshold=0.5"), side, own, true)
            if "num_classes" not in stated:
                refuse_look_alikes(name, own, true, has_classes="num_classes" in problem.options)
    classes = problem.names or in_order(labels | {"0", "1"} if labels <= {"0", "1"} else labels)
    if not problem.names and (stated.get("num_classes") or stated.get("weighting")):
        classes = _numbered(problem, labels - {problem.ignored(classes)})
    if name == "confusion_matrix" or stated.get("weighting"):
        _check_pairs(name, len(classes) ** 2)
    views = [problem.indices(side, classes, "List every label in names=") for side in sides]
    problem.refuse_two_readings([own for own in classes if own != problem.ignored(classes)])
    if name == "exact_match":
        views = [_as_column(view) for view in views]
    return problem.reading(classes, views[1:], views[0], num_classes=len(classes))


def _of_scores(problem: _Problem) -> Reading:
    """The target has a label a row, and pred a score for each class, or for the positive one."""
    name, width = problem.name, problem.pred.width
    preds: list[View] = [side.numbers for side in problem.preds]
    labels = set(problem.target.labels.values()) - {problem.ignored(())}
    wanted = problem.names or labels
    as_numbers = {_FLAGS.get(label.lower(), label) for label in wanted}
    columns = [
        classes_in(side.cells.names, wanted) or classes_in(side.cells.names, as_numbers)
        for side in problem.preds
    ]
    classes = problem.names or _classes_of_scores(problem, columns, as_numbers)
    for side in problem.preds if len(labels) > 1 else ():
        refuse_confidences(side, classes)
    if len(classes) != (width or 2):
        raise ValueError(f"{problem.text}: names must list {width or 2} classes, for these scores")
    for place, own in enumerate(columns):
        order = [problem.spelled(label, own or ()) for label in classes]
        if own and sorted(own) == sorted(order):
            preds[place] = _reordered(preds[place], list(map(own.index, order)))
    how, example = (
        ("in the order of the scores", "cat, dog, fox")
        if width
        else ("as the negative class and then the positive one", "no, yes")
    )
    cure = f"List the classes {how}, as in {problem.written(f'names=({example})')}"
    cure = "List every label in names=" if problem.names else cure
    target = problem.indices(problem.target, classes, cure)
    if width:
        problem.refuse_two_readings(classes)
    elif name in ("cross_entropy", "perplexity"):
        preds = [_for_both_classes(problem, view) for view in preds]
    elif name == "exact_match":
        *preds, target = map(_as_column, [*preds, target])
    return problem.reading(classes, preds, target, num_classes=width)


def _classes_of_scores(
    problem: _Problem, columns: Sequence[list[str] | None], labels: set[str]
) -> list[str]:
    """Those that the columns are named after, or else their indices."""
    width, named = problem.pred.width, columns[0] if all(columns) else None
    indices = [str(index) for index in range(width or 2)]
    if named and not all(map(is_whole, named)):
        return named
    if named and labels <= set(indices) and set(named) != set(indices):
        raise ValueError(
            f"the labels may be the numbers in the names of the columns, {some(named)}, or count "
            f"them from 0: list the classes in '{problem.name}(names=(...))'"
        )
    if width and not named and not all(map(is_whole, labels)):
        raise ValueError(
            f"the {width} scores of {problem.pred.cells.path} are not named after the labels, "
            f"{some(in_order(labels))}: name a column for each, or list the classes in the order "
            f"of the scores, as in {problem.written('names=(cat, dog, fox)')}"
        )
    return in_order(named) if named else indices


def _of_columns(problem: _Problem) -> Reading:
    """The target has a column for each class: it is multilabel, or one-hot."""
    target, defaults = problem.target, dict[str, Any](num_classes=problem.target.width)
    preds = [in_order_of(target, side) for side in problem.preds]
    names = target.cells.names if len(target.cells.names) > 1 else range(target.width or 0)
    if "threshold" in problem.options and "threshold" not in problem.stated:
        are_decisions = all(side.all_rows(lambda x: (x == 0) | (x == 1)) for side in problem.preds)
        sides = [target, *problem.preds] if are_decisions else [target]
        is_one_hot = all(side.all_rows(lambda x: x.sum(axis=1) == 1) for side in sides)
        if not is_one_hot and problem.name == "accuracy":
            raise ValueError(
                "accuracy of several labels a row has two readings: write exact_match for the "
                "share of wholly right rows, or 'accuracy(threshold=0.5)' for that of right labels"
            )
        if not is_one_hot and not are_decisions:
            raise ValueError(
                f"{problem.name} of several labels a row needs decisions: write "
                f"{problem.written('threshold=0.5')} for probabilities, or 0 for logits"
            )
        if not is_one_hot or (are_decisions and problem.name == "exact_match"):
            defaults["threshold"] = 0.5
    return problem.reading(
        problem.names or list(map(str, names)), preds, target.numbers, **defaults
    )


def _numbered(problem: _Problem, labels: set[str]) -> list[str]:
    """For options that depend on the labels' order or number, absent labels count too."""
    count, are_numbers = problem.stated.get("num_classes"), all(map(is_whole, labels))
    if not are_numbers and problem.stated.get("weighting"):
        raise ValueError(f"{problem.text} needs the labels' order: list them in names=")
    if not are_numbers or not isinstance(count, int | None):
        return in_order(labels)
    numbers = range(count) if count else range(min(map(int, labels)), max(map(int, labels)) + 1)
    if numbers.stop - numbers.start > MOST_LABELS:
        raise ValueError(f"{problem.text} is past the limit of {MOST_LABELS:,} classes")
    return list(map(str, numbers))


def _for_both_classes(problem: _Problem, view: View) -> View:
    from_logits = problem.stated.get("from_logits")
    if from_logits is None:
        raise ValueError(
            f"one score a row has two readings: write '{problem.name}(from_logits=false)' for "
            "probabilities, or true for logits"
        )
    return lambda rows: np.c_[np.zeros(len(rows)) if from_logits else 1 - view(rows), view(rows)]


def _check_pairs(name: str, pairs: int) -> None:
    if pairs > _MOST_PAIRS:
        raise ValueError(
            f"{name} counts each pair of labels, and these are past the limit of 10,000 by "
            "10,000: check the columns"
        )


def _labels_in(option: Any) -> list[str]:
    values = () if option is None else option if isinstance(option, tuple) else (option,)
    if None in values:
        raise ValueError('a label that is spelled none or null needs quotes, as in "none"')
    return [own if isinstance(own, str) else as_label(str(own)) for own in values]


def _index(classes: Sequence[str]) -> Mapping[str, int]:
    return {label: index for index, label in enumerate(classes)}


def _as_column(view: View) -> View:
    return lambda rows: view(rows)[:, None]


def _reordered(view: View, order: list[int]) -> View:
    return lambda rows: view(rows)[:, order]


def _written(label: str) -> str:
    return label if is_whole(label) else f'"{label}"'
