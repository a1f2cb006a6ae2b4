"""A module's state dict, as it is saved and loaded."""

import copy
from collections import OrderedDict
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.nn.parameter import is_lazy

from xutils.backend import Holder
from xutils_torch.sparse import is_sparse
from xutils_torch.storage import STORAGE, is_dense

ON_META = "it is on the meta device; give it memory first, with to_empty"
# Batch norm's loader counts as plain: it only adds num_batches_tracked to old state dicts.
_PLAIN_LOADERS = [cls._load_from_state_dict for cls in (nn.Module, nn.BatchNorm1d)]


class ModuleHolder(Holder):
    """A module's state dict, with the keys that it would have without wrappers."""

    fixed = True

    def state(self) -> Any:
        # A lazy module's weights have no shape yet, and None fits any.
        return {
            self.plain_key(key): None if is_lazy(value) else value
            for key, value in self.owner.state_dict().items()
        }

    def load(self, state: Any) -> None:
        present = self.owner.state_dict(keep_vars=True)
        incoming: Any = OrderedDict()
        incoming._metadata = getattr(present, "_metadata", None)  # the layers' versions
        for key, old in present.items():
            new = state[self.plain_key(key)]
            if is_dense(old) and is_dense(new) and old.dtype != new.dtype:
                old.data = old.data.to(new.dtype)
            if is_sparse(old) and old.layout != torch.sparse_coo:  # copy_ needs an equal nnz
                with torch.no_grad():
                    old.resize_as_sparse_(new.to(old))
            incoming[key] = old if new is None and is_lazy(old) else new
        self.owner.load_state_dict(incoming)
        torch.clear_autocast_cache()  # the cache holds copies of the old weights

    def unwrapped(self) -> Any:
        module = self.owner
        while name := _wrapped_name(module):
            module = module._modules[name]
        return module

    def renamed(self, state: Any) -> Any:
        if not isinstance(state, dict):
            return state
        # The keys may include this module's wrappers, or the wrappers of the module that was saved.
        own, ties = self.state().keys(), self.ties()
        for rename in (
            str,
            self.plain_key,
            lambda key: key.replace("_orig_mod.", ""),
            lambda key: key.replace("_orig_mod.", "").removeprefix("module."),
        ):
            candidate = {rename(str(key)): value for key, value in state.items()}
            # Other savers keep a tied weight under one of its names.
            kept = {ties[key]: value for key, value in candidate.items() if key in ties}
            aliases = {key: kept[tie] for key, tie in ties.items() if tie in kept}
            if len(candidate) == len(state) and (aliases | candidate).keys() == own:
                return aliases | candidate
        return state

    def template(self, saved: Any) -> Any:
        """The state, with the saved shapes for layers that resize, such as observers."""
        template = self.state()
        for key, new in saved.items() if isinstance(saved, dict) else ():
            old, shape = template.get(key), getattr(new, "shape", None)
            if is_dense(old) and shape not in (None, old.shape) and self.resizes(key, shape):
                template[key] = old.new_empty(()).expand(shape)
        return template

    def resizes(self, key: str, shape: tuple[int, ...]) -> bool:
        """Whether `load_state_dict` would resize the tensor to `shape`, as tested on a copy."""
        path, _, name = key.rpartition(".")
        layers = {self.plain_key(path): layer for path, layer in self.owner.named_modules()}
        if path not in layers or not has_custom_loading(layers[path]):
            return False
        twin = copy.deepcopy(layers[path])
        state = twin.state_dict()
        try:
            state[name] = state[name].new_zeros(shape)
            twin.load_state_dict(state)
        except (KeyError, RuntimeError):
            return False
        return bool(twin.state_dict()[name].shape == shape)

    def ties(self) -> dict[str, object]:
        """Map each key to a hashable value that is equal for tied tensors."""
        state = self.owner.state_dict(keep_vars=True)
        dense = {key: tensor for key, tensor in state.items() if is_dense(tensor)}
        return {self.plain_key(key): tie_of(tensor) for key, tensor in dense.items()}

    def objections(self, state: Any) -> list[str]:
        if any(is_dense(tensor) and tensor.is_meta for tensor in self.state().values()):
            return [ON_META]
        found = []
        first_keys: dict[object, str] = {}
        for key, tie in self.ties().items():
            first = first_keys.setdefault(tie, key)
            if first != key and not _same_values(state[first], state[key]):
                found.append(f"{first} and {key} are tied, but their saved values differ")
        return found

    def plain_key(self, key: str) -> str:
        """Remove from `key` the parts that DDP, DataParallel and torch.compile add."""
        if "module" not in key and "_orig_mod" not in key:
            return key
        module, kept = self.owner, []
        for name in key.split("."):
            if name != _wrapped_name(module):
                kept.append(name)
            inner = getattr(module, "_modules", {})
            module = inner[name] if name in inner else None  # noqa: SIM401 (TorchScript's has no get)
        return ".".join(kept)


def has_custom_loading(layer: Any) -> bool:
    """Whether `layer` customizes loading, with hooks or its own `_load_from_state_dict`."""
    method = type(layer)._load_from_state_dict  # noqa: SLF001
    hooks = layer._load_state_dict_pre_hooks or layer._load_state_dict_post_hooks  # noqa: SLF001
    return bool(hooks) or method not in _PLAIN_LOADERS


def tie_of(tensor: Any) -> object:
    """A key that is equal for tensors that share memory. A tensor without memory gets its id."""
    plain = tensor.detach()
    identity = STORAGE.identity(plain)
    return id(tensor) if identity == id(plain) else identity


def _wrapped_name(module: Any) -> str | None:
    """The attribute in which a wrapper keeps the user's module."""
    if isinstance(module, (DataParallel, DistributedDataParallel)):
        return "module"
    return "_orig_mod" if "_orig_mod" in getattr(module, "_modules", ()) else None


def _same_values(first: Any, second: Any) -> bool:
    return first is second or torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)
