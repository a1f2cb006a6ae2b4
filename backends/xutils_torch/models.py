"""The adapter for torch.nn, and for plain trees of tensors."""

import copy
import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from xutils._util import is_array, map_plain, tree_map
from xutils.backend import (
    Array,
    Holder,
    Layer,
    ModelAdapter,
    Parameter,
    Runner,
    SplitModel,
    Undo,
    Weights,
    named_arrays,
    shared_mode_switch,
)
from xutils_torch.kernels import KERNELS
from xutils_torch.layers import layers_of
from xutils_torch.running import TorchRunner
from xutils_torch.state import ModuleHolder
from xutils_torch.weights import ModuleWeights

_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
_MODE_DEPENDENT = (nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd)  # noqa: SLF001
_LINEAR_MAPS = (nn.modules.conv._ConvNd, nn.Linear)
_HAS_OWN_WEIGHTS = "a torch module holds its own weights: leave out variables="


class TorchModels(ModelAdapter):
    module_types = (nn.Module,)

    def owns(self, value: Any) -> bool:
        return isinstance(value, nn.Module)

    def split(self, model: Any, variables: Any) -> SplitModel | None:
        if not self.owns(model):
            return super().split(model, variables)
        if variables is not None:
            raise ValueError(_HAS_OWN_WEIGHTS)
        # torch.compile takes a module as an argument, and reads its weights at each call.
        return SplitModel.whole(model, _tensor_on_device(model))

    @contextmanager
    def evaluating(self, model: Any) -> Iterator[None]:
        modules = _modules_of(model)
        # Autocast caches cast weights until its block ends. Earlier copies may be stale, and copies
        # made here have no gradient, which would break the training that follows.
        torch.clear_autocast_cache()
        try:
            with shared_mode_switch(modules, partial(_to_eval_mode, modules)), torch.no_grad():
                yield
        finally:
            torch.clear_autocast_cache()

    def is_training(self, module: Any) -> bool:
        return any(each.training and isinstance(each, _MODE_DEPENDENT) for each in module.modules())

    @contextmanager
    def narrowing_inputs(self, model: Any) -> Iterator[None]:
        with ExitStack() as hooks:
            for module in _modules_of(model):
                if not isinstance(module, torch.jit.ScriptModule):  # TorchScript takes no hooks
                    hooks.enter_context(module.register_forward_pre_hook(_narrow, with_kwargs=True))
            yield

    def align_replicas(self, model: Any, group: Any) -> None:
        for module in _modules_of(model):
            is_replica = isinstance(module, DistributedDataParallel)
            if is_replica and _contains(group, module.process_group) and _shares_buffers(module):
                module._sync_buffers()

    def copy_to_accelerator(self, model: Any, inputs: Any, half: bool) -> tuple[Any, Any, Any]:
        if not isinstance(model, nn.Module):
            return super().copy_to_accelerator(model, inputs, half)
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"

        def move(leaf: Any) -> Any:
            if not is_array(leaf):
                return leaf
            tensor = KERNELS.asarray(leaf).detach().to(device, copy=True)
            return tensor.half() if half and tensor.is_floating_point() else tensor

        model = copy.deepcopy(model).to(device)
        return model.half() if half else model, None, tree_map(move, inputs)

    def parameters(self, model: Any) -> list[Parameter]:
        if isinstance(model, nn.Module):
            model = dict(model.named_parameters(remove_duplicate=False))
        return [
            Parameter(name, tensor, not isinstance(tensor, nn.Parameter) or tensor.requires_grad)
            for name, tensor, _ in named_arrays(model)
        ]

    def gradients(self, holder: Any) -> list[Array]:
        if isinstance(holder, nn.Module):
            gradients = [p.grad for p in holder.parameters() if p.grad is not None]
        else:
            gradients = super().gradients(holder)
        return [g.coalesce().values() if g.is_sparse else g for g in gradients]

    def norms_and_biases(self, model: Any) -> list[Array]:
        found: list[Array] = []
        for layer in model.modules():
            if isinstance(layer, _NORMS):
                found.append(layer.weight)
            if isinstance(layer, _NORMS + _LINEAR_MAPS):
                found.append(getattr(layer, "bias", None))
        return [parameter for parameter in found if parameter is not None]

    def holder(self, value: Any) -> Holder | None:
        return ModuleHolder(value) if self.owns(value) else None

    def layers(self, model: Any) -> dict[str, Layer]:
        return layers_of(model) if self.owns(model) else {}

    def runner(self, model: Any, variables: Any) -> Runner | None:
        if not self.owns(model):
            return None
        return TorchRunner(model, _tensor_on_device(model), partial(self.evaluating, model))

    def weights(self, model: Any, variables: Any, example: Any) -> Weights | None:
        if self.owns(model) and variables is not None:
            raise ValueError(_HAS_OWN_WEIGHTS)
        return ModuleWeights(model) if self.owns(model) else None


def _tensor_on_device(model: nn.Module) -> Array:
    """A tensor on the device where the model runs. Offloaded weights are on `meta` until then."""
    first = next(itertools.chain(model.parameters(), model.buffers()), None)
    if first is None or not first.is_meta:
        return first
    for module in model.modules():
        hook = getattr(module, "_hf_hook", None)  # set by accelerate; may hold several hooks
        for each in getattr(hook, "hooks", [hook]):
            if (device := getattr(each, "execution_device", None)) is not None:
                return torch.empty(0, dtype=first.dtype, device=device)
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next((tensor for tensor in tensors if not tensor.is_meta), first)


def _narrow(module: nn.Module, args: Any, kwargs: Any) -> Any:
    def narrowed(value: Any) -> Any:
        is_wide = isinstance(value, torch.Tensor) and value.dtype == torch.float64
        return value.float() if is_wide else value

    return map_plain(narrowed, (args, kwargs))


def _modules_of(model: Any) -> list[Any]:
    """The submodules of a module or of a bound method's module, parents first."""
    model = getattr(model, "__self__", model)  # a method, such as model.encode
    return list(model.modules()) if isinstance(model, nn.Module) else []


def _to_eval_mode(modules: list[Any]) -> Undo:
    modes = [module.training for module in modules]
    replicas = [module for module in modules if isinstance(module, DistributedDataParallel)]
    pending = [replica.require_forward_param_sync for replica in replicas]

    def undo() -> None:
        for module, mode in zip(modules, modes, strict=True):
            if module.training != mode:
                module.train(mode)  # a module may override `train`
        for replica, was_pending in zip(replicas, pending, strict=True):
            replica.require_forward_param_sync = was_pending

    if modules:
        modules[0].eval()
    # Otherwise DDP's next call broadcasts buffers, and hangs if another process has no batch.
    for replica in replicas:
        replica.require_forward_param_sync = False
    return undo


def _shares_buffers(replica: Any) -> bool:
    return bool(replica.broadcast_buffers and replica.modules_buffers)


def _contains(group: Any, other: Any) -> bool:
    """Whether `group` contains all processes of `other`. None means the world group."""
    ranks = torch.distributed.get_process_group_ranks
    return group is None or set(ranks(other)) <= set(ranks(group))


MODELS = TorchModels()
