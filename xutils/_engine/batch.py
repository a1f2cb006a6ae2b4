"""What a metric knows of the batch that it measures."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from xutils._engine.checks import Shape
from xutils._engine.memo import Memo
from xutils._engine.weighting import Weighting
from xutils.backend import Array, Kernels

P = ParamSpec("P")
R = TypeVar("R")


class Weighted(NamedTuple):
    """Per-sample values with their own weights, which replace the batch's mask and weights."""

    values: Array
    weights: Array
    has_score: Array = None
    """If each row is one sample: True for the rows that have a value. Other rows are left out."""


class Ragged(NamedTuple):
    """A varying number of values for each row, on the host. Each value has its row's weight."""

    lengths: Array
    values: Any


class Extent(NamedTuple):
    """The size of a batch."""

    length: int | None = None
    """What a value for the whole batch weighs, such as a mean loss: the length of `target`."""
    rows: int | None = None
    """What the batch adds to a report's `samples`, before masks. None if that is unknown."""
    updates: int = 1
    """How many equal batches were concatenated to make this one. Their scalars were stacked."""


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
        self.has_result_by_row = False  # set by PerSample
        self.strings: tuple[str, ...] = ()  # the inputs whose integers stand for strings
        self.like: Array = None  # an array on the state's device
        self.rows: int | None = None  # this and `updates` are as in `Extent`
        self.updates = 1
        self.derived: Any = None  # what `InputSpec.derive` gave
        self.parameters: Any = None  # what `InputSpec.parameters` gave, if the step was passed it
        self.fingerprint: Array = None  # identifies each row in place of `target`, for `compare`
        self.can_wait = True  # cleared if joining batches would change more than shapes show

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

    def entry_mask(self, shape: Shape) -> Array:
        """Take out the masks of single entries, for a metric that applies them itself.

        Afterwards the batch masks whole rows only: a row counts if any of its entries does.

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


def cast_votes(batch: Batch, name: str, ambiguous: Any, clear: Any) -> None:
    """Count evidence on whether an input is ambiguous, in the `Ambiguity` of that name.

    `ambiguous` is how much of the batch could be read in two ways, and `clear` is how much of it
    shows that the default reading is right.
    """
    batch.votes[name] = ambiguous, clear


def reweighted(batch: Batch, weighting: Weighting) -> Batch:
    """Make a batch for a kind to reduce, with other masks, weights or groups than `batch` has."""
    own = Batch(batch.ops)
    own.weighting, own.like, own.updates = weighting, batch.like, batch.updates
    return own


def shared(function: Callable[Concatenate[Kernels, P], R]) -> Callable[Concatenate[Batch, P], R]:
    """Turn a pure `function(ops, ...)` into `function(batch, ...)`, which is cached for the batch.

    The function returns an array or a tuple of arrays. Only built-in metrics use the cache, and
    they must not change a cached array in place.
    """

    compute: Callable[..., Any] = function

    @functools.wraps(function)
    def once(batch: Batch, /, *arguments: Any) -> Any:
        if batch.memo is None:
            return compute(batch.ops, *arguments)
        return batch.memo.get((compute, *arguments), compute, batch.ops, *arguments)

    return once  # type: ignore[return-value]


@shared
def _as_floats(ops: Kernels, array: Array) -> Array:
    return ops.floating(array)


@shared
def _as_bool(ops: Kernels, mask: Array) -> Array:
    return ops.xp.astype(mask, ops.xp.bool, copy=False)


@shared
def negated(ops: Kernels, flags: Array) -> Array:
    return ~flags
