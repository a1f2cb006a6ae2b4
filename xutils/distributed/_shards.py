"""Splitting a dataset among the processes, so that every sample counts once."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xutils._comm import rank, world_size


class Shard(NamedTuple):
    """One process's part of a dataset.

    Args:
        indices: The positions of the shard's items in the dataset.
        mask: False where `indices` is padding.
    """

    indices: NDArray[np.int64]
    mask: NDArray[np.bool]

    def of(self, dataset: Any) -> Any:
        """Select this shard's items from a dataset.

        Args:
            dataset: Any object that supports indexing.

        Returns:
            A dataset for a DataLoader. A tuple item gets the mask as one more entry. A dict item
            gets it under "mask", combined with any mask that the item already has.
        """
        return _MaskedItems(dataset, self)


def shard_indices(n: int, *, group: Any = None) -> Shard:
    """Split a dataset among the processes.

    Each process gets a consecutive range, so gathering in rank order restores the dataset's order.
    Per-sample results therefore come back in that order. All processes get equally many indices, so
    they take the same number of steps, and the mask is false for the padding.

    Args:
        n: The number of samples.
        group: A torch subgroup, in place of all processes.

    Returns:
        This process's indices, padded to the same length on all processes, and their mask.

    >>> shard_indices(3)
    Shard(indices=array([0, 1, 2]), mask=array([ True,  True,  True]))
    >>> shard_indices(2).of([("a", 0), ("b", 1)])[1]
    ('b', 1, True)
    """
    if not isinstance(n, numbers.Integral) or n < 0:
        raise ValueError(f"n must be the number of samples, as in len(dataset), got {n!r:.60}")
    own, (each, left_over) = rank(group=group), divmod(int(n), world_size(group=group))
    start, count = own * each + min(own, left_over), each + (own < left_over)
    positions = np.arange(each + (left_over > 0), dtype=np.int64)
    return Shard(np.minimum(start + positions, n - 1), positions < count)


@dataclass(frozen=True)
class _MaskedItems:
    dataset: Any
    shard: Shard

    def __len__(self) -> int:
        return len(self.shard.indices)

    def __getitem__(self, i: int) -> Any:
        item, is_real = self.dataset[int(self.shard.indices[i])], bool(self.shard.mask[i])
        if isinstance(item, Mapping):
            if "mask" in item:
                return {**item, "mask": np.asarray(item["mask"]).astype(bool) & is_real}
            return {**item, "mask": is_real}
        return (*item, is_real) if isinstance(item, (tuple, list)) else (item, is_real)
