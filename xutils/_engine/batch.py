"""What a metric knows of the batch that it measures."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xutils._engine.checks import Shape
from xutils._engine.sharing import Memo, shared
from xutils._engine.weighting import Weighting
from xutils.backend import Array, Kernels


class Weighted(NamedTuple):
    """Values whose own weights stand in for the batch's mask and weights."""

    values: Array
    weights: Array
    has_score: Array = None
    """If each row of the batch is one sample: which have a value. The others leave the mean."""


class Ragged(NamedTuple):
    """Any number of values for each row of a batch on the host, which they count as much as."""

    lengths: Array
    values: Any


class Batch:
    """The first argument of `Metric.measure`. `batch.xp` is the array API namespace.

    Args:
        ops: The backend's conversions and primitives, kept as `batch.ops`.
        masks: Arrays that are true for the samples that count.
        weights: How much each sample counts.
        length: The number of rows, for a metric that is given only a value for the whole batch.
        memo: What the other metrics of a collection have computed from this batch.
    """

    def __init__(
        self,
        ops: Kernels,
        masks: Sequence[Array] = (),
        weights: Array = None,
        length: int | None = None,
        memo: Memo | None = None,
    ) -> None:
        self.ops, self.xp, self.length, self.memo = ops, ops.xp, length, memo
        weights = None if weights is None else _as_floats(self, weights)
        self.weighting = Weighting(ops, [_as_bool(self, mask) for mask in masks], weights)
        self.rejected: dict[str, Array] = {}
        self.votes: dict[str, tuple[Any, Any]] = {}
        self.has_result_by_row = False  # as under PerSample
        self.strings: tuple[str, ...] = ()  # the inputs whose integers stand for strings

    def skip(self, where: Array) -> None:
        """Leave samples out, as if they were masked.

        Args:
            where: True for each sample to leave out.
        """
        self.weighting.masks.append(negated(self, where))

    def reject(self, fault: str, where: Array) -> None:
        """Count the unmasked samples that are bad, for `compute` to report.

        Args:
            fault: A name from `Metric.faults`.
            where: True for each bad sample.
        """
        self.rejected[fault] = where | self.rejected[fault] if fault in self.rejected else where

    def vote(self, name: str, ambiguous: Any, clear: Any) -> None:
        """Count for and against an input with two readings. Only built-in metrics declare those.

        Args:
            name: The name of the question.
            ambiguous: How much of the batch could be read either way.
            clear: How much of it shows that the default reading is right.
        """
        self.votes[name] = ambiguous, clear

    def entry_mask(self, shape: Shape) -> Array:
        """Take over the mask of single entries. From then on the batch's mask is one of rows.

        Args:
            shape: The shape of the inputs, in which a sample is a row along the last axis.

        Returns:
            A bool for each entry, or None if only whole rows are masked.
        """
        masks = self.weighting.masks
        kept = self.weighting.all_of([mask for mask in masks if mask.ndim >= len(shape)], shape)
        if kept is None:
            return None
        kept = self.xp.broadcast_to(kept, shape)
        by_row = [mask for mask in masks if mask.ndim < len(shape)]
        self.weighting.masks = [*by_row, self.xp.any(kept, axis=-1)]
        for fault, where in self.rejected.items():
            self.rejected[fault] = where & kept if where.shape == shape else where
        return kept


@shared
def _as_floats(ops: Kernels, array: Array) -> Array:
    return ops.floating(array)


@shared
def _as_bool(ops: Kernels, mask: Array) -> Array:
    return ops.xp.astype(mask, ops.xp.bool, copy=False)


@shared
def negated(ops: Kernels, flags: Array) -> Array:
    return ~flags
