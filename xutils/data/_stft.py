"""The resolutions of a multi-resolution STFT."""

from typing import NamedTuple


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


_WINDOWS_AND_HOPS = {
    8000: ((128, 32), (256, 64), (512, 128)),
    16000: ((256, 64), (512, 128), (1024, 256)),
    22050: ((512, 128), (1024, 256), (2048, 1024)),
}


def stft_presets(sample_rate: int) -> tuple[STFTPreset, ...]:
    """The resolutions of a multi-resolution STFT.

    Args:
        sample_rate: 8000, 16000 or 22050.

    Returns:
        Three resolutions, the shortest window first.

    >>> stft_presets(16000)[0]
    STFTPreset(n_fft=256, hop_length=64, win_length=256)
    """
    if sample_rate not in _WINDOWS_AND_HOPS:
        rates = ", ".join(map(str, _WINDOWS_AND_HOPS))
        raise ValueError(f"no STFT presets for a sample rate of {sample_rate!r}: use {rates}")
    return tuple(STFTPreset(window, hop, window) for window, hop in _WINDOWS_AND_HOPS[sample_rate])
