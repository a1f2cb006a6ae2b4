"""Scores of signals. `lengths` gives the true lengths of padded clips."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import Ambiguity, Batch, built_in, metric_function
from xutils._util import InputError, args_from, one_of, whole_number
from xutils.backend import Array
from xutils.data import stft_presets
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.vectors import safe_sqrt
from xutils.metrics.audio._clip_mean import (
    SILENT_CLIPS,
    SILENT_TARGETS,
    ClipMean,
    MixtureMean,
    Scored,
    refusing_silence,
    silence,
)
from xutils.metrics.audio._clips import MOST_SOURCES, Clips, has_channels, time_last
from xutils.metrics.audio._distortion import target_and_distortion
from xutils.metrics.audio._signal_ratios import projected_decibels, si_sdr_of_rows, snr_of_rows

_LEAST_POWER = 1e-7
_MOST_TAPS = 4096


@metric_function
def snr(
    pred: Array, target: Array, *, lengths: Array = None, time_axis: int | None = None
) -> Array:
    """The signal-to-noise ratio: 10 log10(|target|^2 / |pred - target|^2).

    Args:
        pred: The estimates.
        target: The clean signals.
        lengths: The true lengths of padded clips.
        time_axis: The axis of time: 0 for what soundfile reads. The result has all the others.
            None is the last axis, and an error if that is short enough to hold channels.

    Returns:
        Each clip's ratio in dB.

    >>> round(float(snr([1.1, -0.9], [1.0, -1.0])), 6)
    20.0
    """
    return _snr(pred, target, lengths, time_axis)[0]


def _snr(pred: Array, target: Array, lengths: Array, time_axis: int | None) -> Scored:
    clips = Clips(pred, target, lengths, time_axis)
    both = clips.pred, clips.target
    return clips.checked(snr_of_rows(clips.ops, *both)), *both


@args_from(snr)
@metric_function
def si_sdr(
    pred: Array, target: Array, *, lengths: Array = None, time_axis: int | None = None
) -> Array:
    """`snr` against the multiple of `target` that is nearest to `pred` (Le Roux et al., 2019).

    Returns:
        Each clip's ratio in dB. A silent estimate gets -156.5, the lowest that there is.
    """
    return _si_sdr(pred, target, lengths, time_axis)[0]


def _si_sdr(pred: Array, target: Array, lengths: Array, time_axis: int | None) -> Scored:
    clips = Clips(pred, target, lengths, time_axis)
    return clips.checked(si_sdr_of_rows(clips.ops, clips.pred, clips.target)), clips.target


@args_from(snr)
@metric_function
def si_snr(
    pred: Array, target: Array, *, lengths: Array = None, time_axis: int | None = None
) -> Array:
    """`si_sdr` after taking each clip's mean away.

    Returns:
        Each clip's ratio in dB.
    """
    return _si_snr(pred, target, lengths, time_axis)[0]


def _si_snr(pred: Array, target: Array, lengths: Array, time_axis: int | None) -> Scored:
    clips = Clips(pred, target, lengths, time_axis)
    pred, target = clips.centred(clips.pred), clips.centred(clips.target)
    return clips.checked(si_sdr_of_rows(clips.ops, pred, target)), target


@args_from(snr)
@metric_function
def sdr(
    pred: Array,
    target: Array,
    *,
    filter_length: int = 512,
    lengths: Array = None,
    time_axis: int | None = None,
) -> Array:
    """BSS Eval's signal-to-distortion ratio: `snr` against the best filtered `target`.

    Each estimate is scored against the target in its place. `permutation_invariant` finds an order.

    Args:
        filter_length: The taps of the filter whose effect is no distortion: at most 4096.

    Returns:
        Each clip's ratio in dB.
    """
    return _sdr(pred, target, lengths, time_axis, filter_length)[0]


def _sdr(
    pred: Array, target: Array, lengths: Array, time_axis: int | None, filter_length: int = 512
) -> Scored:
    _check_filter_length(filter_length)
    clips = Clips(pred, target, lengths, time_axis, shortest=filter_length)
    if 0 in clips.pred.shape:
        return (clips.pred[..., 0],)
    energies = clips.map(target_and_distortion, filter_length)
    return clips.checked(projected_decibels(clips.ops, *energies)), clips.target


def _check_filter_length(taps: int) -> None:
    whole_number("filter_length", taps)
    if taps > _MOST_TAPS:
        raise InputError(
            f"filter_length must be at most {_MOST_TAPS}, as memory goes by its square"
        )


@args_from(snr)
@metric_function
def segmental_snr(
    pred: Array,
    target: Array,
    *,
    frame_length: int,
    hop_length: int | None = None,
    limits: tuple[float, float] = (-10.0, 35.0),
    lengths: Array = None,
    time_axis: int | None = None,
) -> Array:
    """The mean `snr` of a clip's whole frames.

    Args:
        frame_length: The samples in a frame.
        hop_length: The step between frames. By default they abut.
        limits: The (low, high) in dB that each frame's ratio is clipped to.

    Returns:
        Each clip's mean in dB.
    """
    return _segmental_snr(pred, target, lengths, time_axis, frame_length, hop_length, limits)[0]


def _segmental_snr(
    pred: Array,
    target: Array,
    lengths: Array,
    time_axis: int | None,
    frame_length: int,
    hop_length: int | None,
    limits: tuple[float, float],
) -> Scored:
    _check_framing(frame_length, hop_length, limits)
    clips = Clips(pred, target, lengths, time_axis, shortest=frame_length)
    ops, hop = clips.ops, hop_length or frame_length
    starts = hop * ops.arange(1 + (clips.size - frame_length) // hop, clips.pred)
    pred, target = clips.frames(starts, frame_length)
    by_frame = ops.xp.clip(snr_of_rows(ops, pred, target), float(limits[0]), float(limits[1]))
    mean = clips.mean_of_frames(by_frame, starts + frame_length)
    return clips.checked(mean), clips.pred, clips.target


def _check_framing(frame_length: int, hop_length: int | None, limits: tuple[float, float]) -> None:
    whole_number("frame_length", frame_length)
    whole_number("hop_length", hop_length, optional=True)
    if len(limits) != 2 or not limits[0] < limits[1]:
        raise InputError(f"limits must be (low, high) in dB, got {limits!r}")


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
    """Spectral convergence plus the mean log-magnitude error (Yamamoto et al., 2020).

    It is averaged over `xutils.data.stft_presets(sample_rate)`. Frames are centred, with reflected
    ends and a periodic Hann window, as in `torch.stft`.

    Args:
        sample_rate: 8000, 16000 or 22050.

    Returns:
        Each clip's distance.
    """
    return _stft_distance(pred, target, lengths, time_axis, sample_rate)[0]


def _stft_distance(
    pred: Array, target: Array, lengths: Array, time_axis: int | None, sample_rate: int
) -> Scored:
    presets = _presets(sample_rate)
    clips = Clips(pred, target, lengths, time_axis, shortest=max(p.n_fft for p in presets) // 2 + 1)
    if 0 in clips.pred.shape:  # torch's FFT refuses an empty batch
        return (clips.pred[..., 0],)
    distances = [_at_resolution(clips, preset.n_fft, preset.hop_length) for preset in presets]
    return clips.checked(sum(distances) / len(distances)), clips.pred, clips.target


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
        return xp.sqrt(xp.clip(xp.real(spectrum) ** 2 + xp.imag(spectrum) ** 2, min=_LEAST_POWER))

    pred, target = (magnitudes(frames) for frames in clips.frames(centres - size // 2, size))
    energy, error = (clips.mean_of_frames(x, centres) for x in ops.energy_and_error(target, pred))
    convergence = safe_sqrt(ops, error / energy)
    log_error = xp.mean(xp.abs(xp.log(pred / target)), axis=-1)
    return convergence + clips.mean_of_frames(log_error, centres)


_SCORES = {"snr": snr, "si_sdr": si_sdr, "si_snr": si_snr, "sdr": sdr}
_WITH_SIGNALS: dict[str, Callable[..., Scored]] = {
    "snr": _snr,
    "si_sdr": _si_sdr,
    "si_snr": _si_snr,
    "sdr": _sdr,
}


@args_from(snr)
@metric_function
def permutation_invariant(
    pred: Array,
    target: Array,
    *,
    score: str | Callable[..., Array] = "si_sdr",
    higher_is_better: bool = True,
    lengths: Array = None,
    time_axis: int | None = None,
    multichannel: bool | None = None,
) -> Array:
    """The score of sources `(..., S, T)` under their best assignment to the targets.

    Args:
        score: "snr", "si_sdr", "si_snr", "sdr", or a function like them.
        higher_is_better: False for a score that is a distance.
        multichannel: True for sources with channels, `(B, S, C, T)`. None is `(..., S, T)`, and
            an error for 4 or more axes that could be either.

    Returns:
        Each mixture's mean over its sources.
    """
    options = score, higher_is_better, multichannel
    return _permutation_invariant(pred, target, lengths, time_axis, *options)[0]


def _permutation_invariant(
    pred: Array,
    target: Array,
    lengths: Array,
    time_axis: int | None,
    score: str | Callable[..., Array],
    higher_is_better: bool,
    multichannel: bool | None,
) -> Scored:
    score = _by_name(score)
    ops, pred, target = time_last(pred, target, time_axis)
    xp, with_channels = ops.xp, has_channels(pred, multichannel)
    if with_channels:
        pred, target = (xp.moveaxis(signal, -2, -3) for signal in (pred, target))
    sources = range(pred.shape[-2])
    if not 1 <= len(sources) <= MOST_SOURCES:
        raise InputError(
            f"pred has {len(sources)} sources, but may have at most {MOST_SOURCES}; for "
            "(..., time, sources), pass time_axis=-2"
        )
    every_pair = ops.broadcast_materialized(pred[..., :, None, :], target[..., None, :, :])
    signals: list[Array] = []
    if isinstance(score, str):
        scores, *signals = _WITH_SIGNALS[score](*every_pair, lengths, -1)
    else:
        scores = score(*every_pair, **({} if lengths is None else {"lengths": lengths}))
    scores = xp.mean(scores, axis=-3) if with_channels else scores  # which share one assignment

    # best[used] is the best total of the first len(used) estimates on the targets in `used`.
    better = xp.maximum if higher_is_better else xp.minimum
    best: dict[tuple[int, ...], Array] = {(): 0.0}
    for estimate in sources:
        for used in itertools.combinations(sources, estimate + 1):
            for place, last in enumerate(used):
                total = best[used[:place] + used[place + 1 :]] + scores[..., estimate, last]
                best[used] = better(best[used], total) if place else total
    return best[tuple(sources)] / len(sources), *signals


def _by_name(score: str | Callable[..., Array]) -> str | Callable[..., Array]:
    """The name of a score that has one, or else the user's function."""
    if not callable(score):
        one_of("score", score, tuple(_SCORES))
    names = [name for name, function in _SCORES.items() if function is score]
    return names[0] if names else score


@built_in("snr")
@dataclass(frozen=True)
class SNR(ClipMean):
    """The mean `snr` of the clips. It reads the extra `lengths`, if given."""

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        return refusing_silence(batch, *self._scores(batch, _snr, pred, target, lengths))

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return silence(SILENT_CLIPS)


@built_in("si_sdr")
@dataclass(frozen=True)
class SISDR(ClipMean):
    """The mean `si_sdr` of the clips. It reads the extra `lengths`, if given."""

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        return refusing_silence(batch, *self._scores(batch, _si_sdr, pred, target, lengths))

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return silence(SILENT_TARGETS)


@built_in("si_snr")
@dataclass(frozen=True)
class SISNR(ClipMean):
    """The mean `si_snr` of the clips. It reads the extra `lengths`, if given."""

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        return refusing_silence(batch, *self._scores(batch, _si_snr, pred, target, lengths))

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return silence(SILENT_TARGETS)


@args_from(sdr)
@built_in("sdr")
@dataclass(frozen=True)
class SDR(ClipMean):
    """The mean `sdr` of the clips. It reads the extra `lengths`, if given."""

    filter_length: int = 512

    _score_options = ("filter_length",)

    def check_options(self) -> None:
        super().check_options()
        _check_filter_length(self.filter_length)

    def faults(self) -> Mapping[str, str | None]:
        message = f"clips are shorter than filter_length={self.filter_length}: lower it, or hide "
        return {**super().faults(), "too_short": message + "them with mask="}

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        if lengths is not None:
            batch.reject("too_short", batch.ops.floating(lengths) < self.filter_length)
        return refusing_silence(batch, *self._scores(batch, _sdr, pred, target, lengths))

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return silence(SILENT_TARGETS)


@args_from(segmental_snr)
@built_in("segmental_snr")
@dataclass(frozen=True)
class SegmentalSNR(ClipMean):
    """The mean `segmental_snr` of the clips. It reads the extra `lengths`, if given."""

    frame_length: int
    hop_length: int | None = None
    limits: tuple[float, float] = (-10.0, 35.0)

    _score_options = ("frame_length", "hop_length", "limits")

    def check_options(self) -> None:
        super().check_options()
        _check_framing(self.frame_length, self.hop_length, self.limits)

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        return refusing_silence(batch, *self._scores(batch, _segmental_snr, pred, target, lengths))

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return silence(SILENT_CLIPS)


@args_from(stft_distance)
@built_in("stft_distance")
@dataclass(frozen=True)
class STFTDistance(ClipMean):
    """The mean `stft_distance` of the clips. It reads the extra `lengths`, if given."""

    sample_rate: int

    _score_options = ("sample_rate",)
    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        _presets(self.sample_rate)

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        return refusing_silence(batch, *self._scores(batch, _stft_distance, pred, target, lengths))

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return silence(SILENT_CLIPS)


@args_from(permutation_invariant)
@built_in("permutation_invariant")
@dataclass(frozen=True)
class PermutationInvariant(MixtureMean):
    """The mean `permutation_invariant` score. It reads the extra `lengths`, if given."""

    score: str | Callable[..., Array] = "si_sdr"
    _: KW_ONLY
    higher_is_better: bool = True

    _score_options = ("score", "higher_is_better", "multichannel")

    def check_options(self) -> None:
        super().check_options()
        _by_name(self.score)

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        return refusing_silence(
            batch, *self._scores(batch, _permutation_invariant, pred, target, lengths)
        )

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return silence(SILENT_CLIPS if _by_name(self.score) == "snr" else SILENT_TARGETS)
