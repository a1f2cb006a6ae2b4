"""Inputs of the metrics of language models, which take a list of any length in each row."""

from xutils._engine import parse_metric_name, parse_metric_options
from xutils.cli._inputs.classes import class_inputs
from xutils.cli._inputs.columns import in_numbered_order
from xutils.cli._inputs.sides import MetricInputs, Reader, Sides
from xutils.cli._job import create_metric


def pass_inputs(spec: str, sides: Sides) -> MetricInputs:
    cure = "whether each sample passed. If a row is one sample, gather those of a problem first"
    return MetricInputs(create_metric(spec), _lists(spec, sides, cure), {}, "values")


def choice_inputs(spec: str, sides: Sides) -> MetricInputs:
    cure = "each choice's log-likelihood, as in --pred-column 'filtered_resps.*.0'"
    preds, target = _lists(spec, sides, cure), sides.target("multiple_choice")
    target.require_one_value("multiple_choice")
    return MetricInputs(create_metric(spec).on(lengths=None), preds, {"target": target.numbers})


def likelihood_inputs(spec: str, sides: Sides) -> MetricInputs:
    if not parse_metric_options(spec).get("token_log_probs"):
        return class_inputs(spec, sides)
    for side in sides.preds:
        side.refuse_printed_lists()
    return MetricInputs(create_metric(spec), [side.cells.number_lists for side in sides.preds], {})


def _lists(spec: str, sides: Sides, content: str) -> list[Reader]:
    for side in sides.preds:
        side.refuse_printed_lists()
        if side.width is None:
            raise ValueError(
                f"{side.cells.path} has one value a row, but {parse_metric_name(spec)} takes a "
                f"list or several columns with {content}"
            )
    return [*map(in_numbered_order, sides.preds)]


BUILDERS = {
    "pass_at_k": pass_inputs,
    "multiple_choice": choice_inputs,
    "perplexity": likelihood_inputs,
    "cross_entropy": likelihood_inputs,
}
