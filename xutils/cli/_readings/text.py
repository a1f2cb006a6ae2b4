"""Metrics of text, and of tags."""

import dataclasses
from typing import Any

from xutils._engine import READ_AS, Metric, parse_metric_name
from xutils.cli._job import created
from xutils.cli._readings.doubts import refuse_single_tags
from xutils.cli._readings.reading import Reading, Side, Sides, View

WITH_REFERENCES = ("bleu", "chrf", "ter", "rouge", "squad")
TEXT_METRICS = ("wer", "cer", *WITH_REFERENCES, "entity_f1")

# It matches no answer, where "" would be right for a question that has none.
_NO_ANSWER = "\0"


def reading(text: str, sides: Sides) -> Reading:
    name = parse_metric_name(text)
    target = sides.target(name)
    for side in (*sides.preds, *sides.targets):
        side.refuse_printed_lists()
    if name == "entity_f1":
        refuse_single_tags(target)
        return Reading(created(text), list(map(_tags, sides.preds)), {"target": _tags(target)})
    for side in [*sides.preds, *([] if name in WITH_REFERENCES else sides.targets)]:
        side.need_one_value(name)
    is_ragged = any(side.cells.is_ragged for side in sides.targets)
    count = None if is_ragged else sum(side.width or 1 for side in sides.targets)
    metric = created(text, {"num_references": count}, fixed=("num_references", "normalize"))

    def references(rows: range) -> list[Any]:
        lists = [
            [own if side.width else [own] for own in side.texts(rows)] for side in sides.targets
        ]
        return [[text for own in row for text in own] for row in zip(*lists, strict=True)]

    texts = target.texts if len(sides.targets) == 1 else references
    return Reading(metric, list(map(_answers, sides.preds)), {"target": texts})


def with_tokenizer_stated(metric: Metric) -> Metric:
    """For a few samples, since only the whole corpus decides whether the default is refused."""
    stated = {
        option.name: option.metadata[READ_AS]
        for option in dataclasses.fields(metric)
        if READ_AS in option.metadata and getattr(metric, option.name) is None
    }
    return dataclasses.replace(metric, **stated)


def _answers(side: Side) -> View:
    return lambda rows: [_NO_ANSWER if own is None else own for own in side.texts(rows)]


def _tags(side: Side) -> View:
    return side.texts if side.width else lambda rows: [own.split() for own in side.texts(rows)]
