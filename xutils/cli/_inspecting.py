"""`xutils inspect`."""

import math
import reprlib
from collections.abc import Callable
from typing import Any

from xutils._util import aligned_lines, pluralize
from xutils.backend import ArraySpec
from xutils.cli._terminal import one_line
from xutils.serialization import CheckpointError, contents_of

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 100


def inspection(path: str, trust_pickle: bool) -> str:
    try:
        contents = contents_of(path, trust_pickle)
    except CheckpointError as error:
        raise ValueError(str(error)) from error
    steps = [
        [f"step {step}", *(f"{name} {value:.6g}" for name, value in metrics.items())]
        for step, metrics in contents.steps.items()
    ]
    facts = [[name, *_cells(value, str)] for name, value in contents.facts.items()]
    entries = [[name, *_cells(value, _BRIEF.repr)] for name, value in contents.entries.items()]
    entries += [[name, "", f"the same as {first}"] for name, first in contents.aliases.items()]
    sizes = [math.prod(x.shape) for x in contents.entries.values() if isinstance(x, ArraySpec)]
    blocks = [
        _lines(steps),
        [one_line(contents.source), *_lines(facts)],
        _lines(entries),
        [f"{pluralize(len(sizes), 'array')} with {sum(sizes):,} values"],
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _cells(value: Any, show: Callable[[Any], str]) -> list[str]:
    return [value.dtype, str(value.shape)] if isinstance(value, ArraySpec) else ["", show(value)]


def _lines(rows: list[list[str]]) -> list[str]:
    """Escape and align the cells. Rows may differ in length, as steps differ in their metrics."""
    count = max(map(len, rows), default=0)
    cells = [[*map(one_line, row), *[""] * (count - len(row))] for row in rows]
    return aligned_lines(cells, left=range(count))
