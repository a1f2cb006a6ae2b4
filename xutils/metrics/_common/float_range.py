"""Checks that reject values whose powers would underflow or overflow a float32 state.

On a device without float64, a square below 1e-38 becomes 0, and a square above 3e38 becomes
infinite. Tiny values are harmless next to ordinary values, so each batch only votes, and `compute`
decides from all the votes. On a device with float64 the checks do nothing.

A metric returns a `limits_of_*` dict from `_ambiguities`, and calls the matching `check_*`
function in `measure`.
"""

from typing import Any, NamedTuple

from xutils._engine import USE_FLOAT64, Ambiguity, Batch, cast_votes
from xutils.backend import Array

_MIN_POWER, _MAX_POWER = 1e-30, 1e30  # inside float32's range, with room for sums
# Values below this can be squared, but the squares of their differences may underflow.
_MIN_TO_CENTER = 1e-11
_TOO_SMALL, _TOO_LARGE, _ROUNDED = "votes_too_small", "votes_too_large", "votes_rounded"

_ONLY_FLOAT32 = "in float32, and this device has no float64"


class _RangeFlags(NamedTuple):
    """Flags for each value, or for the largest of several values. Zero sets no flag."""

    too_small: Array
    large_enough: Array
    too_large: Array


def limits_of_powers(
    what: str, power: float = 2, shape: tuple[int, ...] = ()
) -> dict[str, Ambiguity]:
    """Declare the votes of `check_powers`. `what` names the values in the error messages."""
    small = f"all {what} are below {_MIN_POWER ** (1 / power):.2g}"
    return _limits(_TOO_SMALL, small, power, shape)


def limits_of_moments(name: str, shape: tuple[int, ...] = ()) -> dict[str, Ambiguity]:
    """Declare the votes of `check_moments` for the input `name`."""
    return _limits(f"{_TOO_SMALL}_{name}", f"all {name} are below {_MIN_TO_CENTER:g}", 2, shape)


def _limits(field: str, small: str, power: float, shape: tuple[int, ...]) -> dict[str, Ambiguity]:
    powers = "Squares" if power == 2 else f"Powers of {power:g}"
    cure = f"{_ONLY_FLOAT32}: rescale the inputs and any weights, or {USE_FLOAT64}"
    large = f"values or errors exceed {_MAX_POWER ** (1 / power):.2g}, or have huge weights"
    return {
        field: Ambiguity(
            f"{small}, or have tiny weights. {powers} may underflow {cure}",
            by_sample=True,
            shape=shape,
            is_per_result=True,
        ),
        _TOO_LARGE: Ambiguity(f"{large}. {powers} may overflow {cure}", share=0.0),
    }


def limits_of_weights() -> dict[str, Ambiguity]:
    """Declare the votes of `check_weighted`."""
    message = (
        f"all values times their weights are below {_MIN_POWER:g}. They may underflow "
        f"{_ONLY_FLOAT32}: rescale the inputs and the weights, or {USE_FLOAT64}"
    )
    return {_TOO_SMALL: Ambiguity(message, by_sample=True)}


def limits_of_order(what: str) -> dict[str, Ambiguity]:
    """Declare the votes of `check_order`. `what` names the values in the error message."""
    message = (
        f"{what} are integers beyond 2**24. They may become ties {_ONLY_FLOAT32}: subtract a "
        f"common offset, or {USE_FLOAT64}"
    )
    return {_ROUNDED: Ambiguity(message, share=0.0)}


def check_powers(batch: Batch, values: Array, power: float = 2, outputs: int = 0) -> None:
    """Vote on values whose powers are summed. The last `outputs` axes are not summed over."""
    if _lacks_float64(batch, values):
        _vote(batch, _TOO_SMALL, _range_flags(batch, values, power, outputs))


def check_moments(
    batch: Batch, name: str, values: Array, outputs: int = 0, weights: Array = None
) -> None:
    """Vote like `check_powers`, on values whose deviations from their mean are squared.

    If `weights` is given, it replaces the batch's mask and weights.
    """
    if not _lacks_float64(batch, values):
        return
    own = batch if weights is None else Batch(batch.ops, weights=weights)
    own.weighting.group = batch.weighting.group
    _vote(batch, f"{_TOO_SMALL}_{name}", _range_flags(own, values, 2, outputs, are_centered=True))


def check_weighted(batch: Batch, values: Array) -> None:
    """Vote on values that are summed without a power, and so underflow only by tiny weights."""
    if batch.weighting.weights is not None and _lacks_float64(batch, values):
        flags = _range_flags(batch, values, 1, 0)
        cast_votes(batch, _TOO_SMALL, flags.too_small, flags.large_enough)


def check_order(batch: Batch, given: Array, values: Array = None) -> None:
    """Vote on whether `given` has integers that would become ties when sorted as float32.

    `values` is the same input in the layout of the batch's mask, if that layout differs.
    """
    ops, xp = batch.ops, batch.xp
    may_round = ops.kind(given) == "integer" and xp.iinfo(given.dtype).bits >= 32
    if may_round and _lacks_float64(batch, given):
        magnitudes = xp.abs(ops.floating(given if values is None else values))
        _vote_if_any(batch, _ROUNDED, _fill_masked(batch, magnitudes, 0.0) >= 2.0**24)


def _lacks_float64(batch: Batch, values: Array) -> bool:
    return not batch.ops.keeps_float64(values) and 0 not in values.shape


def _range_flags(
    batch: Batch, values: Array, power: float, outputs: int, are_centered: bool = False
) -> _RangeFlags:
    """Flag the values by magnitude. NaN and infinity pass, since they show in the result."""
    xp, values = batch.xp, batch.ops.floating(values)
    kept, weights = batch.weighting.over(values.shape)
    least: Any = _MIN_POWER ** (1 / power)
    most: Any = _MAX_POWER ** (1 / power)
    magnitudes = _fill_masked(batch, xp.abs(values), 0.0)
    if weights is not None:  # a power must fit in float32 both before and after weighting
        weights = xp.astype(weights, magnitudes.dtype)
        least = (_MIN_POWER / xp.clip(weights, max=1.0)) ** (1 / power)
        most = (_MAX_POWER / xp.clip(weights, min=1.0)) ** (1 / power)
    if reducible := _reducible_axes(batch, values, outputs):
        magnitudes = xp.max(magnitudes, axis=reducible, keepdims=True)  # the largest value decides
    is_small = magnitudes < least
    if are_centered:
        axes = tuple(range(values.ndim - outputs))
        highest, lowest = (
            xp.max(_fill_masked(batch, x, -xp.inf), axis=axes, keepdims=True)
            for x in (values, -values)
        )
        may_be_close = magnitudes < least * (_MIN_TO_CENTER / _MIN_POWER**0.5)
        is_small = is_small | (may_be_close & (highest + lowest < least))
    flags = [is_small & (magnitudes != 0), ~is_small]
    if kept is not None:  # the engine masks the votes, so they need all of the mask's axes
        flags = [flag & kept for flag in flags]
    return _RangeFlags(flags[0], flags[1], (magnitudes > most) & (magnitudes < xp.inf))


def _reducible_axes(batch: Batch, values: Array, outputs: int) -> tuple[int, ...]:
    """Return the sample axes along which the weight and the group do not vary."""
    weighting, samples = batch.weighting, tuple(values.shape[: values.ndim - outputs])
    group = weighting.group
    others = [
        weighting.over(values.shape)[1],
        None if group is None else weighting.aligned("group", group, samples),
    ]
    axes = range(int(batch.has_result_by_row), len(samples))
    return tuple(axis for axis in axes if all(x is None or x.shape[axis] == 1 for x in others))


def _fill_masked(batch: Batch, values: Array, filler: float) -> Array:
    kept, _ = batch.weighting.over(values.shape)
    return values if kept is None else batch.xp.where(kept, values, filler)


def _vote(batch: Batch, field: str, flags: _RangeFlags) -> None:
    too_small, large_enough = flags.too_small, flags.large_enough
    if (earlier := batch.votes.get(field)) is not None:  # a metric may vote once per key
        too_small, large_enough = too_small | earlier[0], large_enough | earlier[1]
    cast_votes(batch, field, too_small, large_enough)
    _vote_if_any(batch, _TOO_LARGE, flags.too_large)


def _vote_if_any(batch: Batch, field: str, flags: Array) -> None:
    found = batch.xp.any(flags)
    cast_votes(batch, field, found | batch.votes[field][0] if field in batch.votes else found, 0)
