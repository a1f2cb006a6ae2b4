"""The state of torch's tensors, optimizers and schedulers."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from xutils.backend import Array, ArraySpec, Composite, Holder, Node, Placeholder, Storage
from xutils_torch.collectives import is_dtensor
from xutils_torch.kernels import KERNELS
from xutils_torch.pickles import read_pickle
from xutils_torch.shards import split_like
from xutils_torch.sparse import SPARSE, is_sparse, sparse_content, sparse_tensor

_DTYPES = {str(dtype): dtype for dtype in vars(torch).values() if type(dtype) is torch.dtype}


class ParameterHolder(Holder):
    """Loads a trainable tensor in place, because an optimizer refers to it by identity."""

    fixed = True

    def state(self) -> Any:
        return self.owner.detach()

    def load(self, state: Any) -> None:
        self.owner.detach().copy_(torch.as_tensor(state))


class OptimizerHolder(Holder):
    def template(self, saved: Any) -> Any:
        """The state, with entries added so that a sharded parameter's state is sharded like it."""
        template = self.state()
        entries = saved.get("state") if isinstance(saved, dict) else None
        parameters = [p for group in self.owner.param_groups for p in group["params"]]
        for index, parameter in enumerate(parameters if isinstance(entries, dict) else ()):
            if is_dtensor(parameter) and isinstance(own := saved["state"].get(index), dict):
                template["state"][index] = dict.fromkeys(own, parameter.detach())
        return template

    def objections(self, state: Any) -> list[str]:
        groups = state.get("param_groups") if isinstance(state, dict) else None
        return _class_mismatch(self.owner, self.owner.param_groups[0], groups[0]) if groups else []


class SchedulerHolder(Holder):
    def objections(self, state: Any) -> list[str]:
        return _class_mismatch(self.owner, self.state(), state) if isinstance(state, dict) else []


class TorchStorage(Storage):
    def holder(self, value: Any) -> Holder | None:
        if isinstance(value, torch.Tensor):
            return ParameterHolder(value) if value.requires_grad and value.is_leaf else None
        if isinstance(value, torch.optim.Optimizer):
            return OptimizerHolder(value)
        if isinstance(value, torch.optim.lr_scheduler.LRScheduler):
            return SchedulerHolder(value)
        return None

    def node(self, value: Any) -> Node | None:
        if not is_sparse(value):
            return None
        content = sparse_content(value)
        return Node(content, sparse_tensor, fixed=False, kind=SPARSE, spec=self.spec(value))

    def assemble(self, composite: Composite) -> Any:
        return sparse_tensor(composite.content) if composite.kind == SPARSE else None

    def placeholder(self, value: Any) -> Placeholder | None:
        if isinstance(value, (torch.dtype, torch.device)):
            return Placeholder(f"torch.{type(value).__name__}", str(value))
        return Placeholder("torch.Size", list(value)) if isinstance(value, torch.Size) else None

    def fill(self, placeholder: Placeholder) -> Any:
        match placeholder.kind:
            case "torch.dtype":
                return _DTYPES[placeholder.detail]
            case "torch.device":
                return torch.device(placeholder.detail)
            case "torch.Size":
                return torch.Size(placeholder.detail)
        return None

    def spec(self, array: Array) -> ArraySpec:
        return ArraySpec(str(array.dtype).removeprefix("torch."), tuple(array.shape))

    def host_copy(self, array: Array) -> Array:
        return array.detach().to("cpu", copy=True)

    def place(self, values: Array, traits: dict[str, Any], like: Array) -> Array:
        if isinstance(values, (np.ndarray, np.generic)):
            if values.dtype == np.float64:  # `asarray` would narrow it for some devices
                values = torch.from_numpy(np.asarray(values, order="C"))
            else:
                values = self.ops.asarray(values)
        if is_dtensor(like):  # an optimizer's scalar step count is not sharded
            return split_like(values, like) if values.ndim or not like.ndim else values
        return values if like is None or like.is_meta else values.to(like.device)

    def identity(self, array: Array) -> object:
        # A state dict has a separate tensor object for each key, so ties show only in the memory.
        if not is_dense(array) or type(array) is not torch.Tensor or not array.data_ptr():
            return id(array)
        view = (array.dtype, array.shape, array.stride(), array.is_conj(), array.is_neg())
        return (array.device, array.data_ptr(), *view)

    def read_native(self, path: Path, trusted: bool = False) -> Any:
        return read_pickle(path, trusted)


def is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not is_lazy(value) and value.layout == torch.strided


def _class_mismatch(owner: Any, own: Iterable[str], saved: Iterable[str]) -> list[str]:
    """Report a state that another class saved, which torch would load without checking.

    A newer version of a class only adds keys, while another class has both missing and extra keys.
    """
    missing, extra = set(own) - set(saved), set(saved) - set(own)
    if not (missing and extra):
        return []
    return [f"it was not saved by {type(owner).__name__}, which has no {', '.join(sorted(extra))}"]


STORAGE = TorchStorage(KERNELS)
