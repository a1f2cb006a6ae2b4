"""Keeps the padding of images out of their scores.

An image's `extents` are the lengths of its true sides after the crop, as integers along the last
axis. The padding follows the true pixels on each axis. An invalid size has extents of 0.
"""

from xutils._engine import Shape
from xutils._util import InputError, is_array
from xutils.backend import Array, Kernels

_SIDES = {1: "number of pixels", 2: "height and width", 3: "depth, height and width"}


def refuse_collated(sizes: object, dims: int) -> None:
    """Raise for a list that may hold an array for each side, as a DataLoader makes of tuples."""
    rows = sizes if isinstance(sizes, (list, tuple)) else ()
    if len(rows) == dims > 1 and all([is_array(row) and row.ndim > 0 for row in rows]):  # noqa: C419
        raise InputError(
            f"sizes is a list of {dims} arrays, which may be one for each side or one for each "
            "image: pass torch.stack(sizes, 1) if a DataLoader collated it from tuples, and else "
            "stack it on axis 0"
        )


def read_sizes(
    ops: Kernels, sizes: Array, leading: Shape, sides: Shape, least: int
) -> tuple[Array, Array]:
    """Each image's size as integers, and whether it is whole, at least `least` and within `sides`.

    `leading` are the axes that list the images. A size may serve several, such as a video's frames.
    """
    xp, dims, rows = ops.xp, len(sides), tuple(sizes.shape[:-1])
    if tuple(sizes.shape) != (*leading[: max(1, len(rows))], dims):
        raise InputError(
            f"sizes has shape {tuple(sizes.shape)}, but needs each image's true {_SIDES[dims]}: "
            f"{(*leading, dims)}. Check channel_axis too. If sizes does not describe padding, give "
            "the metric .on(sizes=None)"
        )
    if ops.kind(sizes) != "integer":
        if sizes.dtype not in (xp.float32, xp.float64):  # bfloat16 has rounded 257 to 256
            raise InputError(f"sizes has dtype {sizes.dtype}, which cannot hold them: use integers")
        is_whole = (sizes == xp.floor(sizes)) & (xp.abs(sizes) <= 2.0**30)
        sizes = xp.where(is_whole, ops.detach(sizes), 0.0)
    sizes = xp.astype(sizes, ops.index_dtype(sizes))
    sizes = sizes[(..., *[None] * (len(leading) - len(rows)), slice(None))]
    sizes = xp.broadcast_to(sizes, (*leading, dims))
    is_valid = xp.all(sizes >= least, axis=-1)
    for i, side in enumerate(sides):
        is_valid = is_valid & (sizes[..., i] <= side)
    return sizes, is_valid


def side_of(extents: Array, index: int, ndim: int) -> Array:
    """One of each image's extents, shaped to broadcast against images of `ndim` axes."""
    return extents[(..., index, *[None] * (ndim - extents.ndim + 1))]


def places_along(ops: Kernels, images: Array, axis: int, count: int) -> Array:
    """The indices below `count` on a negative `axis`, shaped to broadcast against `images`."""
    shape = [count if i - images.ndim == axis else 1 for i in range(images.ndim)]
    return ops.xp.reshape(ops.arange(count, images), tuple(shape))


def is_inside(ops: Kernels, images: Array, extents: Array, channels_last: bool = False) -> Array:
    """Whether each pixel is a true one. The result broadcasts against `images`."""
    dims, inside = extents.shape[-1], None
    for i in range(dims):
        axis = i - dims - channels_last
        own = places_along(ops, images, axis, images.shape[axis]) < side_of(extents, i, images.ndim)
        inside = own if inside is None else inside & own
    return inside


def zero_padding(ops: Kernels, images: Array, extents: Array, channels_last: bool = False) -> Array:
    """Replace the padding of floats by 0. Without `extents`, there is no padding."""
    if extents is None:
        return images
    return ops.xp.where(is_inside(ops, images, extents, channels_last), images, 0.0)


def pixel_count(ops: Kernels, extents: Array, like: Array) -> Array:
    """Each image's number of true pixels, at least 1, in the dtype of `like`."""
    return ops.xp.prod(ops.xp.astype(ops.xp.clip(extents, min=1), like.dtype), axis=-1)


def mean_inside(ops: Kernels, maps: Array, extents: Array) -> Array:
    """The mean of the true pixels over the spatial axes, which are the last ones of `maps`."""
    axes = tuple(range(-extents.shape[-1], 0))
    total = ops.xp.sum(zero_padding(ops, maps, extents), axis=axes)
    count = pixel_count(ops, extents, total)
    return total / count[(..., *[None] * (total.ndim - count.ndim))]
