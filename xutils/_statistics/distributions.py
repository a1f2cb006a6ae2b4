"""The beta and Student's t distributions, by quadrature: the array API has no special functions.

The private functions work with y = logit(x) - log(a / b), where x follows Beta(a, b). The density
of y is smooth and log-concave, with its mode at 0, so a hundred nodes and a few Newton steps give
about nine digits.
"""

import math

from xutils.backend import Array, Kernels, Parts

_NODES, _FIRST_NODE, _LAST_NODE = 96, -4.0, 2.7
_NEWTON_STEPS = 6
_MAX_FREEDOM = 1e6  # above this, Student's distribution equals the normal to six digits
_MAX_TRIALS = 1e5  # above this, the density is imprecise in float32 and the skew is negligible


def student_quantile(ops: Kernels, freedom: Array, level: float) -> Array:
    """Find t such that P(|T| <= t) = `level`, where T has `freedom` degrees of freedom."""
    half = ops.xp.clip(freedom, max=_MAX_FREEDOM) / 2
    other = ops.xp.full_like(half, 0.5)
    if level < 0.5:  # the quadrature is made for the smaller tail
        return ops.xp.exp(_quantile(ops, other, half, level) / 2)
    return ops.xp.exp(-_quantile(ops, half, other, 1 - level) / 2)


def normal_quantile(ops: Kernels, like: Array, level: float) -> Array:
    """Find z such that P(|Z| <= z) = `level`. torch.compile cannot trace `statistics`."""
    freedom = ops.xp.full((), _MAX_FREEDOM, dtype=like.dtype, device=ops.device(like))
    return student_quantile(ops, freedom, level)


def student_p_value(ops: Kernels, freedom: Array, t: Array) -> Array:
    """Compute the two-sided p-value P(|T| > |t|) of Student's distribution."""
    xp, half = ops.xp, ops.xp.clip(freedom, max=_MAX_FREEDOM) / 2
    other, y = xp.full_like(half, 0.5), -2 * xp.log(xp.clip(xp.abs(t), 1e-30, 1e30))
    total = _total(ops, half, other)
    below, above = [
        xp.exp(_log_mass(ops, *side)[0]) for side in [(half, other, y), (other, half, -y)]
    ]
    return xp.where(y <= 0, below / total, 1 - above / total)


def clopper_pearson(ops: Kernels, rate: Array, trials: Array, level: float) -> tuple[Array, Array]:
    """Compute the exact interval of a binomial rate. `trials` need not be an integer."""
    xp = ops.xp
    rates = xp.stack([rate, 1 - rate])
    capped = xp.minimum(trials, _MAX_TRIALS / xp.minimum(rate, 1 - rate))[None, ...]
    a, b = xp.clip(rates * capped, min=1e-3), (1 - rates) * capped + 1
    odds = a / b * xp.exp(_quantile(ops, a, b, (1 - level) / 2))
    # The distance from each rate to its lower limit, which shrinks as 1 / sqrt(trials).
    scale = xp.sqrt(capped / trials[None, ...])
    margins = xp.where(rates == 0, 0.0, rates - odds / (1 + odds)) * scale
    return rate - margins[0, ...], rate + margins[1, ...]


def unseen_rate(trials: Array, level: float) -> Array:
    """Compute the upper end of `clopper_pearson` for a rate of 0, which has a closed form."""
    return 1 - ((1 - level) / 2) ** (1 / trials)


def _quantile(ops: Kernels, a: Array, b: Array, share: float) -> Array:
    """Find the y below which lies the fraction `share` of the probability mass."""
    xp, log_total = ops.xp, ops.xp.log(_total(ops, a, b))

    def step(_: Kernels, y: Array) -> Parts:
        # A Newton step on log(-log(share)), which is nearly linear in light and heavy tails.
        log_mass, over_density = _log_mass(ops, a, b, y)
        surprise = xp.clip(log_total - log_mass, min=1e-30)
        return (y + xp.log(surprise / -math.log(share)) * surprise * over_density,)

    return ops.repeat(step, _NEWTON_STEPS, (-xp.sqrt(1 / a + 1 / b),))[0]


def _total(ops: Kernels, a: Array, b: Array) -> Array:
    """Integrate the unnormalized density of y."""
    mode = ops.xp.zeros_like(a)
    return _log_mass(ops, a, b, mode)[1] + _log_mass(ops, b, a, mode)[1]


def _log_mass(ops: Kernels, a: Array, b: Array, y: Array) -> tuple[Array, Array]:
    """Return the log of the unnormalized mass below `y`, and that mass over the density at `y`."""
    xp, width = ops.xp, (_LAST_NODE - _FIRST_NODE) / (_NODES - 1)
    nodes = _FIRST_NODE + width * xp.astype(ops.arange(_NODES, a), a.dtype)
    nodes = xp.reshape(nodes, (*[1] * a.ndim, _NODES))
    # The distances span many orders of magnitude, so that they cover any tail.
    distances = xp.sqrt(1 / a + 1 / b)[..., None] * xp.exp(xp.sinh(nodes))
    here = _log_density(ops, a, b, y)
    below = _log_density(ops, a[..., None], b[..., None], y[..., None] - distances)
    over_density = width * xp.sum(
        xp.exp(below - here[..., None]) * distances * xp.cosh(nodes), axis=-1
    )
    return here + xp.log(over_density), over_density


def _log_density(ops: Kernels, a: Array, b: Array, y: Array) -> Array:
    """Compute the log density of y, shifted to be zero at the mode.

    The formula is written in terms of the smaller of `a` and `b`, which avoids cancellation.
    """
    xp, smaller = ops.xp, ops.xp.minimum(a, b)
    y = xp.where(a <= b, y, -y)
    clipped = xp.clip(y, max=80.0)  # so that exp does not overflow in float32
    return smaller * y - (a + b) * (xp.log1p(smaller / (a + b) * xp.expm1(clipped)) + (y - clipped))
