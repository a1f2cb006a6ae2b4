"""Audio files. A file's score is the mean over its channels."""

from pathlib import Path

import numpy as np

from xutils._util import counted, require
from xutils.cli._folders import FolderJob, Signal


class AudioJob(FolderJob):
    medium = "audio"
    metric_names = (
        *("snr", "si_sdr", "si_snr", "sdr", "segmental_snr", "stoi", "stft_distance"),
        *("permutation_invariant", "source_aggregated_sdr"),
    )
    fixed_options = ("sample_rate", "time_axis")
    suffixes = (
        *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3"),
        *(".aif", ".aiff", ".au", ".caf", ".sph", ".w64", ".rf64"),
    )

    def read(self, path: str) -> Signal:
        soundfile = require("soundfile", "cli")
        # Opened here, as libsndfile has one message for all that the system refuses.
        with Path(path).open("rb") as file:
            try:
                samples, rate = soundfile.read(file.fileno(), always_2d=True, closefd=False)
            except soundfile.LibsndfileError as error:
                raise ValueError(f"it is damaged, or no audio ({error.error_string})") from None
        if not len(samples):
            raise ValueError("it has no samples")
        form = {
            f"a sample rate of {rate} Hz": "resample one",
            counted(samples.shape[1], "channel"): "mix one down",
            counted(len(samples), "sample"): "trim or pad one, so that they line up",
        }
        options = (("sample_rate", rate), ("time_axis", -1))
        return Signal(np.ascontiguousarray(samples.T), form, options)
