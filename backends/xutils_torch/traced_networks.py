"""What torch.compile needs to trace a network with fixed weights."""

import ast
import pkgutil
from collections.abc import Sequence
from typing import Any

import torch

from xutils.backend import Loader, backend_for
from xutils_torch import convolution, networks

differentiable = torch.compiler.allow_in_graph(convolution.differentiable)  # Dynamo refuses a jvp


def _laid_out(images: torch.Tensor, *others: Any) -> torch.Tensor:
    """Fix the memory layout, which the compiler must know before torch has chosen a kernel."""
    layout = convolution.layout_on(images.device)
    return convolution.convolve(images, *others).contiguous(memory_format=layout)


convolve = torch.library.custom_op(
    "xutils::convolve",
    _laid_out,
    mutates_args=(),
    schema=torch.library.infer_schema(convolution.convolve, mutates_args=()),
)
convolve.register_fake(_laid_out)
convolve.register_autograd(  # for an exported program, which holds the bare operator
    convolution.Convolution.backward, setup_context=convolution.Convolution.setup_context
)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def keep(load: Loader, options: tuple[Any, ...], device: torch.device) -> str:
    """Dynamo runs this while it traces, so that the first call may read a file."""
    return networks.keep(load, options, device)


keep_between_graphs = torch.compiler.disable(networks.keep)  # Dynamo cannot read a `pathlib.Path`


def template_of(value: Any, numbers: list[Any]) -> str:
    """Write nested tuples as Python. Numbers go to `numbers`, as they may be Dynamo's symbols."""
    if isinstance(value, (tuple, list)):
        return "(" + "".join([template_of(item, numbers) + ", " for item in value]) + ")"
    if value is None or isinstance(value, (str, bool)):
        return repr(value)
    numbers.append(value)
    return "{}"


@torch.library.custom_op("xutils::map_images", mutates_args=())
def map_images(
    function: str,
    weights: list[torch.Tensor],
    arrays: list[torch.Tensor],
    pixels: int,
    template: str,
    numbers: Sequence[int | float | bool],
) -> torch.Tensor:
    """Run the blocks uncompiled. Dynamo would unroll the loop, and compile the network for each."""
    ops, options = backend_for("torch").ops, ast.literal_eval(template.format(*numbers))
    scores: torch.Tensor = ops.map_images(
        pkgutil.resolve_name(function), weights, arrays, pixels, *options
    )
    return scores


@map_images.register_fake
def _(function: str, weights: Any, arrays: Any, *others: Any) -> Any:
    return weights[0].new_empty(arrays[0].shape[0])
