"""Collectives through torch.distributed."""

import atexit
import sys
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.distributed as dist

from xutils.backend import Array, Buffer, Collectives, Launch, Reduction

# torch 2.7 destroys a group with the GIL held, and waits for gloo's threads, which may need the GIL
# to free our last buffer. A gloo backend that outlives its group is destroyed without the GIL.
_CPU_BACKENDS: WeakKeyDictionary[Any, object] = WeakKeyDictionary()


class TorchCollectives(Collectives):
    def start(self, launch: Launch | None, timeout: float) -> None:
        if launch is None or dist.is_initialized():
            return
        backends = "gloo"
        if torch.cuda.is_available():
            devices = torch.cuda.device_count()
            torch.cuda.set_device(
                launch.rank % devices if launch.local_rank is None else launch.local_rank
            )
            backends = "cpu:gloo,cuda:nccl" if dist.is_nccl_available() else backends
        dist.init_process_group(backends, timeout=timedelta(seconds=timeout))
        atexit.register(_destroy_group)

    def position(self, group: Any) -> tuple[int, int] | None:
        if not (dist.is_available() and dist.is_initialized()):
            return None
        if not (group is None or isinstance(group, dist.ProcessGroup)):
            raise ValueError(
                f"group must be a torch process group that this process belongs to, got {group!r}"
            )
        return dist.get_rank(group), dist.get_world_size(group)

    def gather(self, buffer: Buffer, group: Any) -> np.ndarray[Any, Any]:
        own = _as_tensor(buffer, group)
        rows = own.new_empty((dist.get_world_size(group), len(own)))
        dist.all_gather(list(rows), own, group)
        return rows.numpy(force=True)

    def reduce(self, buffer: Buffer, op: Reduction, group: Any) -> Buffer:
        values = _as_tensor(buffer, group)
        dist.all_reduce(values, getattr(dist.ReduceOp, op.upper()), group)
        return values.numpy(force=True)

    def ranks_of(self, array: Array) -> tuple[int, ...]:
        if not is_dtensor(array):
            return ()
        return tuple(sorted(array.device_mesh.mesh.flatten().tolist()))


def is_dtensor(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # slow to import
    return module is not None and isinstance(value, module.DTensor)


def _as_tensor(buffer: Buffer, group: Any) -> torch.Tensor:
    """The buffer as a CPU tensor, or on the accelerator if the group has only NCCL or the like."""
    devices = [entry.partition(":")[0] for entry in dist.get_backend_config(group).split(",")]
    if "cpu" not in devices:
        return torch.from_numpy(buffer).to(devices[0])
    group = dist.group.WORLD if group is None else group
    _CPU_BACKENDS[group] = group._get_backend(torch.device("cpu"))  # noqa: SLF001 - no public way
    return torch.from_numpy(buffer)


def _destroy_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


COLLECTIVES = TorchCollectives()
