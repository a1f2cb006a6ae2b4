"""The adapter for torch.nn, and for plain trees of tensors."""

import copy
import itertools
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.nn.parameter import is_lazy

from xutils._util import is_array, tree_map
from xutils.backend import (
    Array,
    Holder,
    ModelAdapter,
    Parameter,
    SplitModel,
    Undo,
    named_arrays,
    switched,
)
from xutils_torch.kernels import KERNELS
from xutils_torch.storage import STORAGE, is_dense

_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
_LINEAR_MAPS = (nn.modules.conv._ConvNd, nn.Linear)


class TorchModels(ModelAdapter):
    def owns(self, value: Any) -> bool:
        return isinstance(value, nn.Module)

    def split(self, model: Any, variables: Any) -> SplitModel | None:
        if not self.owns(model):
            return super().split(model, variables)
        if variables is not None:
            raise ValueError("a torch module holds its own weights: leave out variables=")
        # torch.compile takes a module as an argument, and reads its weights at each call.
        like = next(itertools.chain(model.parameters(), model.buffers()), None)
        return SplitModel.whole(model, like)

    @contextmanager
    def evaluating(self, model: Any) -> Iterator[None]:
        modules = _modules_of(model)
        # Autocast keeps its copies of the weights until its block ends. Older ones may be stale,
        # and ours, made without gradients, would cut the training that follows off from them.
        torch.clear_autocast_cache()
        try:
            with switched(modules, partial(_to_eval_mode, modules)), torch.no_grad():
                yield
        finally:
            torch.clear_autocast_cache()

    def align_replicas(self, model: Any, group: Any) -> None:
        for module in _modules_of(model):
            is_replica = isinstance(module, DistributedDataParallel)
            if is_replica and _spans(group, module.process_group) and _shares_buffers(module):
                module._sync_buffers()

    def accelerated(self, model: Any, inputs: Any, half: bool) -> tuple[Any, Any, Any]:
        if not isinstance(model, nn.Module):
            return super().accelerated(model, inputs, half)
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


class ModuleHolder(Holder):
    """A module's state dict, with the keys that it would have without wrappers."""

    fixed = True

    def state(self) -> Any:
        # A lazy module's weights have no shape yet, and None fits any.
        return {
            self._plain_key(key): None if is_lazy(value) else value
            for key, value in self.owner.state_dict().items()
        }

    def load(self, state: Any) -> None:
        present = self.owner.state_dict(keep_vars=True)
        incoming: Any = OrderedDict()
        incoming._metadata = getattr(present, "_metadata", None)  # the layers' versions
        for key, old in present.items():
            new = state[self._plain_key(key)]
            if is_dense(old) and is_dense(new) and old.dtype != new.dtype:
                old.data = old.data.to(new.dtype)
            incoming[key] = old if new is None and is_lazy(old) else new
        self.owner.load_state_dict(incoming)
        torch.clear_autocast_cache()  # which holds copies of the old weights

    def unwrapped(self) -> Any:
        module = self.owner
        while name := _wrapped_name(module):
            module = module._modules[name]
        return module

    def renamed(self, state: Any) -> Any:
        if not isinstance(state, dict):
            return state
        # The state dict of this module with its wrappers, or of a twin with others around it.
        own = self.state().keys()
        for rename in (
            str,
            self._plain_key,
            lambda key: key.replace("_orig_mod.", ""),
            lambda key: key.replace("_orig_mod.", "").removeprefix("module."),
        ):
            candidate = {rename(str(key)): value for key, value in state.items()}
            if len(candidate) == len(state) and candidate.keys() == own:
                return candidate
        return state

    def objections(self, state: Any) -> list[str]:
        found = []
        first_keys: dict[object, str] = {}
        for key, tensor in self.state().items():
            if is_dense(tensor) and tensor.is_meta:
                return ["it is on the meta device; give it memory first, with to_empty"]
            if is_dense(tensor):
                first = first_keys.setdefault(STORAGE.identity(tensor), key)
                if first != key and not _same_values(state[first], state[key]):
                    found.append(f"{first} and {key} are tied, but their saved values differ")
        return found

    def _plain_key(self, key: str) -> str:
        module, kept = self.owner, []
        for name in key.split("."):
            if name != _wrapped_name(module):
                kept.append(name)
            module = getattr(module, "_modules", {}).get(name)
        return ".".join(kept)


def _modules_of(model: Any) -> list[Any]:
    """Parents before their children."""
    model = getattr(model, "__self__", model)  # a method, such as model.encode
    return list(model.modules()) if isinstance(model, nn.Module) else []


def _to_eval_mode(modules: list[Any]) -> Undo:
    modes = [module.training for module in modules]
    replicas = [module for module in modules if isinstance(module, DistributedDataParallel)]
    pending = [replica.require_forward_param_sync for replica in replicas]

    def undo() -> None:
        for module, mode in zip(modules, modes, strict=True):
            if module.training != mode:
                module.train(mode)  # which a module may override
        for replica, was_pending in zip(replicas, pending, strict=True):
            replica.require_forward_param_sync = was_pending

    if modules:
        modules[0].eval()
    # DDP would broadcast its buffers in its next call, and wait for a process that makes none.
    for replica in replicas:
        replica.require_forward_param_sync = False
    return undo


def _shares_buffers(replica: Any) -> bool:
    return bool(replica.broadcast_buffers and replica.modules_buffers)


def _spans(group: Any, other: Any) -> bool:
    """Whether all processes of `other` are in `group`, where None is that of all."""
    ranks = torch.distributed.get_process_group_ranks
    return group is None or set(ranks(other)) <= set(ranks(group))


def _wrapped_name(module: Any) -> str | None:
    """The attribute in which a wrapper keeps the user's module."""
    if isinstance(module, (DataParallel, DistributedDataParallel)):
        return "module"
    return "_orig_mod" if "_orig_mod" in getattr(module, "_modules", ()) else None


def _same_values(first: Any, second: Any) -> bool:
    return first is second or torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)


MODELS = TorchModels()
