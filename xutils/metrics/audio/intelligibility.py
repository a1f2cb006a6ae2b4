"""Short-time objective intelligibility: STOI and its extended form, ESTOI."""

import math
from collections.abc import Mapping

from xutils._engine import TINY, Ambiguity, Batch, built_in, metric_function
from xutils._util import InputError, args_from, check_integer
from xutils.backend import Array, Kernels, Parts
from xutils.metrics._common.bounds import CORRELATION
from xutils.metrics._common.vectors import safe_sqrt
from xutils.metrics.audio._clip_mean import ClipMean
from xutils.metrics.audio._clips import Clips
from xutils.metrics.audio._resampling import in_lowest_terms, resampled, resampled_length
from xutils.metrics.audio.snr import snr

_RATE, _HOP, _FFT_SIZE = 10_000, 128, 512
_BANDS, _LOWEST_BAND = 15, 150
_SEGMENT = 30  # frames
_SILENT = 1e-4  # a frame is silent if its energy is 40 dB below the loudest frame's
_MAX_GAIN = 1 + 10 ** (15 / 20)  # clipping here keeps the distortion within 15 dB
_MIN_SAMPLES = (_SEGMENT + 2) * _HOP + 1
_MAX_PHASES = 2**20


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
    """Short-time objective intelligibility of speech. The clean speech itself scores 1.

    Both signals are resampled to 10 kHz, and frames that are silent in the target are dropped. The
    score is `mean(correlation(X, Y))` over 15 third-octave bands and all segments of 30 frames. `X`
    is the target's band envelope, and `Y` is the estimate's, scaled to match `X` and clipped.

    Reference: Taal et al., "An Algorithm for Intelligibility Prediction of Time-Frequency Weighted
    Noisy Speech", 2011. For ESTOI: Jensen and Taal, "An Algorithm for Predicting the
    Intelligibility of Speech Masked by Modulated Noise Maskers", 2016. It equals pystoi.

    Args:
        sample_rate: The clips' sample rate in Hz.
        extended: Whether to compute ESTOI, which suits fluctuating noise. It normalizes each
            band's envelope and then correlates across bands, without clipping.

    Returns:
        Each clip's score. NaN if its target has less than 0.41 seconds that are not silent.

    Notes:
        Any usual sample rate works, and the resampling is the same as pystoi's. If the padded batch
        itself is shorter than 0.41 seconds, the function raises an error. A segment in which the
        estimate is exactly zero counts as 0 in ESTOI, whereas pystoi gives it a random number near
        0.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> clean = np.random.default_rng(0).normal(size=8000)
    >>> round(float(M.stoi(0.5 * clean, clean, sample_rate=8000)), 3)
    1.0
    """
    return _stoi_and_is_short(pred, target, sample_rate, extended, lengths, time_axis)[0]


def _stoi_and_is_short(
    pred: Array,
    target: Array,
    sample_rate: int,
    extended: bool,
    lengths: Array,
    time_axis: int | None,
) -> Parts:
    up, down = _resampling_ratio(sample_rate)
    clips = Clips(pred, target, lengths, time_axis, shortest=(_MIN_SAMPLES - 1) * down // up + 1)
    if 0 in clips.pred.shape:
        return clips.pred[..., 0], clips.pred[..., 0] > 0
    scores, is_short = clips.map(_stoi_of_rows, up, down, bool(extended))
    is_short = is_short | clips.is_short
    return clips.nan_if_invalid(clips.ops.xp.where(is_short, math.nan, scores)), is_short


def _resampling_ratio(sample_rate: int) -> tuple[int, int]:
    check_integer("sample_rate", sample_rate, least=1000)
    up, down = in_lowest_terms(_RATE, int(sample_rate))
    if up * down > _MAX_PHASES:
        raise InputError(
            f"sample_rate={sample_rate} has no simple ratio to STOI's own {_RATE}: resample the "
            "clips to a usual rate, such as 16000"
        )
    return up, down


def _stoi_of_rows(
    ops: Kernels, pred: Array, target: Array, lengths: Array, up: int, down: int, extended: bool
) -> Parts:
    xp, rows = ops.xp, pred.shape[0]
    # The clips stay the first axis, along which a mesh shards them.
    both = resampled(ops, ops.flatten_leading(xp.stack([pred, target], axis=1), 2), up, down)
    halves = (both.shape[-1] - 1) // _HOP  # pystoi leaves out a frame that ends with the clip
    both = xp.reshape(both[:, : halves * _HOP], (rows, 2, halves, _HOP))
    both, num_frames = _without_silence(ops, both, resampled_length(lengths, up, down))
    bands = _third_octaves(ops, xp.concat(list(_windowed(ops, both)), axis=-1))

    count = bands.shape[-1] - _SEGMENT + 1
    segments = xp.stack([bands[..., start : start + count] for start in range(_SEGMENT)], axis=-2)
    degraded, clean = xp.unstack(segments, axis=1)
    by_segment = (_estoi_correlation if extended else _stoi_correlation)(ops, degraded, clean)

    used = num_frames - _SEGMENT
    total = xp.sum(xp.where(ops.last_axis_index(by_segment) < used, by_segment, 0.0), axis=-1)
    return total / xp.astype(xp.clip(used[:, 0], min=1), total.dtype), used[:, 0] < 1


def _windowed(ops: Kernels, halves: Array) -> Parts:
    """Apply a Hann window to overlapping frames, and return their first and second halves."""
    xp = ops.xp
    angles = math.pi / (2 * _HOP + 1) * xp.astype(ops.last_axis_index(halves) + 1, halves.dtype)
    rising = xp.sin(angles) ** 2
    return halves[..., :-1, :] * rising, halves[..., 1:, :] * xp.flip(rising, axis=-1)


def _without_silence(ops: Kernels, halves: Array, lengths: Array) -> Parts:
    """Move the frames in which the target is not silent to the front, and overlap-add them.

    Returns both signals, and each clip's number of such frames.
    """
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
        xp.reshape(xp.take(ops.flatten_leading(half, 3), order, axis=0), first.shape)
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
    by_band = ops.weighted_sums(ops.flatten_leading(power, power.ndim - 1), is_in_band)
    return xp.moveaxis(xp.reshape(safe_sqrt(ops, by_band), (*power.shape[:-1], _BANDS)), -1, -2)


# The next two functions map (clips, bands, frames, segments) to a correlation for each segment.


def _stoi_correlation(ops: Kernels, degraded: Array, clean: Array) -> Array:
    gain = _norm(ops, clean, 2) / (_norm(ops, degraded, 2) + TINY)
    degraded = ops.xp.minimum(degraded * gain, clean * _MAX_GAIN)
    return _correlation(ops, degraded, clean, axis=2)


def _estoi_correlation(ops: Kernels, degraded: Array, clean: Array) -> Array:
    degraded, clean = (_centred(ops, bands, 2) for bands in (degraded, clean))
    degraded, clean = (bands * (1 / (_norm(ops, bands, 2) + TINY)) for bands in (degraded, clean))
    return _correlation(ops, degraded, clean, axis=1)


def _correlation(ops: Kernels, first: Array, second: Array, axis: int) -> Array:
    """Pearson's correlation along `axis` (1 or 2), averaged over the other of those axes."""
    xp, first, second = ops.xp, _centred(ops, first, axis), _centred(ops, second, axis)
    norms = (_norm(ops, first, axis) + TINY) * (_norm(ops, second, axis) + TINY)
    return xp.mean(xp.sum(first * second, axis=axis, keepdims=True) / norms, axis=(1, 2))


def _centred(ops: Kernels, values: Array, axis: int) -> Array:
    return values - ops.xp.mean(values, axis=axis, keepdims=True)


def _norm(ops: Kernels, values: Array, axis: int) -> Array:
    return safe_sqrt(ops, ops.xp.sum(values * values, axis=axis, keepdims=True))


@args_from(stoi)
@built_in("stoi")
class STOI(ClipMean):
    """The mean short-time objective intelligibility of the clips.

    A clip scores `mean(correlation(X, Y))`, where `X` and `Y` are short segments of the two
    signals' third-octave band envelopes. The help of `stoi` has the details. For padded clips, pass
    `lengths=` to `update`.

    Reference: Taal et al., "An Algorithm for Intelligibility Prediction of Time-Frequency Weighted
    Noisy Speech", 2011. For ESTOI: Jensen and Taal, "An Algorithm for Predicting the
    Intelligibility of Speech Masked by Modulated Noise Maskers", 2016. It equals pystoi.

    >>> import numpy as np
    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> clean = np.random.default_rng(0).normal(size=8000)
    >>> evaluator = xu.Evaluator({"stoi": M.STOI(sample_rate=8000)})
    >>> evaluator.update(0.5 * clean, clean)
    >>> round(evaluator.compute()["stoi"], 3)
    1.0
    """

    sample_rate: int
    extended: bool = False

    _score = staticmethod(_stoi_and_is_short)
    _score_options = ("sample_rate", "extended")
    result_bounds = CORRELATION

    def check_options(self) -> None:
        super().check_options()
        _resampling_ratio(self.sample_rate)

    def faults(self) -> Mapping[str, str | None]:
        message = (
            "clips are too short: a target needs 0.41 seconds that are not silent. Check "
            "sample_rate and lengths, or hide those clips with mask="
        )
        return {**super().faults(), "too_short": message}

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        scores, is_short = self._run_score(batch, pred, target, lengths)
        batch.reject("too_short", is_short)
        return scores

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return {}  # a silent estimate scores 0, and a silent target counts as too short
