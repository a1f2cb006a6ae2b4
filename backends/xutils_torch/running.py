"""Running a torch module with some of its layers tapped."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

from xutils._util import map_plain
from xutils.backend import Array, Call, OnHost, Runner, Tap
from xutils_torch.kernels import KERNELS
from xutils_torch.layers import modules_by_path
from xutils_torch.state import ModuleHolder


class TorchRunner(Runner):
    def __init__(
        self, model: nn.Module, like: Array, evaluating: Callable[[], AbstractContextManager[Any]]
    ) -> None:
        if any(map(is_lazy, model.parameters())):
            raise ValueError("the model has lazy layers without weights: load it or call it first")
        self._model, self._like, self._evaluating = model, like, evaluating
        self._dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), None)

    def run(self, call: Call, paths: Collection[str], tap: Tap) -> Any:
        args, kwargs = map_plain(self._tensor, (call.args, call.kwargs))
        modules = modules_by_path(self._model)
        first_paths = {modules[path]: path for path in reversed(list(paths))}
        devices = [self._like.device] if self._like is not None and self._like.is_cuda else []
        with ExitStack() as stack:
            stack.enter_context(self._evaluating())
            stack.enter_context(torch.random.fork_rng(devices))
            stack.enter_context(_keeping_buffers(self._model))
            _disable_optimizations(stack)
            for module, path in first_paths.items():
                stack.enter_context(_tapped(module, partial(tap, path)))
            return ModuleHolder(self._model).unwrapped()(*args, **kwargs)

    def on_host(self, function: OnHost, *arrays: Array) -> Array:
        new, old = function(*map(KERNELS.to_numpy, arrays)), arrays[0]
        # Keep the old strides, so that the model can still take views of the tensor.
        return old if new is None else torch.empty_like(old).copy_(KERNELS.asarray(np.array(new)))

    def _tensor(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        tensor = KERNELS.asarray(value.copy(), self._like)  # the model may write into it
        if tensor.is_floating_point():
            return tensor.to(self._dtype or torch.float32)
        return tensor.long() if tensor.dtype == torch.int32 else tensor


@contextmanager
def _tapped(module: nn.Module, tap: Callable[..., Any]) -> Iterator[None]:
    """Replace `forward` by `tap`, which unlike a hook can rerun it and sees direct calls."""
    forward, attributes = module.forward, vars(module)
    was_overridden = "forward" in attributes  # accelerate's offloading sets one
    attributes["forward"] = lambda *args, **kwargs: tap(forward, args, kwargs)
    try:
        yield
    finally:
        del attributes["forward"]
        if was_overridden:
            attributes["forward"] = forward


@contextmanager
def _keeping_buffers(model: nn.Module) -> Iterator[None]:
    """Swap in copies of the buffers, since some layers update their buffers in eval mode too."""
    owners = [(module._buffers, dict(module._buffers)) for module in model.modules()]  # noqa: SLF001
    copies: dict[Any, Any] = {buffer: buffer.clone() for buffer in model.buffers()}
    try:
        for buffers, before in owners:
            for name, buffer in before.items():
                buffers[name] = copies.get(buffer, buffer)
        yield
    finally:
        for buffers, before in owners:
            for name, buffer in before.items():
                buffers[name] = buffer


def _disable_optimizations(stack: ExitStack) -> None:
    """Disable compilation, fused attention and TF32 until `stack` closes."""
    backends: Any = torch.backends
    if "torch._dynamo" in sys.modules:  # if Dynamo is not imported, nothing is compiled
        stack.enter_context(torch.compiler.set_stance("force_eager"))
    stack.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
    backends.mha.set_fastpath_enabled(False)
    flags: list[tuple[Any, str, Any]] = [(backends.cudnn, "allow_tf32", False)]
    if hasattr(backends, "fp32_precision"):  # since torch 2.9
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        owners = backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul
        flags = [(owner, "fp32_precision", "ieee") for owner in owners]
    else:
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    for owner, name, value in flags:
        stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
