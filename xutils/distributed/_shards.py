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
        indices: The places of its items in the dataset.
        mask: False where `indices` is padding.
    """

    indices: NDArray[np.int64]
    mask: NDArray[np.bool]

    def of(self, dataset: Any) -> Any:
        """This part of a dataset.

        Args:
            dataset: Anything that takes an index.

        Returns:
            A dataset for a DataLoader. A tuple in it gets the mask as one more entry, and a dict
            under "mask", joined with its own.
        """
        return _MaskedItems(dataset, self)


def shard_indices(n: int, *, group: Any = None) -> Shard:
    """Split a dataset among the processes.

    Each process gets a consecutive run, so samples gathered in rank order are in the dataset's.

    Args:
        n: The number of samples.
        group: A torch subgroup, in place of all processes.

    Returns:
        This process's indices, padded to one length on all, and the padding's mask.

    >>> shard_indices(3)
    Shard(indices=array([0, 1, 2]), mask=array([ True,  True,  True]))
    >>> shard_indices(2).of([("a", 0), ("b", 1)])[1]
    ('b', 1, True)
    """
    if not isinstance(n, numbers.Integral) or n < 0:
        raise ValueError(f"n must be the number of samples, as in len(dataset), got {n!r:.60}")
    own, (each, left_over) = rank(group=group), divmod(int(n), world_size(group=group))
    start, count = own * each + min(own, left_over), each + (own < left_over)
    places = np.arange(each + (left_over > 0), dtype=np.int64)
    return Shard(np.minimum(start + places, n - 1), places < count)


@dataclass(frozen=True)
class _MaskedItems:
    dataset: Any
    shard: Shard

    def __len__(self) -> int:
        return len(self.shard.indices)

    def __getitem__(self, place: int) -> Any:
        item, is_real = self.dataset[int(self.shard.indices[place])], bool(self.shard.mask[place])
        if isinstance(item, Mapping):
            if "mask" in item:
                return {**item, "mask": np.asarray(item["mask"]).astype(bool) & is_real}
            return {**item, "mask": is_real}
        return (*item, is_real) if isinstance(item, (tuple, list)) else (item, is_real)
