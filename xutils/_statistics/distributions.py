"""The beta distribution and Student's, by quadrature: the array API has no special functions.

All is in terms of y, the log-odds of a beta variable less their mode log(a / b). The density of y
is smooth and log-concave, so a hundred nodes and a few of Newton's steps give nine digits or so.
"""

import math

from xutils.backend import Array, Kernels, Parts

_NODES, _FIRST_NODE, _LAST_NODE = 96, -4.0, 2.7
_STEPS = 6
_MOST_FREEDOM = 1e6  # beyond which Student's distribution is the normal one to six digits
_MOST_TRIALS = 1e5  # beyond which float32 would lose the density, and the skew is negligible


def student_quantile(ops: Kernels, freedom: Array, level: float) -> Array:
    """The t within which Student's variable stays, in size, with the chance `level`."""
    half = ops.xp.clip(freedom, max=_MOST_FREEDOM) / 2
    other = ops.xp.full_like(half, 0.5)
    if level < 0.5:  # the quadrature is made for the smaller tail
        return ops.xp.exp(_quantile(ops, other, half, level) / 2)
    return ops.xp.exp(-_quantile(ops, half, other, 1 - level) / 2)


def normal_quantile(ops: Kernels, like: Array, level: float) -> Array:
    """torch.compile cannot trace that of `statistics`."""
    freedom = ops.xp.full((), _MOST_FREEDOM, dtype=like.dtype, device=ops.device(like))
    return student_quantile(ops, freedom, level)


def student_p_value(ops: Kernels, freedom: Array, t: Array) -> Array:
    """The chance that Student's variable is further from zero than `t`."""
    xp, half = ops.xp, ops.xp.clip(freedom, max=_MOST_FREEDOM) / 2
    other, y = xp.full_like(half, 0.5), -2 * xp.log(xp.clip(xp.abs(t), 1e-30, 1e30))
    total = _total(ops, half, other)
    below, above = [
        xp.exp(_log_mass(ops, *side)[0]) for side in [(half, other, y), (other, half, -y)]
    ]
    return xp.where(y <= 0, below / total, 1 - above / total)


def clopper_pearson(ops: Kernels, rate: Array, trials: Array, level: float) -> tuple[Array, Array]:
    """The exact interval of a binomial rate. `trials` need not be whole."""
    xp = ops.xp
    rates = xp.stack([rate, 1 - rate])
    fewer = xp.minimum(trials, _MOST_TRIALS / xp.minimum(rate, 1 - rate))[None, ...]
    a, b = xp.clip(rates * fewer, min=1e-3), (1 - rates) * fewer + 1
    odds = a / b * xp.exp(_quantile(ops, a, b, (1 - level) / 2))
    # How far each of the two rates may be lower. That shrinks as the root of the trials.
    falls = xp.where(rates == 0, 0.0, rates - odds / (1 + odds)) * xp.sqrt(
        fewer / trials[None, ...]
    )
    return rate - falls[0, ...], rate + falls[1, ...]


def _quantile(ops: Kernels, a: Array, b: Array, share: float) -> Array:
    """The y that has that share of the mass below it."""
    xp, log_total = ops.xp, ops.xp.log(_total(ops, a, b))

    def step(_: Kernels, y: Array) -> Parts:
        # Newton's, for log(-log(share)), which is nearly straight in either kind of tail.
        log_mass, over_density = _log_mass(ops, a, b, y)
        surprise = xp.clip(log_total - log_mass, min=1e-30)
        return (y + xp.log(surprise / -math.log(share)) * surprise * over_density,)

    return ops.repeat(step, _STEPS, (-xp.sqrt(1 / a + 1 / b),))[0]


def _total(ops: Kernels, a: Array, b: Array) -> Array:
    mode = ops.xp.zeros_like(a)
    return _log_mass(ops, a, b, mode)[1] + _log_mass(ops, b, a, mode)[1]


def _log_mass(ops: Kernels, a: Array, b: Array, y: Array) -> tuple[Array, Array]:
    """The logarithm of the mass below `y`, and that mass over the density at `y`."""
    xp, width = ops.xp, (_LAST_NODE - _FIRST_NODE) / (_NODES - 1)
    nodes = _FIRST_NODE + width * xp.astype(ops.arange(_NODES, a), a.dtype)
    nodes = xp.reshape(nodes, (*[1] * a.ndim, _NODES))
    # Distances over many orders of magnitude, so that they fit any tail.
    distances = xp.sqrt(1 / a + 1 / b)[..., None] * xp.exp(xp.sinh(nodes))
    here = _log_density(ops, a, b, y)
    below = _log_density(ops, a[..., None], b[..., None], y[..., None] - distances)
    over_density = width * xp.sum(
        xp.exp(below - here[..., None]) * distances * xp.cosh(nodes), axis=-1
    )
    return here + xp.log(over_density), over_density


def _log_density(ops: Kernels, a: Array, b: Array, y: Array) -> Array:
    """Zero at the mode. It is written from the side of the smaller of a and b, to keep digits."""
    xp, smaller = ops.xp, ops.xp.minimum(a, b)
    y = xp.where(a <= b, y, -y)
    most = xp.clip(y, max=80.0)  # whose exponential float32 holds
    return smaller * y - (a + b) * (xp.log1p(smaller / (a + b) * xp.expm1(most)) + (y - most))
