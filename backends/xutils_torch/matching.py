"""`best_matching` as a custom operator, which works with torch.compile, vmap and meta tensors."""

from typing import Any

import torch

from xutils.backend import best_matching


@torch.library.custom_op("xutils::best_matching", mutates_args=())
def best_total(gains: torch.Tensor) -> torch.Tensor:
    return gains.new_tensor(best_matching(gains.numpy(force=True)))


@best_total.register_fake
def _(gains: torch.Tensor) -> torch.Tensor:
    return gains.new_empty(())


@best_total.register_vmap
def _(info: Any, axes: tuple[int], gains: torch.Tensor) -> tuple[torch.Tensor, int]:
    return torch.stack([best_total(own) for own in gains.unbind(axes[0])]), 0
