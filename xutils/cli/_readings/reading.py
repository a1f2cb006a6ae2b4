"""What a metric is given of a table."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from xutils._engine import Metric
from xutils.cli._readings.labels import as_label, is_number
from xutils.cli._tables import Cells, blocks

MOST_LABELS = 1_000_000

_PRINTED_LIST = re.compile(r"""[\[(]\s*(['"].*['"],?|[-+\d.e, ]*)\s*[\])]|\{['"].*\}""", re.DOTALL)

View = Callable[[range], Any]
"""One input of a metric, for a block of rows."""


class Side:
    """The predictions of one system, or the targets. Several metrics share a block's one read."""

    def __init__(self, cells: Cells) -> None:
        self.cells, self.width = cells, cells.width
        self.texts = functools.lru_cache(1)(cells.texts)
        self.numbers = functools.lru_cache(1)(cells.numbers)

    def need_one_value(self, metric: str) -> None:
        if self.width is not None:
            raise ValueError(
                f"{self.cells.path} has up to {self.width} values a row, and {metric} takes one "
                "there: name one column, or one entry of a list as in answers.0"
            )

    def refuse_printed_lists(self) -> None:
        """pandas writes a list into a CSV file as Python prints it."""
        if not self.cells.is_csv:
            return
        head = self.texts(range(min(self.cells.size, 100)))
        if all(isinstance(own, str) and _PRINTED_LIST.fullmatch(own) for own in head):
            raise ValueError(
                f"{self.cells.place(0)}: {head[0]!r:.60} is a list or a record that was saved as "
                "text. Give each class or field a column, or save the table as JSON Lines"
            )

    @functools.cached_property
    def labels(self) -> dict[str, str]:
        """Each distinct cell, and the label that it stands for."""
        self.refuse_printed_lists()
        if (cells := self.cells.distinct(MOST_LABELS)) is None:
            raise ValueError(
                f"{self.cells.path} is past the limit of {MOST_LABELS:,} distinct labels: if they "
                "are scores, give the metric a threshold, as in accuracy(threshold=0.5)"
            )
        words = {cell.strip().lower() for cell in cells if not is_number(cell.strip())}
        missing = {"", "nan"} if words <= {"", "nan"} else {""}  # among words, nan is a language
        for cell in sorted(cell for cell in cells if cell.strip().lower() in missing):
            place = self.cells.place_of(cell)
            raise ValueError(
                f"{place}: it has no label. Fill it in; where a system gave none, write one that "
                "counts as wrong"
            )
        if all(len(own := cell.split()) > 1 and all(map(is_number, own)) for cell in cells):
            raise ValueError(
                f"{self.cells.place(0)}: it has several numbers, and no single label. Save them as "
                ".npy, or as CSV with a header"
            )
        return {cell: as_label(cell) for cell in sorted(cells)}

    def refuse_twins(self) -> None:
        """Among true labels, 250.0 and 250.00 may be two codes or one number."""
        spellings: dict[str, str] = {}
        for cell, label in self.labels.items():
            first = spellings.setdefault(label, cell.strip())
            if first != cell.strip() and is_number(first):
                raise ValueError(
                    f"{self.cells.place_of(cell)}: {cell!r} and {first!r} may be one label or two. "
                    "Spell a number in one way, or start a code with a letter"
                )

    @property
    def has_labels(self) -> bool:
        """Whether some metric has read it as labels."""
        return "labels" in vars(self)

    def indices(self, index: Mapping[str, int]) -> View:
        """`index` gives that of each distinct cell."""
        return lambda rows: np.fromiter(map(index.__getitem__, self.texts(rows)), int, len(rows))

    def all_rows(self, test: Callable[[Any], Any]) -> bool:
        return all(test(self.numbers(rows)).all() for rows in blocks(self.cells.size, self.width))


class Sides(NamedTuple):
    preds: Sequence[Side]
    """One for each system."""
    targets: Sequence[Side]
    unit: Side | None

    def target(self, metric: str) -> Side:
        if not self.targets:
            raise ValueError(f"{metric} needs the truth: give TARGET, or --target-column")
        return self.targets[0]


class Reading(NamedTuple):
    metric: Metric
    preds: Sequence[View]
    """The metric's first input, for each system."""
    others: Mapping[str, View]
    """Its other inputs, by name."""
    first: str = "pred"
    classes: Sequence[str] = ()
    """The labels in the order of their indices."""
    named_axis: int | None = None
    """The axis of the results that lists `classes`, if any does."""
    listed: Sequence[str] = ()
    """The names along that axis."""
