"""A convolution at full precision in both passes, whatever TF32 and autocast are set to.

torch's own backward pass reads the global TF32 setting, and so does all that Inductor compiles.
"""

from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from xutils.backend import Array
from xutils_torch.arrays import is_plain
from xutils_torch.filtering import multiplies_in_full_precision


def layout_on(device: torch.device) -> torch.memory_format:
    """A CPU convolves up to twice as fast with the channels last. cuDNN needs TF32 for that."""
    return torch.channels_last if device.type == "cpu" else torch.contiguous_format


def convolve(
    images: torch.Tensor,
    filters: torch.Tensor,
    bias: torch.Tensor | None,
    stride: int,
    padding: int,
    sides: list[int],
) -> torch.Tensor:
    """Convolve `(N, C, H, W)`. With `sides`, apply the transpose, which gives images of that size.

    Filters with a single input channel are applied to each channel apart.
    """
    groups, dtype = len(filters) if filters.shape[1] == 1 else 1, images.dtype
    lost = [(side + 2 * padding - filters.shape[-1]) % stride for side in sides] or [0, 0]
    images = images.contiguous(memory_format=layout_on(images.device))
    geometry = [stride] * 2, [padding] * 2, [1, 1], bool(sides), lost, groups
    with torch._C._DisableAutocast():
        if images.is_cpu and _rounds_on_cpu():  # no call can turn that off, but it spares float64
            images, filters = images.double(), filters.double()
            bias = None if bias is None else bias.double()
        if is_fake(images) or images.is_meta:  # only the shape is asked for
            return torch.convolution(images, filters, bias, *geometry).to(dtype)
        cudnn = torch.backends.cudnn
        is_deterministic = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
        settings = cudnn.benchmark, is_deterministic, cudnn.enabled
        return torch._convolution(images, filters, bias, *geometry, *settings, allow_tf32=False).to(
            dtype
        )


def _rounds_on_cpu() -> bool:
    """torch convolves small inputs by matrix products, so their setting counts too."""
    settings = getattr(torch.backends.mkldnn, "conv", None)  # from torch 2.9
    is_reduced = settings is not None and settings.fp32_precision not in ("none", "ieee")
    return is_reduced or not multiplies_in_full_precision()


class Convolution(torch.autograd.Function):
    """`convolve`, with derivatives by its images that go through `convolve` too."""

    @staticmethod
    def forward(images: Array, *others: Any) -> Array:
        if is_plain(images):
            return convolve(images, *others)
        import xutils_torch.traced_networks  # imported late, because it imports Dynamo

        return xutils_torch.traced_networks.convolve(images, *others)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        images, ctx.filters, _, *ctx.geometry, ctx.sides = inputs
        ctx.transposed_sides = [] if ctx.sides else list(images.shape[2:])

    @staticmethod
    def backward(ctx: Any, gradient: Array) -> tuple[Array, ...]:
        others = ctx.filters, None, *ctx.geometry, ctx.transposed_sides
        return differentiable(gradient, *others), *[None] * len(others)

    @staticmethod
    def jvp(ctx: Any, tangent: Array, *_: Any) -> Array:
        return differentiable(tangent, ctx.filters, None, *ctx.geometry, ctx.sides)

    @staticmethod
    def vmap(info: Any, axes: Any, images: Array, *others: Any) -> tuple[Array, int]:
        images = images.movedim(axes[0], 0)
        return differentiable(images.flatten(0, 1), *others).unflatten(0, images.shape[:2]), 0


def differentiable(images: Array, *others: Any) -> Array:
    return Convolution.apply(images, *others)  # type: ignore[no-untyped-call]
