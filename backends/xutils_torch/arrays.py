"""torch tensors."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch._C import _are_functorch_transforms_active
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.masked import MaskedTensor

from xutils._util import InputError, tree_leaves
from xutils.backend import Array, Arrays, DTypeKind, numeric_array

# Floats that NumPy has only through ml_dtypes are converted as integers of the same size.
_EXTRA_FLOATS = {
    torch.bfloat16: (np.dtype(ml_dtypes.bfloat16), torch.int16, np.int16),
    **{
        getattr(torch, name): (np.dtype(getattr(ml_dtypes, name)), torch.int8, np.int8)
        for name in [f"float8_{e}" for e in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
    },
}


class TorchArrays(Arrays):
    def asarray(self, value: Any, like: Array = None) -> Array:
        if isinstance(value, torch.Tensor):
            is_in_place = like is None or value.device == like.device
            return value if is_in_place else self._moved(value, like)
        if isinstance(value, (bool, int, float)):
            # Filling, unlike copying from the host, does not wait for the device.
            dtype = self.widest_float(like) if isinstance(value, float) else None
            return torch.full((), value, dtype=dtype, device=self.device(like))
        if torch.compiler.is_compiling():
            return torch.as_tensor(value, device=self.device(like))
        tensor = _from_numpy(numeric_array(value))
        return tensor if like is None else self._moved(tensor, like)

    def _moved(self, tensor: Array, like: Array) -> Array:
        if tensor.dtype == torch.float64:
            tensor = tensor.to(self.widest_float(like))
        if not (tensor.is_cpu and (like.is_cuda or like.is_meta)):
            return tensor.to(like.device)
        # CUDA reads pinned memory after the call returns, when the caller may have reused it. So
        # pass a copy, which torch keeps alive. Pageable memory is read before the call returns.
        if is_plain(tensor) and tensor.layout is torch.strided and tensor.is_pinned():
            tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        return tensor.to(like.device, non_blocking=is_plain(tensor))

    def dense(self, array: Array) -> Array:
        if array.is_nested or type(array) is MaskedTensor:
            raise InputError(
                f"got a {'nested' if array.is_nested else 'masked'} tensor: pass a plain, padded "
                "tensor, and for a metric also pass mask="
            )
        if array.is_quantized:
            return array.dequantize()
        return array if array.layout is torch.strided else array.to_dense()

    def copy(self, array: Array) -> Array:
        return array.clone()

    def buffer_for(self, count: int, shape: tuple[int, ...], dtype: Any, like: Array) -> Any:
        with torch.inference_mode(False):  # an inference tensor is read-only outside that mode
            return super().buffer_for(count, shape, dtype, like)

    def put_batch(self, buffer: list[Any], index: int, arrays: list[Array]) -> None:
        for column, array in zip(buffer, arrays):  # noqa: B905 (the keyword is slow)
            if type(array) is float:  # assigning it might copy it from the host, and wait
                column[index].fill_(array)
            else:
                column[index] = array.detach() if array.requires_grad else array

    def layout(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout is not torch.strided or value.is_nested:
            return None
        if is_dynamo_compiling() or _are_functorch_transforms_active():
            return None
        return value.shape, value.dtype, value.is_cpu or value.device

    def zeros_on_host(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray[Any, Any]:
        return self.to_numpy(torch.zeros(shape, dtype=dtype, device="cpu"))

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
        return torch.float64 if like is None or has_float64(like) else torch.float32

    def index_dtype(self, like: Array) -> Any:
        return torch.int64

    def detach(self, array: Array) -> Array:
        # `requires_grad` shows neither a tangent of forward mode, nor a gradient beneath `vmap`.
        if array.requires_grad or forward_ad._current_level >= 0:  # noqa: SLF001
            return array.detach()
        return array.detach() if _are_functorch_transforms_active() else array

    def is_traced(self, array: Array) -> bool:
        if torch.compiler.is_compiling() or array.is_meta:
            return True
        return bool(torch._C._functorch.is_batchedtensor(array))

    def ignore_float_errors(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def wait(self, tree: Any = None) -> None:
        if tree is not None:
            tensors = [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
            for device in {t.device for t in tensors if not (t.is_cpu or t.is_meta)}:
                torch.accelerator.synchronize(device)
        elif torch.accelerator.is_available():
            torch.accelerator.synchronize()
            for index in range(torch.cuda.device_count()):
                # Synchronizing an unused GPU would allocate memory on it.
                if torch._C._cuda_hasPrimaryContext(index):  # type: ignore[attr-defined]
                    torch.cuda.synchronize(index)


def has_float64(tensor: Array) -> bool:
    """Whether the tensor's device supports float64. Apple's GPUs and some of Intel's do not."""
    if not tensor.is_xpu:
        return not tensor.is_mps
    if torch.compiler.is_compiling():
        import xutils_torch.xpu  # imported late, because it imports Dynamo

        return bool(xutils_torch.xpu.has_float64(tensor.device.index))
    return bool(torch.xpu.get_device_properties(tensor.device.index).has_fp64)


def is_plain(*tensors: Array) -> bool:
    """Whether operations on these tensors run eagerly, with no compiler, transform or subclass."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return False
    for tensor in tensors:  # noqa: SIM110
        if type(tensor) is not torch.Tensor or tensor.is_xla:  # type: ignore[attr-defined]
            return False
    return True


def has_gradient(tensor: Array) -> bool:
    return bool(tensor.requires_grad or forward_ad.unpack_dual(tensor).tangent is not None)


def _from_numpy(array: np.ndarray[Any, Any]) -> torch.Tensor:
    for dtype, (numpy_dtype, _, bits) in _EXTRA_FLOATS.items():
        if array.dtype == numpy_dtype:
            return _from_numpy(array.view(bits)).view(dtype)
    if not (array.flags.writeable and array.dtype.isnative and min(array.strides, default=0) >= 0):
        array = array.astype(array.dtype.newbyteorder("="), "C")  # torch cannot share this memory
    return torch.from_numpy(array)
