"""Entropies in nats of distributions along the last axis. Zero probabilities add nothing."""

from xutils.backend import Array, Kernels, Parts


def entropy(ops: Kernels, probs: Array, logs: Array = None) -> Array:
    """Return `-sum(p * log(p))`. Pass `logs` if `log(probs)` is already computed."""
    xp = ops.xp
    logs = xp.log(xp.where(probs == 0, 1.0, probs)) if logs is None else logs
    return 0 - _expectation(ops, probs, logs)


def relative_entropy(ops: Kernels, probs: Array, log_ratios: Array) -> Array:
    """Return the KL divergence `sum(p * log(p / q))`, where `log_ratios` is `log(p / q)`."""
    return ops.xp.clip(_expectation(ops, probs, log_ratios), min=0.0)


def _expectation(ops: Kernels, probs: Array, values: Array) -> Array:
    xp = ops.xp

    def fast() -> Parts:
        total = xp.sum(probs * values, axis=-1)
        return total, ~xp.isnan(total)

    def exact() -> Array:
        return xp.sum(probs * xp.where(probs == 0, 0.0, values), axis=-1)

    return ops.with_fast_path(fast, exact, probs)
