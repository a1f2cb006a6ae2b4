"""Entropies, in nats, of distributions along the last axis. What has no chance adds nothing."""

from xutils.backend import Array, Kernels, Parts


def entropy(ops: Kernels, chances: Array, logs: Array = None) -> Array:
    """`logs` are those of the `chances`, if they are at hand."""
    xp = ops.xp
    logs = xp.log(xp.where(chances == 0, 1.0, chances)) if logs is None else logs
    return 0 - _expected(ops, chances, logs)


def relative_entropy(ops: Kernels, chances: Array, log_ratios: Array) -> Array:
    """`log_ratios` are of `chances` to those of the other distribution."""
    return ops.xp.clip(_expected(ops, chances, log_ratios), min=0.0)


def _expected(ops: Kernels, chances: Array, values: Array) -> Array:
    xp = ops.xp

    def fast() -> Parts:
        total = xp.sum(chances * values, axis=-1)
        return total, ~xp.isnan(total)

    def exact() -> Array:
        return xp.sum(chances * xp.where(chances == 0, 0.0, values), axis=-1)

    return ops.with_fast_path(fast, exact, chances)
