"""Moves 64-bit inputs from the host to a device that has no float64.

Rounding to float32 is harmless for most values. It is an error if it would erase the differences
between them, as for timestamps. The values are still on the host, so the check waits for no device.
"""

from typing import Any

import numpy as np

from xutils._util import InputError, tree_leaves
from xutils.backend import Array, Kernels, arrays_for, host, in_numpy, is_compiling

USE_FLOAT64 = (
    'update an Evaluator with NumPy arrays alone, or call jax.config.update("jax_enable_x64", True)'
)

_FLOAT32 = np.finfo(np.float32)
_ROWS, _COLUMNS = 256, 32  # the size of the sample that is checked
_ENOUGH_TIES, _TIES_BY_CHANCE = 16, 2
_SUBTRACT = "subtract a common offset"


def to_device(ops: Kernels, value: Any, like: Array, name: str | None) -> Array:
    """As `ops.asarray`, but raise if rounding ruins the input `name`. None stands for any input."""
    if ops.widest_float(like) == ops.xp.float64 or (wide := _in_64_bits(ops, value)) is None:
        return ops.asarray(value, like)
    if wide.dtype.kind != "f":  # the device may keep these as integers
        array = ops.asarray(value, like)
        if ops.kind(array) == "float":
            check_narrowing(wide, name)
        return array
    narrow = check_narrowing(wide, name)
    return ops.asarray(value if isinstance(value, float) else narrow, like)


def check_narrowing(wide: np.ndarray[Any, Any], name: str | None) -> np.ndarray[Any, Any]:
    """Round the values to float32, and raise if that ruins them."""
    try:
        with np.errstate(over="raise", under="ignore"):
            narrow = wide.astype(np.float32)
    except FloatingPointError:
        raise _precision_error(name, "has values beyond 3.4e38", "rescale or clip them") from None
    if wide.size == 0:
        return narrow
    columns = np.sort(_sample(wide), axis=0)
    with np.errstate(invalid="ignore", under="ignore"):
        peak = np.fmax.reduce(np.abs(columns), axis=None)
        if peak < _FLOAT32.tiny and 0 < np.fmax.reduce(np.abs(wide), axis=None) < _FLOAT32.tiny:
            raise _precision_error(name, "has only values below 1.2e-38", "rescale them")
        if name not in ("mask", "weights") and _become_ties(columns):
            raise _precision_error(name, "has values that agree in 7 digits")
        is_subtracted = name in (None, "pred", "target")  # then even one row needs its last digits
        if is_subtracted and peak > 2**24 and any(map(_look_like_timestamps, columns.T)):
            raise _precision_error(name, "has numbers of 8 or more digits")
    return narrow


def check_no_ties(ops: Kernels, value: Any, like: Array, name: str) -> None:
    """Raise if float32 would tie scores that are ranked, since a few ties change the result."""
    if ops.keeps_float64(like) or (wide := _in_64_bits(ops, value)) is None or not wide.size:
        return
    with np.errstate(all="ignore"):
        merged, _ = _rounding_ties(np.sort(_sample(wide), axis=0))
    if np.max(np.sum(merged, axis=0)) > _TIES_BY_CHANCE:
        fault = "has scores that differ only after 7 digits"
        raise _precision_error(name, fault, "for a binary classifier pass its logits")


def _in_64_bits(ops: Kernels, value: Any) -> np.ndarray[Any, Any] | None:
    """Return `value` in NumPy if it is on the host and has 64-bit numbers, and else None."""
    if is_compiling():
        return None
    if isinstance(value, (list, tuple)) and any(map(_is_framework_array, tree_leaves(value))):
        return None
    if _is_framework_array(value):  # a CPU tensor without gradients is cheap to read
        is_wide = value.dtype == ops.xp.float64 and not getattr(value, "requires_grad", False)
        is_readable = is_wide and ops.on_host(value) and not ops.is_traced(value)
        return ops.to_numpy(ops.dense(value)) if is_readable else None
    array = in_numpy(value)
    return array if array.dtype.kind in "fiu" and array.dtype.itemsize >= 8 else None


def _is_framework_array(value: Any) -> bool:
    return not isinstance(value, (int, float, np.ndarray)) and arrays_for(value)[0] is not host()


def _sample(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Take evenly spaced rows. A narrow table keeps its columns, since each has its own scale."""
    if values.ndim == 2 and values.shape[1] <= _COLUMNS:
        return values[:: 1 + len(values) // _ROWS]
    return values.flat[:: values.size // _ROWS | 1][:, None]


def _become_ties(columns: np.ndarray[Any, Any]) -> bool:
    """Whether float32 would merge most of the distinct values of a sorted column."""
    merged, distinct = _rounding_ties(columns)
    if not merged.any():
        return False
    # Any stream has probabilities that round to 0 or 1, and they can fill a small batch.
    is_confident = (np.abs(columns[1:]) < _FLOAT32.tiny) | (np.abs(columns[1:] - 1) < 1e-4)
    if np.any(2 * np.sum(merged & ~is_confident, axis=0) > np.sum(distinct, axis=0)):
        return True
    merged, distinct = _rounding_ties(np.sort(columns, axis=None))
    return bool(merged.sum() >= _ENOUGH_TIES and merged.sum() > 0.75 * distinct.sum())


def _rounding_ties(
    ascending: np.ndarray[Any, Any],
) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """For each pair of neighbours, tell whether float32 makes them tie, and whether they differ."""
    lower, upper, rounded = ascending[:-1], ascending[1:], ascending.astype(np.float32)
    # 0.1 + 0.2 and 0.3 are meant to be equal.
    distinct = upper - lower > (np.abs(upper) * 2.0**-48 if ascending.dtype.kind == "f" else 0)
    return distinct & (rounded[1:] == rounded[:-1]), distinct


def _look_like_timestamps(ascending: np.ndarray[Any, Any]) -> bool:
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
    # Fractions are usually measurements, whose last digits matter only if they are very close.
    widest = 2.0**-13 if np.any(values % 1) else 1 / 16
    return bool(most - least < abs(most) * widest and is_rounded.any())


def _precision_error(name: str | None, fault: str, cure: str = _SUBTRACT) -> InputError:
    return InputError(
        f"{name or 'an input'} {fault}, which float32 cannot hold, and this device has no float64: "
        f"{cure}, or {USE_FLOAT64}. To accept the rounding, cast it to float32 first"
    )
