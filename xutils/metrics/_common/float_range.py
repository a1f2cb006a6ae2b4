"""Refusing values whose powers a state of float32 cannot hold.

A device without float64 would count a square below 1e-38 as 0, and one above 3e38 as infinite.
Tiny values are harmless beside ordinary ones, so only the whole stream can tell, and the batches
vote. On a device with float64 nothing is computed.
"""

from typing import Any, NamedTuple

from xutils._engine import USE_FLOAT64, Ambiguity, Batch
from xutils.backend import Array

_LEAST, _MOST = 1e-30, 1e30  # which leave room for a sum's digits, and for its many terms
# Values below this may differ by too little to square, though they are large enough themselves.
_LEAST_TO_CENTRE = 1e-11
_TOO_SMALL, _TOO_LARGE, _ROUNDED = "votes_too_small", "votes_too_large", "votes_rounded"

_ONLY_FLOAT32 = "in float32, and this device has no float64"


class _Sizes(NamedTuple):
    """Flags of values, or of the largest of several. Zero has none of them."""

    too_small: Array
    large_enough: Array
    too_large: Array


def limits_of_powers(
    what: str, power: float = 2, shape: tuple[int, ...] = ()
) -> dict[str, Ambiguity]:
    """What a metric that calls `check_powers` declares. The messages speak of `what`."""
    small = f"all {what} are below {_LEAST ** (1 / power):.2g}"
    return _limits(_TOO_SMALL, small, power, shape)


def limits_of_moments(name: str, shape: tuple[int, ...] = ()) -> dict[str, Ambiguity]:
    """What a metric that calls `check_moments` with this `name` declares."""
    return _limits(f"{_TOO_SMALL}_{name}", f"all {name} are below {_LEAST_TO_CENTRE:g}", 2, shape)


def _limits(field: str, small: str, power: float, shape: tuple[int, ...]) -> dict[str, Ambiguity]:
    powers = "Squares" if power == 2 else f"Powers of {power:g}"
    cure = f"{_ONLY_FLOAT32}: rescale the inputs and any weights, or {USE_FLOAT64}"
    large = f"values or errors exceed {_MOST ** (1 / power):.2g}, or have huge weights"
    return {
        field: Ambiguity(
            f"{small}, or have tiny weights. {powers} may vanish {cure}",
            by_sample=True,
            shape=shape,
            is_per_result=True,
        ),
        _TOO_LARGE: Ambiguity(f"{large}. {powers} may overflow {cure}", share=0.0),
    }


def limits_of_weights() -> dict[str, Ambiguity]:
    """What a metric that calls `check_weighted` declares."""
    message = (
        f"all values times their weights are below {_LEAST:g}. They may vanish {_ONLY_FLOAT32}: "
        f"rescale the inputs and the weights, or {USE_FLOAT64}"
    )
    return {_TOO_SMALL: Ambiguity(message, by_sample=True)}


def limits_of_order(what: str) -> dict[str, Ambiguity]:
    """What a metric that calls `check_order` declares. The message speaks of `what`."""
    message = (
        f"{what} are integers beyond 2**24. They may become ties {_ONLY_FLOAT32}: subtract a "
        f"common offset, or {USE_FLOAT64}"
    )
    return {_ROUNDED: Ambiguity(message, share=0.0)}


def check_powers(batch: Batch, values: Array, power: float = 2, outputs: int = 0) -> None:
    """Vote on per-sample values whose powers are summed, but for their last `outputs` axes."""
    if _is_at_risk(batch, values):
        _vote(batch, _TOO_SMALL, _sizes(batch, values, power, outputs))


def check_moments(
    batch: Batch, name: str, values: Array, outputs: int = 0, weights: Array = None
) -> None:
    """As `check_powers`, for values whose deviations from their mean are squared.

    `weights` stand in for the batch's mask and weights, as those of `Weighted` do.
    """
    if not _is_at_risk(batch, values):
        return
    own = batch if weights is None else Batch(batch.ops, weights=weights)
    own.weighting.group = batch.weighting.group
    _vote(batch, f"{_TOO_SMALL}_{name}", _sizes(own, values, 2, outputs, are_centred=True))


def check_weighted(batch: Batch, values: Array) -> None:
    """Vote on per-sample values that are summed as they are, so only weights make them vanish."""
    if batch.weighting.weights is not None and _is_at_risk(batch, values):
        sizes = _sizes(batch, values, 1, 0)
        batch.vote(_TOO_SMALL, sizes.too_small, sizes.large_enough)


def check_order(batch: Batch, given: Array, values: Array = None) -> None:
    """Vote on an input that is sorted as floats: in the layout of `values`, if that differs."""
    ops, xp = batch.ops, batch.xp
    is_wide = ops.kind(given) == "integer" and xp.iinfo(given.dtype).bits >= 32
    if is_wide and _is_at_risk(batch, given):
        sizes = xp.abs(ops.floating(given if values is None else values))
        _vote_if_any(batch, _ROUNDED, _where_kept(batch, sizes, 0.0) >= 2.0**24)


def _is_at_risk(batch: Batch, values: Array) -> bool:
    return not batch.ops.keeps_float64(values) and 0 not in values.shape


def _sizes(
    batch: Batch, values: Array, power: float, outputs: int, are_centred: bool = False
) -> _Sizes:
    """NaN and infinity count as large enough, for they show in the result."""
    xp, values = batch.xp, batch.ops.floating(values)
    kept, weights = batch.weighting.over(values.shape)
    least: Any = _LEAST ** (1 / power)
    most: Any = _MOST ** (1 / power)
    sizes = _where_kept(batch, xp.abs(values), 0.0)
    if weights is not None:  # a power must be held both before and after it is weighted
        weights = xp.astype(weights, sizes.dtype)
        least = (_LEAST / xp.clip(weights, max=1.0)) ** (1 / power)
        most = (_MOST / xp.clip(weights, min=1.0)) ** (1 / power)
    if shapes_match := _axes_that_count_alike(batch, values, outputs):
        sizes = xp.max(sizes, axis=shapes_match, keepdims=True)  # which speaks for all of them
    is_small = sizes < least
    if are_centred:
        axes = tuple(range(values.ndim - outputs))
        highest, lowest = (
            xp.max(_where_kept(batch, x, -xp.inf), axis=axes, keepdims=True)
            for x in (values, -values)
        )
        may_be_close = sizes < least * (_LEAST_TO_CENTRE / _LEAST**0.5)
        is_small = is_small | (may_be_close & (highest + lowest < least))
    flags = [is_small & (sizes != 0), ~is_small]
    if kept is not None:  # the engine masks the votes, so they need each axis that the masks have
        flags = [flag & kept for flag in flags]
    return _Sizes(flags[0], flags[1], (sizes > most) & (sizes < xp.inf))


def _axes_that_count_alike(batch: Batch, values: Array, outputs: int) -> tuple[int, ...]:
    """The axes of samples along which all have one weight, and go into one result."""
    weighting, samples = batch.weighting, tuple(values.shape[: values.ndim - outputs])
    group = weighting.group
    others = [
        weighting.over(values.shape)[1],
        None if group is None else weighting.aligned("group", group, samples),
    ]
    axes = range(int(batch.has_result_by_row), len(samples))
    return tuple(axis for axis in axes if all(x is None or x.shape[axis] == 1 for x in others))


def _where_kept(batch: Batch, values: Array, filler: float) -> Array:
    kept, _ = batch.weighting.over(values.shape)
    return values if kept is None else batch.xp.where(kept, values, filler)


def _vote(batch: Batch, field: str, sizes: _Sizes) -> None:
    too_small, large_enough = sizes.too_small, sizes.large_enough
    if (earlier := batch.votes.get(field)) is not None:  # as for each of a metric's keys
        too_small, large_enough = too_small | earlier[0], large_enough | earlier[1]
    batch.vote(field, too_small, large_enough)
    _vote_if_any(batch, _TOO_LARGE, sizes.too_large)


def _vote_if_any(batch: Batch, field: str, flags: Array) -> None:
    found = batch.xp.any(flags)
    batch.vote(field, found | batch.votes[field][0] if field in batch.votes else found, 0)
