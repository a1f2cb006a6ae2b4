"""Dropping the samples that a DistributedSampler repeats to give all processes equally many.

The sampler pads the list of all indices and deals them out round-robin. So, shuffled or not, a
process gets at most one repeat, which is its last sample.
"""

from collections.abc import Mapping
from typing import Any

import torch.distributed as dist
from torch.utils.data import DistributedSampler

# The samplers whose `__iter__` is known to deal out indices round-robin.
_SAMPLERS = {
    "torch.utils.data.distributed.DistributedSampler",
    "torchdata.stateful_dataloader.sampler.StatefulDistributedSampler",
    "lightning.fabric.utilities.distributed.DistributedSamplerWrapper",
    "lightning_fabric.utilities.distributed.DistributedSamplerWrapper",
}
_BATCH_SAMPLERS = {
    "torch.utils.data.sampler.BatchSampler",
    "torchdata.stateful_dataloader.sampler.BatchSampler",
}


def without_repeats(
    arguments: Mapping[str, Any], loaders: list[Any], position: int, sharded: bool
) -> Mapping[str, Any] | None:
    """Drop the repeat from the batch at `position`. Return None if the batch has nothing else.

    Unsupported loaders raise at the first batch on every process, not only where a repeat occurs.
    """
    samplers = [_sampler_of(loader) for loader in loaders]
    size = _batch_size_of(loaders[0]) if len(loaders) == 1 else None
    if not sharded and (size is None or None in samplers):
        raise ValueError(
            "cannot tell whether several processes get the same sample, since this is not a single "
            "DataLoader that batches a DistributedSampler: let Lightning add that sampler, or pass "
            "sharded=True if each sample goes to only one process"
        )
    padding = [s for s in samplers if s is not None and s.total_size > _samples_of(s)]
    if not padding:
        return arguments
    if size is None:
        cause = "with a custom batch sampler" if _is_in_order(loaders[0]) else "with in_order=False"
        raise ValueError(
            "the DistributedSampler repeats samples, which cannot be found "
            f"{'in combined loaders' if len(loaders) > 1 else cause}: use a plain DataLoader, or a "
            "dataset whose length is a multiple of the number of processes"
        )
    return _real_rows(arguments, padding[0], size, position)


def _real_rows(
    arguments: Mapping[str, Any], sampler: DistributedSampler[Any], size: int, position: int
) -> Mapping[str, Any] | None:
    rows = min(size, sampler.num_samples - position * size)
    real = len(range(sampler.rank, _samples_of(sampler), sampler.num_replicas)) - position * size
    if real <= 0:
        return None
    if (sampler.num_samples - 1) % size == 0:  # a repeat is a batch of its own
        return arguments
    return {name: _first(name, value, real, rows) for name, value in arguments.items()}


def _first(name: str, value: Any, count: int, rows: int) -> Any:
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {key: _first(f"{name}[{key!r}]", part, count, rows) for key, part in value.items()}
    shape = (len(value),) if isinstance(value, (list, tuple)) else getattr(value, "shape", ())
    if tuple(shape[:1]) != (rows,):
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but needs an entry for each of the {rows} samples, "
            "so that the DistributedSampler's repeated samples can be left out: do not average "
            'or flatten it (a loss takes reduction="none"), and give several outputs as a dict'
        )
    return value[:count]


def _sampler_of(loader: Any) -> DistributedSampler[Any] | None:
    batches = getattr(loader, "batch_sampler", None)
    sampler: Any = getattr(loader if batches is None else batches, "sampler", None)
    if _iterated_as(sampler) not in _SAMPLERS:
        return None
    if (sampler.rank, sampler.num_replicas) != (dist.get_rank(), dist.get_world_size()):
        raise ValueError(
            f"process {dist.get_rank()} of {dist.get_world_size()} has the sampler of rank "
            f"{sampler.rank} of {sampler.num_replicas}, so processes would count the same samples: "
            "under tensor parallelism, use an Evaluator and compute(sync=True, group=...)"
        )
    found: DistributedSampler[Any] = sampler
    return found


def _batch_size_of(loader: Any) -> int | None:
    """The number of sampler indices in a batch, or None if batches may not follow their order."""
    if not _is_in_order(loader):
        return None
    batches: Any = getattr(loader, "batch_sampler", None)
    if batches is None:
        return 1
    return batches.batch_size if _iterated_as(batches) in _BATCH_SAMPLERS else None


def _is_in_order(loader: Any) -> bool:
    return not getattr(loader, "num_workers", 0) or getattr(loader, "in_order", True)


def _samples_of(sampler: Any) -> int:
    return len(sampler.dataset)


def _iterated_as(sampler: object) -> str | None:
    owners = (cls for cls in type(sampler).__mro__ if "__iter__" in vars(cls))
    return next((f"{cls.__module__}.{cls.__name__}" for cls in owners), None)
