"""The STFT distance at any sample rate and resolution."""

import importlib
from functools import partial

import numpy as np
import pytest

from tests.libraries import Library, params, to_numpy
from tests.metrics import heads
from tests.metrics import references as ref
from tests.metrics.helpers import assert_same, run
from tests.metrics.test_behind_a_model import compiled
from tests.metrics.test_gradients import gradient_of
from xutils import data
from xutils import metrics as M

RNG = np.random.default_rng(0)
TARGET = np.float32(RNG.normal(size=(2, 3000)))
PRED = np.float32(TARGET + 0.3 * RNG.normal(size=TARGET.shape))
LENGTHS = np.array([3000, 2250])  # both end on the centre of a frame whose hop is 25
AURALOSS = ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))  # its defaults
PRESET = data.STFTPreset(256, 64, 256)
# For each name, the options and the (n_fft, hop_length, win_length) that they stand for.
CASES = {
    "24 kHz": ((24000, None), [(512, 128, 512), (1024, 256, 1024), (2048, 512, 2048)]),
    "44.1 kHz": ((44100, None), [(1024, 256, 1024), (2048, 512, 2048), (4096, 1024, 4096)]),
    "sizes": ((48000, [4, 101, 750]), [(4, 1, 4), (101, 25, 101), (750, 187, 750)]),
    "short windows": ((250, (*AURALOSS, (64, 25, 33))), [*AURALOSS, (64, 25, 33)]),
    "odd transforms": ((8000, [(75, 25, 40), (75, 51, 51)]), [(75, 25, 40), (75, 51, 51)]),
}


def distance(sample_rate, fft_sizes):
    return partial(M.stft_distance, sample_rate=sample_rate, fft_sizes=fft_sizes)


def by_auraloss(resolutions, pred, target):
    """Each clip's distance without its padding, and the gradient of their sum."""
    torch, auraloss = importlib.import_module("torch"), pytest.importorskip("auraloss")
    loss = auraloss.freq.MultiResolutionSTFTLoss(*zip(*resolutions, strict=True), eps=1e-7)
    for part in loss.stft_losses:
        part.window = torch.hann_window(part.win_length, dtype=torch.float64)
    pred, target = (torch.tensor(x)[:, None, None] for x in (pred, target))
    clips = zip(pred.requires_grad_(), target, LENGTHS, strict=True)
    values = torch.stack([loss(own[..., :n], true[..., :n]) for own, true, n in clips])
    values.sum().backward()
    return to_numpy(values), to_numpy(pred.grad[:, 0, 0])


@pytest.mark.torch
@pytest.mark.parametrize("name", params("torch", "jax-x64"))
@pytest.mark.parametrize("case", CASES)
def test_padded_clips_and_their_gradients_are_as_in_auraloss(name, case):
    """In float64, since the gradient of the logarithm magnifies the rounding of quiet bins."""
    options, resolutions = CASES[case]
    pred, target = np.float64(PRED), np.float64(TARGET)
    values, gradient = by_auraloss(resolutions, pred, target)
    function = partial(distance(*options), lengths=LENGTHS)
    assert_same(function(pred, target), values, rtol=1e-9)
    assert_same(distance(*options)(PRED[0], TARGET[0]), values[0])
    mean = run(np.asarray, M.STFTDistance(*options), PRED, TARGET, lengths=LENGTHS)
    assert_same(mean, values.mean())
    with Library(name).active() as lib:
        assert_same(gradient_of(lib, function)(lib(pred), lib(target)), gradient, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for")
@pytest.mark.parametrize("name", params("jax", "torch-dynamo", "torch-inductor"))
@pytest.mark.parametrize(
    ("dtype", "fft_sizes"), [("float16", None), ("bfloat16", (101, (64, 25, 33)))]
)
def test_compiled_in_half_precision(name, dtype, fft_sizes):
    pred, target = (x.astype(heads.DTYPES[dtype]) for x in (PRED, TARGET))
    function = distance(48000, fft_sizes)
    with Library(name).active() as lib:
        found = compiled(lib, function)(lib(pred), lib(target), lengths=lib(LENGTHS))
    assert_same(found, function(np.float64(pred), np.float64(target), lengths=LENGTHS))


def test_full_band_audio_is_as_in_scipy(lib):
    resolutions = [(1024, 256), (2048, 512), (4096, 1024)]
    expected = [ref.stft_distance(*pair, resolutions) for pair in zip(PRED, TARGET, strict=True)]
    assert_same(run(lib, M.STFTDistance(48000), PRED, TARGET), np.mean(expected))


@pytest.mark.parametrize("fft_sizes", [256, [256], np.int64(256), [PRESET]])
def test_one_resolution(lib, fft_sizes):
    found = distance(16000, fft_sizes)(lib(PRED[0]), lib(TARGET[0]))
    assert_same(found, ref.stft_distance(PRED[0], TARGET[0], [(256, 64)]))


@pytest.mark.parametrize(
    "fft_sizes", [(), 3, PRESET, [256.0], "256", [(64, 16)], [(64, 0, 64)], [(64, 16, 65)]]
)
def test_bad_sizes_are_refused(fft_sizes):
    with pytest.raises(ValueError, match=r"STFTDistance: .*fft_sizes"):
        M.STFTDistance(16000, fft_sizes)


@pytest.mark.parametrize(
    ("fft_sizes", "message"),
    [
        ([*zip(*AURALOSS, strict=True)], r"list\(zip\(fft_sizes, hop_sizes"),
        ([(1024, 600, 120)], "hop_length <= win_length"),
        ((1024, 120, 600), r"write \[\(1024, 120, 600\)\].*order: \[120, 600, 1024\]"),
        ([1024, 256, 1024], "looks like one"),
    ],
)
def test_numbers_in_the_wrong_places_are_refused(fft_sizes, message):
    with pytest.raises(ValueError, match=message):
        distance(16000, fft_sizes)(PRED, TARGET)


@pytest.mark.parametrize("sizes", [(1024, 2048, 512), (2048, 1024, 512), (120, 600, 1024)], ids=str)
def test_three_sizes(sizes):
    expected = ref.stft_distance(PRED[0], TARGET[0], [(size, size // 4) for size in sizes])
    assert_same(distance(16000, sizes)(PRED[0], TARGET[0]), expected)
