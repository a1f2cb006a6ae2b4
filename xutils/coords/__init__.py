"""Coordinate grids, sampling and resizing, for implicit representations and super-resolution.

An image spans -1 to 1 on both axes, a pixel sits at the centre of its cell, and a coordinate is
(row, column). Every function compiles and is differentiable on torch and JAX.
"""

from xutils.coords._grids import from_pixel_samples, make_cell, make_coord, to_pixel_samples
from xutils.coords._resizing import resize
from xutils.coords._sampling import local_ensemble, sample_at

__all__ = [
    "from_pixel_samples",
    "local_ensemble",
    "make_cell",
    "make_coord",
    "resize",
    "sample_at",
    "to_pixel_samples",
]
