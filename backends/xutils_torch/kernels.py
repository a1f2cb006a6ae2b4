"""torch's primitives."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from xutils.backend import Array, Kernels, Parts, rows_in_cache
from xutils_torch import cpu, filtering, namespace
from xutils_torch.arrays import TorchArrays
from xutils_torch.compiler import COMPILER


class TorchKernels(TorchArrays, Kernels):
    compiler = COMPILER

    def quick_or_careful(
        self, quick: Callable[[], Parts], careful: Callable[[], Array], like: Array
    ) -> Array:
        if not self._is_in_memory(like):
            return careful()
        # make_fx and jit.trace record with real tensors, and could not follow a branch.
        is_recorded = torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state()
        return careful() if is_recorded else super().quick_or_careful(quick, careful, like)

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

    def label_rank(self, scores: Array, index: Array) -> Array:
        if not self._is_in_memory(scores, index) or scores.shape[-1] > 2**24:
            return super().label_rank(scores, index)
        scores = self.detach(scores)
        if scores.numel() <= cpu.BUFFER or scores.ndim < 2:
            return cpu.label_rank(self, scores, index)
        return self._in_blocks(rows_in_cache(scores, cpu.BUFFER), cpu.label_rank, (scores, index))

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


KERNELS = TorchKernels(namespace)
