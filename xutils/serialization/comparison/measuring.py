"""Measuring the error between two activations, which may have different layouts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from xutils.backend import CONVOLUTIONS, Role

Values: TypeAlias = np.ndarray[Any, Any]
Move: TypeAlias = tuple[int, int]
"""The arguments of `np.moveaxis` that take the reference's layout to the model's."""
CallKey: TypeAlias = tuple[str, int]
"""A layer's path, and the index of one of its calls."""

SAMPLE = 20_000  # enough values to tell two activation functions, or two orders, apart
STAY, TO_LAST, TO_FIRST, SWAP = (0, 0), (1, -1), (-1, 1), (0, 1)
_WITHOUT_A_BATCH = {STAY: STAY, TO_LAST: (0, -1), TO_FIRST: (-1, 0)}
_WITH_CHANNELS = (*CONVOLUTIONS, Role.BATCH_NORM, Role.GROUP_NORM, Role.INSTANCE_NORM)


@dataclass
class Measurement:
    """The relative errors at one call of a layer."""

    input: float
    output: float
    alone: float = np.nan
    """The error of the layer's output when it gets the reference's input."""
    mismatch: str | None = None
    """A message with both shapes, if the input or output cannot be aligned with the reference's."""
    input_fits: bool = True
    input_cause: str | None = None
    is_carried: bool = False
    """Whether the input differs by exactly the same values as an earlier layer's input."""
    is_regrouped: bool = False
    """Whether the reference's input was first put into the order of the model's flatten."""
    is_reordered: bool = False
    """Whether the weights and output features are a permutation of the reference's."""
    is_required: bool = False
    """Whether this is an output of the model that the reference has under the same key."""


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or "complex" in dtype.name


def coarsest(dtypes: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    floats = [dtype for dtype in dtypes if is_float(dtype)]
    return max(floats, key=epsilon_of, default=np.dtype(np.float32))


def epsilon_of(dtype: np.dtype[Any]) -> float:
    finfo: Any = ml_dtypes.finfo
    return float(finfo(dtype).eps) if is_float(dtype) else 0.0


def tolerance_of(dtype: np.dtype[Any]) -> float:
    """The rounding error of one layer.

    Half precision accumulates in float32 and rounds once. Wider dtypes round at every operation.
    """
    epsilon = epsilon_of(dtype)
    return epsilon * (3 if epsilon > epsilon_of(np.dtype(np.float32)) else 128)


def relative_error(values: Values, reference: Values | None) -> float:
    """The larger of the relative errors in the 2-norm and in the maximum norm.

    The 2-norm finds a small error everywhere, and the maximum norm a large error in a few places.
    The result is infinite without a reference, or if the arrays' NaNs and infinities differ.
    """
    if reference is None:
        return np.inf
    ours, theirs = widened(values).ravel(), widened(reference).ravel()
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not finite.all():
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return np.inf
        ours, theirs = ours[finite], theirs[finite]
    largest = max(np.abs(each).max(initial=0) for each in (ours, theirs))
    if not largest:
        return 0.0
    ours, theirs = ours / largest, theirs / largest  # so that no square overflows
    gap = ours - theirs
    size = max(np.linalg.norm(ours), np.linalg.norm(theirs))
    return float(max(np.linalg.norm(gap) / size, np.abs(gap).max()))


def widened(values: Values) -> Values:
    is_narrow = is_float(values.dtype) and values.dtype.itemsize <= 4
    return values.astype(np.float32 if is_narrow else np.result_type(values, float), copy=False)


def moves_for(role: Role | None, between_libraries: Move) -> list[Move]:
    """List the axis moves that may align a layer's activations, the likeliest first.

    `between_libraries` moves the channel axis from the reference's convention to the model's.
    """
    if role in CONVOLUTIONS:
        return [between_libraries, _WITHOUT_A_BATCH[between_libraries]]
    if role in (Role.LINEAR, Role.EMBEDDING):
        return [STAY, SWAP]
    first = between_libraries if role in _WITH_CHANNELS else STAY
    moves = [first, STAY, TO_LAST, TO_FIRST, SWAP, _WITHOUT_A_BATCH[between_libraries]]
    return list(dict.fromkeys(moves))


def aligned(reference: Values | None, like: Values, moves: list[Move]) -> Values | None:
    """The reference's array in the layout of the model's, or None if their shapes differ."""
    layouts = [] if reference is None else _layouts(reference, like.shape, moves)
    if len(layouts) < 2:
        return next(iter(layouts), None)
    return layouts[first_near_minimum([relative_error(like, layout) for layout in layouts])]


def regrouped(theirs: Values, like: Values) -> Values | None:
    """Read the last axis as (a, b) flattened, and flatten it as (b, a) if that is nearer `like`.

    Returns None unless some choice of a and b halves the error.
    """
    if not like.ndim or not like.size:
        return None
    width = like.shape[-1]
    ours, rows = (each.reshape(-1, width)[: max(1, SAMPLE // width)] for each in (like, theirs))
    errors = {size: relative_error(ours, _swapped(rows, size)) for size in _factors(width)}
    if not min(errors.values(), default=np.inf) < relative_error(ours, rows) / 2:
        return None
    return _swapped(theirs, min(errors, key=errors.__getitem__))


def _swapped(values: Values, size: int) -> Values:
    return values.reshape(-1, size, values.shape[-1] // size).swapaxes(1, 2).reshape(values.shape)


def _factors(number: int) -> Iterator[int]:
    return (size for size in range(2, number // 2 + 1) if not number % size)


def first_near_minimum(errors: list[float]) -> int:
    """Return the index of the first error that is within ten times the smallest."""
    return next(index for index, error in enumerate(errors) if error <= 10 * min(errors))


def _layouts(reference: Values, shape: tuple[int, ...], moves: list[Move]) -> list[Values]:
    moved = [np.moveaxis(reference, *move) for move in moves] if reference.ndim > 2 else [reference]
    if exact := [each for each in moved if each.shape == shape]:
        return exact
    if reference.size == np.prod(shape):  # heads, windows or the batch are split differently
        return [each.reshape(shape) for each in moved]
    # One model may repeat for each sample what the other computes once, such as position codes.
    if reference.ndim and len(reference) > 1 and (reference == reference[:1]).all():
        return _layouts(reference[:1], shape, moves)
    if shape and shape[0] > 1 and reference.size == np.prod(shape[1:]):
        return [np.broadcast_to(each, shape) for each in _layouts(reference, shape[1:], moves)]
    return []
