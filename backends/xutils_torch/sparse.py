"""Storing sparse tensors as their dense indices and values."""

from typing import Any

import torch

from xutils.backend import Array
from xutils_torch.kernels import KERNELS

SPARSE = "torch.sparse"
_BY_ROWS, _BY_COLUMNS = ("crow_indices", "col_indices"), ("ccol_indices", "row_indices")
_INDICES = {
    # The public accessors need a coalesced tensor, and coalescing would change later rounding.
    "sparse_coo": ("_indices",),
    **dict.fromkeys(("sparse_csr", "sparse_bsr"), _BY_ROWS),
    **dict.fromkeys(("sparse_csc", "sparse_bsc"), _BY_COLUMNS),
}
_LAYOUTS = {getattr(torch, name): name for name in _INDICES}


def is_sparse(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout in _LAYOUTS


def sparse_content(tensor: Array) -> dict[str, Any]:
    tensor, layout = tensor.detach(), _LAYOUTS[tensor.layout]
    return {
        "layout": layout,
        "shape": list(tensor.shape),
        "indices": [getattr(tensor, accessor)() for accessor in _INDICES[layout]],
        "values": tensor._values() if tensor.is_sparse else tensor.values(),  # noqa: SLF001
        "coalesced": not tensor.is_sparse or tensor.is_coalesced(),
    }


def sparse_tensor(content: dict[str, Any]) -> Array:
    """Rebuild a sparse tensor. The indices are validated, since bad ones would corrupt memory."""
    parts = [KERNELS.asarray(part) for part in (*content["indices"], content["values"])]
    options = {"size": content["shape"], "device": parts[-1].device, "check_invariants": True}
    if content["layout"] == "sparse_coo":
        indices, values = parts
        return torch.sparse_coo_tensor(
            indices, values, is_coalesced=content["coalesced"], **options
        )
    layout = {name: layout for layout, name in _LAYOUTS.items()}[content["layout"]]
    compressed, plain, values = parts
    return torch.sparse_compressed_tensor(compressed, plain, values, layout=layout, **options)
