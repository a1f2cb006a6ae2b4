"""The resolutions of a multi-resolution STFT."""

from typing import NamedTuple

from xutils._util import InputError, check_positive


class STFTPreset(NamedTuple):
    """One resolution, in samples, under the names that `torch.stft` uses.

    Args:
        n_fft: The size of the transform.
        hop_length: The step between frames.
        win_length: The size of the window.
    """

    n_fft: int
    hop_length: int
    win_length: int


def preset_of_size(size: int) -> STFTPreset:
    """The resolution whose window fills the transform, and whose frames overlap by 75%."""
    return STFTPreset(size, size // 4, size)


def stft_presets(sample_rate: int) -> tuple[STFTPreset, ...]:
    """The resolutions of a multi-resolution STFT.

    The windows are the shortest powers of 2 that last 16, 32 and 64 ms. A hop is a quarter of its
    window, except that the longest window at 22050 Hz has a hop of half its length. `n_fft` equals
    the window's length.

    Args:
        sample_rate: In Hz, from 1000.

    Returns:
        Three resolutions, the shortest window first.

    >>> stft_presets(16000)[0]
    STFTPreset(n_fft=256, hop_length=64, win_length=256)
    >>> [preset.n_fft for preset in stft_presets(44100)]
    [1024, 2048, 4096]
    """
    check_positive("sample_rate", sample_rate)
    if sample_rate < 1000:
        raise InputError(
            f"sample_rate={sample_rate} is too low for the presets of sound: give it in Hz, as in "
            "44100, or for a slower signal choose your own fft_sizes"
        )
    sample_rate, size = int(sample_rate), 16
    while 1000 * size < 16 * sample_rate:
        size *= 2
    longest = STFTPreset(2048, 1024, 2048) if sample_rate == 22050 else preset_of_size(4 * size)
    return preset_of_size(size), preset_of_size(2 * size), longest
