"""Histograms on an accelerator, where atomic additions would contend for the same few bins."""

from xutils.backend import Array

_LANES = 128


def is_crowded(index: Array, size: int) -> bool:
    return bool(index.shape[0] >= _LANES * size)


def sum_in_lanes(values: Array, index: Array, size: int) -> Array:
    """Scatter neighbouring entries into separate copies of the bins, then add up the copies."""
    whole = index.shape[0] // _LANES * _LANES
    places, amounts = (x[:whole].reshape(-1, _LANES) for x in (index.long(), values))
    lanes = values.new_zeros(size, _LANES).scatter_add(0, places, amounts)
    return lanes.sum(-1, dtype=values.dtype).index_add(0, index[whole:], values[whole:])
