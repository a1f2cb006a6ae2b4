import numpy as np
import pytest

from tests.libraries import to_numpy
from xutils import seeding
from xutils.data import crop_or_pad, stft_presets

SIGNALS = np.arange(12, dtype=np.float32).reshape(2, 6)


def test_a_short_signal_gets_zeros_at_its_end(lib):
    padded = crop_or_pad(lib(SIGNALS.astype(np.int16)), 8, np.random.default_rng(0))
    assert to_numpy(padded).dtype == np.int16
    np.testing.assert_array_equal(to_numpy(padded), np.pad(SIGNALS, [(0, 0), (0, 2)]))


def test_every_offset_comes_up_and_serves_all_rows(backend):
    offsets = set()
    for seed in range(30):
        generator = seeding.generator(seed, like=backend.name)
        crop = to_numpy(crop_or_pad(backend(SIGNALS), 4, generator))
        offsets.add(offset := int(crop[0, 0]))
        np.testing.assert_array_equal(crop, SIGNALS[:, offset : offset + 4])
    assert offsets == {0, 1, 2}


def test_the_generator_alone_decides_the_crop(lib):
    signal = np.arange(1000).reshape(500, 2)
    offset = np.random.default_rng(3).integers(491)
    crop = crop_or_pad(lib(signal), 10, np.random.default_rng(3), axis=0)
    np.testing.assert_array_equal(to_numpy(crop), signal[offset : offset + 10])


def test_a_frameworks_generator_crops_numpy_data(framework):
    crop = crop_or_pad(SIGNALS, 4, seeding.generator(0, like=framework.name))
    assert isinstance(crop, np.ndarray)
    assert crop.shape == (2, 4)


@pytest.mark.jax
@pytest.mark.parametrize("length", [4, 6, 9])
def test_it_compiles_once_on_jax(length):
    import jax

    traces = []

    @jax.jit
    def crop(signal, key):
        traces.append(None)
        return crop_or_pad(signal, length, key)

    keys = jax.random.split(jax.random.key(0), 6)
    eager = [crop_or_pad(SIGNALS, length, key) for key in keys]
    np.testing.assert_array_equal([crop(SIGNALS, key) for key in keys], eager)
    assert len(traces) == 1
    np.testing.assert_array_equal(jax.vmap(crop, (None, 0))(SIGNALS, keys), eager)


@pytest.mark.jax
def test_a_generator_that_jit_would_freeze_is_refused():
    import jax

    with pytest.raises(ValueError, match="same offset at every call"):
        jax.jit(lambda signal: crop_or_pad(signal, 4, np.random.default_rng(0)))(SIGNALS)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match=r"seeding\.generator gives, got int"):
        crop_or_pad(SIGNALS, 4, 0)
    with pytest.raises(ValueError, match="must not be negative"):
        crop_or_pad(SIGNALS, -1, np.random.default_rng(0))


def test_stft_presets_at_any_rate():
    assert stft_presets(22050)[2]._asdict() == {
        "n_fft": 2048,
        "hop_length": 1024,
        "win_length": 2048,
    }
    shortest = {1000: 16, 11025: 256, 24000: 512, 32000: 512, 44100: 1024, 48000: 1024, 96000: 2048}
    for rate, size in shortest.items():
        assert stft_presets(rate) == tuple((n, n // 4, n) for n in (size, 2 * size, 4 * size))
    with pytest.raises(ValueError, match="give it in Hz"):
        stft_presets(48)
