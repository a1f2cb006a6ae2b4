"""An operator that Inductor does not fuse across, like XLA's optimization barrier.

Inductor computes fused half-precision operations in float32, and rounds only what it stores.
"""

from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.lowering import clone, register_lowering
from torch._inductor.virtualized import V

from xutils.backend import Array


def materialize(tensor: Array) -> Array:
    # Custom operators do not accept subclasses such as DTensor, or sparse or nested tensors.
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_nested:
        return tensor
    if not (torch._C._are_functorch_transforms_active() and tensor.is_floating_point()):
        return _barrier(tensor)
    # torch.func cannot differentiate a custom operator, so a zero carries the gradient past it.
    values = tensor.detach()
    return _barrier(values) - torch.where(values.isfinite(), values - tensor, 0.0)


@torch.library.custom_op("xutils::barrier", mutates_args=())
def _barrier(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone()  # runs only under compilers other than Inductor


_barrier.register_fake(torch.empty_like)
_barrier.register_autograd(lambda context, gradient: gradient)
_barrier.register_vmap(lambda info, axes, tensor: (_barrier(tensor), axes[0]))


@register_lowering(torch.ops.xutils.barrier.default, type_promotion_kind=None)
def _stored(tensor: Any) -> Any:
    """Force `tensor` into memory. Graph inputs, matrix products and their views are not copied."""
    if _only_widens(tensor):
        buffers = tensor.get_read_names()
    else:
        tensor.realize()
        buffers = [tensor.maybe_get_name()]
    # A loop fused with the loop that stores a buffer would reuse the unrounded values.
    V.graph.no_fuse_buffer_names.update(filter(None, buffers))
    # Later loops read through this clone, which is stored only if it leaves the graph. An output
    # must not alias the caller's tensor, because a backward pass overwrites its saved tensors.
    return clone(tensor)


def _only_widens(node: Any) -> bool:
    """Whether `node` only casts up to float32. Such a cast is exact, and storing it is costly."""
    if node.get_dtype() != torch.float32:
        return False
    while isinstance(node, (ir.MutableBox, ir.BaseView)):
        node = node.data
    if not isinstance(node, ir.Pointwise):
        return False
    return set(node.inner_fn_opcount().used_ops) <= {"load", "to_dtype"}
