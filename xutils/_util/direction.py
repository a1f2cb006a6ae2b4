"""Whether higher or lower results are better."""

from collections.abc import Mapping

Direction = bool | Mapping[str, bool | None] | None
"""The type of `Metric.higher_is_better`."""


def direction_at(direction: Direction, path: str) -> bool | None:
    """Look up one of a metric's results, given its keys below the metric's name, as in "en/wer"."""
    if not isinstance(direction, Mapping):
        return direction
    return next((direction[key] for key in reversed(path.split("/")) if key in direction), None)
