"""Marking values that depend on other tensors but pass them no gradient, under torch.func.

torch.func gives zeros for an output without a gradient, where plain `backward()` would raise.
"""

from collections.abc import Sequence
from typing import Any

import torch

from xutils._util import InputError
from xutils.backend import Array


def is_differentiating() -> bool:
    if torch.compiler.is_compiling() or not torch._C._are_functorch_transforms_active():
        return False
    kinds = torch._C._functorch.TransformType
    levels = torch._C._functorch.get_interpreter_stack()
    return any(level.key() in (kinds.Grad, kinds.Jvp) for level in levels)


def unwrapped(tensor: Array) -> Array:
    """Remove the wrappers with which torch.func tracks gradients."""
    while torch._C._functorch.is_gradtrackingtensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def depending_on(value: Array, sources: Sequence[Any], refusal: str | None) -> Array:
    floats = [x for x in sources if _is_float(x)]
    if not floats or not _is_float(value):
        return value
    return _DependingOn.apply(refusal, value, *floats)  # type: ignore[no-untyped-call]


def _is_float(array: Array) -> bool:
    return isinstance(array, torch.Tensor) and array.is_floating_point()


class _DependingOn(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(refusal: str | None, value: Array, *sources: Array) -> Array:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        ctx.refusal = inputs[0]
        ctx.save_for_forward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Array) -> tuple[None, ...]:
        if ctx.refusal is not None:
            raise InputError(ctx.refusal)
        return (None,) * len(ctx.needs_input_grad)

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> Array:
        return torch.full_like(ctx.saved_tensors[0], 0 if ctx.refusal is None else torch.nan)
