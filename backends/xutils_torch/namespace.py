"""The array API for torch: array-api-compat, with its slow or untraceable functions replaced."""

import builtins
from typing import Any

import array_api_compat.torch as compat
import torch
from array_api_compat.torch import *  # noqa: F403 (which also rebinds int and bool)

_BOUNDS = (type(None), builtins.int, builtins.float)
# These dtypes lack some kernels, so they are moved as signed integers of the same size.
_UNSIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_MOVED_AS = {**_UNSIGNED, torch.float8_e4m3fn: torch.int8, torch.float8_e5m2: torch.int8}


def astype(x: torch.Tensor, dtype: torch.dtype, /, *, copy: bool = True, device: Any = None) -> Any:
    if device is None and x.dtype != dtype:
        return x.type(dtype)
    return x if device is None and not copy else compat.astype(x, dtype, copy=copy, device=device)


def clip(x: torch.Tensor, /, min: Any = None, max: Any = None) -> Any:
    holds_any_bound = x.is_floating_point() or x.dtype in (torch.int32, torch.int64)
    if holds_any_bound and type(min) in _BOUNDS and type(max) in _BOUNDS:
        return x.clamp(min, max)
    return compat.clip(x, min, max)


def where(condition: torch.Tensor, x1: Any, x2: Any, /) -> Any:
    are_tensors = isinstance(x1, torch.Tensor) and isinstance(x2, torch.Tensor)
    if are_tensors and x1.dtype == x2.dtype and x1.dtype in _UNSIGNED:
        bits = _MOVED_AS[x1.dtype]
        return torch.where(condition, x1.view(bits), x2.view(bits)).view(x1.dtype)
    return compat.where(condition, x1, x2)


def take(x: torch.Tensor, indices: torch.Tensor, /, *, axis: Any = None) -> Any:
    return compat.take(x, indices.long(), axis=axis)  # torch 2.7's vmap needs int64


def take_along_axis(x: torch.Tensor, indices: torch.Tensor, /, *, axis: int = -1) -> Any:
    # take_along_dim, unlike gather, makes torch.compile recompile for every shape.
    shape = [
        b if i == axis % x.ndim or a == 1 else a
        for i, (a, b) in enumerate(zip(x.shape, indices.shape, strict=True))
    ]
    source = [x.shape[axis] if i == axis % x.ndim else size for i, size in enumerate(shape)]
    indices = torch.where(indices < 0, indices + x.shape[axis], indices)
    return gather(x.expand(source), axis, indices.expand(shape))


def gather(x: torch.Tensor, axis: int, indices: torch.Tensor) -> torch.Tensor:
    if x.dtype in _MOVED_AS:
        return x.view(_MOVED_AS[x.dtype]).gather(axis, indices.long()).view(x.dtype)
    return x.gather(axis, indices.long())


# compat's cumulative functions use a cached namespace lookup, about which torch.compile warns.


def cumulative_sum(x: torch.Tensor, /, *, axis: int = -1, include_initial: bool = False) -> Any:
    return (_prepend(0, x, axis) if include_initial else x).cumsum(axis)


def cumulative_prod(x: torch.Tensor, /, *, axis: int = -1, include_initial: bool = False) -> Any:
    return (_prepend(1, x, axis) if include_initial else x).cumprod(axis)


def _prepend(first: int, x: torch.Tensor, axis: int) -> torch.Tensor:
    shape = list(x.shape)
    shape[axis] = 1
    return torch.cat([x.new_full(shape, first), x], axis)


# torch.vmap has no rule for moveaxis, which compat's unstack uses too.
moveaxis = torch.movedim


def conj(x: torch.Tensor, /) -> Any:
    return x.conj().resolve_conj()  # torch.vmap has no rule for conj_physical


def unstack(x: torch.Tensor, /, *, axis: int = 0) -> Any:
    return x.unbind(axis)
