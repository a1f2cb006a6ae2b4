"""Short-time objective intelligibility (Taal et al., 2011; extended: Jensen and Taal, 2016)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from xutils._engine import TINY, Batch, built_in, metric_function
from xutils._util import InputError, args_from, whole_number
from xutils.backend import Array, Kernels, Parts
from xutils.metrics._common.bounds import CORRELATION
from xutils.metrics._common.vectors import safe_sqrt
from xutils.metrics.audio._clip_mean import ClipMean
from xutils.metrics.audio._clips import Clips
from xutils.metrics.audio._resampling import in_lowest_terms, resampled, resampled_length
from xutils.metrics.audio.signals import snr

_RATE, _HOP, _FFT_SIZE = 10_000, 128, 512
_BANDS, _LOWEST_BAND = 15, 150
_SEGMENT = 30  # frames
_SILENT = 1e-4  # of the loudest frame's energy: 40 dB
_MOST_GAIN = 1 + 10 ** (15 / 20)  # which keeps the distortion within 15 dB
_SHORTEST = (_SEGMENT + 2) * _HOP + 1
_MOST_PHASES = 2**20


@args_from(snr)
@metric_function
def stoi(
    pred: Array,
    target: Array,
    *,
    sample_rate: int,
    extended: bool = False,
    lengths: Array = None,
    time_axis: int | None = None,
) -> Array:
    """How intelligible `pred` is, as pystoi computes it. It is 1 for the clean speech itself.

    Args:
        sample_rate: The clips' samples a second.
        extended: Whether to give ESTOI, which suits noise that comes and goes.

    Returns:
        Each clip's score. NaN if its target has less than 0.41 seconds that are not silent.
    """
    return _scores_and_shortness(pred, target, sample_rate, extended, lengths, time_axis)[0]


def _scores_and_shortness(
    pred: Array,
    target: Array,
    sample_rate: int,
    extended: bool,
    lengths: Array,
    time_axis: int | None,
) -> Parts:
    up, down = _resampling(sample_rate)
    clips = Clips(pred, target, lengths, time_axis, shortest=(_SHORTEST - 1) * down // up + 1)
    if 0 in clips.pred.shape:
        return clips.pred[..., 0], clips.pred[..., 0] > 0
    scores, is_short = clips.map(_of_rows, up, down, bool(extended))
    is_short = is_short | clips.are_short
    return clips.checked(clips.ops.xp.where(is_short, math.nan, scores)), is_short


def _resampling(sample_rate: int) -> tuple[int, int]:
    whole_number("sample_rate", sample_rate, least=1000)
    up, down = in_lowest_terms(_RATE, int(sample_rate))
    if up * down > _MOST_PHASES:
        raise InputError(
            f"sample_rate={sample_rate} has no simple ratio to STOI's own {_RATE}: resample the "
            "clips to a usual rate, such as 16000"
        )
    return up, down


def _of_rows(
    ops: Kernels, pred: Array, target: Array, lengths: Array, up: int, down: int, extended: bool
) -> Parts:
    xp, rows = ops.xp, pred.shape[0]
    # The clips stay the first axis, along which a mesh shards them.
    both = resampled(ops, ops.join_first(xp.stack([pred, target], axis=1), 2), up, down)
    halves = (both.shape[-1] - 1) // _HOP  # pystoi leaves out a frame that ends with the clip
    both = xp.reshape(both[:, : halves * _HOP], (rows, 2, halves, _HOP))
    both, sounding = _without_silence(ops, both, resampled_length(lengths, up, down))
    bands = _third_octaves(ops, xp.concat(list(_windowed(ops, both)), axis=-1))

    count = bands.shape[-1] - _SEGMENT + 1
    segments = xp.stack([bands[..., start : start + count] for start in range(_SEGMENT)], axis=-2)
    degraded, clean = xp.unstack(segments, axis=1)
    by_segment = (_extended if extended else _clipped)(ops, degraded, clean)

    used = sounding - _SEGMENT
    total = xp.sum(xp.where(ops.last_axis_index(by_segment) < used, by_segment, 0.0), axis=-1)
    return total / xp.astype(xp.clip(used[:, 0], min=1), total.dtype), used[:, 0] < 1


def _windowed(ops: Kernels, halves: Array) -> Parts:
    """The first and the second half of each frame, in a Hann window."""
    xp = ops.xp
    angles = math.pi / (2 * _HOP + 1) * xp.astype(ops.last_axis_index(halves) + 1, halves.dtype)
    rising = xp.sin(angles) ** 2
    return halves[..., :-1, :] * rising, halves[..., 1:, :] * xp.flip(rising, axis=-1)


def _without_silence(ops: Kernels, halves: Array, lengths: Array) -> Parts:
    """Both signals, with the frames in which the target sounds moved to the front; and how many."""
    xp = ops.xp
    first, second = _windowed(ops, halves)
    energy = sum([ops.squared_distance(ops.detach(half[:, 1, ...])) for half in (first, second)])
    is_inside = (ops.last_axis_index(energy) + 2) * _HOP < lengths
    loudest = xp.max(xp.where(is_inside, energy, 0.0), axis=-1, keepdims=True)
    is_dropped = ~is_inside | (energy <= _SILENT * loudest)
    dropped = xp.astype(is_dropped, lengths.dtype)

    (rows, _, frames, _), order = first.shape, xp.argsort(dropped, axis=-1, stable=True)
    starts = frames * xp.reshape(ops.arange(2 * rows, order), (rows, 2, 1))
    order = xp.reshape(starts + order[:, None, :], (-1,))
    first, second = (
        xp.reshape(xp.take(ops.join_first(half, 3), order, axis=0), first.shape)
        for half in (first, second)
    )
    joined = xp.concat([first[..., :1, :], first[..., 1:, :] + second[..., :-1, :]], axis=-2)
    return joined, frames - xp.sum(dropped, axis=-1, keepdims=True)


def _third_octaves(ops: Kernels, frames: Array) -> Array:
    """The amplitude in each band, as `(..., bands, frames)`."""
    xp = ops.xp
    spectrum = xp.fft.rfft(frames, n=_FFT_SIZE, axis=-1)
    power = xp.real(spectrum) ** 2 + xp.imag(spectrum) ** 2
    steps = xp.astype(ops.arange(_BANDS + 1, power), power.dtype)[None, :]
    edges = xp.round(_LOWEST_BAND * _FFT_SIZE / _RATE * 2 ** ((steps - 0.5) / 3))
    bins = xp.astype(ops.arange(power.shape[-1], power), power.dtype)[:, None]
    is_in_band = xp.astype((edges[:, :-1] <= bins) & (bins < edges[:, 1:]), power.dtype)
    by_band = ops.weighted_sums(ops.join_first(power, power.ndim - 1), is_in_band)
    return xp.moveaxis(xp.reshape(safe_sqrt(ops, by_band), (*power.shape[:-1], _BANDS)), -1, -2)


# These take (clips, bands, frames of a segment, segments), and give each segment's correlation.


def _clipped(ops: Kernels, degraded: Array, clean: Array) -> Array:
    gain = _norm(ops, clean, 2) / (_norm(ops, degraded, 2) + TINY)
    degraded = ops.xp.minimum(degraded * gain, clean * _MOST_GAIN)
    return _correlation(ops, degraded, clean, axis=2)


def _extended(ops: Kernels, degraded: Array, clean: Array) -> Array:
    degraded, clean = (_centred(ops, bands, 2) for bands in (degraded, clean))
    degraded, clean = (bands * (1 / (_norm(ops, bands, 2) + TINY)) for bands in (degraded, clean))
    return _correlation(ops, degraded, clean, axis=1)


def _correlation(ops: Kernels, first: Array, second: Array, axis: int) -> Array:
    """Along one of the two inner axes, and averaged over the other."""
    xp, first, second = ops.xp, _centred(ops, first, axis), _centred(ops, second, axis)
    norms = (_norm(ops, first, axis) + TINY) * (_norm(ops, second, axis) + TINY)
    return xp.mean(xp.sum(first * second, axis=axis, keepdims=True) / norms, axis=(1, 2))


def _centred(ops: Kernels, values: Array, axis: int) -> Array:
    return values - ops.xp.mean(values, axis=axis, keepdims=True)


def _norm(ops: Kernels, values: Array, axis: int) -> Array:
    return safe_sqrt(ops, ops.xp.sum(values * values, axis=axis, keepdims=True))


@args_from(stoi)
@built_in("stoi")
@dataclass(frozen=True)
class STOI(ClipMean):
    """The mean `stoi` of the clips. It reads the extra `lengths`, if given."""

    sample_rate: int
    extended: bool = False

    _score_options = ("sample_rate", "extended")
    result_bounds = CORRELATION

    def check_options(self) -> None:
        super().check_options()
        _resampling(self.sample_rate)

    def faults(self) -> Mapping[str, str | None]:
        message = (
            "clips are too short: a target needs 0.41 seconds that are not silent. Check "
            "sample_rate and lengths, or hide those clips with mask="
        )
        return {**super().faults(), "too_short": message}

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        scores, is_short = self._scores(batch, _scores_and_shortness, pred, target, lengths)
        batch.reject("too_short", is_short)
        return scores
