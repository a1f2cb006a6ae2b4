"""Metric states of version 1 as those of version 2, wherever they were stored."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

_VOTES = "votes_"
_RETIRED = ("sums_to_one",)  # of InceptionScore, whose votes replace it
SETTLED = 2.0**60
"""So many clear votes that no stream outweighs them."""


def migrated(
    state: Mapping[Any, Any], fields: Collection[Any], settled: Callable[[str], Any]
) -> Mapping[Any, Any]:
    """One metric's `state`, with the counters of votes that today's `fields` have and it lacks.

    An old state counts as having stated the reading that it got, so each new counter is
    `settled(name)`. Any other dict comes back as it is.
    """
    if "bad_weights" not in state:  # which every metric's state has
        return state
    added = [name for name in fields if str(name).startswith(_VOTES) and name not in state]
    if not added:
        return state
    kept = {name: x for name, x in state.items() if name in fields or name not in _RETIRED}
    return kept | {name: settled(name) for name in added}


def migrated_description(text: str) -> str:
    """Without the `average` of a binary metric, which had no effect and is no longer taken."""
    return re.sub(r"(?<=\()average=[\w']+, (?![^()]*num_classes=)(?=[^()]*threshold=)", "", text)


def settled_votes(shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    """A counter with no ambiguous votes and countless clear ones, along its last axis."""
    return np.broadcast_to([0.0, SETTLED], shape).copy()
