"""Turning table cells into each metric's inputs: text, class indices or numbers."""

# mypy: implicit-reexport

from collections.abc import Callable

from xutils._engine import parameters_of, registered
from xutils.cli._inputs import classes, language, numbers, text
from xutils.cli._inputs.sides import MetricInputs, Side, Sides
from xutils.cli._inputs.text import TEXT_METRICS, WITH_REFERENCES, with_explicit_tokenizer

_NOT_FOR_TABLES = ("generalized_dice", "bits_per_byte")


def _builder(name: str) -> Callable[[str, Sides], MetricInputs] | None:
    options = parameters_of(registered()[name])
    if name in language.BUILDERS:
        return language.BUILDERS[name]
    if name in TEXT_METRICS:
        return text.text_inputs
    if name in (*numbers.PAIRED_METRICS, *numbers.UNPAIRED_METRICS) or "ties" in options:
        return numbers.numeric_inputs
    if "num_clusters" in options:
        return classes.clustering_inputs
    return (
        classes.class_inputs if "ignore_index" in options and name not in _NOT_FOR_TABLES else None
    )


BUILDERS = {name: build for name in sorted(registered()) if (build := _builder(name))}
