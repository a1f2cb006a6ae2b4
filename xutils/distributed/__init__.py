"""Work across processes and devices, over torch.distributed or JAX.

In a single process, every function works without any setup.
"""

from xutils._comm import init, is_main, rank, world_size
from xutils._engine import sync
from xutils._util import publish
from xutils.distributed._collectives import all_gather, all_reduce, barrier, broadcast
from xutils.distributed._shards import Shard, _MaskedItems, shard_indices

__all__ = [
    "Shard",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "init",
    "is_main",
    "rank",
    "shard_indices",
    "sync",
    "world_size",
]

publish(__name__, _MaskedItems)
