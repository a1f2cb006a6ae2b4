"""Scores of audio signals. `lengths` gives the true lengths of padded clips."""

from xutils.metrics.audio.intelligibility import STOI, stoi
from xutils.metrics.audio.sdr import (
    ComplexSISNR,
    SourceAggregatedSDR,
    complex_si_snr,
    source_aggregated_sdr,
)
from xutils.metrics.audio.signals import (
    SDR,
    SISDR,
    SISNR,
    SNR,
    PermutationInvariant,
    SegmentalSNR,
    STFTDistance,
    permutation_invariant,
    sdr,
    segmental_snr,
    si_sdr,
    si_snr,
    snr,
    stft_distance,
)

__all__ = [
    "SDR",
    "SISDR",
    "SISNR",
    "SNR",
    "STOI",
    "ComplexSISNR",
    "PermutationInvariant",
    "STFTDistance",
    "SegmentalSNR",
    "SourceAggregatedSDR",
    "complex_si_snr",
    "permutation_invariant",
    "sdr",
    "segmental_snr",
    "si_sdr",
    "si_snr",
    "snr",
    "source_aggregated_sdr",
    "stft_distance",
    "stoi",
]
