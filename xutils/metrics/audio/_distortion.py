"""BSS Eval's split of an estimate into a filtered target and distortion (Vincent et al., 2006)."""

from xutils.backend import Array, Kernels, Parts
from xutils.metrics.audio._lattice import without_delayed_copies

_LOADING, _REFINEMENTS = 16, 3


def target_and_distortion(
    ops: Kernels, pred: Array, target: Array, lengths: Array, taps: int
) -> Parts:
    """Their energies, and the target's own.

    To first order the filter changes neither, so it needs no gradient.
    """
    xp, size = ops.xp, _fft_size(pred.shape[-1] + taps - 1)
    fit = ops.in_float64(_best_filter, (pred, target), taps)
    best, share = fit[..., :taps], fit[..., taps]
    estimate, source, response = (xp.fft.rfft(x, n=size, axis=-1) for x in (pred, target, best))
    filtered = source * response

    def inner_product(first: Array, second: Array) -> Array:
        power = xp.real(first) * xp.real(second) + xp.imag(first) * xp.imag(second)
        return (2 * xp.sum(power, axis=-1) - power[..., 0] - power[..., -1]) / size

    distortion = estimate - filtered
    kept = inner_product(filtered, estimate + distortion)
    error = inner_product(distortion, distortion)
    kept = xp.clip(kept + (1 - share) * error, min=0.0)
    return kept, share * error, ops.squared_distance(target)


def _best_filter(ops: Kernels, pred: Array, target: Array, taps: int) -> Array:
    """The taps, by least squares; and then the share of their error that no filter removes.

    That share is 1 in float64. In float32, the equations of band-limited sound are too
    ill-conditioned to give the best taps, and a lattice finds what they missed.
    """
    xp, size = ops.xp, _fft_size(pred.shape[-1] + taps - 1)
    estimate, source = (xp.fft.rfft(x, n=size, axis=-1) for x in (pred, target))

    def with_source(spectrum: Array) -> Array:
        return xp.fft.irfft(spectrum * xp.conj(source), n=size, axis=-1)[..., :taps]

    # A little more than rounding on the diagonal keeps a pure tone's equations solvable.
    row = with_source(source)
    rounding = xp.finfo(row.dtype).eps * xp.sum(xp.abs(row), axis=-1, keepdims=True)
    diagonal = row[..., :1] + xp.where(rounding == 0, 1.0, _LOADING * rounding)
    row = xp.concat([diagonal, row[..., 1:]], axis=-1)
    best = _solve_toeplitz(ops, row, with_source(estimate))
    if row.dtype == xp.float64:
        return xp.concat([best, xp.ones_like(diagonal)], axis=-1)

    def missed_by(response: Array) -> Array:
        return estimate - source * xp.fft.rfft(response, n=size, axis=-1)

    for _ in range(_REFINEMENTS):
        best = best + _solve_toeplitz(ops, row, with_source(missed_by(best)))
    missed = xp.fft.irfft(missed_by(best), n=size, axis=-1)[..., : pred.shape[-1] + taps - 1]
    error = ops.squared_distance(missed)
    least = ops.squared_distance(without_delayed_copies(ops, missed, target, taps))
    share = least / xp.where(error == 0, 1.0, error)
    return xp.concat([best, share[..., None]], axis=-1)


def _solve_toeplitz(ops: Kernels, row: Array, wanted: Array) -> Array:
    """As two systems of half the size: for the solution's symmetric and antisymmetric parts."""
    xp, size = ops.xp, row.shape[-1]
    half, rest = (size + 1) // 2, size // 2
    places = ops.arange(half, row)
    direct, mirrored = (
        xp.reshape(xp.take(row, xp.reshape(lags, (-1,)), axis=-1), (*row.shape[:-1], half, half))
        for lags in (
            xp.abs(places[:, None] - places[None, :]),
            size - 1 - places[:, None] - places[None, :],
        )
    )
    flipped = xp.flip(wanted, axis=-1)
    even = ops.solve(direct + mirrored, (wanted + flipped)[..., :half])
    odd = ops.solve((direct - mirrored)[..., :rest, :rest], (wanted - flipped)[..., :rest])
    ends, middle = even[..., :rest], even[..., rest:]
    return xp.concat([(ends + odd) / 2, middle, xp.flip(ends - odd, axis=-1) / 2], axis=-1)


def _fft_size(least: int) -> int:
    """An even one with small factors."""
    step = 2
    while 32 * step < least:
        step *= 2
    return min([n * step for n in (16, 18, 20, 24, 25, 27, 30, 32) if n * step >= least])
