"""Work across processes and devices, over torch.distributed or JAX.

In a single process, every function works without any setup.

`all_reduce`, `all_gather` and `broadcast` take trees of numbers and of any backend's arrays. They
leave the tree unchanged, and return each array on its own backend and device. The values pass
through the host, so these functions suit results and not gradients.

When something goes wrong:

- If the processes pass different metrics, shapes or options, all raise a `ValueError` that shows
  the difference.
- If they make different calls, such as `barrier` and `all_reduce`, all raise a `RuntimeError` that
  names both calls.
- If one process has bad arguments or a full disk, all raise an error that names that process.
- If a process dies, the others raise a `RuntimeError`. JAX also ends them itself, within `init`'s
  `timeout` and at most 100 seconds.
- If a process lives but never makes the call, torch raises an error after `timeout`. JAX has no
  such setting, and waits as long as its runtime does.

Checkpoints. The shared folder of a `Checkpointer` may be a URL, unless arrays are sharded
across the processes. For one process's own checkpoints, pass `local=True` and a folder of its own,
because in a shared folder that process would count as another job.

Each process saves only those unsharded arrays that differ from process 0's. Checksums tell which
arrays differ, so every process reads its unsharded state once in each save. Sharded files are read
back for their checksums, and are written before `save` returns, even with `background=True`.
Sharded JAX arrays need Orbax, which the installation extra `orbax` provides.

If you resume on more processes, each new process gets process 0's state, but keeps its own random
generators. A checkpoint of one process also restores into a sharded model.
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
