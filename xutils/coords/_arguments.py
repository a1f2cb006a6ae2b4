"""The arguments that several functions share: sizes and layouts. `caller` starts each error."""

import operator
from collections.abc import Sequence

from xutils.backend import Array, Kernels

_PICTURE_CHANNELS = (1, 3, 4)
_SMALLEST_PICTURE = 9


def check_choice(caller: str, name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(
            f"{caller}: {name} must be {' or '.join(map(repr, choices))}, got {value!r}"
        )


def checked_sizes(caller: str, name: str, sizes: Sequence[int]) -> tuple[int, ...]:
    """`sizes` as a tuple of positive integers."""
    try:
        # operator.index would fix a size that torch.compile keeps symbolic.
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


def is_channels_last(caller: str, ndim: int, channel_axis: int) -> bool:
    if channel_axis not in (-3, -1, ndim - 3, ndim - 1):
        raise ValueError(
            f"{caller}: channel_axis must be -3 for (..., C, H, W) or -1 for (..., H, W, C), "
            f"got {channel_axis!r}"
        )
    return channel_axis in (-1, ndim - 1)


def row_axis(caller: str, image: Array, channel_axis: int | None) -> int:
    """The axis of the rows of `image`, counted from the front. The columns' axis is the next."""
    shape = tuple(image.shape)
    ndim = len(shape)
    if ndim < (2 if channel_axis is None else 3):
        raise ValueError(
            f"{caller}: an image is (..., C, H, W), (..., H, W, C) with channel_axis=-1, or "
            f"(..., H, W) with channel_axis=None, got shape {shape}"
        )
    last = channel_axis is not None and is_channels_last(caller, ndim, channel_axis)
    axis, other_axis = (ndim - 3, -3) if last else (ndim - 2, -1)
    if min(shape[axis], shape[axis + 1]) == 0:
        raise ValueError(f"{caller}: an image needs at least one pixel, got shape {shape}")
    if (
        channel_axis is not None
        and channel_axis < 0
        and shape[other_axis] in _PICTURE_CHANNELS
        and min(shape[channel_axis], shape[-2]) >= _SMALLEST_PICTURE
    ):
        raise ValueError(
            f"{caller}: with channel_axis={channel_axis}, shape {shape} has {shape[channel_axis]} "
            f"channels and a side of {shape[other_axis]}: pass channel_axis={other_axis}, or if "
            f"that is meant, count the axis from the front (channel_axis={ndim + channel_axis})"
        )
    return axis


def channels_last(caller: str, ops: Kernels, image: Array, channel_axis: int | None) -> Array:
    """`image` as (..., H, W, C)."""
    if row_axis(caller, image, channel_axis) == image.ndim - 3:
        return image
    return image[..., None] if channel_axis is None else reorder(ops, image, (-2, -1, -3))


def reorder(ops: Kernels, image: Array, last_three: tuple[int, int, int]) -> Array:
    """`image` with its last three axes permuted. torch.vmap has no rule for moveaxis."""
    order = (*range(image.ndim - 3), *[image.ndim + axis for axis in last_three])
    return ops.xp.permute_dims(image, order)
