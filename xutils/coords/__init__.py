"""Coordinate grids, sampling and resizing, for implicit representations and super-resolution.

A signal, image or volume spans -1 to 1 on each axis, a pixel sits at the centre of its cell, and a
coordinate follows the axes, as (row, column) does. Every function compiles and is differentiable
on torch and JAX.
"""

from xutils._util import publish
from xutils.coords._fourier import fourier_features
from xutils.coords._grids import from_pixel_samples, make_cell, make_coord, to_pixel_samples
from xutils.coords._querying import query_grid
from xutils.coords._resizing import resize
from xutils.coords._sampling import local_ensemble, sample_at

__all__ = [
    "fourier_features",
    "from_pixel_samples",
    "local_ensemble",
    "make_cell",
    "make_coord",
    "query_grid",
    "resize",
    "sample_at",
    "to_pixel_samples",
]

publish(__name__)
