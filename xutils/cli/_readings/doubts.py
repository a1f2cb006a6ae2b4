"""Values that show a mistake, which would otherwise be scored without a sign of it."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from xutils._util import warn_caller
from xutils.cli._readings.labels import in_order, is_number, is_whole, some
from xutils.cli._readings.reading import Side


def refuse_strangers(with_threshold: str, pred: Side, predicted: set[str], true: set[str]) -> None:
    """Labels of another kind than the true ones would score 0."""
    for cell, label in pred.labels.items() if all(map(is_number, predicted)) else ():
        if label not in true and not is_whole(label):
            raise ValueError(
                f"{pred.cells.place_of(cell)}: {label} is a score, and no label. For two classes "
                f"write {with_threshold}, and for grades round it"
            )
    if not predicted & true:
        raise ValueError(
            f"no label of {pred.cells.path}, {some(in_order(predicted))}, is among the true "
            f"ones, {some(in_order(true))}: spell them alike, or if they are indices, "
            "list the classes in their order by names="
        )


def refuse_other_numbering(pred: Side, predicted: set[str], true: set[str]) -> None:
    """As when a model counts its classes from 0, and the dataset from 1."""
    if len(true) > 1 and all(map(is_whole, predicted | true)):
        own, theirs = (sorted(map(int, labels)) for labels in (predicted, true))
        is_shifted = any(own == [label + step for label in theirs] for step in (-1, 1))
        if is_shifted or sorted([own, theirs]) == [[-1, 1], [0, 1]]:
            raise ValueError(
                f"{pred.cells.path} has the labels {some(in_order(predicted))}, and the targets "
                f"{some(in_order(true))}: number them alike, or list all classes in names="
            )


def refuse_look_alikes(name: str, predicted: set[str], true: set[str], has_classes: bool) -> None:
    """A metric without classes may be of free answers, where a wrong spelling is just wrong."""
    labels = sorted(predicted | true)
    cure = f"or if each is a class, write '{name}(num_classes={len(labels)})'"
    spellings: dict[str, str] = {}
    for label in labels:
        first = spellings.setdefault(
            unicodedata.normalize("NFKC", label).casefold().rstrip("."), label
        )
        if first != label and not {first, label} <= predicted & true:
            if has_classes:
                raise ValueError(
                    f"{first!r} and {label!r} may be one label: spell them alike, {cure}"
                )
            warn_caller(f"{name} counts {first!r} and {label!r} as different answers")
            break
    for label in labels if has_classes else ():
        parts = set(re.split(r"[|,; ]+", label))
        if len(parts) > 1 and all(part in predicted or part in true for part in parts):
            raise ValueError(
                f"{label!r} may be several labels: give each a column of 0 and 1, {cure}"
            )


def refuse_confidences(pred: Side, classes: Sequence[str]) -> None:
    """Hugging Face's pipelines give the best label's score, or all scores from the best down."""
    cells = pred.cells
    column = cells.names[0].casefold() if len(cells.names) == 1 else ""
    if pred.width:
        is_sorted = column.rpartition(".")[2] in ("score", "scores") and pred.all_rows(
            lambda x: np.diff(x) <= 0
        )
        if is_sorted:
            raise ValueError(
                f"{cells.path}: every row of {column!r} is sorted, so a score's place does not "
                "tell its class. Save a column for each class"
            )
    elif column == "score" and "label" in cells.neighbours:
        if pred.all_rows(lambda x: (x >= 0.5) & (x <= 1)):
            raise ValueError(
                f"{cells.path}: 'score' seems to be the confidence in each row's 'label'. Save the "
                f"probability of {classes[1]!r} under another name"
            )
    elif not is_whole(classes[0]):
        negative, positive = (
            re.search(rf"(?<![^\W_]){re.escape(own.casefold())}$", column) for own in classes[:2]
        )
        if negative and not positive:
            raise ValueError(
                f"the column {cells.names[0]!r} is named after the negative class: name that of "
                f"{classes[1]!r}, or swap the names"
            )


def refuse_item_ids(name: str, pred: Side, target: Side) -> None:
    """Lists of recommended and of true items would be read as scores and grades."""

    def are_ids(side: Side) -> bool:
        is_whole = side.all_rows(lambda x: x == np.round(x))
        return is_whole and side.all_rows(lambda x: np.sort(x)[:, 1:] != np.sort(x)[:, :-1])

    if not (pred.width and are_ids(pred) and are_ids(target)):
        return
    are_places = all(side.all_rows(lambda x: x <= x.shape[1]) for side in (pred, target))
    if not are_places and not target.all_rows(lambda x: x <= 1):
        raise ValueError(
            f"{name} takes a score and a relevance for each candidate, but these rows seem to "
            "list the ids of items: write them as a TREC run and its judgements"
        )


def refuse_single_tags(target: Side) -> None:
    """With a token a row, each entity of several tokens would be counted several times."""
    head = target.texts(range(min(target.cells.size, 10_000)))
    is_column = not target.width and len(head) > 1 and all(len(own.split()) == 1 for own in head)
    if is_column and any(own.startswith(("I-", "E-", "L-")) for own in head):
        raise ValueError(
            f"{target.cells.path} has one tag a row: put a sentence's tags in one row, or save "
            "a token a line with an empty line after each sentence, for --format conll"
        )
