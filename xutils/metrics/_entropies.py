"""Entropies, in nats, of distributions along the last axis. What has no chance adds nothing."""

from typing import Any

from xutils.backend import Array


def entropy(xp: Any, chances: Array) -> Array:
    return 0 - xp.sum(chances * xp.log(xp.where(chances == 0, 1.0, chances)), axis=-1)


def relative_entropy(xp: Any, chances: Array, log_ratios: Array) -> Array:
    """`log_ratios` are of `chances` to those of the other distribution."""
    return xp.clip(xp.sum(chances * xp.where(chances == 0, 0.0, log_ratios), axis=-1), min=0.0)
