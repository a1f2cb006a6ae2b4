"""The squared Fréchet distance between two Gaussians."""

from xutils._engine import Gaussian
from xutils.backend import Array, Kernels


def squared_frechet_distance(ops: Kernels, first: Gaussian, second: Gaussian) -> Array:
    xp = ops.xp
    gap = (first.mean - second.mean) + (first.mean_rest - second.mean_rest)
    scatters = xp.stack([first.scatter, second.scatter])
    dof = xp.stack([first.weight, second.weight])[:, None, None] - 1
    is_defined = xp.all(xp.isfinite(scatters)) & xp.all(dof > 0)
    covariances = xp.where(is_defined, scatters / dof, 0.0)  # NaN can crash LAPACK
    ranks = xp.stack([first.rows, second.rows]) - 1
    bures = ops.in_float64(_squared_bures_distance, (covariances, ranks))
    return xp.where(is_defined, xp.sum(gap * gap) + bures, xp.nan)


def _squared_bures_distance(ops: Kernels, covariances: Array, ranks: Array) -> Array:
    """tr(A) + tr(B) - 2 tr(sqrt(A B)), for two `covariances` whose ranks are at most `ranks`.

    With A = F F' and B = G G', the last trace is the sum of the singular values of F' G. Unlike
    the square root of A B, that sum is well conditioned even for singular matrices.
    """
    xp, factors = ops.xp, []
    if ranks.ndim > 1:  # loop, because batched LAPACK calls can hang in XLA
        pairs = zip(xp.unstack(covariances), xp.unstack(ranks), strict=True)
        return xp.stack([_squared_bures_distance(ops, *pair) for pair in pairs])
    for side in (0, 1):
        values, vectors = xp.linalg.eigh(covariances[side, ...])
        # Eigenvalues beyond the rank are rounding errors, which the square root would magnify.
        from_top = xp.astype(values.shape[0] - ops.arange(values.shape[0], values), values.dtype)
        values = xp.where((from_top <= ranks[side]) & (values > 0), values, 0.0)
        factors.append(vectors * xp.sqrt(values)[None, :])
    first, second = factors
    shared = xp.sum(xp.linalg.svdvals(ops.weighted_sums(xp.matrix_transpose(first), second)))
    return xp.clip(xp.sum(first * first) + xp.sum(second * second) - 2 * shared, min=0.0)
