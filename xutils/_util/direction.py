"""Whether higher or lower results are better."""

from collections.abc import Mapping

from xutils._util.options import InputError

Direction = bool | Mapping[str, bool | None] | None
"""The type of `Metric.higher_is_better`."""


def check_direction(direction: object) -> None:
    by_key = direction if isinstance(direction, Mapping) else {"": direction}
    for key, flag in by_key.items():
        if not (isinstance(key, str) and (flag is None or isinstance(flag, bool))):
            raise InputError(
                "higher_is_better must be True, False, None, or a dict of those by the result's "
                f"keys, got {direction!r}"
            )


def direction_at(direction: Direction, path: str) -> bool | None:
    """Look up one of a metric's results, given its keys below the metric's name, as in "en/wer"."""
    if not isinstance(direction, Mapping):
        return direction
    return next((direction[key] for key in reversed(path.split("/")) if key in direction), None)
