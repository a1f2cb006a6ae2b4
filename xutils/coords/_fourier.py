"""Sines and cosines of coordinates, from which a network can learn fine detail."""

import math
from numbers import Integral

from xutils.backend import Array, Kernels, arrays_for, with_any_sharding
from xutils.coords._arguments import check_real

_MAX_OCTAVES = 64


@with_any_sharding
def fourier_features(coord: Array, frequencies: int | Array) -> Array:
    """Fourier features of coordinates.

    Args:
        coord: Points of shape (..., N).
        frequencies: A number of octaves L, for NeRF's encoding: the angles are `2**k * pi * x` for
            each k below L and, within it, each coordinate x. Or a matrix B of shape (F, N), for the
            angles `2 * pi * B @ point` of Tancik et al. (2020).

    Returns:
        The sines of all angles and then their cosines: (..., 2 * L * N) or (..., 2 * F).

    >>> import numpy as np
    >>> fourier_features(np.array([0.25]), 2).round(3).tolist()
    [0.707, 1.0, 0.707, 0.0]
    """
    ops, like = arrays_for(coord, frequencies)
    coord = ops.materialize(ops.asarray(coord, like))
    check_real("fourier_features", "coord", ops, coord)
    if coord.ndim == 0:
        raise ValueError("fourier_features: coord must be (..., N): give a number the shape (1,)")
    if isinstance(frequencies, (int, Integral)):
        if not 0 < int(frequencies) <= _MAX_OCTAVES:
            raise ValueError(
                f"fourier_features: takes octaves from 1 to {_MAX_OCTAVES}, got {frequencies}"
            )
        return ops.fuse(_octave_features, options=1)(ops, int(frequencies), ops.floating(coord))
    matrix = ops.materialize(ops.asarray(frequencies, like))
    check_real("fourier_features", "frequencies", ops, matrix)
    if matrix.ndim != 2 or matrix.shape[1] != coord.shape[-1]:
        raise ValueError(
            "fourier_features: frequencies must be a whole number of octaves, or a matrix of shape "
            f"(F, {coord.shape[-1]}), got shape {tuple(matrix.shape)}"
        )
    return ops.fuse(_matrix_features)(ops, ops.floating(coord), matrix)


def _octave_features(ops: Kernels, octaves: int, coord: Array) -> Array:
    return _sin_cos(ops, ops.xp.concat([coord * 2.0 ** (k - 1) for k in range(octaves)], axis=-1))


def _matrix_features(ops: Kernels, coord: Array, matrix: Array) -> Array:
    """Multiply term by term: a matmul would lose the phase to TF32, bfloat16 or autocast."""
    matrix = ops.xp.astype(matrix, coord.dtype, copy=False)[(*[None] * (coord.ndim - 1), ...)]
    terms = [coord[..., axis, None] * matrix[..., axis] for axis in range(coord.shape[-1])]
    return _sin_cos(ops, sum(terms))


def _sin_cos(ops: Kernels, turns: Array) -> Array:
    """Drop whole turns first. That subtraction is exact, so high octaves keep their phase."""
    xp = ops.xp
    angles = (turns - xp.round(ops.detach(turns))) * (2 * math.pi)
    return xp.concat([xp.sin(angles), xp.cos(angles)], axis=-1)
