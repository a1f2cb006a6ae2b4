"""torch's primitives."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from xutils._util import tree_leaves
from xutils.backend import Array, Kernels, Parts, rows_in_cache
from xutils_torch import cpu, filtering, gradients, histograms, matching, namespace, norms
from xutils_torch.arrays import TorchArrays, has_gradient, is_plain
from xutils_torch.compiler import COMPILER
from xutils_torch.networks import TorchNetworks

_SCORES_ON_DEVICE = 2**26  # at once: 256 MiB for each float32 temporary
_FEW_ON_DEVICE = 2**22  # values, for which a launch costs about as much as a pass
_FEW_BINS = 16


class _Bits(torch.autograd.Function):
    """A view of floats as int32, with the `vmap` rule that torch 2.7 lacks."""

    @staticmethod
    def forward(floats: Array) -> Array:
        return floats.view(torch.int32)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, axes: tuple[int], floats: Array) -> tuple[Array, int]:
        return _Bits.apply(floats), axes[0]  # type: ignore[no-untyped-call]


class TorchKernels(TorchArrays, TorchNetworks, Kernels):
    compiler = COMPILER

    def materialize(self, array: Array) -> Array:
        if not torch.compiler.is_compiling():
            return array
        import xutils_torch.barrier  # imported late, because it imports Inductor

        return xutils_torch.barrier.materialize(array)

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        if not gradients.is_differentiating():
            return super().to_numpy(array)
        with torch._C._DisableFuncTorch():  # noqa: SLF001
            return super().to_numpy(gradients.unwrapped(array))

    def depending_on(self, value: Array, sources: Any, refusal: str | None = None) -> Array:
        if not gradients.is_differentiating():
            return value
        return gradients.depending_on(value, tree_leaves(sources), refusal)

    def with_fast_path(
        self, fast: Callable[[], Parts], exact: Callable[[], Array], like: Array
    ) -> Array:
        if not self._may_branch_on(like):
            return exact()
        values, is_valid = fast()
        return values if is_valid.all() else exact()

    def count_true(self, flags: Array, ndim: int = 1) -> Array:
        if self.on_host(flags):
            return super().count_true(flags, ndim)
        return flags.sum(tuple(range(ndim)), dtype=self._count_dtype(flags))

    def sum_and_count(self, values: Array, ndim: int) -> Array:
        if not is_plain(values) or has_gradient(values):
            return super().sum_and_count(values, ndim)
        count = math.prod(values.shape[:ndim])
        both = values.new_full((*values.shape[ndim:], 2), count, dtype=torch.float64)
        torch.sum(values, tuple(range(ndim)), dtype=torch.float64, out=both.select(-1, 0))
        return both

    def add_each(self, firsts: list[Array], seconds: list[Array]) -> Sequence[Array]:
        if len(firsts) == 1 or not is_plain(*firsts, *seconds):
            return super().add_each(firsts, seconds)
        return torch._foreach_add(firsts, seconds)

    def norm(self, arrays: Sequence[Array]) -> Array:
        return norms.global_norm(arrays, super().norm)

    def or_not(self, first: Array, second: Array) -> Array:
        return first >= second

    def minus_product(self, values: Array, first: Array, second: Array) -> Array:
        return torch.addcmul(values, first, second, value=-1)

    def weighted_sums(self, weights: Array, rows: Array) -> Array:
        if self._is_plain_cpu(weights, rows) and filtering.multiplies_in_full_precision():
            return weights @ rows
        wide = self.widest_float(rows)  # autocast and TF32 leave float64 alone
        return (weights.to(wide) @ rows.to(wide)).to(rows.dtype)

    def solve(self, matrices: Array, vectors: Array) -> Array:
        # Use Cholesky: MKL's batched LU hangs once torch.set_num_threads has been called.
        lower, failed = torch.linalg.cholesky_ex(matrices)
        half = torch.linalg.solve_triangular(lower, vectors.unsqueeze(-1), upper=False)
        solved = torch.linalg.solve_triangular(lower.mT, half, upper=True).squeeze(-1)
        return torch.where(failed.unsqueeze(-1) == 0, solved, torch.nan)

    def bitcast_to_int32(self, floats: Array) -> Array:
        if torch.compiler.is_compiling() or is_plain(floats):
            return floats.view(torch.int32)
        return _Bits.apply(floats.detach())  # type: ignore[no-untyped-call]

    def segment_sum(self, values: Array, index: Array, size: int) -> Array:
        if values.ndim == 1 and not self.on_host(values) and histograms.is_crowded(index, size):
            return histograms.sum_in_lanes(values, index, size)
        totals = values.new_zeros((size, *values.shape[1:]))
        add = totals.index_add_ if is_plain(values, index) else totals.index_add
        return add(0, index, values)

    def segment_max(self, values: Array, index: Array, size: int) -> Array:
        index = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
        lowest = values.new_full((size, *values.shape[1:]), -torch.inf)
        return lowest.scatter_reduce(0, index, values, "amax")

    def segment_count(self, index: Array, size: int) -> Array:
        if self._is_plain_cpu(index):  # elsewhere bincount waits for the device
            if size == 2 and index.shape[0] > 2**13:  # bincount is slow on repeated values
                ones = index.sum()
                return torch.stack([index.shape[0] - ones, ones])
            return torch.bincount(index, minlength=size)
        if torch.compiler.is_compiling() and self.on_host(index) and index.shape[0] > 2**16:
            return cpu.count_opaquely(index, size)
        # Comparing needs no atomic additions, and fuses with what comes before.
        if size <= _FEW_BINS and (torch.compiler.is_compiling() or index.shape[0] <= 2**16):
            return self.count_true(index.unsqueeze(-1) == self.arange(size, index))
        ones = index.new_ones((), dtype=self._count_dtype(index)).expand(index.shape)
        return self.segment_sum(ones, index.long(), size)

    def known_below(self, integers: Array, stop: int) -> bool:
        return self._is_plain_cpu(integers) and cpu.all_below(integers, stop)

    def known_within(self, floats: Array, low: float, high: float) -> bool:
        return self._may_branch_on(floats) and cpu.all_within(floats, low, high)

    def any_outside(self, rows: Array, low: float, high: float) -> Array:
        if self.known_within(rows, low, high):
            return rows.new_zeros(rows.shape[:-1], dtype=torch.bool)
        return super().any_outside(rows, low, high)

    def take_last_axis(self, values: Array, index: Array) -> Array:
        return namespace.gather(values, -1, index.unsqueeze(-1)).squeeze(-1)

    def rows_at(self, values: Array, index: Sequence[Array]) -> Array:
        return values[tuple(index)]

    def put_rows(self, buffer: Array, index: Array, rows: Array) -> Array:
        with_spare_row = torch.cat([buffer, buffer[:1]])
        put = with_spare_row.index_put_ if is_plain(buffer, rows) else with_spare_row.index_put
        return put((index,), rows)[:-1]

    def by_column(self, rows: Array) -> Array:
        if self._is_plain_cpu(rows) and cpu.has_many_short_rows(rows):
            is_wide = rows.dtype == torch.float64
            return cpu.by_column(rows, torch.float64 if is_wide else torch.float32)
        return self.floating(rows)

    def search_rows(self, ascending: Array, levels: Array, side: str) -> Array:
        return torch.searchsorted(ascending.contiguous(), levels.contiguous(), side=side)

    def count_at_or_above(self, scores: Array, flags: Array) -> Array:
        if self._is_plain_cpu(scores, flags) and cpu.has_many_short_rows(scores):
            return cpu.count_at_or_above(scores.detach(), flags)
        if self._is_plain_cpu(scores, flags) and scores.shape[-1] >= cpu.FEW_CLASSES:
            return cpu.count_reaching_in_order(scores.detach(), flags)
        return super().count_at_or_above(scores, flags)

    def best_matching(self, gains: Array) -> Array:
        return matching.best_total(gains)

    def top(self, scores: Array) -> tuple[Array, Array]:
        if scores.shape[-1] > cpu.FEW_CLASSES and self._is_plain_cpu(scores):
            return cpu.top(self.floating(self.detach(scores)))
        is_comparable = scores.element_size() > 1  # max has no float8 kernel
        highest, index = (scores if is_comparable else scores.float()).max(-1)
        return index, highest

    def label_rank(self, scores: Array, index: Array) -> Array:
        if self._is_plain_cpu(scores, index) and scores.shape[-1] <= 2**24:
            return cpu.label_rank(self.floating(self.detach(scores)), index)
        return super().label_rank(scores, index)

    def _indices_before(self, index: Array, size: int) -> Array:
        if torch.compiler.is_compiling() and self.on_host(index) and size <= 2**24:
            places = cpu.stored(torch.arange(size, dtype=torch.float32, device="cpu"))
            return places < index.float().unsqueeze(-1)
        return super()._indices_before(index, size)

    def log_softmax(self, logits: Array, index: Array = None) -> Array:
        # On a CPU, torch's log_softmax sums sequentially, and so loses the smallest probabilities.
        exact = functools.partial(super().log_softmax, logits, index)
        # Half-precision logits are copied to float32 anyway, and `exact` reuses that copy.
        has_fast_path = index is not None and logits.dtype == torch.float32
        if has_fast_path and self._is_plain_cpu(logits, index) and not has_gradient(logits):
            fast = functools.partial(cpu.log_probability, logits, index)
            return self.with_fast_path(fast, exact, logits)
        if self.on_host(logits) or torch.compiler.is_compiling():
            return exact()
        logs = self.floating(logits).log_softmax(-1)
        return logs if index is None else self.take_last_axis(logs, index)

    def _sum_of_exp(self, floats: Array, offset: Array, is_scratch: bool) -> Array:
        below = floats.sub_(offset) if is_scratch else floats - offset
        terms = cpu.exp_(below) if self._is_plain_cpu(below) else below.exp_()
        return terms.sum(-1, keepdim=True)

    def squared_distance(self, first: Array, second: Array = None, ndim: int = 1) -> Array:
        arrays, axes = (first,) if second is None else (first, second), tuple(range(-ndim, 0))
        on_host = self.on_host(first)
        is_long = on_host and math.prod(first.shape[-ndim:]) > cpu.SHORT_ROW
        if is_long and torch.compiler.is_compiling():
            gaps = first if second is None else first - second
            return cpu.sum_in_short_rows(gaps.square().flatten(-ndim))
        if not is_plain(*arrays) or any(map(has_gradient, arrays)):
            return super().squared_distance(first, second, ndim)
        if not on_host or first.numel() <= cpu.FEW_SQUARES:
            return _squares(*arrays).sum(axes)

        def of_block(_: Kernels, *block: Array) -> Array:
            if is_long and ndim == 1:
                return cpu.energy(block[0] if second is None else block[0] - block[1])
            return _squares(*block).sum(axes)

        if first.ndim == ndim or (second is None and is_long):
            return of_block(self, *arrays)
        return self._in_blocks(rows_in_cache(first, cpu.SQUARES_AT_ONCE), of_block, arrays)

    def row_norms(self, rows: Array) -> Array:
        return torch.linalg.vector_norm(rows, dim=-1)  # which stores no squares

    def peak(self, rows: Array) -> Array:
        if torch.compiler.is_compiling() and self.on_host(rows) and rows.shape[-1] > cpu.SHORT_ROW:
            rows = cpu.peaks_across_slices(rows)
        return super().peak(rows)

    def _channels_first(self, images: Array) -> Array:
        planes = super()._channels_first(images)
        if torch.compiler.is_compiling() and self.on_host(planes) and not planes.is_contiguous():
            return cpu.stored(planes.contiguous())
        return planes

    def separable_filter(self, planes: Array, taps: Sequence[float]) -> Array:
        if self._is_plain_cpu(planes) and filtering.multiplies_in_full_precision():
            return filtering.by_banded_products(planes, tuple(taps))
        if is_plain(planes) and not self.on_host(planes) and filtering.is_depthwise(planes):
            weights = torch.tensor(taps, dtype=planes.dtype, device="cpu")
            return filtering.by_convolutions(planes, self.asarray(weights, planes))
        return filtering.by_shifted_sums(planes, taps)

    def map_rows(self, function: Callable[..., Any], *arrays: Array) -> Any:
        return torch.vmap(function)(*arrays)

    def map_sequentially(self, function: Callable[[Array], Any], rows: Array) -> Any:
        is_transformed = (
            not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active()
        )
        if torch.is_grad_enabled() and not is_transformed:  # torch.func rejects checkpointing
            function = functools.partial(checkpoint, function, use_reentrant=False)
        return super().map_sequentially(function, rows)

    def map_blocks(self, function: Callable[..., Any], arrays: Parts, *options: Hashable) -> Any:
        if self._is_plain_cpu(*arrays):
            return self._in_blocks(rows_in_cache(arrays[0]), function, arrays, *options)
        is_huge = self.on_host(arrays[0]) and arrays[0].numel() > cpu.HUGE
        if is_huge and torch.compiler.is_compiling() and not any(a.requires_grad for a in arrays):
            return cpu.in_eighths(lambda *blocks: function(self, *blocks, *options), arrays)
        return function(self, *arrays, *options)

    def map_sum_and_gap(self, function: Callable[..., Parts], first: Array, second: Array) -> Parts:
        if self.on_host(first) or not is_plain(first, second) or not _is_worth_joining(first):
            return super().map_sum_and_gap(function, first, second)
        if has_gradient(first) or has_gradient(second):  # autograd does not allow `out`
            return super().map_sum_and_gap(function, first, second)
        both = first.new_empty((2, *first.shape))
        torch.add(first, second, out=both[0])
        torch.sub(first, second, out=both[1])
        parts, count = function(self, both.flatten(0, 1)), len(first)
        return *[part[:count] for part in parts], *[part[count:] for part in parts]

    def _scores_at_once(self, scores: Array) -> int | None:
        if not is_plain(scores) or scores.requires_grad:  # each block's gradient is full-size
            return None
        return cpu.SCORES_AT_ONCE if self.on_host(scores) else _SCORES_ON_DEVICE

    def _count_dtype(self, like: Array) -> Any:
        """The dtype for counts: float64 like the state, or int64 on a device without float64."""
        return torch.float64 if self.widest_float(like) == torch.float64 else torch.int64

    def _is_plain_cpu(self, *arrays: Array) -> bool:
        """Whether all arrays are plain CPU tensors, whose values can be read at once."""
        return is_plain(*arrays) and all(map(self.on_host, arrays))

    def _may_branch_on(self, array: Array) -> bool:
        """Whether Python may branch on the values. make_fx and jit.trace cannot record a branch."""
        if not (is_plain(array) and self.on_host(array)):
            return False
        return not (torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state())


def _is_worth_joining(rows: Array) -> bool:
    """Whether to halve an accelerator's launches, at the price of larger temporaries.

    A single plane is always joined, because the depthwise convolution needs two.
    """
    return bool(len(rows) == 1 or rows.numel() <= _FEW_ON_DEVICE)


def _squares(first: Array, second: Array = None) -> Array:
    """`(first - second) ** 2` in one pass. The public `mse_loss` adds microseconds of Python."""
    if second is None:
        return first.square()
    return torch._C._nn.mse_loss(first, second, 0)  # type: ignore[arg-type]  # noqa: SLF001


KERNELS = TorchKernels(namespace)
