"""Signal-to-noise ratios: plain, scale-invariant, segmental, and of complex spectrograms."""

import dataclasses
from collections.abc import Mapping

from xutils._engine import (
    Ambiguity,
    Batch,
    Encoder,
    InputSpec,
    SampleMean,
    as_arrays,
    built_in,
    metric_function,
)
from xutils._util import InputError, args_from, check_integer
from xutils.backend import Array
from xutils.metrics._common.encoders import ComplexAsPairs
from xutils.metrics._common.vectors import as_float_rows
from xutils.metrics.audio._clip_mean import (
    LENGTH_FAULTS,
    SILENT_CLIPS,
    SILENT_TARGETS,
    ClipMean,
    count_silence,
    reject_bad_lengths,
)
from xutils.metrics.audio._clips import Clips, common_shape
from xutils.metrics.audio._decibels import ClipScores, joint_ratio, si_sdr_of_rows, snr_of_rows


@metric_function
def snr(
    pred: Array, target: Array, *, lengths: Array = None, time_axis: int | None = None
) -> Array:
    """The signal-to-noise ratio, in dB.

    `10 log10(|target|^2 / |pred - target|^2)`

    Args:
        pred: The estimates.
        target: The clean signals.
        lengths: The true lengths of padded clips. A length beyond the array gives NaN.
        time_axis: The time axis: 0 for arrays from soundfile. The result has all other axes.
            None means the last axis, and raises an error if that axis could hold channels: it has
            2 to 64 entries, and another axis is at least 16 times as long.

    Returns:
        Each clip's ratio in dB.

    Notes:
        The audio functions also serve as losses, so unlike the metrics they accept silence. The
        ratios add 2^-52 to each energy, which keeps values and gradients finite. `snr` of a silent
        estimate is 0 dB. `stoi` of a silent target is NaN.

        A perfect estimate has a gradient of zero in torch and in JAX. For `sdr` and the
        scale-invariant ratios, any estimate above 110 dB counts as perfect, because its gradient
        would only follow rounding errors.

        Before a ratio is computed, a clip whose peak is below 2^-12 or above 2^30 is scaled to a
        peak of 1, unless the estimate or the target is silent.

    >>> from xutils import metrics as M
    >>> round(float(M.snr([1.1, -0.9], [1.0, -1.0])), 3)
    20.0
    """
    return snr_and_signals(pred, target, lengths, time_axis)[0]


def snr_and_signals(
    pred: Array, target: Array, lengths: Array, time_axis: int | None
) -> ClipScores:
    clips = Clips(pred, target, lengths, time_axis)
    both = clips.pred, clips.target
    return clips.nan_if_invalid(snr_of_rows(clips.ops, *both)), *both


@built_in("snr")
class SNR(ClipMean):
    """The mean signal-to-noise ratio, in dB.

    `10 log10(|target|^2 / |pred - target|^2)`

    Each clip is scored by `snr`. A silent target or estimate is an error.
    For padded clips, pass `lengths=` to `update`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"snr": M.SNR()})
    >>> evaluator.update([1.1, -0.9], [1.0, -1.0])
    >>> round(evaluator.compute()["snr"], 3)
    20.0
    """

    _score = staticmethod(snr_and_signals)
    _on_silence = SILENT_CLIPS


@args_from(snr)
@metric_function
def si_snr(
    pred: Array, target: Array, *, lengths: Array = None, time_axis: int | None = None
) -> Array:
    """The scale-invariant signal-to-noise ratio, in dB.

    `si_sdr(pred - mean(pred), target - mean(target))`

    Reference: Luo and Mesgarani, "TasNet: Time-Domain Audio Separation Network for Real-Time,
    Single-Channel Speech Separation", 2018.

    Returns:
        Each clip's ratio in dB.

    >>> from xutils import metrics as M
    >>> round(float(M.si_snr([15.0, -5.0, 6.0, 4.0], [1.0, -1.0, 0.0, 0.0])), 3)
    20.0
    """
    return si_snr_and_signals(pred, target, lengths, time_axis)[0]


def si_snr_and_signals(
    pred: Array, target: Array, lengths: Array, time_axis: int | None
) -> ClipScores:
    clips = Clips(pred, target, lengths, time_axis)
    pred, target = clips.centred(clips.pred), clips.centred(clips.target)
    return clips.nan_if_invalid(si_sdr_of_rows(clips.ops, pred, target)), target


@built_in("si_snr")
class SISNR(ClipMean):
    """The mean scale-invariant signal-to-noise ratio, in dB.

    `si_sdr(pred - mean(pred), target - mean(target))`

    Each clip is scored by `si_snr`. A silent or constant target is an error.
    For padded clips, pass `lengths=` to `update`.

    Reference: Luo and Mesgarani, "TasNet: Time-Domain Audio Separation Network for Real-Time,
    Single-Channel Speech Separation", 2018.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"si_snr": M.SISNR()})
    >>> evaluator.update([15.0, -5.0, 6.0, 4.0], [1.0, -1.0, 0.0, 0.0])
    >>> round(evaluator.compute()["si_snr"], 3)
    20.0
    """

    _score = staticmethod(si_snr_and_signals)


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
    """The segmental signal-to-noise ratio, in dB.

    `mean(clip(snr(pred_frame, target_frame), *limits))` over a clip's complete frames.

    Reference: Hansen and Pellom, "An Effective Quality Evaluation Protocol for Speech Enhancement
    Algorithms", 1998.

    Args:
        frame_length: The number of samples in a frame.
        hop_length: The step between frames, in samples. By default it is `frame_length`.
        limits: The (low, high) in dB that each frame's ratio is clipped to.

    Returns:
        Each clip's mean in dB.

    >>> from xutils import metrics as M
    >>> pred, target = [1.1, -0.9, 2.0, 0.0], [1.0, -1.0, 1.0, -1.0]  # 20 dB, then 0 dB
    >>> round(float(M.segmental_snr(pred, target, frame_length=2)), 3)
    10.0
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
) -> ClipScores:
    _check_framing(frame_length, hop_length, limits)
    clips = Clips(pred, target, lengths, time_axis, shortest=frame_length)
    ops, hop = clips.ops, hop_length or frame_length
    starts = hop * ops.arange(1 + (clips.size - frame_length) // hop, clips.pred)
    pred, target = clips.frames(starts, frame_length)
    by_frame, low, high = snr_of_rows(ops, pred, target), float(limits[0]), float(limits[1])
    # Avoid xp.clip: its gradient at a limit, such as 0 dB for silence, differs between frameworks.
    by_frame = ops.xp.where(by_frame < low, low, ops.xp.where(by_frame > high, high, by_frame))
    mean = clips.mean_of_frames(by_frame, starts + frame_length)
    return clips.nan_if_invalid(mean), clips.pred, clips.target


def _check_framing(frame_length: int, hop_length: int | None, limits: tuple[float, float]) -> None:
    check_integer("frame_length", frame_length)
    check_integer("hop_length", hop_length, optional=True)
    if len(limits) != 2 or not limits[0] < limits[1]:
        raise InputError(f"limits must be (low, high) in dB, got {limits!r}")


@args_from(segmental_snr)
@built_in("segmental_snr")
class SegmentalSNR(ClipMean):
    """The mean segmental signal-to-noise ratio, in dB.

    `mean(clip(snr(pred_frame, target_frame), *limits))` over a clip's complete frames.

    Each clip is scored by `segmental_snr`. A silent target or estimate is an error.
    For padded clips, pass `lengths=` to `update`.

    Reference: Hansen and Pellom, "An Effective Quality Evaluation Protocol for Speech Enhancement
    Algorithms", 1998.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred, target = [1.1, -0.9, 2.0, 0.0], [1.0, -1.0, 1.0, -1.0]  # 20 dB, then 0 dB
    >>> evaluator = xu.Evaluator({"snr": M.SegmentalSNR(frame_length=2)})
    >>> evaluator.update(pred, target)
    >>> round(evaluator.compute()["snr"], 3)
    10.0
    """

    frame_length: int
    hop_length: int | None = None
    limits: tuple[float, float] = (-10.0, 35.0)

    _score = staticmethod(_segmental_snr)
    _score_options = ("frame_length", "hop_length", "limits")
    _on_silence = SILENT_CLIPS

    def check_options(self) -> None:
        super().check_options()
        _check_framing(self.frame_length, self.hop_length, self.limits)


@metric_function
def complex_si_snr(pred: Array, target: Array, *, lengths: Array = None) -> Array:
    """The scale-invariant signal-to-noise ratio of complex spectrograms, in dB.

    `si_sdr(p, t)`, where `p` and `t` list all real and imaginary parts of `pred` and `target`.

    Reference: It equals torchmetrics' `complex_scale_invariant_signal_noise_ratio`.

    Args:
        pred: The estimates: complex `(..., frequencies, frames)`, or real with a last axis of 2.
        target: The clean spectrograms.
        lengths: The true numbers of frames of padded spectrograms.

    Returns:
        Each spectrogram's ratio in dB.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> round(float(M.complex_si_snr(np.array([[10 + 1j, 0j]]), np.array([[1 + 0j, 0j]]))), 3)
    20.0
    """
    return _complex_si_snr(pred, target, lengths)[0]


def _complex_si_snr(pred: Array, target: Array, lengths: Array) -> ClipScores:
    pred, target = (ComplexAsPairs()("", spectrogram, False) for spectrogram in (pred, target))
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    pred, target = as_float_rows(ops, pred, target)
    if pred.ndim < 3 or pred.shape[-1] != 2:
        raise InputError(
            "pred must be complex (..., frequencies, frames), or real (..., frequencies, frames, 2)"
            f", but as real numbers it has shape {tuple(pred.shape)}. For waveforms, use si_snr"
        )
    time_axis = -1 if lengths is None else -2  # only padding needs the frames last, which is a copy
    return joint_ratio(Clips(pred, target, lengths, time_axis), 3, scale_invariant=True)


@built_in("complex_si_snr")
class ComplexSISNR(SampleMean):
    """The mean scale-invariant signal-to-noise ratio of complex spectrograms, in dB.

    `si_sdr(p, t)`, where `p` and `t` list all real and imaginary parts of `pred` and `target`.

    Each spectrogram is scored by `complex_si_snr`. A silent target is an error.
    For padded spectrograms, pass `lengths=` to `update`.

    Reference: It equals torchmetrics' `complex_scale_invariant_signal_noise_ratio`.

    >>> import numpy as np
    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"snr": M.ComplexSISNR()})
    >>> evaluator.update(np.array([[10 + 1j, 0j]]), np.array([[1 + 0j, 0j]]))
    >>> round(evaluator.compute()["snr"], 3)
    20.0
    """

    higher_is_better = True

    def faults(self) -> Mapping[str, str | None]:
        return dict(LENGTH_FAULTS)

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        values = count_silence(batch, *_complex_si_snr(pred, target, lengths))
        reject_bad_lengths(batch, lengths, common_shape(pred, target)[-2])
        return values

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return SILENT_TARGETS

    def _input_spec(self) -> InputSpec:
        spec, pairs = super()._input_spec(), ComplexAsPairs()
        encoders: dict[str, Encoder] = {"pred": pairs, "target": pairs}
        return dataclasses.replace(spec, encoders=encoders, padded_by="lengths")
