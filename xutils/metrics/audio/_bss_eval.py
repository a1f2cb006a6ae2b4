"""BSS Eval's split of an estimate into a filtered target and distortion (Vincent et al., 2006)."""

from xutils.backend import Array, Kernels, Parts
from xutils.metrics.audio._lattice import without_delayed_copies

_DIAGONAL_LOADING, _REFINEMENTS = 16, 3


def target_and_distortion(
    ops: Kernels, pred: Array, target: Array, lengths: Array, taps: int
) -> Parts:
    """The energies of the filtered target, of the distortion, and of the unfiltered target.

    The filter is optimal, so to first order it changes no energy, and it needs no gradient.
    """
    xp, size = ops.xp, _fft_size(pred.shape[-1] + taps - 1)
    fit = ops.in_float64(_best_filter, (pred, target), taps)
    best, fraction = fit[..., :taps], fit[..., taps]
    estimate, source, response = (xp.fft.rfft(x, n=size, axis=-1) for x in (pred, target, best))
    filtered = source * response

    def inner_product(first: Array, second: Array) -> Array:
        power = xp.real(first) * xp.real(second) + xp.imag(first) * xp.imag(second)
        return (2 * xp.sum(power, axis=-1) - power[..., 0] - power[..., -1]) / size

    distortion = estimate - filtered
    projected = inner_product(filtered, estimate + distortion)
    error = inner_product(distortion, distortion)
    projected = xp.clip(projected + (1 - fraction) * error, min=0.0)
    return projected, fraction * error, ops.squared_distance(target)


def _best_filter(ops: Kernels, pred: Array, target: Array, taps: int) -> Array:
    """The least-squares filter's taps, followed by the fraction of its error that is unavoidable.

    The fraction is 1 in float64. In float32, the normal equations of band-limited sound are too
    ill-conditioned to give the best taps, so a lattice filter finds the error that is avoidable.
    """
    xp, size = ops.xp, _fft_size(pred.shape[-1] + taps - 1)
    estimate, source = (xp.fft.rfft(x, n=size, axis=-1) for x in (pred, target))

    def correlate_with_target(spectrum: Array) -> Array:
        return xp.fft.irfft(spectrum * xp.conj(source), n=size, axis=-1)[..., :taps]

    # Loading the diagonal just above the rounding error keeps a pure tone's equations solvable.
    row = correlate_with_target(source)
    rounding = xp.finfo(row.dtype).eps * xp.sum(xp.abs(row), axis=-1, keepdims=True)
    diagonal = row[..., :1] + xp.where(rounding == 0, 1.0, _DIAGONAL_LOADING * rounding)
    row = xp.concat([diagonal, row[..., 1:]], axis=-1)
    best = _solve_toeplitz(ops, row, correlate_with_target(estimate))
    if row.dtype == xp.float64:
        return xp.concat([best, xp.ones_like(diagonal)], axis=-1)

    def residual_spectrum(response: Array) -> Array:
        return estimate - source * xp.fft.rfft(response, n=size, axis=-1)

    for _ in range(_REFINEMENTS):
        best = best + _solve_toeplitz(ops, row, correlate_with_target(residual_spectrum(best)))
    residual = xp.fft.irfft(residual_spectrum(best), n=size, axis=-1)[
        ..., : pred.shape[-1] + taps - 1
    ]
    error = ops.squared_distance(residual)
    least = ops.squared_distance(without_delayed_copies(ops, residual, target, taps))
    fraction = least / xp.where(error == 0, 1.0, error)
    return xp.concat([best, fraction[..., None]], axis=-1)


def _solve_toeplitz(ops: Kernels, row: Array, rhs: Array) -> Array:
    """Solve the symmetric Toeplitz system whose first row is `row`.

    The symmetric and antisymmetric parts of the solution each need a system of half the size.
    """
    xp, size = ops.xp, row.shape[-1]
    half, rest = (size + 1) // 2, size // 2
    indices = ops.arange(half, row)
    direct, mirrored = (
        xp.reshape(xp.take(row, xp.reshape(lags, (-1,)), axis=-1), (*row.shape[:-1], half, half))
        for lags in (
            xp.abs(indices[:, None] - indices[None, :]),
            size - 1 - indices[:, None] - indices[None, :],
        )
    )
    flipped = xp.flip(rhs, axis=-1)
    even = ops.solve(direct + mirrored, (rhs + flipped)[..., :half])
    odd = ops.solve((direct - mirrored)[..., :rest, :rest], (rhs - flipped)[..., :rest])
    ends, middle = even[..., :rest], even[..., rest:]
    return xp.concat([(ends + odd) / 2, middle, xp.flip(ends - odd, axis=-1) / 2], axis=-1)


def _fft_size(least: int) -> int:
    """An even FFT size with small prime factors that is no less than `least`."""
    step = 2
    while 32 * step < least:
        step *= 2
    return min([n * step for n in (16, 18, 20, 24, 25, 27, 30, 32) if n * step >= least])
