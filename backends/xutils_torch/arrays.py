"""torch tensors."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import ml_dtypes
import numpy as np
import torch

from xutils._tree import tree_leaves
from xutils.backend.arrays import (
    Array,
    Arrays,
    DTypeKind,
    Function,
    Parts,
    of_numbers,
    rows_in_cache,
)
from xutils_torch import cpu, filtering, namespace
from xutils_torch.compiling import Compiled

# The floats that NumPy has only through ml_dtypes cross over as integers of their size.
_EXTRA_FLOATS = {
    torch.bfloat16: (np.dtype(ml_dtypes.bfloat16), torch.int16, np.int16),
    torch.float8_e4m3fn: (np.dtype(ml_dtypes.float8_e4m3fn), torch.int8, np.int8),
    torch.float8_e5m2: (np.dtype(ml_dtypes.float8_e5m2), torch.int8, np.int8),
}


class TorchArrays(Arrays):
    def asarray(self, value: Any, like: Array = None) -> Array:
        if isinstance(value, torch.Tensor):
            return value if like is None or value.device == like.device else value.to(like.device)
        if isinstance(value, (bool, int, float)):
            # Filling, unlike copying from the host, does not wait for the device.
            dtype = self.widest_float(like) if isinstance(value, float) else None
            return torch.full((), value, dtype=dtype, device=self.device(like))
        if torch.compiler.is_compiling():
            return torch.as_tensor(value, device=self.device(like))
        tensor = _from_numpy(of_numbers(value))
        if tensor.dtype == torch.float64:
            tensor = tensor.to(self.widest_float(like))
        return tensor if like is None else tensor.to(like.device)

    def are_in_place(self, values: Iterable[Any], like: Array) -> bool:
        if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
            return False
        device = like.device
        for value in values:
            if type(value) is not torch.Tensor or value.requires_grad or value.device != device:
                return False
        return True

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        if array.dtype in _EXTRA_FLOATS:
            dtype, bits, _ = _EXTRA_FLOATS[array.dtype]
            return np.asarray(array.detach().view(bits).numpy(force=True).view(dtype))
        return np.asarray(array.numpy(force=True))

    def on_host(self, array: Array) -> bool:
        return bool(array.is_cpu)

    def kind(self, array: Array) -> DTypeKind:
        dtype = array.dtype
        if dtype.is_floating_point:
            return "float"
        return "bool" if dtype == torch.bool else "other" if dtype.is_complex else "integer"

    def widest_float(self, like: Array) -> Any:
        return torch.float32 if like is not None and like.is_mps else torch.float64

    def index_dtype(self, like: Array) -> Any:
        return torch.int64

    def detach(self, array: Array) -> Array:
        return array.detach() if array.requires_grad else array

    def compile(self, function: Function) -> Function:
        return Compiled(function)  # type: ignore[return-value]

    def is_traced(self, array: Array) -> bool:
        if torch.compiler.is_compiling() or array.is_meta:
            return True
        return bool(torch._C._functorch.is_batchedtensor(array))

    def quiet(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def wait(self, tree: Any = None) -> None:
        if tree is not None:
            tensors = [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
            for device in {t.device for t in tensors if not (t.is_cpu or t.is_meta)}:
                torch.accelerator.synchronize(device)
        elif torch.accelerator.is_available():
            torch.accelerator.synchronize()

    def segment_sum(self, values: Array, index: Array, size: int) -> Array:
        return values.new_zeros((size, *values.shape[1:])).index_add(0, index, values)

    def segment_max(self, values: Array, index: Array, size: int) -> Array:
        index = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
        lowest = values.new_full((size, *values.shape[1:]), -torch.inf)
        return lowest.scatter_reduce(0, index, values, "amax")

    def segment_count(self, index: Array, size: int) -> Array:
        if self._is_in_memory(index):  # elsewhere bincount waits for the device
            return cpu.count(index, size)
        if torch.compiler.is_compiling() and self.on_host(index):
            if index.shape[0] > 2**16:
                return cpu.count_opaquely(index, size)
            if size <= 16:  # comparing fuses with what comes before, and a scatter does not
                return (self.arange(size, index).unsqueeze(-1) == index).sum(-1)
        return super().segment_count(torch.as_tensor(index, dtype=torch.int64), size)

    def surely_below(self, integers: Array, stop: int) -> bool:
        return self._is_in_memory(integers) and cpu.all_below(integers, stop)

    def pick(self, values: Array, index: Array) -> Array:
        return values.gather(-1, index.unsqueeze(-1)).squeeze(-1)

    def put_rows(self, buffer: Array, index: Array, rows: Array) -> Array:
        with_spare_row = torch.cat([buffer, buffer[:1]])
        return with_spare_row.index_put((index,), rows)[:-1]

    def count_ahead(self, scores: Array, index: Array) -> Array:
        if not self._is_in_memory(scores, index) or scores.shape[-1] > 2**24:
            return super().count_ahead(scores, index)
        pair = self.detach(scores), index
        if scores.numel() <= cpu.BUFFER or scores.ndim < 2:
            return cpu.count_ahead(self, *pair)
        return self._in_blocks(rows_in_cache(scores, cpu.BUFFER), cpu.count_ahead, pair)

    def _places_before(self, index: Array, size: int) -> Array:
        if torch.compiler.is_compiling() and self.on_host(index) and size <= 2**24:
            return cpu.stored_range(size) < index.float().unsqueeze(-1)
        return super()._places_before(index, size)

    def search_rows(self, ascending: Array, levels: Array, side: str) -> Array:
        return torch.searchsorted(ascending.contiguous(), levels.contiguous(), side=side)

    def squared_distance(self, first: Array, second: Array = None) -> Array:
        if torch.compiler.is_compiling() and self.on_host(first) and first.shape[-1] > 2**16:
            return cpu.sum_in_short_rows((first if second is None else first - second).square())
        if first.ndim < 2 or not self._is_in_memory(first):
            return super().squared_distance(first, second)
        return self.map_blocks(
            cpu.squared_distance, (first,) if second is None else (first, second)
        )

    def separable_filter(self, planes: Array, taps: Sequence[float]) -> Array:
        if self._is_in_memory(planes) and filtering.multiplies_in_full_precision():
            return filtering.separable_filter(planes, tuple(taps))
        # Shifted sums, since a convolution is subject to TF32 and autocast.
        for axis in (-2, -1):
            size = planes.shape[axis] - len(taps) + 1
            total = planes.narrow(axis, 0, size) * taps[0]
            for shift in range(1, len(taps)):
                total.add_(planes.narrow(axis, shift, size), alpha=taps[shift])
            planes = total
        return planes

    def map_rows(self, function: Callable[..., Any], *arrays: Array) -> Any:
        return torch.vmap(function)(*arrays)

    def map_blocks(self, function: Callable[..., Any], arrays: Parts, *options: Hashable) -> Any:
        if self._is_in_memory(*arrays):
            return self._in_blocks(rows_in_cache(arrays[0]), function, arrays, *options)
        is_huge = self.on_host(arrays[0]) and arrays[0].numel() > cpu.HUGE
        if is_huge and torch.compiler.is_compiling() and not any(a.requires_grad for a in arrays):
            return cpu.in_eighths(lambda *blocks: function(self, *blocks, *options), arrays)
        return function(self, *arrays, *options)

    def _is_in_memory(self, *arrays: Array) -> bool:
        """Whether these are ordinary CPU tensors, whose values are there to be read."""
        if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
            return False
        for array in arrays:
            if type(array) is not torch.Tensor or not self.on_host(array):
                return False
        return True


def _from_numpy(array: np.ndarray[Any, Any]) -> torch.Tensor:
    for dtype, (numpy_dtype, _, bits) in _EXTRA_FLOATS.items():
        if array.dtype == numpy_dtype:
            return _from_numpy(array.view(bits)).view(dtype)
    shareable = (
        array.flags.writeable and array.dtype.isnative and min(array.strides, default=0) >= 0
    )
    return torch.from_numpy(
        array if shareable else array.astype(array.dtype.newbyteorder("="), "C")
    )


ARRAYS = TorchArrays(namespace)
