"""Counts the work that eager torch gives an accelerator, by running on the meta device."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def on_device(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Work(TorchDispatchMode):
    """The launches and the memory traffic of the calls made inside this context.

    A launch is a call that is neither a view nor an allocation. Its traffic is the size of its
    tensors in bytes.

    Reading a value back needs no count, since a meta tensor has none and raises.
    """

    def __init__(self):
        super().__init__()
        self.launches, self.traffic, self.waits, self.peak = [], 0, 0, 0
        self._held = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        given, made = _tensors((args, kwargs)), _tensors(result)
        if function.is_view or not any(tensor.is_meta for tensor in made):
            return result
        known = {id(tensor.untyped_storage()) for tensor in given}
        for storage in (tensor.untyped_storage() for tensor in made):
            if id(storage) not in known:
                self._held[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._held.pop, id(storage), None)
        self.peak = max(self.peak, sum(self._held.values()))
        if "empty" not in function.__name__:
            self.launches.append(function.__name__)
            self.traffic += sum(tensor.nbytes for tensor in (*given, *made))
            is_upload = any(tensor.is_cpu and tensor.ndim for tensor in given)
            self.waits += is_upload and not (kwargs or {}).get("non_blocking")
        return result
