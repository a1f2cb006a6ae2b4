"""Metrics of audio signals. `lengths` gives the true lengths of padded clips."""

# mypy: implicit-reexport

# The functions `sdr` and `snr` replace the submodules of the same names as attributes here.
from xutils.metrics.audio.intelligibility import STOI, stoi
from xutils.metrics.audio.permutation import PermutationInvariant, permutation_invariant
from xutils.metrics.audio.sdr import (
    SDR,
    SISDR,
    SourceAggregatedSDR,
    sdr,
    si_sdr,
    source_aggregated_sdr,
)
from xutils.metrics.audio.snr import (
    SISNR,
    SNR,
    ComplexSISNR,
    SegmentalSNR,
    complex_si_snr,
    segmental_snr,
    si_snr,
    snr,
)
from xutils.metrics.audio.spectral import STFTDistance, stft_distance
