"""Preparing samples and batches, for any backend."""

from xutils._util import publish
from xutils.data._balancing import balanced_weights
from xutils.data._batching import collate, length_mask, pad_batch, pad_images, pad_sequences
from xutils.data._cropping import crop_or_pad
from xutils.data._cropping import window as window  # for compat
from xutils.data._file_lists import read_file_list
from xutils.data._stft import STFTPreset, stft_presets
from xutils.data._stft import preset_of_size as preset_of_size  # for STFTDistance

__all__ = [
    "STFTPreset",
    "balanced_weights",
    "collate",
    "crop_or_pad",
    "length_mask",
    "pad_batch",
    "pad_images",
    "pad_sequences",
    "read_file_list",
    "stft_presets",
]

publish(__name__)
