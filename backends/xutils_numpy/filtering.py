"""The separable filter as products with a banded matrix, which take one BLAS pass for each axis."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xutils.backend import Array, band_of

_STEP = 8  # outputs for each product with the band


def by_banded_products(planes: Array, taps: Sequence[float]) -> Array:
    return _filter_vertically(_filter_vertically(np.ascontiguousarray(planes), taps).mT, taps).mT


def _filter_vertically(planes: Array, taps: Sequence[float]) -> Array:
    """Filter along the second-to-last axis."""
    *leading, height, width = planes.shape
    rows = height - len(taps) + 1
    step = min(_STEP, rows)
    band = np.array(band_of(taps, step), planes.dtype)
    windows = sliding_window_view(planes, band.shape[1], axis=-2).mT
    filtered, whole = np.empty((*leading, rows, width), planes.dtype), rows // step
    in_steps = filtered[..., : whole * step, :].reshape(*leading, whole, step, width)
    np.matmul(band, windows[..., ::step, :, :], out=in_steps)
    np.matmul(band, windows[..., -1, :, :], out=filtered[..., -step:, :])  # the rows left over
    return filtered
