"""The joint norm of many tensors, whole or sharded, in a few kernel launches."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from xutils.backend import Array
from xutils_torch.arrays import has_float64, is_plain
from xutils_torch.collectives import is_dtensor

Norm = Callable[[Sequence[Array]], Array]

_NARROW = (torch.float32, torch.bfloat16, torch.float16)  # their squares always fit float64


def global_norm(tensors: Sequence[Array], scaled_norm: Norm) -> Array:
    """The norm as a plain tensor, equal on all processes. `scaled_norm` is the fallback."""
    whole, sharded = [], defaultdict(list)
    for tensor in tensors:
        if is_dtensor(tensor):
            is_split = tuple(not (p.is_replicate() or p.is_partial()) for p in tensor.placements)
            sharded[tensor.device_mesh, is_split, tensor.dtype].append(tensor)
        else:
            whole.append(tensor)
    for (mesh, is_split, _), alike in sharded.items():
        whole.append(_norms_of_shards(alike, mesh, is_split, scaled_norm).to(tensors[0].device))
    return _local_norm(whole, scaled_norm)


def _norms_of_shards(
    tensors: list[Array], mesh: Any, is_split: tuple[bool, ...], scaled_norm: Norm
) -> Array:
    """The norm of each process's shards. The norm of this vector is the norm of all `tensors`."""
    from torch.distributed.tensor import DTensor, Replicate, Shard

    parts = []
    for tensor in tensors:
        summed = [Replicate() if p.is_partial() else p for p in tensor.placements]
        parts.append(tensor.redistribute(placements=summed).to_local())
    own = _local_norm([part for part in parts if part.numel()] or [parts[0].sum()], scaled_norm)
    placements = [Shard(0) if axis_splits else Replicate() for axis_splits in is_split]
    return DTensor.from_local(own[None], mesh, placements).full_tensor()


def _local_norm(tensors: Sequence[Array], scaled_norm: Norm) -> Array:
    by_dtype = defaultdict(list)
    for tensor in tensors:
        by_dtype[tensor.dtype].append(tensor)
    is_narrow = all(dtype in _NARROW for dtype in by_dtype)
    if not (is_plain(*tensors) and is_narrow and has_float64(tensors[0])):
        return scaled_norm(tensors)
    each = [n for own in by_dtype.values() for n in torch._foreach_norm(own, 2, torch.float64)]
    return torch.linalg.vector_norm(torch.stack(each)).float()
