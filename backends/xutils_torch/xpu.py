"""Querying an Intel GPU's properties while torch.compile traces."""

import torch


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def has_float64(index: int | None) -> bool:
    return bool(torch.xpu.get_device_properties(index).has_fp64)
