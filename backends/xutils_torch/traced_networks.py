"""What torch.compile needs to trace a network with fixed weights."""

import ast
import pkgutil
from typing import Any

import torch

from xutils.backend import Loader, backend_for
from xutils_torch import convolution, networks

differentiable = torch.compiler.allow_in_graph(convolution.differentiable)  # Dynamo refuses a jvp


def _laid_out(images: torch.Tensor, *others: Any) -> torch.Tensor:
    """Fix the memory layout, which the compiler must know before torch has chosen a kernel."""
    layout = networks.layout_on(images.device)
    images = images.contiguous(memory_format=layout)
    return convolution.convolve(images, *others).contiguous(memory_format=layout)


convolve = torch.library.custom_op(
    "xutils::convolve",
    _laid_out,
    mutates_args=(),
    schema=torch.library.infer_schema(convolution.convolve, mutates_args=()),
)
convolve.register_fake(_laid_out)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def keep(load: Loader, options: tuple[Any, ...], device: torch.device) -> str:
    """Dynamo runs this while it traces, so that the first call may read a file."""
    return networks.keep(load, options, device)


keep_between_graphs = torch.compiler.disable(networks.keep)  # Dynamo cannot read a `pathlib.Path`


@torch.library.custom_op("xutils::map_images", mutates_args=())
def map_images(
    function: str,
    weights: list[torch.Tensor],
    arrays: list[torch.Tensor],
    pixels: int,
    options: str,
) -> torch.Tensor:
    """Run the blocks uncompiled. Dynamo would unroll the loop, and compile the network for each."""
    ops, of_block = backend_for("torch").ops, pkgutil.resolve_name(function)
    scores: torch.Tensor = ops.map_images(
        of_block, weights, arrays, pixels, *ast.literal_eval(options)
    )
    return scores


@map_images.register_fake
def _(function: str, weights: Any, arrays: Any, pixels: int, options: str) -> Any:
    return weights[0].new_empty(arrays[0].shape[0])
