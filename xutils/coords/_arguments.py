"""Validating sizes and image layouts. `caller` is the function to name in an error."""

import operator
from collections.abc import Sequence

from xutils.backend import Array, Kernels

_USUAL_CHANNELS = (1, 3, 4)
_MIN_USUAL_SIDE = 9


def check_choice(caller: str, name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(
            f"{caller}: {name} must be {' or '.join(map(repr, choices))}, got {value!r}"
        )


def checked_sizes(caller: str, name: str, sizes: Sequence[int]) -> tuple[int, ...]:
    """Validate `sizes` and return them as a tuple of positive integers."""
    try:
        # operator.index would specialize a size that torch.compile keeps symbolic.
        checked = tuple([n if isinstance(n, int) else operator.index(n) for n in sizes])
    except TypeError:
        checked = ()
    if not checked or min(checked) < 1:
        raise ValueError(
            f"{caller}: {name} must be a sequence of positive integers, as in (48, 64), "
            f"got {sizes!r}"
        )
    return checked


def checked_height_width(caller: str, name: str, sizes: Sequence[int]) -> tuple[int, int]:
    checked = checked_sizes(caller, name, sizes)
    if len(checked) != 2:
        raise ValueError(f"{caller}: {name} must be (height, width), got {checked}")
    return checked[0], checked[1]


def check_real(caller: str, name: str, ops: Kernels, array: Array) -> None:
    if ops.kind(array) == "other":
        raise ValueError(f"{caller}: {name} must hold real numbers, got {array.dtype}")


def is_channels_last(caller: str, ndim: int, channel_axis: int, dims: int = 2) -> bool:
    """Validate `channel_axis`. The default, -3, means channels first for any number of `dims`."""
    if channel_axis not in (-3, -1, -dims - 1, ndim - dims - 1, ndim - 1):
        sides = _axis_names(dims)
        raise ValueError(
            f"{caller}: channel_axis must be {-dims - 1} for (..., C, {sides}) or -1 for (..., "
            f"{sides}, C), got {channel_axis!r}"
        )
    return channel_axis in (-1, ndim - 1)


def row_axis(caller: str, image: Array, channel_axis: int | None, dims: int = 2) -> int:
    """Validate the layout of `image`, and return the index of its first spatial axis."""
    shape = tuple(image.shape)
    ndim = len(shape)
    if ndim < dims + (channel_axis is not None):
        sides = _axis_names(dims)
        raise ValueError(
            f"{caller}: an image is (..., C, {sides}), (..., {sides}, C) with channel_axis=-1, or "
            f"(..., {sides}) with channel_axis=None, got shape {shape}"
        )
    last = channel_axis is not None and is_channels_last(caller, ndim, channel_axis, dims)
    given_axis, other_axis = (-1, -dims - 1) if last else (-dims - 1, -1)
    axis = ndim - dims - last
    if min(shape[axis : axis + dims]) == 0:
        raise ValueError(f"{caller}: an image needs at least one pixel, got shape {shape}")
    if (
        channel_axis is not None
        and channel_axis < 0
        and dims > 1
        and shape[other_axis] in _USUAL_CHANNELS
        and min(shape[given_axis], shape[-2]) >= _MIN_USUAL_SIDE
    ):
        raise ValueError(
            f"{caller}: with channel_axis={channel_axis}, shape {shape} has {shape[given_axis]} "
            f"channels and a side of {shape[other_axis]}: pass channel_axis={other_axis}, or if "
            f"that is meant, count the axis from the front (channel_axis={ndim + given_axis})"
        )
    return axis


def _axis_names(dims: int) -> str:
    return ("L", "H, W", "D, H, W")[dims - 1] if dims <= 3 else f"{dims} more axes"


def channels_last(
    caller: str, ops: Kernels, image: Array, channel_axis: int | None, dims: int
) -> Array:
    """Return `image` with shape (..., *spatial, C)."""
    if row_axis(caller, image, channel_axis, dims) < image.ndim - dims:
        return image
    return image[..., None] if channel_axis is None else ops.xp.moveaxis(image, -dims - 1, -1)
