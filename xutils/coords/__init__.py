"""Coordinate grids, sampling and resizing, for implicit representations and super-resolution.

A signal, image or volume spans -1 to 1 on each axis, a pixel sits at the centre of its cell, and a
coordinate lists the axes in order, such as (row, column). Every function compiles and is
differentiable on torch and JAX.

No function uses a matrix product or a convolution, so autocast and TF32 do not affect the results.
Arrays of other array API libraries work too.

The last axis of `coord`, or `shape`, or `spatial_dims` gives the number of spatial axes. The
default `channel_axis` means that the channels come just before those axes. A shape with 9 or more
channels, one side of 1, 3 or 4, and another side of 9 or more looks like an image in the other
layout. It raises an error, unless `channel_axis` counts from the front.

`jax.jit` compiles once per shape. The batch may be sharded, but sharding the queries of a single
image over an explicit mesh axis raises a `ShardingTypeError`. With dynamic shapes, `torch.compile`
serves all image sizes from one graph. The exception is `resize` with `size`, which compiles once
for each number of filter taps, `ceil(4 * old / new)` when shrinking.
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
