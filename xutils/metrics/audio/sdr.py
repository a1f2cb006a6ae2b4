"""Signal-to-distortion ratios: BSS Eval's, scale-invariant, and source-aggregated."""

from collections.abc import Mapping
from dataclasses import KW_ONLY

from xutils._engine import Ambiguity, Batch, built_in, metric_function
from xutils._util import InputError, args_from, check_integer
from xutils.backend import Array
from xutils.metrics.audio._bss_eval import target_and_distortion
from xutils.metrics.audio._clip_mean import SILENT_CLIPS, SILENT_TARGETS, ClipMean, MixtureMean
from xutils.metrics.audio._clips import Clips, has_channels
from xutils.metrics.audio._decibels import (
    ClipScores,
    joint_ratio,
    projected_decibels,
    si_sdr_of_rows,
)
from xutils.metrics.audio.snr import snr

_MAX_TAPS = 4096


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
    """The signal-to-distortion ratio of BSS Eval, in dB.

    `10 log10(|s|^2 / |pred - s|^2)`, where `s` is `target` after the FIR filter that brings it
    closest to `pred`.

    Each estimate is scored against the target at the same index. If the order of the sources is
    unknown, use `permutation_invariant`.

    Reference: Vincent, Gribonval and Févotte, "Performance Measurement in Blind Audio Source
    Separation", 2006. It equals the SDR of mir_eval's `bss_eval_sources`.

    Args:
        filter_length: The number of taps of the filter, at most 4096.

    Returns:
        Each clip's ratio in dB.

    Notes:
        The score equals `bss_eval_sources` with `compute_permutation=False`. A clip must be at
        least as long as the filter. A perfect estimate scores about 150 dB or more, depending on
        rounding.

        The filter is fitted in float64, even on JAX without x64. On a device without float64, such
        as a TPU or Apple's GPU, a lattice filter finishes the fit in float32, with one step per
        tap. Run on a CPU, the float32 form equals mir_eval within 0.0001 dB on noisy and
        band-limited sound, and within 0.01 dB on faded 16-bit tones.

        A synthetic faded tone without any noise makes the equations singular. Rounding then decides
        the score in every tool, and mir_eval's score can be many dB below the exact one.

        The function can be differentiated only once.

    >>> from xutils import metrics as M
    >>> pred, target = [6.0, 8.0, 1.0], [1.0, 0.0, 0.0]  # s is [6, 8, 0]
    >>> round(float(M.sdr(pred, target, filter_length=2)), 3)
    20.0
    """
    return sdr_and_signals(pred, target, lengths, time_axis, filter_length)[0]


def sdr_and_signals(
    pred: Array, target: Array, lengths: Array, time_axis: int | None, filter_length: int = 512
) -> ClipScores:
    _check_filter_length(filter_length)
    clips = Clips(pred, target, lengths, time_axis, shortest=filter_length)
    if 0 in clips.pred.shape:
        return (clips.pred[..., 0],)
    energies = clips.map(target_and_distortion, filter_length)
    return clips.nan_if_invalid(projected_decibels(clips.ops, *energies)), clips.target


def _check_filter_length(taps: int) -> None:
    check_integer("filter_length", taps)
    if taps > _MAX_TAPS:
        raise InputError(
            f"filter_length must be at most {_MAX_TAPS}, because memory grows with its square"
        )


@args_from(sdr)
@built_in("sdr")
class SDR(ClipMean):
    """The mean signal-to-distortion ratio of BSS Eval, in dB.

    `10 log10(|s|^2 / |pred - s|^2)`, where `s` is `target` after the FIR filter that brings it
    closest to `pred`.

    Each clip is scored by `sdr`. A silent target is an error.
    For padded clips, pass `lengths=` to `update`.

    Reference: Vincent, Gribonval and Févotte, "Performance Measurement in Blind Audio Source
    Separation", 2006. It equals the SDR of mir_eval's `bss_eval_sources`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred, target = [6.0, 8.0, 1.0], [1.0, 0.0, 0.0]  # s is [6, 8, 0]
    >>> evaluator = xu.Evaluator({"sdr": M.SDR(filter_length=2)})
    >>> evaluator.update(pred, target)
    >>> round(evaluator.compute()["sdr"], 3)
    20.0
    """

    filter_length: int = 512

    _score = staticmethod(sdr_and_signals)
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
        return super().per_sample(batch, pred, target, lengths)


@args_from(snr)
@metric_function
def si_sdr(
    pred: Array, target: Array, *, lengths: Array = None, time_axis: int | None = None
) -> Array:
    """The scale-invariant signal-to-distortion ratio, in dB.

    `10 log10(|s|^2 / |pred - s|^2)`, where `s = target * dot(pred, target) / |target|^2`.

    Reference: Le Roux et al., "SDR - Half-baked or Well Done?", 2019.

    Returns:
        Each clip's ratio in dB. A silent estimate gets -156.5, the lowest possible value.

    >>> from xutils import metrics as M
    >>> round(float(M.si_sdr([10.0, 1.0], [1.0, 0.0])), 3)
    20.0
    """
    return si_sdr_and_signals(pred, target, lengths, time_axis)[0]


def si_sdr_and_signals(
    pred: Array, target: Array, lengths: Array, time_axis: int | None
) -> ClipScores:
    clips = Clips(pred, target, lengths, time_axis)
    return clips.nan_if_invalid(si_sdr_of_rows(clips.ops, clips.pred, clips.target)), clips.target


@built_in("si_sdr")
class SISDR(ClipMean):
    """The mean scale-invariant signal-to-distortion ratio, in dB.

    `10 log10(|s|^2 / |pred - s|^2)`, where `s = target * dot(pred, target) / |target|^2`.

    Each clip is scored by `si_sdr`. A silent target is an error.
    For padded clips, pass `lengths=` to `update`.

    Reference: Le Roux et al., "SDR - Half-baked or Well Done?", 2019.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"si_sdr": M.SISDR()})
    >>> evaluator.update([10.0, 1.0], [1.0, 0.0])
    >>> round(evaluator.compute()["si_sdr"], 3)
    20.0
    """

    _score = staticmethod(si_sdr_and_signals)


@args_from(snr)
@metric_function
def source_aggregated_sdr(
    pred: Array,
    target: Array,
    *,
    scale_invariant: bool = True,
    lengths: Array = None,
    time_axis: int | None = None,
    multichannel: bool | None = None,
) -> Array:
    """The source-aggregated signal-to-distortion ratio of mixtures `(..., S, T)`, in dB.

    `10 log10(sum(|a * target|^2) / sum(|pred - a * target|^2))`, with sums over the `S` sources.
    The factor `a` minimizes the error, or is 1 without `scale_invariant`.

    The sources are taken in the order given. With `multichannel=True`, the sums run over all
    channels too.

    Reference: von Neumann et al., "SA-SDR: A Novel Loss Function for Separation of Meeting Style
    Data", 2022.

    Args:
        scale_invariant: Whether the targets are first scaled, all by the same factor.
        multichannel: True for sources with channels, `(B, S, C, T)`, and False for `(..., S, T)`.
            None acts as False, but raises an error for a shape of 4 or more axes whose third axis
            from the end has 2 to 8 entries, because that axis could list the sources.

    Returns:
        Each mixture's ratio in dB. It stays meaningful if some sources are silent.

    >>> from xutils import metrics as M
    >>> pred, target = [[10.0, 0.0], [0.0, 1.0]], [[1.0, 0.0], [0.0, 0.0]]
    >>> round(float(M.source_aggregated_sdr(pred, target)), 3)
    20.0
    """
    options = scale_invariant, multichannel
    return _source_aggregated_sdr(pred, target, lengths, time_axis, *options)[0]


def _source_aggregated_sdr(
    pred: Array,
    target: Array,
    lengths: Array,
    time_axis: int | None,
    scale_invariant: bool,
    multichannel: bool | None,
) -> ClipScores:
    clips = Clips(pred, target, lengths, time_axis)
    return joint_ratio(clips, 2 + has_channels(clips.pred, multichannel), scale_invariant)


@args_from(source_aggregated_sdr)
@built_in("source_aggregated_sdr")
class SourceAggregatedSDR(MixtureMean):
    """The mean source-aggregated signal-to-distortion ratio of mixtures `(..., S, T)`, in dB.

    `10 log10(sum(|a * target|^2) / sum(|pred - a * target|^2))`, with sums over the `S` sources.
    The factor `a` minimizes the error, or is 1 without `scale_invariant`.

    Each mixture is scored by `source_aggregated_sdr`. Some of its sources may be silent.
    For padded mixtures, pass `lengths=` to `update`.

    A mixture whose targets are all silent raises an error. Without `scale_invariant`, a mixture
    whose estimates are all silent raises an error too.

    Reference: von Neumann et al., "SA-SDR: A Novel Loss Function for Separation of Meeting Style
    Data", 2022.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred, target = [[10.0, 0.0], [0.0, 1.0]], [[1.0, 0.0], [0.0, 0.0]]
    >>> evaluator = xu.Evaluator({"sdr": M.SourceAggregatedSDR()})
    >>> evaluator.update(pred, target)
    >>> round(evaluator.compute()["sdr"], 3)
    20.0
    """

    _: KW_ONLY
    scale_invariant: bool = True

    _score = staticmethod(_source_aggregated_sdr)
    _score_options = ("scale_invariant", "multichannel")

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return SILENT_TARGETS if self.scale_invariant else SILENT_CLIPS
