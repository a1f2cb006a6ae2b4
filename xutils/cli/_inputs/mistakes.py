"""Checks for common mistakes in the input, which would otherwise give a wrong score silently."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from xutils._util import warn_caller
from xutils.cli._inputs.labels import is_integer, is_number, preview, sort_labels
from xutils.cli._inputs.sides import Side


def refuse_unrelated_labels(
    with_threshold: str, pred: Side, predicted: set[str], true: set[str]
) -> None:
    """Reject predictions that are scores, or that share no label with the targets."""
    for cell, label in pred.labels.items() if all(map(is_number, predicted)) else ():
        if label not in true and not is_integer(label):
            raise ValueError(
                f"{pred.cells.place_of(cell)}: {label} is a score, not a label. For two classes "
                f"write {with_threshold}, and for grades round it"
            )
    if not predicted & true:
        raise ValueError(
            f"no label of {pred.cells.path}, {preview(sort_labels(predicted))}, is among the true "
            f"ones, {preview(sort_labels(true))}: spell them alike, or if they are indices, "
            "list the classes in their order by names="
        )


def refuse_other_numbering(pred: Side, predicted: set[str], true: set[str]) -> None:
    """Reject labels that are shifted, as when a model counts from 0 and the dataset from 1."""
    if len(true) > 1 and all(map(is_integer, predicted | true)):
        found, wanted = (sorted(map(int, labels)) for labels in (predicted, true))
        is_shifted = any(found == [label + step for label in wanted] for step in (-1, 1))
        if is_shifted or sorted([found, wanted]) == [[-1, 1], [0, 1]]:
            raise ValueError(
                f"{pred.cells.path} has the labels {preview(sort_labels(predicted))}, and the "
                f"targets {preview(sort_labels(true))}: number them alike, or list all in names="
            )


def refuse_look_alikes(name: str, predicted: set[str], true: set[str], has_classes: bool) -> None:
    """Reject labels that differ only in case or a final period, or that join several labels.

    A metric without classes may be scoring free-form answers, so it only gets a warning.
    """
    labels = sorted(predicted | true)
    cure = f"or if each is a class, write '{name}(num_classes={len(labels)})'"
    spellings: dict[str, str] = {}
    for label in labels:
        normalized = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        first = spellings.setdefault(normalized, label)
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


def refuse_labels_as_scores(side: Side, width: int) -> None:
    """Reject columns that hold class indices, as the labels of several systems do."""
    if (
        len(side.cells.names) > 1
        and side.all_rows(lambda x: (x >= 0) & (x < width) & (x.round() == x))
        and not side.all_rows(lambda x: x.sum(axis=1) == 1)
    ):
        raise ValueError(
            f"the columns {preview(side.cells.names)} of {side.cells.path} seem to hold labels. If "
            "they hold a score for each class, list the classes in names="
        )


def refuse_confidences(pred: Side, classes: Sequence[str]) -> None:
    """Reject scores that do not belong to a fixed class, or that belong to the negative class.

    Hugging Face's pipelines output the top label's score, or all scores in descending order.
    """
    cells = pred.cells
    column = cells.names[0].casefold() if len(cells.names) == 1 else ""
    if pred.width:
        is_score = column.rpartition(".")[2] in ("score", "scores")
        if is_score and pred.all_rows(lambda x: np.diff(x) <= 0):
            raise ValueError(
                f"{cells.path}: every row of {column!r} is sorted, so a score's position does not "
                "give its class. Save a column for each class"
            )
    elif column == "score" and "label" in cells.other_columns:
        if pred.all_rows(lambda x: (x >= 0.5) & (x <= 1)):
            raise ValueError(
                f"{cells.path}: 'score' seems to be the confidence in each row's 'label'. Save the "
                f"probability of {classes[1]!r} under another name"
            )
    elif not is_integer(classes[0]):
        negative, positive = (
            re.search(rf"(?<![^\W_]){re.escape(name.casefold())}$", column) for name in classes[:2]
        )
        if negative and not positive:
            raise ValueError(
                f"the column {cells.names[0]!r} is named after the negative class: give the column "
                f"of {classes[1]!r}, or swap the names"
            )


def refuse_item_ids(name: str, pred: Side, target: Side) -> None:
    """Reject lists of item ids, which would be misread as scores and relevance grades."""

    def are_ids(side: Side) -> bool:
        is_integer = side.all_rows(lambda x: x == np.round(x))
        return is_integer and side.all_rows(lambda x: np.sort(x)[:, 1:] != np.sort(x)[:, :-1])

    if not (pred.width and are_ids(pred) and are_ids(target)):
        return
    are_ranks = all(side.all_rows(lambda x: x <= x.shape[1]) for side in (pred, target))
    if not are_ranks and not target.all_rows(lambda x: x <= 1):
        raise ValueError(
            f"{name} takes a score and a relevance for each candidate, but these rows seem to "
            "list the ids of items: write them as a TREC run and its judgements"
        )


def refuse_single_tags(target: Side) -> None:
    """Reject one tag per row, which would count an entity once for each of its tokens."""
    head = target.texts(range(min(target.cells.size, 10_000)))
    is_column = not target.width and len(head) > 1 and all(len(row.split()) == 1 for row in head)
    if is_column and any(row.startswith(("I-", "E-", "L-")) for row in head):
        raise ValueError(
            f"{target.cells.path} has one tag a row: put a sentence's tags in one row, or save "
            "a token a line with an empty line after each sentence, for --format conll"
        )
