"""A model under FSDP2, whose rows divide among neither 2 nor 3 processes."""

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def make(seed, sharded=True):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(6, 7), torch.nn.Tanh(), torch.nn.Linear(7, 1))
    if sharded:
        fully_shard(model, mesh=init_device_mesh("cpu", (torch.distributed.get_world_size(),)))
    return {"model": model, "optimizer": torch.optim.Adam(model.parameters(), lr=0.1)}


def train(parts):
    parts["model"](torch.arange(12.0).reshape(2, 6) / 12).square().mean().backward()
    # Clip to a fixed norm, since torch 2.7's gloo sums gradients when asked to average them.
    torch.nn.utils.clip_grad_norm_(parts["model"].parameters(), 0.1)
    parts["optimizer"].step()
    parts["optimizer"].zero_grad()


def _tensors(parts):
    states = parts["optimizer"].state.values()
    moments = [state[name] for state in states for name in ("exp_avg", "exp_avg_sq")]
    return [*parts["model"].parameters(), *moments]


def values(parts):
    whole = [t.full_tensor() if hasattr(t, "full_tensor") else t for t in _tensors(parts)]
    return [tensor.detach().numpy().copy() for tensor in whole]


def is_sharded(parts):
    return all(tensor.placements[0].is_shard() for tensor in _tensors(parts))
