"""Results under flat names."""

import json
import math
from typing import Any

import numpy as np

from xutils._util import by_flat_name, tree_map


class Report(dict[str, Any]):
    """A dict of flat names to Python numbers, or to NumPy arrays for per-class results.

    >>> report = Report({"acc/top1": 0.8125, "f1": np.array([0.5, 1.0])})
    >>> print(report)
    acc/top1  0.8125
    f1        [0.5 1. ]
    >>> report.scalars()
    {'acc/top1': 0.8125, 'f1/0': 0.5, 'f1/1': 1.0}
    """

    samples: int | None = None
    """How many samples the results are of, if that is known."""

    def scalars(self) -> dict[str, float]:
        """Numbers alone: what loggers take.

        Returns:
            A dict with an entry for each number, and for each element of an array.
        """
        return by_flat_name({name: _by_index(np.asarray(x).tolist()) for name, x in self.items()})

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
        # A line break or a tab in a name would pass for another row or column.
        rows = [(name if name.isprintable() else repr(name), value) for name, value in self.items()]
        width = max((len(name) for name, _ in rows), default=0) + 2
        return "\n".join(f"{name:<{width}}{_cell(value, width)}" for name, value in rows)


def _by_index(value: Any) -> Any:
    return dict(enumerate(map(_by_index, value))) if isinstance(value, list) else value


def _json_number(number: Any) -> Any:
    if not isinstance(number, float) or math.isfinite(number):
        return number
    return None if math.isnan(number) else json.dumps(number)


def _cell(value: Any, indent: int) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=4, threshold=100, prefix=" " * indent)
    return f"{value:.6g}" if isinstance(value, float) else str(value)
