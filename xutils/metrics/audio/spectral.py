"""The multi-resolution STFT distance."""

import math
from collections.abc import Sequence
from typing import Any

from xutils._engine import built_in, metric_function
from xutils._util import InputError, args_from, check_integer, check_positive
from xutils.backend import Array
from xutils.data import STFTPreset, preset_of_size, stft_presets
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.vectors import safe_sqrt
from xutils.metrics.audio._clip_mean import SILENT_CLIPS, ClipMean
from xutils.metrics.audio._clips import Clips
from xutils.metrics.audio._decibels import ClipScores
from xutils.metrics.audio.snr import snr

FFTSizes = int | Sequence[int | tuple[int, int, int]] | None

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
    fft_sizes: FFTSizes = None,
) -> Array:
    """The multi-resolution STFT distance: spectral convergence plus log-magnitude error.

    `|P - T| / |T| + mean(abs(log(P / T)))`, where `P` and `T` are the magnitude spectrograms of
    `pred` and `target`, averaged over several resolutions.

    Frames are centred, with reflected ends and a periodic Hann window, as in `torch.stft`.

    Reference: Yamamoto, Song and Kim, "Parallel WaveGAN: A Fast Waveform Generation Model Based on
    Generative Adversarial Networks with Multi-Resolution Spectrogram", 2020.

    Args:
        sample_rate: In Hz. It chooses the default resolutions.
        fft_sizes: The resolutions, in samples. Each is the size of a transform and of its window,
            with a hop of a quarter of that; or it is `(n_fft, hop_length, win_length)`. None means
            `xutils.data.stft_presets(sample_rate)`, whose windows last about 16, 32 and 64 ms.

    Returns:
        Each clip's distance.

    Notes:
        A clip's distance equals auraloss's `MultiResolutionSTFTLoss` at the same resolutions, with
        `eps=1e-7`. For auraloss's default resolutions, pass
        `fft_sizes=[(1024, 120, 600), (2048, 240, 1200), (512, 50, 240)]`. The two differ on a
        batch, because auraloss computes one spectral convergence over all clips, so that loud clips
        weigh more.

        Three plain sizes that could be one `(n_fft, hop_length, win_length)`, such as (1024, 120,
        600), raise an error. Put the triple in a list, or put three sizes in rising order.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> clean = np.random.default_rng(0).normal(size=8000)
    >>> pred = 2 * clean  # the distance is 1 + log(2)
    >>> round(float(M.stft_distance(pred, clean, sample_rate=8000)), 3)
    1.693
    """
    return _stft_distance(pred, target, lengths, time_axis, sample_rate, fft_sizes)[0]


def _stft_distance(
    pred: Array,
    target: Array,
    lengths: Array,
    time_axis: int | None,
    sample_rate: int,
    fft_sizes: FFTSizes,
) -> ClipScores:
    presets = _presets(sample_rate, fft_sizes)
    clips = Clips(pred, target, lengths, time_axis, shortest=max(p.n_fft for p in presets) // 2 + 1)
    if 0 in clips.pred.shape:  # torch's FFT refuses an empty batch
        return (clips.pred[..., 0],)
    distances = [_at_resolution(clips, *preset) for preset in presets]
    return clips.nan_if_invalid(sum(distances) / len(distances)), clips.pred, clips.target


def _presets(sample_rate: int, fft_sizes: FFTSizes) -> Sequence[STFTPreset]:
    if fft_sizes is None:
        return stft_presets(sample_rate)
    check_positive("sample_rate", sample_rate)
    if not isinstance(fft_sizes, (tuple, list)):
        return [_preset(fft_sizes)]
    if not fft_sizes:
        raise InputError("fft_sizes is empty: give a size, or None for those of the sample rate")
    presets = [_preset(entry) for entry in fft_sizes]
    sizes = [int(entry) for entry in fft_sizes if not isinstance(entry, (tuple, list))]
    if len(sizes) == len(presets) == 3 and sizes[1] <= sizes[2] <= sizes[0] != sizes[1]:
        raise InputError(
            f"fft_sizes={tuple(sizes)} looks like one (n_fft, hop_length, win_length): for that, "
            f"write [{tuple(sizes)}]. For three sizes, put them in rising order: {sorted(sizes)}"
        )
    return presets


def _preset(entry: Any) -> STFTPreset:
    if not isinstance(entry, (tuple, list)):
        check_integer("each of fft_sizes", entry, least=4)
        return preset_of_size(int(entry))
    for number in entry:
        check_integer("each number in fft_sizes", number)
    if len(entry) != 3 or not max(2, entry[1]) <= entry[2] <= entry[0]:
        raise InputError(
            f"fft_sizes has {tuple(entry)}, but an entry must be a size, or (n_fft, hop_length, "
            "win_length) with hop_length <= win_length <= n_fft and a win_length of at least 2. "
            "For a list of each of the three, pass list(zip(fft_sizes, hop_sizes, win_lengths))"
        )
    return STFTPreset(int(entry[0]), int(entry[1]), int(entry[2]))


def _at_resolution(clips: Clips, size: int, hop: int, width: int) -> Array:
    ops, xp = clips.ops, clips.ops.xp
    # torch.stft pads each end by size // 2, so a frame of odd size needs one more sample.
    centres = hop * ops.arange(1 + (clips.size - size % 2) // hop, clips.pred)
    min_lengths, starts = centres + size % 2, centres - size // 2 + (size - width) // 2
    window = xp.sin(math.pi / width * xp.astype(ops.arange(width, centres), clips.pred.dtype)) ** 2

    def magnitudes(frames: Array) -> Array:
        # Where a short window lies within the transform changes only the phases.
        spectrum = xp.fft.rfft(frames * xp.broadcast_to(window, frames.shape), n=size, axis=-1)
        return xp.sqrt(xp.clip(xp.real(spectrum) ** 2 + xp.imag(spectrum) ** 2, min=_MIN_POWER))

    pred, target = (magnitudes(frames) for frames in clips.frames(starts, width))
    energy, error = (
        clips.mean_of_frames(x, min_lengths) for x in ops.energy_and_error(target, pred)
    )
    convergence = safe_sqrt(ops, error / energy)
    # The gradient of abs at 0 is 1 in JAX, which would push a perfect estimate away.
    log_error = xp.mean(xp.where(pred == target, 0.0, xp.abs(xp.log(pred / target))), axis=-1)
    return convergence + clips.mean_of_frames(log_error, min_lengths)


@args_from(stft_distance)
@built_in("stft_distance")
class STFTDistance(ClipMean):
    """The mean multi-resolution STFT distance: spectral convergence plus log-magnitude error.

    `|P - T| / |T| + mean(abs(log(P / T)))`, where `P` and `T` are the magnitude spectrograms of
    `pred` and `target`, averaged over several resolutions.

    Each clip is scored by `stft_distance`. A silent target or estimate is an error.
    For padded clips, pass `lengths=` to `update`.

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
    fft_sizes: FFTSizes = None

    higher_is_better = False
    _score = staticmethod(_stft_distance)
    _score_options = ("sample_rate", "fft_sizes")
    _on_silence = SILENT_CLIPS
    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        _presets(self.sample_rate, self.fft_sizes)
