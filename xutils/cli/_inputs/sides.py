"""The two sides of a comparison (predictions and targets), and a metric's inputs from them."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from xutils._engine import Metric
from xutils.cli._inputs.labels import as_label, is_number
from xutils.cli._tables import Cells, blocks

MAX_LABELS = 1_000_000

_PRINTED_LIST = re.compile(r"""[\[(]\s*(['"].*['"],?|[-+\d.e, ]*)\s*[\])]|\{['"].*\}""", re.DOTALL)

Reader = Callable[[range], Any]
"""A function that reads one input of a metric for a range of rows."""


class Side:
    """One system's predictions, or the targets. The last block is cached for the next metric."""

    def __init__(self, cells: Cells) -> None:
        self.cells, self.width = cells, cells.width
        self.texts = functools.lru_cache(1)(cells.texts)
        self.numbers = functools.lru_cache(1)(cells.numbers)

    def require_one_value(self, metric: str) -> None:
        if self.width is not None:
            raise ValueError(
                f"{self.cells.path} has up to {self.width} values a row, and {metric} takes one "
                "there: name one column, or one entry of a list as in answers.0"
            )

    def refuse_printed_lists(self) -> None:
        """Reject cells such as "[1, 2]", which is how pandas writes a list into a CSV file."""
        if not self.cells.is_csv:
            return
        head = self.texts(range(min(self.cells.size, 100)))
        if all(isinstance(cell, str) and _PRINTED_LIST.fullmatch(cell) for cell in head):
            raise ValueError(
                f"{self.cells.place(0)}: {head[0]!r:.60} is a list or a record that was saved as "
                "text. Give each class or field a column, or save the table as JSON Lines"
            )

    @functools.cached_property
    def labels(self) -> dict[str, str]:
        """Map each distinct cell to its normalized label."""
        self.refuse_printed_lists()
        if (cells := self.cells.distinct(MAX_LABELS)) is None:
            raise ValueError(
                f"{self.cells.path} is past the limit of {MAX_LABELS:,} distinct labels: if they "
                "are scores, give the metric a threshold, as in accuracy(threshold=0.5)"
            )
        words = {cell.strip().lower() for cell in cells if not is_number(cell.strip())}
        missing = {"", "nan"} if words <= {"", "nan"} else {""}  # "nan" is also a language code
        for cell in sorted(cell for cell in cells if cell.strip().lower() in missing):
            place = self.cells.place_of(cell)
            raise ValueError(
                f"{place}: it has no label. Fill it in. If the system gave no answer, write any "
                "wrong label"
            )
        if all(len(parts := cell.split()) > 1 and all(map(is_number, parts)) for cell in cells):
            raise ValueError(
                f"{self.cells.place(0)}: it has several numbers instead of one label. Save them as "
                ".npy, or as CSV with a header"
            )
        return {cell: as_label(cell) for cell in sorted(cells)}

    def refuse_ambiguous_numbers(self) -> None:
        """Reject two spellings of a number: 250.0 and 250.00 may be one label or two codes."""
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
        """Whether some metric has read this side as labels."""
        return "labels" in vars(self)

    def indices(self, index: Mapping[str, int]) -> Reader:
        """Return a reader of class indices. `index` maps each distinct cell to its class index."""
        return lambda rows: np.fromiter(map(index.__getitem__, self.texts(rows)), int, len(rows))

    def all_rows(self, test: Callable[[Any], Any]) -> bool:
        return all(test(self.numbers(rows)).all() for rows in blocks(self.cells.size, self.width))


class Sides(NamedTuple):
    preds: Sequence[Side]
    """The predictions of each system."""
    targets: Sequence[Side]
    unit: Side | None

    def target(self, metric: str) -> Side:
        if not self.targets:
            raise ValueError(f"{metric} needs targets: give TARGET, or --target-column")
        return self.targets[0]


class MetricInputs(NamedTuple):
    """A metric, and the functions that read its inputs from the table."""

    metric: Metric
    preds: Sequence[Reader]
    """The metric's first input, for each system."""
    others: Mapping[str, Reader]
    """The metric's other inputs, by name."""
    first: str = "pred"
    """The name of the metric's first input."""
    classes: Sequence[str] = ()
    """The labels in the order of their indices."""
    named_axis: int | None = None
    """The axis of the results that runs over classes or columns, if there is one."""
    listed: Sequence[str] = ()
    """The names along `named_axis`."""
