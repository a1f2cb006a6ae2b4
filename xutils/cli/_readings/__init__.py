"""How each family of metrics reads a table's cells: as text, as labels or as numbers."""

from collections.abc import Callable

from xutils._engine import parameters_of, registered
from xutils.cli._readings import classes, numbers, text
from xutils.cli._readings.reading import Reading, Side, Sides
from xutils.cli._readings.text import TEXT_METRICS, WITH_REFERENCES, with_tokenizer_stated

_HAVE_NO_ROWS = ("generalized_dice",)


def _reader(name: str) -> Callable[[str, Sides], Reading] | None:
    options = parameters_of(registered()[name])
    if name in TEXT_METRICS:
        return text.reading
    if name in (*numbers.OF_PAIRS, *numbers.OF_ONE_SIDE) or "ties" in options:
        return numbers.reading
    if "num_clusters" in options:
        return classes.clusters
    return classes.reading if "ignore_index" in options and name not in _HAVE_NO_ROWS else None


READERS = {name: reader for name in sorted(registered()) if (reader := _reader(name))}

__all__ = [
    "READERS",
    "TEXT_METRICS",
    "WITH_REFERENCES",
    "Reading",
    "Side",
    "Sides",
    "with_tokenizer_stated",
]
