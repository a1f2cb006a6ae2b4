"""Whether higher or lower results are better, to catch a trainer that keeps the worst model."""

from collections.abc import Mapping

from xutils._engine import Metric
from xutils._util import direction_at
from xutils.reports import is_under


def higher_is_better(metrics: Mapping[str, Metric], result: str) -> bool | None:
    """Look up a result such as "acc/top1". None means unknown, or up to the user's aim."""
    names = [name for name in metrics if is_under(result, name)]
    if not names or result.endswith(("/std_error", "/undefined")):
        return None
    name = max(names, key=len)
    return direction_at(metrics[name].higher_is_better, result[len(name) :])
