"""A module's tensors and layers, for loading weights of any origin."""

import re
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

from xutils.backend import Unread, Weights, dotted
from xutils_torch.collectives import is_dtensor
from xutils_torch.kernels import KERNELS
from xutils_torch.layers import layers_of, modules_by_path
from xutils_torch.parametrizations import names_in_the_models_form
from xutils_torch.pretrained import convert_to_model_names, has_conversion_tables
from xutils_torch.state import ON_META, ModuleHolder, has_custom_loading, tie_of
from xutils_torch.storage import STORAGE, is_dense


class ModuleWeights(Weights):
    library = "torch"

    def __init__(self, model: Any) -> None:
        self._holder = holder = ModuleHolder(model)
        self._modules, layers = modules_by_path(model), layers_of(model)
        state = model.state_dict(keep_vars=True)
        super().__init__({holder.plain_key(key): value for key, value in state.items()}, layers)
        self._ties = {name: tie_of(t) for name, t in self.arrays.items() if is_dense(t)}
        self._for_load_state_dict: dict[str, Any] = {}
        self._written: list[Any] = []

    def tie(self, name: str) -> object:
        return self._ties.get(name) or super().tie(name)

    def has_no_use_for(self, name: str) -> bool:
        path, _, leaf = name.rpartition(".")
        if leaf in getattr(self._modules.get(path), "_non_persistent_buffers_set", ()):
            return True
        # Hugging Face's models list the obsolete keys that their older files contain.
        return any(
            re.search(pattern, name)
            for path, module in self._modules.items()
            for pattern in getattr(module, "_keys_to_ignore_on_load_unexpected", None) or ()
            if name.startswith(path)
        )

    def is_never_saved(self, name: str) -> bool:
        # Hugging Face's models list the weights that they recompute, such as sinusoidal embeddings.
        return any(
            name == dotted([path, key])
            for path, module in self._modules.items()
            if name.startswith(path)
            for key in getattr(module, "_keys_to_ignore_on_save", None) or ()
        )

    def modernized(self, tensors: dict[str, Unread]) -> dict[str, Unread]:
        names = names_in_the_models_form(tensors, self.arrays)
        tensors = {names.get(name, name): tensor for name, tensor in tensors.items()}
        models = {
            f"{path}." if path else "": module
            for path, module in self._modules.items()
            if has_conversion_tables(module)
        }
        for start, model in models.items():
            # The outermost model's tables include those of the models inside it.
            if not any(start.startswith(outer) for outer in models.keys() - {start}):
                own = _under_prefix(start, self.arrays)
                new = convert_to_model_names(_under_prefix(start, tensors), model, own)
                tensors = {name: t for name, t in tensors.items() if not name.startswith(start)}
                tensors |= {start + name: tensor for name, tensor in new.items()}
        return tensors

    def dtype_of(self, name: str) -> str | None:
        tensor = self.arrays[name]
        is_plain = is_lazy(tensor) or (is_dense(tensor) and not tensor.is_quantized)
        return super().dtype_of(name) if is_plain else None

    def shape_of(self, name: str) -> tuple[int, ...] | None:
        tensor = self.arrays[name]
        return tuple(tensor.shape) if not is_lazy(tensor) and is_dense(tensor) else None

    def shape_for(self, name: str, offered: tuple[int, ...]) -> tuple[int, ...]:
        tensor = self.arrays[name]
        if is_lazy(tensor) or (tensor.shape != offered and self._resizes(name, offered)):
            return offered
        return tuple(tensor.shape)

    def check_fillable(self) -> None:
        if any(is_dense(tensor) and tensor.is_meta for tensor in self.arrays.values()):
            raise ValueError(f"cannot fill the model: {ON_META}")

    def memory(self, name: str) -> np.ndarray[Any, Any] | None:
        tensor = self.arrays[name]
        is_plain = type(tensor) in (torch.Tensor, nn.Parameter) and self._loads_by_copy(name)
        if not is_plain or not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
            return None
        self._written.append(tensor)
        return KERNELS.to_numpy(tensor)

    def copy(self, out: np.ndarray[Any, Any], values: np.ndarray[Any, Any]) -> None:
        if out.dtype != values.dtype and out.flags.c_contiguous:  # NumPy is slow with 16 bits
            KERNELS.asarray(out).copy_(KERNELS.asarray(values))
        else:
            super().copy(out, values)

    def put(self, name: str, values: np.ndarray[Any, Any]) -> None:
        tensor = self.arrays[name]
        new = STORAGE.place(values, {}, tensor if is_dtensor(tensor) else None)
        if not self._loads_by_copy(name):
            self._for_load_state_dict[name] = new
            return
        with torch.inference_mode() if tensor.is_inference() else torch.no_grad():
            tensor.copy_(new)

    def filled(self) -> Any:
        # Mark the in-place writes, so that a backward pass through the old values raises.
        torch.autograd.graph.increment_version([t for t in self._written if not t.is_inference()])
        if self._for_load_state_dict:
            self._holder.load(self._holder.state() | self._for_load_state_dict)
        torch.clear_autocast_cache()
        return self._holder.owner

    def _loads_by_copy(self, name: str) -> bool:
        """Whether the weight can be loaded by a plain copy into the layer's own tensor."""
        path, _, leaf = name.rpartition(".")
        module, tensor = self._modules.get(path), self.arrays[name]
        is_its_own = is_dense(tensor) and getattr(module, leaf, None) is tensor
        return is_its_own and not has_custom_loading(module)

    def _resizes(self, name: str, shape: tuple[int, ...]) -> bool:
        return not self._loads_by_copy(name) and self._holder.resizes(name, shape)


def _under_prefix(start: str, named: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(start): x for name, x in named.items() if name.startswith(start)}
