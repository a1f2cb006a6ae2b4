"""Applies masks, weights and groups, so that no metric has to."""

import math
from collections.abc import Callable

from xutils._engine import compensated_sum
from xutils._engine.checks import Shape, shapes_match
from xutils._util import InputError
from xutils.backend import Array, Kernels


class Weighting:
    """Which samples count, how much, and in which group. Arrays match the samples' leading axes."""

    def __init__(self, ops: Kernels, masks: list[Array], weights: Array) -> None:
        self.ops, self.masks, self.weights = ops, masks, weights
        self.group: Array = None

    @property
    def is_even(self) -> bool:
        """Whether there are no masks, weights or groups."""
        return not self.masks and self.weights is None and self.group is None

    def over(self, shape: Shape) -> tuple[Array, Array]:
        """Return the combined mask and the weights, each broadcastable to `shape` or None."""
        kept = self.all_of(self.masks, shape) if self.masks else None
        if self.weights is None:
            return kept, None
        weights = self.aligned("weights", self.weights, shape)
        return weights != 0 if kept is None else kept & (weights != 0), weights

    def totals(self, entries: Array, parts: int) -> Array:
        """Sum the weights of samples in the shape of `entries`, in equal `parts` of the rows."""
        ops, xp = self.ops, self.ops.xp
        kept, weights = self.over(entries.shape)
        kept = xp.ones_like(entries, dtype=xp.bool) if kept is None else kept
        amounts = xp.broadcast_to(
            kept if weights is None else xp.where(kept, weights, 0), entries.shape
        )
        if parts > 1:
            amounts = xp.matrix_transpose(xp.reshape(amounts, (parts, -1)))
        sums = compensated_sum.total(ops, amounts, amounts.ndim if parts == 1 else 1)
        return compensated_sum.narrow(ops, sums)

    def any_within(self, shape: Shape, like: Array) -> Array:
        """Tell for each entry of `shape` whether any sample in it counts. None if all count."""
        if not self.masks and self.weights is None:
            return None
        ops, xp = self.ops, self.ops.xp
        whole = self.spread(xp.zeros(shape, dtype=xp.bool, device=ops.device(like))).shape
        kept, _ = self.over((*shape, *whole[len(shape) :]))
        if kept.ndim > len(shape):
            kept = xp.any(kept, axis=tuple(range(len(shape), kept.ndim)))
        return xp.broadcast_to(kept, shape)

    def rearrange(self, change: Callable[[Array], Array]) -> None:
        self.masks = [change(mask) for mask in self.masks]
        self.weights = None if self.weights is None else change(self.weights)
        self.group = None if self.group is None else change(self.group)

    def repeated(self, lengths: Array) -> "Weighting":
        """Repeat each row's mask, weight and group as often as `lengths` says."""
        xp, shape = self.ops.xp, tuple(lengths.shape)

        def of_each_value(name: str, array: Array) -> Array:
            if array is None:
                return None
            return xp.repeat(xp.broadcast_to(self.aligned(name, array, shape), shape), lengths)

        masks = [of_each_value("mask", mask) for mask in self.masks]
        repeated = Weighting(self.ops, masks, of_each_value("weights", self.weights))
        repeated.group = of_each_value("group", self.group)
        return repeated

    def spread(self, array: Array) -> Array:
        """Broadcast `array` along any further axes that the masks, weights or groups have."""
        shape = tuple(array.shape)
        for other in (*self.masks, self.weights, self.group):
            if other is not None and _leading_axes_for(other.shape, shape) is None:
                common = [a if a != 1 else b for a, b in zip(shape, other.shape)]
                shape = (*common, *shape[len(common) :], *other.shape[len(common) :])
        if shape == array.shape:
            return array
        return self.ops.xp.broadcast_to(self.aligned("mask", array, shape), shape)

    def all_of(self, masks: list[Array], shape: Shape) -> Array:
        kept = None
        for mask in masks:
            aligned = self.aligned("mask", mask, shape)
            kept = aligned if kept is None else kept & aligned
        return kept

    def aligned(self, name: str, array: Array, shape: Shape) -> Array:
        """Reshape `array`, which matches the leading axes of `shape`, to broadcast to `shape`."""
        if array.shape == shape:
            return array
        sizes, leading = zip(array.shape, shape), tuple(array.shape)
        if array.ndim > len(shape) or any(size != 1 and size != want for size, want in sizes):
            if (found := _leading_axes_for(leading, shape)) is None:
                cure = "" if name == "group" else f", or drop it by .on({name}=None)"
                raise InputError(
                    f"{name} has shape {leading}, but must match the leading axes of the "
                    f"per-sample values, which have shape {tuple(shape)}: reshape it{cure}"
                )
            leading = found
        return self.ops.xp.reshape(array, (*leading, *[1] * (len(shape) - len(leading))))


def _leading_axes_for(own: Shape, shape: Shape) -> Shape | None:
    """Match `own` to the start of `shape` by dropping or adding axes of length 1, or give None."""
    if shapes_match(own, shape):
        return tuple(shape)
    while own and own[-1] == 1:
        own = own[:-1]
    return tuple(own) if tuple(own) == tuple(shape[: len(own)]) else None


class Rows:
    """A batch's samples, and the reductions over them.

    `shape` is the shape of the per-sample values, whose last `item_ndim` axes are not reduced. With
    `groups`, each reduction has a leading axis of that length. With `groups` or `is_list`, the
    samples' axes are flattened into one.
    """

    def __init__(
        self,
        weighting: Weighting,
        shape: Shape,
        item_ndim: int,
        groups: int | None,
        is_list: bool = False,
    ) -> None:
        self.ops, self.xp, self.groups = weighting.ops, weighting.ops.xp, groups
        shape, split = tuple(shape), len(shape) - item_ndim
        self._samples, self._item = shape[:split], shape[split:]
        self.count = math.prod(self._samples)
        self.ndim = 1 if is_list or groups is not None or not split else split
        kept, weights = weighting.over(shape)
        self.kept = None if kept is None else self.of(self.xp.broadcast_to(kept, shape))
        self.weights = None if weights is None else self.of(self.xp.broadcast_to(weights, shape))
        self.group: Array = None
        if groups is not None:
            group = weighting.aligned("group", weighting.group, self._samples)
            self.group = self.of(self.xp.broadcast_to(group, self._samples))

    @property
    def all_count_once(self) -> bool:
        return self.kept is None and self.groups is None

    def of(self, values: Array) -> Array:
        """Reshape per-sample values for the reductions, which take the result as `rows`."""
        given = len(self._samples)
        return values if given == self.ndim else self.ops.flatten_leading(values, given)

    def masked(self, rows: Array, filler: float) -> Array:
        if self.kept is None:
            return rows
        if self.ops.kind(rows) == "bool":
            return rows & self._against(self.kept, rows)
        return self.xp.where(self._against(self.kept, rows), rows, filler)

    def weighted(self, rows: Array) -> Array:
        if self.weights is None:
            return rows
        xp, dtype = self.xp, self.ops.widest_float(rows)
        weights = xp.astype(self._against(self.weights, rows), dtype, copy=False)
        return xp.astype(rows, dtype, copy=False) * weights

    def total(self, rows: Array) -> Array:
        """Compute the weighted sum, as a wide array."""
        return self.unweighted_total(self.weighted(rows))

    def unweighted_total(self, rows: Array) -> Array:
        rows = self.masked(rows, 0)
        if self.groups is None:
            return compensated_sum.total(self.ops, rows, self.ndim)
        return compensated_sum.segment_total(self.ops, rows, self.group, self.groups)

    def weight(self, like: Array) -> Array:
        """Sum the weights, into a wide array."""
        if self.weights is not None:
            return self.unweighted_total(self.weights)
        if self.all_count_once:
            return compensated_sum.full(self.ops, self._item, self.count, like)
        if self.kept is not None:
            return self.unweighted_total(self.kept)
        shape, device = (self.count, *self._item), self.ops.device(like)
        return self.unweighted_total(self.xp.ones(shape, dtype=self.xp.bool, device=device))

    def largest(self, rows: Array) -> Array:
        rows = self.masked(rows, -math.inf)
        if self.groups is None:
            return self.ops.max_or_nan(rows, axis=tuple(range(self.ndim)))
        return self.ops.segment_max(rows, self.group, self.groups)

    def of_each_row(self, reduced: Array) -> Array:
        """Broadcast a reduction's result back to the rows: each row gets its group's value."""
        if self.groups is None:
            return reduced[(*[None] * self.ndim, ...)]
        return self.xp.take(reduced, self.group, axis=0)

    def _against(self, array: Array, rows: Array) -> Array:
        return array[(..., *[None] * (rows.ndim - array.ndim))]
