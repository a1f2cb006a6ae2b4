"""Audio files. A file's score is the mean over its channels."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xutils._engine import Metric, parse_metric_name
from xutils._util import pluralize, require
from xutils.cli._media.folders import FolderJob, Signal
from xutils.cli._media.memory import Reserve

_MAX_SAMPLES = 1_000_000_000  # of all channels together: almost 3 hours of stereo at 48 kHz
_SAMPLES_PER_BLOCK = 2**18
_SEPARATION_METRICS = ("permutation_invariant", "source_aggregated_sdr")
_UNKNOWN_LENGTH, _UNIMPLEMENTED = 2**63 - 1, 18  # libsndfile's SF_COUNT_MAX, and its error code

Samples = np.ndarray[Any, Any]


class AudioJob(FolderJob):
    medium = "audio"
    metric_names = (
        *("snr", "si_sdr", "si_snr", "sdr", "segmental_snr", "stoi", "stft_distance"),
        *_SEPARATION_METRICS,
    )
    fixed_options = ("sample_rate", "time_axis")
    extensions = (
        *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3"),
        *(".aif", ".aiff", ".au", ".caf", ".sph", ".w64", ".rf64"),
    )

    def read(self, path: str, reserve: Reserve) -> Signal:
        samples, rate = _decode(path, reserve)
        channels, length = samples.shape
        properties = {
            f"a sample rate of {rate} Hz": "resample one of the files",
            pluralize(channels, "channel"): "mix one of the files down",
            pluralize(length, "sample"): "trim or pad one of the files so that they line up",
        }
        return Signal(samples, properties, (("sample_rate", rate), ("time_axis", -1)))

    def check(self, path: str, target: Signal, metrics: Mapping[str, Metric]) -> None:
        for name in map(parse_metric_name, self.specs.values()):
            if name in _SEPARATION_METRICS and len(target.values) == 1:
                raise ValueError(
                    f"{path} has one channel, but {name} takes a file's channels as the sources "
                    "of a mixture: join each mixture's sources in one file, as `sox -M s1.wav "
                    "s2.wav both.wav` does, or score each file against its partner with si_sdr"
                )


def _decode(path: str, reserve: Reserve) -> tuple[Samples, int]:
    """Return the samples, of shape (channels, time), and the sample rate."""
    soundfile = require("soundfile", "cli")
    # Python opens the file, because libsndfile reports every OS error with the same message.
    with Path(path).open("rb") as file:
        try:
            with soundfile.SoundFile(file.fileno(), closefd=False) as sound:
                if file.seekable() and sound.frames != _UNKNOWN_LENGTH:
                    _check_length(sound.frames * sound.channels, "its header claims")
                    reserve(sound.frames * sound.channels)
                else:
                    reserve(os.fstat(file.fileno()).st_size)  # FLAC takes about a byte a sample
                return _read_blocks(sound), sound.samplerate
        except soundfile.LibsndfileError as error:
            if error.code == _UNIMPLEMENTED:
                raise ValueError(
                    "libsndfile cannot decode its sample format, such as FLAC of other than 8, 16 "
                    "or 24 bits: convert it to WAV, for example with `flac -d`"
                ) from None
            raise ValueError(f"it is damaged, or not audio ({error.error_string})") from None


def _read_blocks(sound: Any) -> Samples:
    """Read blocks until the file ends: a streaming encoder leaves the length out of the header."""
    # soundfile seeks after each read of a seekable file, which fails if the length is unknown.
    sound.seekable = lambda: False
    blocks, length = [], 0
    while len(block := sound.read(_SAMPLES_PER_BLOCK // sound.channels, always_2d=True)):
        blocks.append(np.ascontiguousarray(block.T))
        length += len(block)
        _check_length(length * sound.channels, "it has at least")
    if not length:
        raise ValueError("it has no samples")
    if sound.format == "FLAC" and length < sound.frames < _UNKNOWN_LENGTH:
        raise ValueError(
            f"it is cut short, with {length:,} of its {sound.frames:,} samples: write it again"
        )
    return np.concatenate(blocks, axis=1)


def _check_length(samples: int, source: str) -> None:
    if samples > _MAX_SAMPLES:
        raise ValueError(
            f"{source} {samples:,} samples over all channels, and the limit is "
            f"{_MAX_SAMPLES:,}: split it into shorter files"
        )
