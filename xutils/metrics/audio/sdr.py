"""Ratios of several signals taken as one: the sources of a mixture, or a spectrogram's bands."""

import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from xutils._engine import (
    Ambiguity,
    Batch,
    ComplexAsPairs,
    InputSpec,
    as_arrays,
    built_in,
    metric_function,
)
from xutils._util import InputError, args_from
from xutils.backend import Array
from xutils.metrics._common.vectors import as_float_rows
from xutils.metrics.audio._clip_mean import (
    SILENT_CLIPS,
    SILENT_TARGETS,
    MeanWithLengths,
    MixtureMean,
    Scored,
    refusing_silence,
    silence,
)
from xutils.metrics.audio._clips import Clips, common_shape, has_channels
from xutils.metrics.audio._signal_ratios import si_sdr_of_rows, snr_of_rows
from xutils.metrics.audio.signals import permutation_invariant


@args_from(permutation_invariant)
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
    """The energy of all sources `(..., S, T)` over that of all errors (von Neumann et al., 2022).

    Args:
        scale_invariant: Whether the targets are first scaled, all by one factor.

    Returns:
        Each mixture's ratio in dB. A silent source does it no harm.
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
) -> Scored:
    clips = Clips(pred, target, lengths, time_axis)
    return _as_one(clips, 2 + has_channels(clips.pred, multichannel), scale_invariant)


@metric_function
def complex_si_snr(pred: Array, target: Array, *, lengths: Array = None) -> Array:
    """`si_sdr` of the real and imaginary parts of a spectrogram together.

    Args:
        pred: The estimates: complex `(..., frequencies, frames)`, or real with a last axis of 2.
        target: The clean spectrograms.
        lengths: The true numbers of frames of padded ones.

    Returns:
        Each spectrogram's ratio in dB.
    """
    return _complex_si_snr(pred, target, lengths)[0]


def _complex_si_snr(pred: Array, target: Array, lengths: Array) -> Scored:
    pred, target = (ComplexAsPairs()("", spectrogram, False) for spectrogram in (pred, target))
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    pred, target = as_float_rows(ops, pred, target)
    if pred.ndim < 3 or pred.shape[-1] != 2:
        raise InputError(
            "pred must be complex (..., frequencies, frames), or real (..., frequencies, frames, 2)"
            f", but as real numbers it has shape {tuple(pred.shape)}. For waveforms, use si_snr"
        )
    time_axis = -1 if lengths is None else -2  # moving it costs a copy, and only padding needs it
    return _as_one(Clips(pred, target, lengths, time_axis), 3, scale_invariant=True)


def _as_one(clips: Clips, ndim: int, scale_invariant: bool) -> Scored:
    ops, xp = clips.ops, clips.ops.xp
    pred, target = (ops.join_last(x, ndim) for x in (clips.pred, clips.target))
    values = (si_sdr_of_rows if scale_invariant else snr_of_rows)(ops, pred, target)
    if clips.are_padded:
        zero_or_nan = clips.checked(xp.zeros_like(clips.pred[..., 0]))
        values = values + xp.sum(zero_or_nan, axis=tuple(range(1 - ndim, 0)))
    return (values, target) if scale_invariant else (values, pred, target)


@args_from(source_aggregated_sdr)
@built_in("source_aggregated_sdr")
@dataclass(frozen=True)
class SourceAggregatedSDR(MixtureMean):
    """The mean `source_aggregated_sdr` of the mixtures. It reads the extra `lengths`, if given."""

    _: KW_ONLY
    scale_invariant: bool = True

    _score_options = ("scale_invariant", "multichannel")

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        return refusing_silence(
            batch, *self._scores(batch, _source_aggregated_sdr, pred, target, lengths)
        )

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return silence(SILENT_TARGETS if self.scale_invariant else SILENT_CLIPS)


@built_in("complex_si_snr")
@dataclass(frozen=True)
class ComplexSISNR(MeanWithLengths):
    """The mean `complex_si_snr` of the spectrograms. It reads the extra `lengths`, if given."""

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        values = refusing_silence(batch, *_complex_si_snr(pred, target, lengths))
        self._check_lengths(batch, lengths, common_shape(pred, target)[-2])
        return values

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return silence(SILENT_TARGETS)

    def _input_spec(self) -> InputSpec:
        pairs = ComplexAsPairs()
        return dataclasses.replace(super()._input_spec(), encoders={"pred": pairs, "target": pairs})
