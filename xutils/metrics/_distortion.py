"""BSS Eval's split of an estimate into a filtered target and distortion (Vincent et al., 2006)."""

from xutils.backend import Array, Kernels, Parts

_LOADING, _REFINEMENTS = 16, 3


def target_and_distortion(
    ops: Kernels, pred: Array, target: Array, lengths: Array, taps: int
) -> Parts:
    """Their energies, and the target's own.

    To first order the filter changes neither, so it needs no gradient.
    """
    xp, size = ops.xp, _fft_size(pred.shape[-1] + taps - 1)
    best = ops.in_float64(_best_filter, (pred, target), taps)
    estimate, source, response = (xp.fft.rfft(x, n=size, axis=-1) for x in (pred, target, best))
    filtered = source * response

    def inner_product(first: Array, second: Array) -> Array:
        power = xp.real(first) * xp.real(second) + xp.imag(first) * xp.imag(second)
        return (2 * xp.sum(power, axis=-1) - power[..., 0] - power[..., -1]) / size

    distortion = estimate - filtered
    kept = inner_product(filtered, estimate + distortion)
    return (
        xp.clip(kept, min=0.0),
        inner_product(distortion, distortion),
        ops.squared_distance(target),
    )


def _best_filter(ops: Kernels, pred: Array, target: Array, taps: int) -> Array:
    """By least squares. The equations of band-limited sound are ill-conditioned for float32."""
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
    for _ in range(0 if row.dtype == xp.float64 else _REFINEMENTS):
        rest = estimate - source * xp.fft.rfft(best, n=size, axis=-1)
        best = best + _solve_toeplitz(ops, row, with_source(rest))
    return best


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
