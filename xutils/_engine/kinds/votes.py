"""Inputs with two readings, where only the whole stream shows whether the default one is right."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xutils._engine import compensated_sum
from xutils._engine.batch import Batch
from xutils._engine.checks import Shape
from xutils._engine.kinds.base import Kind
from xutils.backend import Array, Kernels, host

SLICE_SIZES = "votes_samples"
"""Each sample votes for its slice, which counts them. A state of version 1 has no such counts."""


@dataclass(frozen=True)
class Ambiguity:
    """A question that the batches vote on, with `Batch.vote`. Its name starts with "votes_".

    Args:
        message: What `compute` raises if too many votes were ambiguous. None if an option has
            settled the question; the field stays, so that both forms load each other's states.
        share: The least share of ambiguous votes that raises: 1 for all of them, 0 for any.
        by_sample: Whether each sample votes, under the masks and for its group. Otherwise the
            votes are of the whole batch.
        shape: For votes on several questions, such as one for each output.
        is_per_result: Whether only the samples of a result may settle it. Those that have left
            a window then have no say, and neither have the other rows of a `PerSample`.
    """

    message: str | None
    share: float = 1.0
    by_sample: bool = False
    shape: Shape = ()
    is_per_result: bool = False

    def is_unresolved(self, ops: Kernels, votes: Array) -> Array:
        """A bool, or one for each group."""
        ambiguous, clear = votes[..., 0], votes[..., 1]
        is_unresolved = (ambiguous > 0) & ((1 - self.share) * ambiguous >= self.share * clear)
        axes = tuple(range(-len(self.shape), 0))
        return ops.xp.any(is_unresolved, axis=axes) if axes else is_unresolved


def drop_ambiguous_votes(saved: Array) -> Array:
    """Saved `Votes` without the ambiguous ones."""
    return saved * np.array([0, 1])


@dataclass(frozen=True)
class Votes(Kind):
    """The counts of ambiguous and of clear votes on an `Ambiguity`."""

    by_sample: bool = False

    adds_up = True
    is_measured = False

    @property
    def _held_as(self) -> Shape:
        return (2,)

    def delta(self, batch: Batch, values: tuple[Any, Any, Array]) -> Array:
        ops, (ambiguous, clear, like) = batch.ops, values
        if ops.xp is host().xp and isinstance(ambiguous, int) and isinstance(clear, int):
            return np.array([ambiguous, clear], np.float64)  # the same, in far less time
        counts = [self._counted(batch, votes, like) for votes in (ambiguous, clear)]
        return ops.xp.stack(counts, axis=-1)

    def _counted(self, batch: Batch, votes: Any, like: Array) -> Array:
        if isinstance(votes, int):
            return compensated_sum.full(batch.ops, self.shape, int(votes), like)
        if not self.by_sample:
            return compensated_sum.widen(batch.ops, votes)
        votes = batch.weighting.spread(votes)
        rows = self._rows(batch, votes.shape)
        return rows.unweighted_total(rows.of(votes))

    def of_group(self, ops: Kernels, total: Array, group: Array) -> Array:
        return total if self.groups is None else super().of_group(ops, total, group)
