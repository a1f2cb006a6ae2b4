"""How far two activations are apart, whichever layout each has."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from xutils.backend import CONVOLUTIONS, Role

Values: TypeAlias = np.ndarray[Any, Any]
Move: TypeAlias = tuple[int, int]
"""An axis of the reference's array, and its place in the model's."""

STAY, TO_LAST, TO_FIRST, SWAP = (0, 0), (1, -1), (-1, 1), (0, 1)
_WITHOUT_A_BATCH = {STAY: STAY, TO_LAST: (0, -1), TO_FIRST: (-1, 0)}
_WITH_CHANNELS = (*CONVOLUTIONS, Role.BATCH_NORM, Role.GROUP_NORM, Role.INSTANCE_NORM)


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or "complex" in dtype.name


def coarsest(dtypes: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    floats = [dtype for dtype in dtypes if is_float(dtype)]
    return max(floats, key=epsilon_of, default=np.dtype(np.float32))


def epsilon_of(dtype: np.dtype[Any]) -> float:
    finfo: Any = ml_dtypes.finfo
    return float(finfo(dtype).eps) if is_float(dtype) else 0.0


def tolerance_of(dtype: np.dtype[Any]) -> float:
    """Narrow floats are summed in float32 and rounded once. Wide ones round at every step."""
    epsilon = epsilon_of(dtype)
    return epsilon * (3 if epsilon > epsilon_of(np.dtype(np.float32)) else 128)


def error_of(values: Values, reference: Values | None) -> float:
    """The larger of the relative errors in the 2-norm and in the maximum norm.

    The first finds a small error everywhere, and the second a large one in a few places. It is
    infinite without a reference, or if the two are not finite in the same places.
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
    """The layouts in which a layer's activations may differ, the likeliest first.

    `between_libraries` takes channels from their place in the reference's library to the model's.
    """
    if role in CONVOLUTIONS:
        return [between_libraries, _WITHOUT_A_BATCH[between_libraries]]
    if role in (Role.LINEAR, Role.EMBEDDING):
        return [STAY, SWAP]
    first = between_libraries if role in _WITH_CHANNELS else STAY
    return list(
        dict.fromkeys([first, STAY, TO_LAST, TO_FIRST, SWAP, _WITHOUT_A_BATCH[between_libraries]])
    )


def aligned(reference: Values | None, like: Values, moves: list[Move]) -> Values | None:
    """The reference's array in the layout of the model's, or None if their shapes differ."""
    layouts = [] if reference is None else _layouts(reference, like.shape, moves)
    if len(layouts) < 2:
        return next(iter(layouts), None)
    return layouts[first_of_the_least([error_of(like, layout) for layout in layouts])]


def first_of_the_least(errors: list[float]) -> int:
    """The index of the likeliest choice, unless a later one agrees far better."""
    return next(index for index, error in enumerate(errors) if error <= 10 * min(errors))


def _layouts(reference: Values, shape: tuple[int, ...], moves: list[Move]) -> list[Values]:
    moved = [np.moveaxis(reference, *move) for move in moves] if reference.ndim > 2 else [reference]
    if exact := [each for each in moved if each.shape == shape]:
        return exact
    if reference.size == np.prod(shape):  # heads, windows or the batch are split otherwise
        return [each.reshape(shape) for each in moved]
    # One model may compute for each sample what the other computes once, as for positions.
    if reference.ndim and len(reference) > 1 and (reference == reference[:1]).all():
        return _layouts(reference[:1], shape, moves)
    if shape and shape[0] > 1 and reference.size == np.prod(shape[1:]):
        return [np.broadcast_to(each, shape) for each in _layouts(reference, shape[1:], moves)]
    return []
