"""The separable filter on a CPU, as products with a small banded matrix.

That takes a pass or two an axis, where shifted sums take one a tap.
"""

import functools

import torch
from torch.autograd.forward_ad import unpack_dual

from xutils.backend import Array

_STEP = 16  # outputs for each product with the band
_WORTH_A_LOOP = 2**16  # pixels of a plane


def multiplies_in_full_precision() -> bool:
    precision = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
    return precision in ("none", "ieee") and not torch.is_autocast_enabled("cpu")


def separable_filter(planes: Array, taps: tuple[float, ...]) -> Array:
    band, reach = _band(taps, planes.dtype), len(taps) - 1
    has_gradient = planes.requires_grad or unpack_dual(planes).tangent is not None
    height, width = planes.shape[-2:]
    if height * width >= _WORTH_A_LOOP and reach <= _STEP <= height - reach and not has_gradient:
        return _without_copies(planes, band, reach)
    return _down(_down(planes, band, reach).mT, band, reach).mT


def _down(planes: Array, band: Array, reach: int) -> Array:
    return torch.cat([(a @ b).flatten(-3, -2) for a, b in _factors(planes, band, reach)], dim=-2)


def _factors(planes: Array, band: Array, reach: int) -> list[tuple[Array, Array]]:
    """Pairs whose products, one below the other, are `planes` filtered down their columns."""
    whole, rest = divmod(planes.shape[-2] - reach, _STEP)
    last = band[:rest, : rest + reach], planes[..., None, whole * _STEP :, :]
    return [(band, planes.unfold(-2, _STEP + reach, _STEP).mT), last] if whole else [last]


def _without_copies(planes: Array, band: Array, reach: int) -> Array:
    """Writes each product into its place, which autograd does not allow.

    Across, a plane is filtered as one long row, so that it need not be transposed. What then
    straddles two of its rows lands in the last columns, which are dropped.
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
    rows = [(0,) * row + taps + (0,) * (_STEP - 1 - row) for row in range(_STEP)]
    with torch.inference_mode(False):  # it outlives the caller's mode
        return torch.tensor(rows, dtype=dtype, device="cpu")
