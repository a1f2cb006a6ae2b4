"""The multi-resolution STFT distance."""

import math
from typing import Any

from xutils._engine import built_in, metric_function
from xutils._util import InputError, args_from
from xutils.backend import Array
from xutils.data import stft_presets
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.vectors import safe_sqrt
from xutils.metrics.audio._clip_mean import SILENT_CLIPS, ClipMean
from xutils.metrics.audio._clips import Clips
from xutils.metrics.audio._decibels import ClipScores
from xutils.metrics.audio.snr import snr

_MIN_POWER = 1e-7


@args_from(snr)
@metric_function
def stft_distance(
    pred: Array,
    target: Array,
    *,
    sample_rate: int,
    lengths: Array = None,
    time_axis: int | None = None,
) -> Array:
    """The multi-resolution STFT distance: spectral convergence plus log-magnitude error.

    `|P - T| / |T| + mean(abs(log(P / T)))`, where `P` and `T` are the magnitude spectrograms of
    `pred` and `target`, averaged over the resolutions in `xutils.data.stft_presets(sample_rate)`.

    Frames are centred, with reflected ends and a periodic Hann window, as in `torch.stft`.

    Reference: Yamamoto, Song and Kim, "Parallel WaveGAN: A Fast Waveform Generation Model Based on
    Generative Adversarial Networks with Multi-Resolution Spectrogram", 2020.

    Args:
        sample_rate: 8000, 16000 or 22050.

    Returns:
        Each clip's distance.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> clean = np.random.default_rng(0).normal(size=8000)
    >>> pred = 2 * clean  # the distance is 1 + log(2)
    >>> round(float(M.stft_distance(pred, clean, sample_rate=8000)), 3)
    1.693
    """
    return _stft_distance(pred, target, lengths, time_axis, sample_rate)[0]


def _stft_distance(
    pred: Array, target: Array, lengths: Array, time_axis: int | None, sample_rate: int
) -> ClipScores:
    presets = _presets(sample_rate)
    clips = Clips(pred, target, lengths, time_axis, shortest=max(p.n_fft for p in presets) // 2 + 1)
    if 0 in clips.pred.shape:  # torch's FFT refuses an empty batch
        return (clips.pred[..., 0],)
    distances = [_at_resolution(clips, preset.n_fft, preset.hop_length) for preset in presets]
    return clips.nan_if_invalid(sum(distances) / len(distances)), clips.pred, clips.target


def _presets(sample_rate: int) -> Any:
    try:
        return stft_presets(sample_rate)
    except ValueError as error:
        raise InputError(str(error)) from error


def _at_resolution(clips: Clips, size: int, hop: int) -> Array:
    ops, xp = clips.ops, clips.ops.xp
    centres = hop * ops.arange(1 + clips.size // hop, clips.pred)
    window = xp.sin(math.pi / size * xp.astype(ops.arange(size, centres), clips.pred.dtype)) ** 2

    def magnitudes(frames: Array) -> Array:
        spectrum = xp.fft.rfft(frames * xp.broadcast_to(window, frames.shape), axis=-1)
        return xp.sqrt(xp.clip(xp.real(spectrum) ** 2 + xp.imag(spectrum) ** 2, min=_MIN_POWER))

    pred, target = (magnitudes(frames) for frames in clips.frames(centres - size // 2, size))
    energy, error = (clips.mean_of_frames(x, centres) for x in ops.energy_and_error(target, pred))
    convergence = safe_sqrt(ops, error / energy)
    # The gradient of abs at 0 is 1 in JAX, which would push a perfect estimate away.
    log_error = xp.mean(xp.where(pred == target, 0.0, xp.abs(xp.log(pred / target))), axis=-1)
    return convergence + clips.mean_of_frames(log_error, centres)


@args_from(stft_distance)
@built_in("stft_distance")
class STFTDistance(ClipMean):
    """The mean multi-resolution STFT distance: spectral convergence plus log-magnitude error.

    `|P - T| / |T| + mean(abs(log(P / T)))`, where `P` and `T` are the magnitude spectrograms of
    `pred` and `target`, averaged over the resolutions in `xutils.data.stft_presets(sample_rate)`.

    Each clip is scored by `stft_distance`. A silent target or estimate is an error.
    For padded clips, pass the extra `lengths`.

    Reference: Yamamoto, Song and Kim, "Parallel WaveGAN: A Fast Waveform Generation Model Based on
    Generative Adversarial Networks with Multi-Resolution Spectrogram", 2020.

    >>> import numpy as np
    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> clean = np.random.default_rng(0).normal(size=8000)
    >>> pred = 2 * clean  # the distance is 1 + log(2)
    >>> evaluator = xu.Evaluator({"stft": M.STFTDistance(sample_rate=8000)})
    >>> evaluator.update(pred, clean)
    >>> round(evaluator.compute()["stft"], 3)
    1.693
    """

    sample_rate: int

    higher_is_better = False
    _score = staticmethod(_stft_distance)
    _score_options = ("sample_rate",)
    _on_silence = SILENT_CLIPS
    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        _presets(self.sample_rate)
