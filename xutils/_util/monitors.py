"""The results that a trainer or a checkpointer monitors, to find the best model."""

from collections.abc import Mapping
from typing import Any


def with_plain_names(results: Mapping[str, Any]) -> dict[str, Any]:
    """Add "acc" beside the "acc/value" of a `Bootstrap`, or the "acc/mean" of an `Interval`.

    A name that is monitored then goes on working when its metric gets an interval.
    """
    named = dict(results)
    for name, value in results.items():
        stem, _, key = str(name).rpartition("/")
        if key in ("value", "mean") and f"{stem}/low" in results and f"{stem}/high" in results:
            named.setdefault(stem, value)
    return named


def check_mode(name: str, is_higher: bool | None, mode: object, monitor: str, cure: str) -> None:
    """Raise if `mode`, "min" or "max", prefers the worse result. `cure` has a `{}` for the mode."""
    right = "max" if is_higher else "min"
    if is_higher is not None and mode in ("min", "max") and mode != right:
        raise ValueError(
            f"a {'higher' if is_higher else 'lower'} {name!r} is better, so {monitor} would take "
            f"the worst model for the best: {cure.replace('{}', right)}"
        )
