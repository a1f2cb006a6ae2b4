"""Inputs of text metrics and of sequence tagging metrics."""

import dataclasses
from typing import Any

from xutils._engine import READ_AS, Metric, parse_metric_name
from xutils.cli._inputs.mistakes import refuse_single_tags
from xutils.cli._inputs.sides import MetricInputs, Reader, Side, Sides
from xutils.cli._job import create_metric

WITH_REFERENCES = ("bleu", "chrf", "ter", "rouge", "squad")
TEXT_METRICS = ("wer", "cer", *WITH_REFERENCES, "entity_f1")

# Stands for an unanswered question. "" would count as correct where the question has no answer.
_NO_ANSWER = "\0"


def text_inputs(spec: str, sides: Sides) -> MetricInputs:
    name = parse_metric_name(spec)
    target = sides.target(name)
    for side in (*sides.preds, *sides.targets):
        side.refuse_printed_lists()
    if name == "entity_f1":
        refuse_single_tags(target)
        return MetricInputs(
            create_metric(spec), list(map(_tags, sides.preds)), {"target": _tags(target)}
        )
    for side in [*sides.preds, *([] if name in WITH_REFERENCES else sides.targets)]:
        side.require_one_value(name)
    is_ragged = any(side.cells.is_ragged for side in sides.targets)
    count = None if is_ragged else sum(side.width or 1 for side in sides.targets)
    metric = create_metric(spec, {"num_references": count}, fixed=("num_references", "normalize"))

    def references(rows: range) -> list[Any]:
        lists = [[x if side.width else [x] for x in side.texts(rows)] for side in sides.targets]
        return [[text for texts in row for text in texts] for row in zip(*lists, strict=True)]

    texts = target.texts if len(sides.targets) == 1 else references
    return MetricInputs(metric, list(map(_answers, sides.preds)), {"target": texts})


def with_explicit_tokenizer(metric: Metric) -> Metric:
    """Set the default tokenizer explicitly, so that scoring a single row never rejects it.

    Only the whole corpus can show that the default tokenizer does not suit the language.
    """
    stated = {
        option.name: option.metadata[READ_AS]
        for option in dataclasses.fields(metric)
        if READ_AS in option.metadata and getattr(metric, option.name) is None
    }
    return dataclasses.replace(metric, **stated)


def _answers(side: Side) -> Reader:
    return lambda rows: [_NO_ANSWER if text is None else text for text in side.texts(rows)]


def _tags(side: Side) -> Reader:
    return side.texts if side.width else lambda rows: [text.split() for text in side.texts(rows)]
