"""Convolutional networks on torch. `(N, H, W, C)` is only a view of the layout that runs best."""

from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from xutils._util import InputError
from xutils.backend import Array, Loader, Networks
from xutils_torch import convolution

# Dynamo makes these tensors inputs of its graph. It would miss what a dict gains during a trace.
_KEPT = SimpleNamespace()


class TorchNetworks(Networks):
    def fixed_weights(self, load: Loader, options: tuple[Any, ...], like: Array) -> Sequence[Array]:
        keeper = keep
        if torch.compiler.is_compiling():
            are_literals = all([x is None or isinstance(x, str) for x in options])  # noqa: C419
            keeper = _traced().keep if are_literals else _traced().keep_between_graphs
        device = (torch.empty(0) if like is None else like).device
        weights: Sequence[Array] = getattr(_KEPT, keeper(load, options, device))
        return weights

    def conv_relu(
        self, images: Array, filters: Array, bias: Array, stride: int, padding: int
    ) -> Array:
        features = _convolved(images, filters.permute(3, 2, 0, 1), bias, stride, padding)
        is_own = type(features) is torch.Tensor  # a subclass wraps the result as a view
        return (features.relu_() if is_own else features.relu()).permute(0, 2, 3, 1)

    def max_pool(self, images: Array, size: int, stride: int) -> Array:
        return torch.max_pool2d(images.permute(0, 3, 1, 2), size, stride).permute(0, 2, 3, 1)

    def weighted_pool(self, images: Array, taps: tuple[float, ...], stride: int) -> Array:
        # Filling, unlike copying from the host, does not wait for the device.
        line = torch.stack(
            [torch.full((), tap, dtype=images.dtype, device=images.device) for tap in taps]
        )
        filters = torch.outer(line, line).expand(images.shape[-1], 1, -1, -1)
        return _convolved(images, filters, None, stride, len(taps) // 2).permute(0, 2, 3, 1)

    def map_images(
        self,
        function: Callable[..., Array],
        weights: Sequence[Array],
        arrays: Sequence[Array],
        pixels: int,
        *options: Hashable,
    ) -> Array:
        if hasattr(arrays[0], "to_local"):
            raise InputError("the network takes no DTensor: pass each process's .to_local()")
        if not torch.compiler.is_compiling():
            return super().map_images(function, weights, arrays, pixels, *options)
        # A backward pass keeps every block's features, so blocks would save nothing.
        has_gradient = torch.is_grad_enabled() and any([x.requires_grad for x in arrays])  # noqa: C419
        is_one_block = arrays[0].shape[0] <= self._images_at_once(arrays[0], pixels)
        if has_gradient or is_one_block or torch._C._are_functorch_transforms_active():
            return function(self, weights, arrays, *options)
        name = f"{function.__module__}:{function.__name__}"
        numbers: list[Any] = []
        template = _traced().template_of(options, numbers)
        return _traced().map_images(name, list(weights), list(arrays), pixels, template, numbers)


def keep(load: Loader, options: tuple[Any, ...], device: torch.device) -> str:
    """Put weights on a device, once, and return their name in `_KEPT`."""
    name, arrays = load(*options)
    name = f"{name}_{device.type}_{device.index}"
    if not hasattr(_KEPT, name):
        # The tensors outlive the caller's modes and transforms.
        with (
            torch.inference_mode(False),
            torch._C._DisableFuncTorch(),  # noqa: SLF001
            torch.utils._python_dispatch._disable_current_modes(),  # noqa: SLF001
        ):
            setattr(_KEPT, name, tuple(_placed(array, device) for array in arrays))
    return name


def _placed(array: Any, device: torch.device) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    if tensor.ndim < 4:
        return tensor.to(device, copy=True)
    filters = tensor.permute(3, 2, 0, 1).to(
        device, copy=True, memory_format=convolution.layout_on(device)
    )
    return filters.permute(2, 3, 1, 0)


def _convolved(images: Array, filters: Array, bias: Array, stride: int, padding: int) -> Array:
    owner = _traced() if torch.compiler.is_compiling() else convolution
    return owner.differentiable(images.permute(0, 3, 1, 2), filters, bias, stride, padding, [])


def _traced() -> Any:
    import xutils_torch.traced_networks  # imported late, because it imports Dynamo

    return xutils_torch.traced_networks
