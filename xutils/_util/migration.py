"""Upgrades stored metric states from version 1 to version 2.

Version 2 added the `votes_*` fields. Each counts the evidence that an input is ambiguous and the
evidence that it is clear, and `compute` raises if too much of it is ambiguous. Version 2 also
always has the fields for the extras `region` and `id`, which version 1 had only after `.on(...)`.
A user's metric has a fault counter `bad_indices_*` for each `Counts` field, which a stored state
of either version may lack, as it may lack `votes_shift`.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

_ADDED = re.compile(r"votes_.*|bad_regions|bad_indices_.*|ids?([./].*)?")
_RETIRED = ("sums_to_one",)  # a version 1 field of InceptionScore, replaced by votes
_OLD_FLAGS = {"True": r"(1|'(?i:1|on|true|y|yes)')", "False": "0"}
_OPTED_OUT = r"\.on\((region|id)=None\)|, (region|id)=None\b|\b(region|id)=None, "
SETTLED = 2.0**60
"""A count of clear votes so large that no amount of later data outweighs it."""


def migrate_state(
    state: Mapping[Any, Any], fields: Collection[Any], initial: Callable[[str], Any]
) -> Mapping[Any, Any]:
    """Add to one metric's `state` the `fields` of version 2 that it lacks, as `initial(name)`.

    A dict that is not a metric's state is returned unchanged.
    """
    if "bad_weights" not in state:  # every metric's state has this field
        return state
    added = [name for name in fields if name not in state and _ADDED.fullmatch(str(name))]
    if not added:
        return state
    kept = {name: x for name, x in state.items() if name in fields or name not in _RETIRED}
    return kept | {name: initial(name) for name in added}


def migrated_description(text: str, current: str) -> str:
    """Update a metric's stored description, before it is compared with the `current` one.

    Version 1 stored flags as they were given, such as 1 or "yes". It also stored the `average` of
    a binary metric, which had no effect. It read `region` and `id` only on request, so it needed no
    `.on(region=None)`.
    """
    if text == re.sub(_OPTED_OUT, "", current):
        return current
    for name, value in re.findall(r"(\w+)=(True|False)\b", current):
        text = re.sub(rf"\b{name}={_OLD_FLAGS[value]}(?=[,)])", f"{name}={value}", text)
    return re.sub(r"(?<=\()average=[\w']+, (?![^()]*num_classes=)(?=[^()]*threshold=)", "", text)


def without_dropped_sizes(text: str) -> str:
    """Remove `.on(sizes=None)` and `.on(lengths=None)`, which older states did not need."""
    dropped = "(sizes|lengths)=None"
    return re.sub(rf"\.on\({dropped}\)|, {dropped}\b|\b{dropped}, ", "", text)


def initial_value(name: str, shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    """The array that an old state gets for a new field: zeros, except for clear votes.

    An old state must not raise for ambiguous inputs, so it starts with `SETTLED` clear votes.
    """
    return np.broadcast_to([0.0, SETTLED] if name.startswith("votes_") else 0.0, shape).copy()
