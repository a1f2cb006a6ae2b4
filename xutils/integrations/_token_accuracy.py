"""`Accuracy` of predicted tokens, which by their shape could also be scores beside one-hot rows."""

from collections.abc import Mapping
from typing import Any

from xutils._engine import Metric, plan_of
from xutils.backend import Array, arrays_for
from xutils.metrics import Accuracy


def by_token(metrics: Mapping[str, Metric], arguments: Mapping[str, Any]) -> dict[str, Metric]:
    """`metrics`, with each plain `Accuracy` reading the tokens of a batch as one row."""
    sources: dict[str, Any] = {
        "pred": lambda pred: pred.reshape(-1),
        "target": lambda target: target.reshape(-1),
        "mask": lambda mask, target: _of_each_token(mask, target),
    }
    if arguments.get("weights") is not None:
        sources["weights"] = lambda weights, target: _of_each_token(weights, target)
    return {name: own.on(**sources) if _is_plain(own) else own for name, own in metrics.items()}


def _is_plain(metric: Metric) -> bool:
    if type(metric) is not Accuracy or plan_of(metric).traits.sources:
        return False
    return metric.top_k in (1, (1,)) and metric.threshold is None


def _of_each_token(values: Array, target: Array) -> Array:
    """A mask or weights, which may have one entry for each row."""
    xp = arrays_for(target)[0].xp
    return xp.broadcast_to(values[(..., *[None] * (2 - values.ndim))], target.shape).reshape(-1)
