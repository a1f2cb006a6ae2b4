"""Collating samples into batches, and padding batches to a fixed shape."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xutils._util import (
    check_choice,
    check_integer,
    children,
    is_array,
    tree_leaves,
    tree_map,
    with_children,
)
from xutils.backend import Array, Kernels, arrays_for, with_ndim
from xutils.data._cropping import pad_end


def collate(samples: Sequence[Any], *, ragged: Collection[str | int] = ()) -> Any:
    """Combine samples into one batch.

    Arrays and numbers are stacked through any nesting of dicts, tuples and lists. A difference in
    shape raises an error, unless `ragged` names that top-level field.

    Args:
        samples: Trees that all have the same structure.
        ragged: The keys or positions to keep as lists instead of stacking. Values that are not
            numeric always stay lists.

    Returns:
        A tree of that structure, with its arrays and numbers stacked.

    >>> collate([{"label": 3, "words": [7]}, {"label": 4, "words": [8, 9]}], ragged=["words"])
    {'label': array([3, 4]), 'words': [[7], [8, 9]]}
    """
    if not len(samples):
        raise ValueError("collate: there are no samples")
    ragged = [ragged] if isinstance(ragged, (str, int)) else ragged
    fields = _fields(samples[0]) or []
    if unknown := [field for field in ragged if field not in fields]:
        raise ValueError(f"collate: ragged names {unknown}, but a sample has only {fields}")
    ops, like = arrays_for(*tree_leaves(samples[0]))

    def merge(parts: Sequence[Any], name: str, ragged: Collection[str | int] = ()) -> Any:
        first, fields = parts[0], _fields(parts[0])
        layouts = [_layout(part) for part in parts]
        if other := next((layout for layout in layouts if layout != layouts[0]), None):
            raise ValueError(
                f"collate: {name} has {layouts[0]} in one sample and {other} in another; "
                "give them one size with crop_or_pad, or keep them a list with ragged="
            )
        if fields is None:
            if not _is_numeric(first):
                return list(parts)
            if not any(map(is_array, parts)):
                return ops.asarray(np.asarray(parts), like)
            return ops.xp.stack([ops.asarray(part, like) for part in parts])
        merged = {field: [part[field] for part in parts] for field in fields}
        for field in fields:
            if field not in ragged:
                merged[field] = merge(merged[field], f"{name}[{field!r}]")
        return with_children(first, list(merged.values()))

    return merge(samples, "sample", ragged)


def pad_sequences(
    sequences: Sequence[Array],
    length: int | None = None,
    *,
    multiple_of: int = 1,
    axis: int = -1,
    value: float = 0,
) -> tuple[Array, Array]:
    """Stack sequences of differing lengths.

    Args:
        sequences: Arrays, or lists of numbers.
        length: The length to pad to, at the end. The default is the longest sequence's length. A
            longer sequence raises an error.
        multiple_of: Round the length up to a multiple of this number, so that a compiled step sees
            few shapes. A given `length` is rounded up too.
        axis: The time axis.
        value: The padding value.

    Returns:
        The batch, and the lengths before padding.

    >>> batch, lengths = pad_sequences([[1, 2, 3], [4]])
    >>> batch.tolist(), lengths.tolist()
    ([[1, 2, 3], [4, 0, 0]], [3, 1])
    >>> pad_sequences([[1, 2, 3], [4]], multiple_of=8)[0].shape
    (2, 8)
    """
    if not len(sequences):
        raise ValueError("pad_sequences: there are no sequences")
    check_integer("pad_sequences: multiple_of", multiple_of)
    ops, like = arrays_for(*sequences)
    arrays = [ops.asarray(sequence, like) for sequence in sequences]
    axis = normalize_axis_index(axis, arrays[0].ndim)
    if len({(array.ndim, *array.shape[:axis], *array.shape[axis + 1 :]) for array in arrays}) > 1:
        shapes = sorted({tuple(array.shape) for array in arrays})
        raise ValueError(
            f"pad_sequences: the shapes {shapes} differ outside axis {axis}; "
            "name the time axis with axis="
        )
    lengths = [array.shape[axis] for array in arrays]
    length = max(lengths) if length is None else length
    if length < max(lengths):
        raise ValueError(
            f"pad_sequences: a sequence of {max(lengths)} does not fit length={length}; "
            "raise the length, or shorten it with crop_or_pad"
        )
    length += -length % int(multiple_of)
    # An empty list has no dtype of its own: it must not turn tokens into floats.
    filled = [array for array in arrays if array.shape[axis]] or arrays
    dtype = ops.xp.result_type(*{array.dtype for array in filled})
    if not _can_hold(ops, dtype, value):
        raise ValueError(f"pad_sequences: sequences of {dtype} cannot hold value={value}")
    rows = [pad_end(ops.xp.astype(a, dtype, copy=False), length, axis, value) for a in arrays]
    return ops.xp.stack(rows), ops.asarray(lengths, like)


def pad_images(
    images: Sequence[Array],
    size: int | Sequence[int] | None = None,
    *,
    multiple_of: int = 1,
    channel_axis: int | Literal["auto"] | None = "auto",
    spatial_dims: int = 2,
    value: float = 0,
) -> tuple[Array, Array]:
    """Stack images of differing sizes, padded at the bottom and right.

    Args:
        images: Arrays of one dtype.
        size: The (height, width) to pad to, or one number for both, so that a compiled step sees
            one shape. The default is the largest height and the largest width.
        multiple_of: Round the padded sides up to a multiple of this number.
        channel_axis: -3 for channels first, -1 for channels last, or None for no channels. "auto"
            means channels first, and is an error if that would give more than 4 channels.
        spatial_dims: 3 for volumes `(C, D, H, W)`.
        value: The padding value.

    Returns:
        The batch, and each image's height and width, which image metrics take as `sizes=`.

    >>> import numpy as np
    >>> batch, sizes = pad_images([np.ones((3, 20, 30)), np.ones((3, 40, 10))], multiple_of=16)
    >>> batch.shape, sizes.tolist()
    ((2, 3, 48, 32), [[20, 30], [40, 10]])
    """
    if not len(images):
        raise ValueError("pad_images: there are no images")
    check_integer("pad_images: multiple_of", multiple_of)
    ops, like = arrays_for(*images)
    arrays = [ops.asarray(image, like) for image in images]
    axes = _spatial_axes([tuple(array.shape) for array in arrays], channel_axis, spatial_dims)
    if len(dtypes := sorted({str(array.dtype) for array in arrays})) > 1:
        raise ValueError(
            f"pad_images: the images have the dtypes {dtypes}, whose ranges may differ; "
            "convert them to one dtype and range"
        )
    if not _can_hold(ops, arrays[0].dtype, value):
        raise ValueError(f"pad_images: images of {arrays[0].dtype} cannot hold value={value}")
    sizes = [[array.shape[axis] for axis in axes] for array in arrays]
    sides = _padded_sides(tuple(map(max, zip(*sizes, strict=True))), size)
    for axis, side in zip(axes, sides, strict=True):
        arrays = [pad_end(a, side + -side % int(multiple_of), axis, value) for a in arrays]
    return ops.xp.stack(arrays), ops.asarray(sizes, like)


def _spatial_axes(shapes: list[tuple[int, ...]], channel_axis: Any, dims: int) -> range:
    """The axes to pad. The shapes must be equal on all other axes."""
    check_choice("pad_images: spatial_dims", dims, (2, 3))
    check_choice("pad_images: channel_axis", channel_axis, ("auto", -3, -1, None))
    shape = shapes[0]
    stop = len(shape) - (channel_axis == -1)
    start = stop - dims
    if start < 0:
        raise ValueError(f"pad_images: shape {shape} has too few axes for {dims} sides")
    if channel_axis == "auto" and start and shape[start - 1] > 4:
        raise ValueError(
            f"pad_images: shape {shape} may not have {shape[start - 1]} channels first; pass "
            "channel_axis=-1 if the channels are last, or channel_axis=-3 if they are first"
        )
    if len({(len(own), *own[:start], *own[stop:]) for own in shapes}) > 1:
        raise ValueError(
            f"pad_images: the shapes {sorted(set(shapes))} differ in more than their sides; "
            "give all images the same channels, and check channel_axis"
        )
    return range(start, stop)


def _padded_sides(largest: tuple[int, ...], size: Any) -> tuple[int, ...]:
    if size is None:
        return largest
    sides = tuple(size) if np.ndim(size) else (size,) * len(largest)
    if len(sides) != len(largest):
        raise ValueError(f"pad_images: size must be one number or {len(largest)}, got {size}")
    for side, needed in zip(sides, largest, strict=True):
        check_integer("pad_images: size", side)
        if side < needed:
            raise ValueError(f"pad_images: images of up to {largest} do not fit size={size}")
    return tuple(map(int, sides))


def length_mask(lengths: Array, length: int) -> Array:
    """Make a mask that marks the real positions of padded sequences.

    Args:
        lengths: The lengths of the sequences before padding.
        length: The padded length.

    Returns:
        A bool array of shape (..., `length`) that is true before each of `lengths`.

    >>> length_mask([3, 1], 3).tolist()
    [[True, True, True], [True, False, False]]
    """
    ops, like = arrays_for(lengths)
    lengths = ops.asarray(lengths, like)[..., None]
    positions = with_ndim(ops.arange(length, like), lengths.ndim)
    dtype = ops.widest_float(lengths) if ops.kind(lengths) == "float" else positions.dtype
    return ops.xp.astype(positions, dtype, copy=False) < ops.xp.astype(lengths, dtype, copy=False)


def pad_batch(batch: Any, size: int) -> tuple[Any, Array]:
    """Add rows of zeros to a batch, so that one compiled step serves all batches.

    Args:
        batch: A tree of arrays that have the same number of rows.
        size: The number of rows to pad to.

    Returns:
        The batch, and the mask of its real rows, which the metrics take as `mask=`.

    >>> import numpy as np
    >>> (inputs, labels), mask = pad_batch((np.ones((2, 5)), np.array([7, 8])), 3)
    >>> inputs.shape, labels.tolist(), mask.tolist()
    ((3, 5), [7, 8, 0], [True, True, False])
    """
    arrays = [leaf for leaf in tree_leaves(batch) if _has_rows(leaf)]
    counts = sorted({array.shape[0] for array in arrays})
    if len(counts) != 1:
        raise ValueError(f"pad_batch: a batch needs arrays of one length, got lengths {counts}")
    if counts[0] > size:
        raise ValueError(f"pad_batch: a batch of {counts[0]} does not fit size={size}")
    ops, like = arrays_for(*arrays)
    padded = tree_map(lambda leaf: pad_end(leaf, size, 0) if _has_rows(leaf) else leaf, batch)
    return padded, ops.arange(size, like) < counts[0]


def _can_hold(ops: Kernels, dtype: Any, value: float) -> bool:
    kind = ops.kind(ops.xp.zeros((), dtype=dtype))
    if kind == "integer":
        limits = ops.xp.iinfo(dtype)
        return float(value).is_integer() and bool(limits.min <= value <= limits.max)
    return kind != "bool" or value in (0, 1)


def _fields(value: Any) -> list[Any] | None:
    """Return the keys or positions of a container, or None for a leaf."""
    branches = children(value)
    return None if branches is None else [key for key, _ in branches]


def _layout(value: Any) -> str:
    """Describe the keys, length or shape of a value, which must be equal in all samples."""
    if isinstance(value, Mapping):
        return f"the keys {sorted(map(str, value))}"
    if isinstance(value, (list, tuple)):
        return f"{len(value)} items"
    return f"shape {tuple(getattr(value, 'shape', ()))}" if _is_numeric(value) else "no number"


def _is_numeric(value: Any) -> bool:
    return not isinstance(value, (str, bytes)) and (
        is_array(value) or isinstance(value, (int, float))
    )


def _has_rows(value: Any) -> bool:
    return is_array(value) and value.ndim > 0
