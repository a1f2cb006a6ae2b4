"""The research helpers that wrap `xutils.data`."""

import random
from collections.abc import Iterable, Sequence
from typing import Any

from xutils import data
from xutils._util import PathLike
from xutils.backend import Array, arrays_for
from xutils.data import window


def make_weights_for_balanced_classes(samples: Iterable[Any], nclasses: int) -> list[float]:
    """Sampling weights that even out the classes.

    Unlike in the original helper, a class may have no samples, and a negative label raises an
    error.

    Args:
        samples: Pairs of an item and its label.
        nclasses: The number of classes.

    Returns:
        N / count(label) for each pair.
    """
    labels = [int(sample[1]) for sample in samples]
    if outside := sorted({label for label in labels if not 0 <= label < nclasses}):
        raise ValueError(f"labels must be from 0 to nclasses - 1 = {nclasses - 1}, got {outside}")
    return [float(weight) for weight in data.balanced_weights(labels)]


def pad_sample_seq(x: Array, n_samples: int) -> Array:
    """Crop or pad the last axis to a length.

    Args:
        x: The signal.
        n_samples: The length.

    Returns:
        A crop at an offset from Python's `random`, or the signal with zeros on the right.
    """
    spare = x.shape[-1] - n_samples
    return window(x, random.randint(0, spare) if spare >= 0 else 0, n_samples, axis=-1)


def pad_sample_seq_batch(x: Array, n_samples: int) -> Array:
    """`pad_sample_seq` with one offset for all rows.

    This measures the length along time, where the original helper measured the batch axis.

    Args:
        x: Signals of shape (B, T).
        n_samples: The length.

    Returns:
        An array of shape (B, n_samples).
    """
    return pad_sample_seq(x, n_samples)


def collate_fn(batch: Sequence[Sequence[Any]]) -> tuple[Array, list[Any]]:
    """Collate samples whose targets differ in size.

    Args:
        batch: Pairs of an input and its target.

    Returns:
        The inputs stacked, and the targets as a list.
    """
    inputs, targets = data.collate([(item[0], item[1]) for item in batch], ragged=[1])
    return inputs, targets


def files_to_list(filename: PathLike) -> list[str]:
    """Read a list of files.

    Unlike the original helper, this drops blank lines, surrounding spaces and a byte-order mark,
    and reads UTF-16.

    Args:
        filename: A text file.

    Returns:
        Its lines, without blank ones and surrounding spaces.
    """
    return data.read_file_list(filename)


def find_first_nnz(t: Array, q: Any, dim: int = 1) -> Array:
    """Find a value along an axis.

    Args:
        t: The array.
        q: The value.
        dim: The axis.

    Returns:
        The first index where `t == q`; 0 where there is none.
    """
    xp = arrays_for(t)[0].xp
    return xp.argmax(xp.astype(t == q, xp.uint8), axis=dim)


class AugBasic:
    """A sample rate `fs`, and its STFT presets as `fft_params`.

    Args:
        fs: The sample rate: 8000, 16000 or 22050. Any other rate raises a `ValueError`.
    """

    def __init__(self, fs: int) -> None:
        if fs not in (8000, 16000, 22050):
            raise ValueError(
                f"AugBasic takes a sample rate of 8000, 16000, 22050, got {fs!r}: for another, use "
                "xutils.data.stft_presets"
            )
        presets = data.stft_presets(fs)
        self.fs = fs
        self.fft_params = {
            "win_len": [preset.win_length for preset in presets],
            "hop_len": [preset.hop_length for preset in presets],
            "n_fft": [preset.n_fft for preset in presets],
        }
