"""An operator that Inductor does not fuse across, as XLA's optimization barrier.

Inductor computes fused half-precision operations in float32, and rounds only what it stores.
"""

from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.lowering import clone, register_lowering
from torch._inductor.virtualized import V

from xutils.backend import Array


def materialize(tensor: Array) -> Array:
    # A subclass such as DTensor, and a sparse or nested tensor, take no operators of ours.
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_nested:
        return tensor
    if not (torch._C._are_functorch_transforms_active() and tensor.is_floating_point()):
        return _barrier(tensor)
    # torch.func cannot differentiate a custom operator, so a zero carries the gradient past it.
    values = tensor.detach()
    return _barrier(values) - torch.where(values.isfinite(), values - tensor, 0.0)


@torch.library.custom_op("xutils::barrier", mutates_args=())
def _barrier(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone()  # only under other compilers than Inductor


_barrier.register_fake(torch.empty_like)
_barrier.register_autograd(lambda context, gradient: gradient)
_barrier.register_vmap(lambda info, axes, tensor: (_barrier(tensor), axes[0]))


@register_lowering(torch.ops.xutils.barrier.default, type_promotion_kind=None)
def _stored(tensor: Any) -> Any:
    """An argument, a matrix product and a view of either are in memory already, and stay there."""
    if _only_widens(tensor):
        buffers = tensor.get_read_names()
    else:
        tensor.realize()
        buffers = [tensor.maybe_get_name()]
    # A loop that is fused with the one that stores a buffer would reuse the unrounded values.
    V.graph.no_fuse_buffer_names.update(filter(None, buffers))
    # Later loops read through this clone. It is written out only if it leaves the graph, where
    # it must not be the caller's own tensor: a backward pass overwrites what was saved for it.
    return clone(tensor)


def _only_widens(node: Any) -> bool:
    """As `logits.float()` does. Each use gets the same values, and a copy would be large."""
    if node.get_dtype() != torch.float32:
        return False
    while isinstance(node, (ir.MutableBox, ir.BaseView)):
        node = node.data
    if not isinstance(node, ir.Pointwise):
        return False
    return set(node.inner_fn_opcount().used_ops) <= {"load", "to_dtype"}
