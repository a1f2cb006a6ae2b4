"""Batches of signals whose padding must not reach a result."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from xutils._engine import Shape, as_arrays
from xutils._util import InputError, one_of
from xutils.backend import Array, Kernels, Parts, with_ndim
from xutils.metrics._common.vectors import as_float_rows, normalize_peak

_MOST_CHANNELS, _LONGER = 64, 16
MOST_SOURCES = 8


class Clips:
    """`pred` and `target` as floats with time last, and zeros past each clip's length."""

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
        self._lengths = None if lengths is None else self._aligned(lengths, pred)
        self.pred, self.target = self._unpadded(pred), self._unpadded(target)

    def centred(self, signal: Array) -> Array:
        xp = self.ops.xp
        count = self.size if self._lengths is None else xp.astype(self._safe_lengths, signal.dtype)
        signal = self._unpadded(signal - signal[..., :1])  # which leaves nothing of a constant
        return self._unpadded(signal - xp.sum(signal, axis=-1, keepdims=True) / count)

    def frames(self, starts: Array, size: int) -> tuple[Array, Array]:
        """Both signals as `(..., frames, size)`, reflected at each clip's own ends."""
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
        """`function(ops, pred, target, lengths, *options)` of rows of clips, each at a peak of 1.

        It gives arrays of a value a clip, which the scale of neither signal may change.
        """
        ops, xp, leading = self.ops, self.ops.xp, tuple(self.pred.shape[:-1])
        lengths = ops.arange(1, self.pred) + self.size
        lengths = lengths if self._lengths is None else self._safe_lengths
        lengths = xp.broadcast_to(lengths, (*leading, 1))
        rows = tuple([ops.join_first(x, len(leading)) for x in (self.pred, self.target, lengths)])
        with ops.quiet():
            parts = ops.map_blocks(_at_full_scale, rows, function, options)
        return tuple([xp.reshape(part, leading) for part in parts])

    def mean_of_frames(self, by_frame: Array, needed: Array) -> Array:
        """The mean over the frames for which a clip has the length that is `needed`."""
        xp = self.ops.xp
        if self._lengths is None:
            return xp.mean(by_frame, axis=-1)
        inside = with_ndim(needed, by_frame.ndim) <= self._safe_lengths
        count = xp.sum(xp.astype(inside, by_frame.dtype), axis=-1)
        return xp.sum(xp.where(inside, by_frame, 0.0), axis=-1) / count

    def checked(self, values: Array) -> Array:
        """A value a clip, NaN where its length is impossible or too short."""
        if self._lengths is None:
            return values
        bad = bad_lengths(self.ops, self._lengths[..., 0], self._shortest, self.size)
        return self.ops.xp.where(bad, self.ops.xp.nan, values)

    @property
    def are_padded(self) -> bool:
        return self._lengths is not None

    @property
    def are_short(self) -> Array:
        """For each clip, or for all, whether its length is less than the shortest."""
        return (
            self._lengths is not None and self.ops.floating(self._lengths[..., 0]) < self._shortest
        )

    @property
    def _safe_lengths(self) -> Array:
        xp = self.ops.xp
        whole = xp.astype(self._lengths, self.ops.index_dtype(self._lengths))
        return xp.clip(whole, self._shortest, self.size)

    def _aligned(self, lengths: Array, signal: Array) -> Array:
        lengths = self.ops.asarray(lengths, signal)
        while lengths.ndim > 1 and lengths.shape[-1] == 1:
            lengths = lengths[..., 0]
        if lengths.ndim >= signal.ndim or lengths.shape != signal.shape[: lengths.ndim]:
            raise InputError(
                f"lengths has shape {tuple(lengths.shape)}, but must match the leading axes of "
                f"the clips, {tuple(signal.shape[:-1])}"
            )
        return lengths[(..., *[None] * (signal.ndim - lengths.ndim))]

    def _unpadded(self, signal: Array) -> Array:
        if self._lengths is None:
            return signal
        return self.ops.xp.where(self.ops.last_axis_index(signal) < self._safe_lengths, signal, 0.0)


def _at_full_scale(
    ops: Kernels, pred: Array, target: Array, lengths: Array, function: Any, options: Any
) -> Any:
    return function(ops, normalize_peak(ops, pred), normalize_peak(ops, target), lengths, *options)


def time_last(pred: Array, target: Array, time_axis: int | None) -> tuple[Kernels, Array, Array]:
    """Both as floats of one shape."""
    check_time_axis(time_axis)
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    axis, ndim = time_axis, min(pred.ndim, target.ndim)
    if axis is None:
        _refuse_channels_last(common_shape(pred, target))
    elif axis != -1:
        if not -ndim <= axis < ndim:
            shapes = f"{tuple(pred.shape)} and {tuple(target.shape)}"
            raise InputError(f"time_axis={axis} is no axis of the shapes {shapes}")
        pred, target = (ops.xp.moveaxis(signal, axis, -1) for signal in (pred, target))
        if ndim == 1 and math.prod(pred.shape) == math.prod(target.shape) == pred.shape[-1]:
            pred, target = (ops.xp.reshape(signal, (-1,)) for signal in (pred, target))
    return ops, *as_float_rows(ops, pred, target)


def has_channels(signal: Array, multichannel: bool | None) -> bool:
    """Whether mixtures with time last are `(..., S, C, T)`, and not `(..., S, T)`."""
    check_multichannel(multichannel)
    shape = tuple(signal.shape)
    if multichannel is None and len(shape) > 3 and 1 < shape[-3] <= MOST_SOURCES:
        raise InputError(
            f"shape {shape} has two axes that could list the sources: pass multichannel=True for "
            "(..., sources, channels, time), or multichannel=False for (..., sources, time)"
        )
    if multichannel and len(shape) < 4:  # or a batch of mono mixtures would pass for one mixture
        raise InputError(
            f"pred has shape {shape}, but must be (batch, sources, channels, time): give a single "
            "mixture a batch axis, or for mono sources leave out multichannel"
        )
    if len(shape) < 2:
        raise InputError(f"pred has shape {shape}, but must be (..., sources, time)")
    return bool(multichannel)


def common_shape(pred: Array, target: Array) -> Shape:
    return tuple((pred if pred.ndim <= target.ndim else target).shape)


def check_time_axis(time_axis: object) -> None:
    is_whole = isinstance(time_axis, (int, np.integer)) and not isinstance(time_axis, bool)
    if not (is_whole or time_axis is None):
        raise InputError(f"time_axis must be a whole number, got {time_axis!r}")


def check_multichannel(multichannel: object) -> None:
    one_of("multichannel", multichannel, (None, False, True))


def _refuse_channels_last(shape: Shape) -> None:
    """Readers such as soundfile give `(time, channels)`."""
    if len(shape) > 1 and 1 < shape[-1] <= _MOST_CHANNELS:
        for axis in range(len(shape) - 2, -1, -1):
            if shape[axis] >= _LONGER * shape[-1]:
                raise InputError(
                    f"the last axis of shape {shape} is short beside axis {axis}, so it could be "
                    f"channels or time: pass time_axis={axis} if it is channels, or time_axis=-1 "
                    "if it is time"
                )


def bad_lengths(ops: Kernels, lengths: Array, shortest: int, longest: int) -> Array:
    xp = ops.xp
    if ops.kind(lengths) == "float":
        lengths = ops.floating(lengths)
        return xp.clip(xp.round(lengths), float(shortest), float(longest)) != lengths
    lengths = xp.astype(lengths, ops.index_dtype(lengths))
    return (lengths < shortest) | (lengths > longest)
