"""Bringing one axis of an array to a given length."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from xutils.backend import Array, arrays_for, backend_for


def crop_or_pad(array: Array, length: int, generator: Any, *, axis: int = -1) -> Array:
    """Crop or pad one axis to a length. Stacked signals share the offset, and so stay aligned.

    Every offset is equally likely. To give each row its own offset on JAX, `jax.vmap` this function
    over the rows and their keys. Inside `jax.jit`, a NumPy or torch generator raises an error,
    because its one draw would be compiled in.

    Args:
        array: The signal.
        length: The new length.
        generator: A NumPy or torch generator, or a JAX key.
        axis: The time axis.

    Returns:
        A random crop, or if the signal is too short, the signal with zeros at its end.

    >>> import numpy as np
    >>> crop_or_pad(np.arange(1, 4), 5, np.random.default_rng(0))
    array([1, 2, 3, 0, 0])
    """
    backend = backend_for(generator)
    if arrays_for(array)[0].is_traced(array) and backend != backend_for(array):
        raise ValueError(
            "crop_or_pad: in a compiled function, the generator must be the framework's own, "
            "such as a JAX key; any other would give the same offset at every call"
        )
    spare = array.shape[normalize_axis_index(axis, array.ndim)] - length
    return window(array, backend.training.random_int(generator, max(spare, 0) + 1), length, axis)


def window(array: Array, start: Any, length: int, axis: int) -> Array:
    """Take `length` entries along `axis` from `start`. Pad a shorter array; `start` is then 0."""
    if length < 0:
        raise ValueError(f"the length must not be negative, got {length}")
    axis = normalize_axis_index(axis, array.ndim)
    if array.shape[axis] <= length:
        return pad_end(array, length, axis)
    if arrays_for(start)[0].is_traced(start):
        ops, like = arrays_for(array, start)
        return ops.xp.take(ops.asarray(array, like), start + ops.arange(length, like), axis=axis)
    start = int(start)
    return array[(*[slice(None)] * axis, slice(start, start + length), ...)]


def pad_end(array: Array, length: int, axis: int, value: float = 0) -> Array:
    """Pad `axis` at its end with `value`, up to `length`. The array must not be longer."""
    if array.shape[axis] == length:
        return array
    ops, like = arrays_for(array)
    shape = list(array.shape)
    shape[axis] = length - shape[axis]
    filler = ops.xp.full(tuple(shape), value, dtype=array.dtype, device=ops.device(like))
    return ops.xp.concat([ops.asarray(array, like), filler], axis=axis)
