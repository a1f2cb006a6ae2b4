"""Projects a signal onto the delayed copies of another, without normal equations.

Normal equations square the condition number, which is too much for float32 with a tone or with
band-limited sound. A lattice filter orthogonalizes the copies instead, one delay at a time.
"""

from xutils._engine import zero_padded
from xutils.backend import Array, Kernels, Parts


def without_delayed_copies(ops: Kernels, signal: Array, source: Array, delays: int) -> Array:
    """The least-squares residual of fitting `signal` by filtering `source` with `delays` taps.

    `signal` must be as long as the filtered source.
    """
    source = zero_padded(ops, source, signal.shape[-1])
    return ops.repeat(_lattice_stage, delays, (signal, source, source))[0]


def _lattice_stage(ops: Kernels, residual: Array, forward: Array, backward: Array) -> Parts:
    """Add one delay. `forward` and `backward` are the source's linear prediction errors so far."""
    xp = ops.xp
    forward_energy, backward_energy = (_energy(ops, x) for x in (forward, backward))
    residual = _project_out(ops, residual, backward, backward_energy)
    delayed = xp.concat([xp.zeros_like(backward[..., :1]), backward[..., :-1]], axis=-1)
    ahead, behind = forward, delayed
    for _ in range(2):  # the second pass removes the rounding error of the first
        ahead = _project_out(ops, ahead, delayed, backward_energy)
        behind = _project_out(ops, behind, forward, forward_energy)
    return residual, ahead, behind


def _energy(ops: Kernels, signal: Array) -> Array:
    """The energy of each row, or 1 for a silent row, so that it is safe to divide by."""
    energy = ops.xp.sum(signal * signal, axis=-1, keepdims=True)
    return ops.xp.where(energy == 0, 1.0, energy)


def _project_out(ops: Kernels, signal: Array, direction: Array, energy: Array) -> Array:
    coefficient = ops.xp.sum(signal * direction, axis=-1, keepdims=True) / energy
    return ops.minus_product(signal, coefficient, direction)
