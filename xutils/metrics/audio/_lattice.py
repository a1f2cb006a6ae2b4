"""Projecting on the delayed copies of a signal without normal equations.

Those equations square the condition number, which is more than float32 can bear for a tone or for
band-limited sound. A lattice filter makes the copies orthogonal, one delay after another.
"""

from xutils._engine import zero_padded
from xutils.backend import Array, Kernels, Parts


def without_delayed_copies(ops: Kernels, signal: Array, source: Array, delays: int) -> Array:
    """What no filter of `delays` taps on `source` explains of `signal`.

    `signal` is as long as the filtered source.
    """
    source = zero_padded(ops, source, signal.shape[-1])
    return ops.repeat(_one_delay, delays, (signal, source, source))[0]


def _one_delay(ops: Kernels, rest: Array, forward: Array, backward: Array) -> Parts:
    """`forward` and `backward` are the errors of predicting the source from the delays so far."""
    xp = ops.xp
    of_forward, of_backward = (_energy(ops, x) for x in (forward, backward))
    rest = _without(ops, rest, backward, of_backward)
    delayed = xp.concat([xp.zeros_like(backward[..., :1]), backward[..., :-1]], axis=-1)
    ahead, behind = forward, delayed
    for _ in range(2):  # the second pass removes what rounding left of the first
        ahead = _without(ops, ahead, delayed, of_backward)
        behind = _without(ops, behind, forward, of_forward)
    return rest, ahead, behind


def _energy(ops: Kernels, signal: Array) -> Array:
    """As a divisor: 1 for silence."""
    energy = ops.xp.sum(signal * signal, axis=-1, keepdims=True)
    return ops.xp.where(energy == 0, 1.0, energy)


def _without(ops: Kernels, signal: Array, direction: Array, energy: Array) -> Array:
    share = ops.xp.sum(signal * direction, axis=-1, keepdims=True) / energy
    return ops.minus_product(signal, share, direction)
