"""Upgrades stored metric states from version 1 to version 2.

Version 2 added the `votes_*` fields. Each counts the evidence that an input is ambiguous and the
evidence that it is clear, and `compute` raises if too much of it is ambiguous.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

_VOTES = "votes_"
_RETIRED = ("sums_to_one",)  # a version 1 field of InceptionScore, replaced by votes
SETTLED = 2.0**60
"""A count of clear votes so large that no amount of later data outweighs it."""


def migrated(
    state: Mapping[Any, Any], fields: Collection[Any], settled: Callable[[str], Any]
) -> Mapping[Any, Any]:
    """Add to one metric's `state` the vote counters that are in `fields` but not in the state.

    An old state must not raise for ambiguous inputs, so each new counter is `settled(name)`. A dict
    that is not a metric's state is returned unchanged.
    """
    if "bad_weights" not in state:  # every metric's state has this field
        return state
    added = [name for name in fields if str(name).startswith(_VOTES) and name not in state]
    if not added:
        return state
    kept = {name: x for name, x in state.items() if name in fields or name not in _RETIRED}
    return kept | {name: settled(name) for name in added}


def migrated_description(text: str) -> str:
    """Remove `average` from a binary metric's description: version 1 stored it, to no effect."""
    return re.sub(r"(?<=\()average=[\w']+, (?![^()]*num_classes=)(?=[^()]*threshold=)", "", text)


def settled_votes(shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    """Make a counter whose last axis holds zero ambiguous votes and `SETTLED` clear votes."""
    return np.broadcast_to([0.0, SETTLED], shape).copy()
