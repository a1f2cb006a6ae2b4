"""Counters for inputs that can be read in two ways, where no single batch shows which is meant."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xutils._engine import compensated_sum
from xutils._engine.batch import Batch
from xutils._engine.checks import Shape
from xutils._engine.kinds.base import Kind
from xutils.backend import Array, Kernels, host, is_tracing

SLICE_SIZES = "votes_samples"
"""The vote counter in which `Grouped` counts each slice's samples. Version 1 states lack it."""


@dataclass(frozen=True)
class Ambiguity:
    """Declares a counter of ambiguous and clear votes, whose name starts with "votes_".

    `measure` adds to the counter with `cast_votes`, and `compute` raises if too many votes are
    ambiguous.

    Args:
        message: The error that `compute` raises, or None if an option has chosen the reading. The
            counter is kept even then, so that a state loads with or without that option.
        share: The smallest share of ambiguous votes that raises: 1 for all of them, 0 for any.
        by_sample: Whether each sample votes, so that masks and groups apply. Otherwise the votes
            are totals of the whole batch.
        shape: The shape of several counters, such as one for each output.
        is_per_result: Whether only the samples behind a result count for it. Then `Running` forgets
            the votes that leave its window, and `PerSample` raises for any ambiguous row.
        only_if_mixed: Whether to raise if there are votes of both kinds, whatever their shares.
        margin: How many ambiguous votes are put down to chance, and not counted.
    """

    message: str | None
    share: float = 1.0
    by_sample: bool = False
    shape: Shape = ()
    is_per_result: bool = False
    only_if_mixed: bool = False
    margin: int = 0

    def is_unresolved(self, ops: Kernels, votes: Array) -> Array:
        """Whether too many votes are ambiguous: one bool, or one for each group."""
        ambiguous, clear = votes[..., 0] - self.margin, votes[..., 1]
        are_many = (1 - self.share) * ambiguous >= self.share * clear
        is_unresolved = (ambiguous > 0) & (clear > 0 if self.only_if_mixed else are_many)
        axes = tuple(range(-len(self.shape), 0))
        return ops.xp.any(is_unresolved, axis=axes) if axes else is_unresolved


def drop_ambiguous_votes(saved: Array) -> Array:
    """Keep only the clear votes of a saved `Votes` field."""
    return saved * np.array([0, 1])


@dataclass(frozen=True)
class Votes(Kind):
    """The counts of ambiguous and of clear votes on an `Ambiguity`."""

    by_sample: bool = False

    adds_up = True
    is_measured = False

    @property
    def _entry_shape(self) -> Shape:
        return (2,)

    def delta(self, batch: Batch, values: tuple[Any, Any]) -> Array:
        ops, (ambiguous, clear) = batch.ops, values
        if isinstance(ambiguous, int) and isinstance(clear, int):
            xp, device = ops.xp, ops.device(batch.like)
            if xp is host().xp:
                return np.array([ambiguous, clear], np.float64)
            if ops.widest_float(batch.like) == xp.float64 and not is_tracing(batch.like):
                return xp.linspace(ambiguous, clear, 2, dtype=xp.float64, device=device)  # 1 launch
        counts = [self._counted(batch, votes) for votes in (ambiguous, clear)]
        return ops.xp.stack(counts, axis=-1)

    def _counted(self, batch: Batch, votes: Any) -> Array:
        if isinstance(votes, int):
            return compensated_sum.full(batch.ops, self.shape, int(votes), batch.like)
        if not self.by_sample:
            return compensated_sum.widen(batch.ops, votes)
        votes = batch.weighting.spread(votes)
        rows = self._rows(batch, votes.shape)
        return rows.unweighted_total(rows.of(votes))

    def of_group(self, ops: Kernels, total: Array, group: Array) -> Array:
        return total if self.groups is None else super().of_group(ops, total, group)
