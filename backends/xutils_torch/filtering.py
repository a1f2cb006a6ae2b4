"""The separable filter at full precision, whatever TF32 and autocast are set to."""

import functools
from collections.abc import Sequence

import torch

from xutils.backend import Array, band_of
from xutils_torch.arrays import has_gradient

_STEP = 16  # outputs for each product with the band
_MIN_PIXELS_TO_LOOP = 2**16  # pixels of a plane


def by_shifted_sums(planes: Array, taps: Sequence[float]) -> Array:
    """Filter with one pass for each tap. A compiler fuses the passes."""
    height, width = planes.shape[-2:]
    # Flatten first: torch 2.7's compiler merges both loops, but sizes a buffer by the last axis.
    down = _along_rows(planes.flatten(-2), taps, step=width)
    return _along_rows(down.unflatten(-1, (height - len(taps) + 1, width)), taps, step=1)


def _along_rows(rows: Array, taps: Sequence[float], step: int) -> Array:
    size = rows.shape[-1] - step * (len(taps) - 1)
    total = rows[..., :size] * taps[0]
    for shift in range(1, len(taps)):
        total.add_(rows.narrow(-1, step * shift, size), alpha=taps[shift])
    return total


def is_depthwise(planes: Array) -> bool:
    """Whether CUDA's depthwise kernel applies. A single plane would use cuBLAS, and so TF32."""
    return bool(planes.shape[:-2].numel() > 1 and 0 < planes.numel() < 2**31)


def by_convolutions(planes: Array, taps: Array) -> Array:
    """Filter on an accelerator with one launch for each axis, treating the planes as channels."""
    image = planes.reshape(1, -1, *planes.shape[-2:]).contiguous()
    across = taps.expand(image.shape[1], 1, 1, -1)
    with torch._C._DisableAutocast():
        for weights in (across.mT, across):
            image = _convolved(image, weights)
    return image.view(*planes.shape[:-2], *image.shape[-2:])


def _convolved(image: Array, weights: Array) -> Array:
    if image.is_meta:  # torch 2.7 has no meta kernel for _convolution
        return torch.conv2d(image, weights, groups=image.shape[1])
    return torch._convolution(  # the only form that can disable TF32 for one call
        image,
        weights,
        bias=None,
        stride=(1, 1),
        padding=(0, 0),
        dilation=(1, 1),
        transposed=False,
        output_padding=(0, 0),
        groups=image.shape[1],
        benchmark=False,
        deterministic=True,
        cudnn_enabled=False,
        allow_tf32=False,
    )


def multiplies_in_full_precision() -> bool:
    matmul = getattr(torch.backends.mkldnn, "matmul", None)  # from torch 2.9
    precision = matmul.fp32_precision if matmul else torch.get_float32_matmul_precision()
    return precision in ("none", "ieee", "highest") and not torch.is_autocast_enabled("cpu")


def by_banded_products(planes: Array, taps: tuple[float, ...]) -> Array:
    """Filter on a CPU by products with a banded matrix, in one or two passes for each axis."""
    band, reach = _band(taps, planes.dtype), len(taps) - 1
    height, width = planes.shape[-2:]
    is_large = height * width >= _MIN_PIXELS_TO_LOOP and reach <= _STEP <= height - reach
    if is_large and not has_gradient(planes):
        return _without_copies(planes, band, reach)
    return _filter_vertically(_filter_vertically(planes, band, reach).mT, band, reach).mT


def _filter_vertically(planes: Array, band: Array, reach: int) -> Array:
    return torch.cat([(a @ b).flatten(-3, -2) for a, b in _factors(planes, band, reach)], dim=-2)


def _factors(planes: Array, band: Array, reach: int) -> list[tuple[Array, Array]]:
    """Pairs of matrices whose products, stacked vertically, are `planes` filtered vertically."""
    whole, rest = divmod(planes.shape[-2] - reach, _STEP)
    last = band[:rest, : rest + reach], planes[..., None, whole * _STEP :, :]
    return [(band, planes.unfold(-2, _STEP + reach, _STEP).mT), last] if whole else [last]


def _without_copies(planes: Array, band: Array, reach: int) -> Array:
    """Filter by writing each product straight into the output, which autograd does not allow.

    The horizontal pass treats a plane as one long row, to avoid a transpose. Windows that straddle
    two rows land in the last columns, which are dropped.
    """
    *leading, height, width = planes.shape
    size = (height - reach) * width
    steps = -(-size // _STEP)
    down = planes.new_empty(steps + 1, _STEP)
    down[-2:] = 0
    rows, whole = down.view(-1)[:size].view(-1, width), (height - reach) // _STEP * _STEP
    places = rows[:whole].unflatten(0, (-1, _STEP)), rows[None, whole:]
    filtered = planes.new_empty(planes.shape[:-2].numel(), steps, _STEP)
    for plane, across in zip(planes.reshape(-1, height, width), filtered, strict=True):
        for (weights, windows), place in zip(_factors(plane, band, reach), places, strict=True):
            torch.bmm(weights.expand(len(windows), -1, -1), windows, out=place)
        torch.mm(down[:-1], band.T[:_STEP], out=across)
        across.addmm_(down[1:, :reach], band.T[_STEP:])
    return filtered.flatten(1)[:, :size].view(*leading, height - reach, width)[..., : width - reach]


@functools.cache
def _band(taps: tuple[float, ...], dtype: torch.dtype) -> torch.Tensor:
    with torch.inference_mode(False):  # the cached tensor outlives the caller's mode
        return torch.tensor(band_of(taps, _STEP), dtype=dtype, device="cpu")
