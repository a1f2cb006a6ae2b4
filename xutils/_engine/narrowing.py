"""Taking 64-bit inputs from the host to a device without float64.

Rounding to float32 is harmless for most values. It is refused where it would wipe out what tells
them apart, as for timestamps. The values are still on the host, so looking waits for no device.
"""

from typing import Any

import numpy as np

from xutils._util import InputError, tree_leaves
from xutils.backend import Array, Kernels, arrays_for, host, in_numpy, is_compiling

USE_FLOAT64 = (
    'update an Evaluator with NumPy arrays alone, or call jax.config.update("jax_enable_x64", True)'
)

_FLOAT32 = np.finfo(np.float32)
_ROWS, _COLUMNS = 256, 32  # the most that are looked at
_ENOUGH_TIES, _TIES_BY_CHANCE = 16, 2


def to_device(ops: Kernels, value: Any, like: Array, name: str | None) -> Array:
    """`ops.asarray` for the input of that `name`, or with None, for one that may be any input."""
    if ops.widest_float(like) == ops.xp.float64 or (wide := _in_64_bits(ops, value)) is None:
        return ops.asarray(value, like)
    if wide.dtype.kind != "f":  # which the device may hold as integers
        array = ops.asarray(value, like)
        if ops.kind(array) == "float":
            check_narrowing(wide, name)
        return array
    narrow = check_narrowing(wide, name)
    return ops.asarray(value if isinstance(value, float) else narrow, like)


def check_narrowing(wide: np.ndarray[Any, Any], name: str | None) -> np.ndarray[Any, Any]:
    """The values in float32, unless that ruins them."""
    try:
        with np.errstate(over="raise", under="ignore"):
            narrow = wide.astype(np.float32)
    except FloatingPointError:
        raise _refusal(name, "has values beyond 3.4e38", "rescale or clip them") from None
    if wide.size == 0:
        return narrow
    columns = np.sort(_sample(wide), axis=0)
    with np.errstate(invalid="ignore", under="ignore"):
        peak = np.fmax.reduce(np.abs(columns), axis=None)
        if peak < _FLOAT32.tiny and 0 < np.fmax.reduce(np.abs(wide), axis=None) < _FLOAT32.tiny:
            raise _refusal(name, "has only values below 1.2e-38", "rescale them")
        if name not in ("mask", "weights") and _become_ties(columns):
            raise _refusal(name, "has values that agree in 7 digits", "subtract a common offset")
        # These two are subtracted from each other, so even a single row needs its last digits.
        if name in (None, "pred", "target") and peak > 2**24 and any(map(_are_stamps, columns.T)):
            raise _refusal(name, "has numbers of 8 or more digits", "subtract a common offset")
    return narrow


def check_no_ties(ops: Kernels, value: Any, like: Array, name: str) -> None:
    """For scores that are ranked, where even a few ties change the result."""
    if ops.keeps_float64(like) or (wide := _in_64_bits(ops, value)) is None or not wide.size:
        return
    with np.errstate(all="ignore"):
        merged, _ = _merged(np.sort(_sample(wide), axis=0))
    if np.max(np.sum(merged, axis=0)) > _TIES_BY_CHANCE:
        fault = "has scores that differ only after 7 digits"
        raise _refusal(name, fault, "for a binary classifier pass its logits")


def _in_64_bits(ops: Kernels, value: Any) -> np.ndarray[Any, Any] | None:
    """`value` in NumPy, if it is on the host and has 64-bit numbers."""
    if is_compiling():
        return None
    if isinstance(value, (list, tuple)) and any(map(_is_frameworks, tree_leaves(value))):
        return None
    if _is_frameworks(value):  # such as a loader's tensor on the CPU, which needs no gradient
        is_wide = value.dtype == ops.xp.float64 and not getattr(value, "requires_grad", False)
        is_readable = is_wide and ops.on_host(value) and not ops.is_traced(value)
        return ops.to_numpy(ops.dense(value)) if is_readable else None
    array = in_numpy(value)
    return array if array.dtype.kind in "fiu" and array.dtype.itemsize >= 8 else None


def _is_frameworks(value: Any) -> bool:
    return not isinstance(value, (int, float, np.ndarray)) and arrays_for(value)[0] is not host()


def _sample(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Evenly spaced rows. The columns of a narrow table stay apart, as each has its own scale."""
    if values.ndim == 2 and values.shape[1] <= _COLUMNS:
        return values[:: 1 + len(values) // _ROWS]
    return values.flat[:: values.size // _ROWS | 1][:, None]


def _become_ties(columns: np.ndarray[Any, Any]) -> bool:
    """Whether float32 would merge most of the distinct values of a sorted column."""
    merged, distinct = _merged(columns)
    if not merged.any():
        return False
    # A few confident probabilities round to 0 or 1 in any stream, and fill a small batch by chance.
    is_confident = (np.abs(columns[1:]) < _FLOAT32.tiny) | (np.abs(columns[1:] - 1) < 1e-4)
    if np.any(2 * np.sum(merged & ~is_confident, axis=0) > np.sum(distinct, axis=0)):
        return True
    merged, distinct = _merged(np.sort(columns, axis=None))
    return bool(merged.sum() >= _ENOUGH_TIES and merged.sum() > 0.75 * distinct.sum())


def _merged(ascending: np.ndarray[Any, Any]) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """For each pair of neighbours: whether they differ but not in float32, and whether at all."""
    lower, upper, rounded = ascending[:-1], ascending[1:], ascending.astype(np.float32)
    # 0.1 + 0.2 and 0.3 are meant to be equal.
    distinct = upper - lower > (np.abs(upper) * 2.0**-48 if ascending.dtype.kind == "f" else 0)
    return distinct & (rounded[1:] == rounded[:-1]), distinct


def _are_stamps(ascending: np.ndarray[Any, Any]) -> bool:
    """Whether these are large numbers near one offset, which float32 would round."""
    values = ascending[np.isfinite(ascending) & (ascending != 0)]  # without any padding
    if not len(values):
        return False
    least, most = values[0].item(), values[-1].item()
    if values.dtype.kind == "f" and abs(most) > 2**53:
        return False
    if least == most and float(f"{most:.7g}") == most:  # a round constant, such as 1e12
        return False
    is_rounded = values.astype(np.float32).astype(np.longdouble) != values
    # Fractions are mostly measurements, whose last digits matter only if they lie very close.
    widest = 2.0**-13 if np.any(values % 1) else 1 / 16
    return bool(most - least < abs(most) * widest and is_rounded.any())


def _refusal(name: str | None, fault: str, cure: str) -> InputError:
    return InputError(
        f"{name or 'an input'} {fault}, which float32 cannot hold, and this device has no float64: "
        f"{cure}, or {USE_FLOAT64}. To accept the rounding, cast it to float32 first"
    )
