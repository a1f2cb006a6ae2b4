"""Validates batches of audio clips, and keeps their padding out of the scores."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from xutils._engine import Shape, as_arrays
from xutils._util import InputError, check_choice
from xutils.backend import Array, Kernels, Parts, with_ndim
from xutils.metrics._common.vectors import as_float_rows, normalize_peak

_MAX_CHANNELS, _MIN_SAMPLES_PER_CHANNEL = 64, 16
MAX_SOURCES = 8


class Clips:
    """`pred` and `target` as floats, with time as the last axis and zeros as padding."""

    def __init__(
        self, pred: Array, target: Array, lengths: Array, time_axis: int | None, shortest: int = 1
    ) -> None:
        self.ops, pred, target = time_last(pred, target, time_axis)
        self.size, self._shortest = pred.shape[-1], shortest
        if self.size < max(shortest, 2):
            axis = "the last axis" if time_axis in (None, -1) else f"axis {time_axis}"
            raise InputError(
                f"clips have {self.size} samples, as time is {axis}, but need at least "
                f"{max(shortest, 2)}: if time is on another axis, pass time_axis="
            )
        self._lengths = None if lengths is None else self._aligned_lengths(lengths, pred)
        self.pred, self.target = self._zero_padding(pred), self._zero_padding(target)

    def centred(self, signal: Array) -> Array:
        """Subtract each clip's mean, ignoring the padding."""
        xp = self.ops.xp
        count = self.size if self._lengths is None else xp.astype(self._safe_lengths, signal.dtype)
        signal = self._zero_padding(signal - signal[..., :1])  # so a constant becomes exactly 0
        return self._zero_padding(signal - xp.sum(signal, axis=-1, keepdims=True) / count)

    def frames(self, starts: Array, size: int) -> tuple[Array, Array]:
        """Cut both signals into `(..., frames, size)`, reflecting each clip at its true ends."""
        xp = self.ops.xp
        times = xp.abs(xp.reshape(starts[:, None] + self.ops.arange(size, starts)[None, :], (-1,)))
        times = with_ndim(times, self.pred.ndim)
        last = self.size - 1 if self._lengths is None else self._safe_lengths - 1
        times = xp.clip(last - xp.abs(last - times), min=0)
        leading = tuple(self.pred.shape[:-1])
        times = xp.broadcast_to(times, (*leading, times.shape[-1]))
        pred, target = (
            xp.reshape(
                xp.take_along_axis(signal, times, axis=-1), (*leading, starts.shape[0], size)
            )
            for signal in (self.pred, self.target)
        )
        return pred, target

    def map(self, function: Callable[..., Parts], *options: Hashable) -> Parts:
        """Apply `function(ops, pred, target, lengths, *options)` to blocks of clips.

        The function gets one clip per row, scaled to a peak near 1, and returns a tuple of arrays
        with one value per clip. Those values must not depend on the scale of either signal.
        """
        ops, xp, leading = self.ops, self.ops.xp, tuple(self.pred.shape[:-1])
        lengths = ops.arange(1, self.pred) + self.size
        lengths = lengths if self._lengths is None else self._safe_lengths
        lengths = xp.broadcast_to(lengths, (*leading, 1))
        rows = tuple(
            [ops.flatten_leading(x, len(leading)) for x in (self.pred, self.target, lengths)]
        )
        with ops.ignore_float_errors():
            parts = ops.map_blocks(_call_normalized, rows, function, options)
        return tuple([xp.reshape(part, leading) for part in parts])

    def mean_of_frames(self, by_frame: Array, min_lengths: Array) -> Array:
        """Average each clip's frames. Frame i counts if the clip has `min_lengths[i]` samples."""
        xp = self.ops.xp
        if self._lengths is None:
            return xp.mean(by_frame, axis=-1)
        inside = with_ndim(min_lengths, by_frame.ndim) <= self._safe_lengths
        count = xp.sum(xp.astype(inside, by_frame.dtype), axis=-1)
        return xp.sum(xp.where(inside, by_frame, 0.0), axis=-1) / count

    def nan_if_invalid(self, values: Array) -> Array:
        """Put NaN in place of the value of each clip whose length is invalid or too short."""
        if self._lengths is None:
            return values
        bad = bad_lengths(self.ops, self._lengths[..., 0], self._shortest, self.size)
        return self.ops.xp.where(bad, self.ops.xp.nan, values)

    @property
    def is_padded(self) -> bool:
        return self._lengths is not None

    @property
    def is_short(self) -> Array:
        """Whether each clip is shorter than `shortest`. Without `lengths` it is a plain False."""
        return (
            self._lengths is not None and self.ops.floating(self._lengths[..., 0]) < self._shortest
        )

    @property
    def _safe_lengths(self) -> Array:
        xp = self.ops.xp
        whole = xp.astype(self._lengths, self.ops.index_dtype(self._lengths))
        return xp.clip(whole, self._shortest, self.size)

    def _aligned_lengths(self, lengths: Array, signal: Array) -> Array:
        lengths = self.ops.asarray(lengths, signal)
        while lengths.ndim > 1 and lengths.shape[-1] == 1:
            lengths = lengths[..., 0]
        if lengths.ndim >= signal.ndim or lengths.shape != signal.shape[: lengths.ndim]:
            raise InputError(
                f"lengths has shape {tuple(lengths.shape)}, but must match the leading axes of "
                f"the clips, {tuple(signal.shape[:-1])}"
            )
        return lengths[(..., *[None] * (signal.ndim - lengths.ndim))]

    def _zero_padding(self, signal: Array) -> Array:
        if self._lengths is None:
            return signal
        return self.ops.xp.where(self.ops.last_axis_index(signal) < self._safe_lengths, signal, 0.0)


def _call_normalized(
    ops: Kernels, pred: Array, target: Array, lengths: Array, function: Any, options: Any
) -> Any:
    return function(ops, normalize_peak(ops, pred), normalize_peak(ops, target), lengths, *options)


def time_last(pred: Array, target: Array, time_axis: int | None) -> tuple[Kernels, Array, Array]:
    """Convert both signals to floats of one shape, with time as the last axis."""
    check_time_axis(time_axis)
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    axis, ndim = time_axis, min(pred.ndim, target.ndim)
    if axis is None:
        _refuse_channels_last(common_shape(pred, target))
    elif axis != -1:
        if not -ndim <= axis < ndim:
            shapes = f"{tuple(pred.shape)} and {tuple(target.shape)}"
            raise InputError(f"time_axis={axis} is not an axis of the shapes {shapes}")
        pred, target = (ops.xp.moveaxis(signal, axis, -1) for signal in (pred, target))
        if ndim == 1 and math.prod(pred.shape) == math.prod(target.shape) == pred.shape[-1]:
            pred, target = (ops.xp.reshape(signal, (-1,)) for signal in (pred, target))
    return ops, *as_float_rows(ops, pred, target)


def has_channels(signal: Array, multichannel: bool | None) -> bool:
    """Whether mixtures with time last are `(..., S, C, T)`, and not `(..., S, T)`."""
    check_multichannel(multichannel)
    shape = tuple(signal.shape)
    if multichannel is None and len(shape) > 3 and 1 < shape[-3] <= MAX_SOURCES:
        raise InputError(
            f"shape {shape} has two axes that could list the sources: pass multichannel=True for "
            "(..., sources, channels, time), or multichannel=False for (..., sources, time)"
        )
    if multichannel and len(shape) < 4:  # a batch of mono mixtures would be read as one mixture
        raise InputError(
            f"pred has shape {shape}, but must be (batch, sources, channels, time): give a single "
            "mixture a batch axis, or for mono sources leave out multichannel"
        )
    if len(shape) < 2:
        raise InputError(f"pred has shape {shape}, but must be (..., sources, time)")
    return bool(multichannel)


def common_shape(pred: Array, target: Array) -> Shape:
    """The shape of the input with fewer axes. The other input may add axes of length 1."""
    return tuple((pred if pred.ndim <= target.ndim else target).shape)


def check_time_axis(time_axis: object) -> None:
    is_whole = isinstance(time_axis, (int, np.integer)) and not isinstance(time_axis, bool)
    if not (is_whole or time_axis is None):
        raise InputError(f"time_axis must be a whole number, got {time_axis!r}")


def check_multichannel(multichannel: object) -> None:
    check_choice("multichannel", multichannel, (None, False, True))


def _refuse_channels_last(shape: Shape) -> None:
    """Raise if the shape looks like `(time, channels)`, as soundfile and other readers return."""
    if len(shape) > 1 and 1 < shape[-1] <= _MAX_CHANNELS:
        for axis in range(len(shape) - 2, -1, -1):
            if shape[axis] >= _MIN_SAMPLES_PER_CHANNEL * shape[-1]:
                raise InputError(
                    f"the last axis of shape {shape} is much shorter than axis {axis}, so it could "
                    f"be channels or time: pass time_axis={axis} if it is channels, or "
                    "time_axis=-1 if it is time"
                )


def bad_lengths(ops: Kernels, lengths: Array, shortest: int, longest: int) -> Array:
    xp = ops.xp
    if ops.kind(lengths) == "float":
        lengths = ops.floating(lengths)
        return xp.clip(xp.round(lengths), float(shortest), float(longest)) != lengths
    lengths = xp.astype(lengths, ops.index_dtype(lengths))
    return (lengths < shortest) | (lengths > longest)
