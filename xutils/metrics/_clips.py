"""Batches of signals whose padding must not reach a result."""

from xutils._engine import float_pair
from xutils._util import InputError
from xutils.backend import Array, Kernels


class Clips:
    """`pred` and `target` as floats, with zeros past each clip's length."""

    def __init__(self, pred: Array, target: Array, lengths: Array, shortest: int = 1) -> None:
        self.ops, pred, target = float_pair(pred, target, least_ndim=1)
        self.size, self._shortest = pred.shape[-1], shortest
        if self.size < max(shortest, 2):
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but time is the last axis, and a clip needs "
                f"at least {max(shortest, 2)} samples"
            )
        self._lengths = None if lengths is None else self._aligned(lengths, pred)
        self.pred, self.target = self._unpadded(pred), self._unpadded(target)

    def centred(self, signal: Array) -> Array:
        xp = self.ops.xp
        count = self.size if self._lengths is None else xp.astype(self._safe_lengths, signal.dtype)
        return self._unpadded(signal - xp.sum(signal, axis=-1, keepdims=True) / count)

    def frames(self, starts: Array, size: int) -> tuple[Array, Array]:
        """Both signals as `(..., frames, size)`, reflected at each clip's own ends."""
        xp = self.ops.xp
        times = xp.abs(xp.reshape(starts[:, None] + self.ops.arange(size, starts), (-1,)))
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

    def mean_of_frames(self, by_frame: Array, needed: Array) -> Array:
        """The mean over the frames for which a clip has the length that is `needed`."""
        xp = self.ops.xp
        if self._lengths is None:
            return xp.mean(by_frame, axis=-1)
        inside = needed <= self._safe_lengths
        count = xp.sum(xp.astype(inside, by_frame.dtype), axis=-1)
        return xp.sum(xp.where(inside, by_frame, 0.0), axis=-1) / count

    def checked(self, values: Array) -> Array:
        """A value a clip, NaN where its length is impossible or too short."""
        if self._lengths is None:
            return values
        bad = bad_lengths(self.ops, self._lengths[..., 0], self._shortest, self.size)
        return self.ops.xp.where(bad, self.ops.xp.nan, values)

    @property
    def _safe_lengths(self) -> Array:
        xp = self.ops.xp
        whole = xp.astype(self._lengths, self.ops.index_dtype(self._lengths))
        return xp.clip(whole, self._shortest, self.size)

    def _aligned(self, lengths: Array, signal: Array) -> Array:
        lengths = self.ops.asarray(lengths, signal)
        if lengths.ndim >= signal.ndim or lengths.shape != signal.shape[: lengths.ndim]:
            raise InputError(
                f"lengths has shape {tuple(lengths.shape)}, but must match the leading axes of "
                f"the clips, {tuple(signal.shape[:-1])}"
            )
        return lengths[(..., *[None] * (signal.ndim - lengths.ndim))]

    def _unpadded(self, signal: Array) -> Array:
        if self._lengths is None:
            return signal
        return self.ops.xp.where(
            self.ops.arange(self.size, signal) < self._safe_lengths, signal, 0.0
        )


def bad_lengths(ops: Kernels, lengths: Array, shortest: int, longest: int) -> Array:
    xp = ops.xp
    if ops.kind(lengths) == "float":
        lengths = ops.floating(lengths)
        return xp.clip(xp.round(lengths), float(shortest), float(longest)) != lengths
    lengths = xp.astype(lengths, ops.index_dtype(lengths))
    return (lengths < shortest) | (lengths > longest)
