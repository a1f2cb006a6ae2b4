"""STOI and the ratios of source separation, against their standard tools."""

import json
from functools import partial
from unittest import mock

import mir_eval
import numpy as np
import pystoi
import pytest
from scipy import signal
from scipy.io import wavfile

import xutils as xu
from tests.libraries import Library, as_on_an_accelerator, to_numpy
from tests.metrics.helpers import assert_same, run
from tests.metrics.references import sdr
from xutils import metrics as M
from xutils.backend import arrays_for

pytestmark = pytest.mark.filterwarnings("ignore:mir_eval.separation:FutureWarning")


def call(lib, function, *arrays, **options):
    """On JAX through jit, which is quicker than compiling each operation."""
    compiler, function = arrays_for(lib(0.0))[0].compiler, partial(function, **options)
    function = compiler.jit(function) if compiler.is_on_by_default else function
    return to_numpy(function(*map(lib, arrays)))


def assert_to_the_last_digit(lib, found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10 if lib.has_float64 else 1e-5)


def babble(seconds, rate, seed=0):
    """Low-pitched noise that comes and goes, as heard through other noise, and clean."""
    rng, time = np.random.default_rng(seed), np.arange(int(seconds * rate)) / rate
    clean = signal.lfilter([1], [1, -0.9], rng.normal(size=len(time))) * np.sin(7 * time) ** 6
    return clean + 0.5 * rng.normal(size=len(time)), clean


def bss_eval(pred, target):
    return mir_eval.separation.bss_eval_sources(target, pred, compute_permutation=False)[0]


def test_real_speech(data, lib):
    answers = json.loads((data / "speech/answers.json").read_bytes())
    clips = [wavfile.read(data / f"speech/speech{end}.wav")[1] / 32768 for end in ("_bab_0dB", "")]
    stoi = partial(M.stoi, sample_rate=answers["sample_rate"])
    for name, function in {
        "stoi": stoi,
        "estoi": partial(stoi, extended=True),
        "sdr": M.sdr,
    }.items():
        assert_to_the_last_digit(lib, call(lib, function, *clips), answers[name])


@pytest.mark.parametrize("mixture", ["01", "02"])
def test_mir_evals_own_clips(data, backend, mixture):
    answers = json.loads((data / "separation/answers.json").read_bytes())[mixture]
    order = answers["permutation"]
    pred, target = (
        np.stack(
            [wavfile.read(data / f"separation/{kind}{mixture}_{i}.wav")[1] for i in sorted(order)]
        )
        / 32768
        for kind in ("est", "ref")
    )
    check = partial(assert_to_the_last_digit, backend)
    check(call(backend, M.sdr, pred[order], target), answers["sdr"])
    check(
        call(backend, M.permutation_invariant, pred, target, score="sdr"), np.mean(answers["sdr"])
    )
    for key in ("stoi", "estoi"):
        options = {"sample_rate": 8000, "extended": key == "estoi"}
        check(call(backend, M.stoi, pred[order], target, **options), answers[key])


@pytest.mark.parametrize("rate", [8000, 10_000, 11_025, 16_000, 22_050, 24_000, 44_100, 48_000])
@pytest.mark.parametrize("extended", [False, True])
def test_stoi_of_padded_clips_at_any_rate(rate, extended):
    pred, target = babble(1.5, rate)
    ends_with_a_frame = 100 * 128 * rate // 10_000
    lengths = np.array([len(pred), ends_with_a_frame, ends_with_a_frame + 1, rate])
    padded = [np.where(np.arange(len(x)) < lengths[:, None], x, np.nan) for x in (pred, target)]
    found = M.stoi(*padded, sample_rate=rate, extended=extended, lengths=lengths)
    expected = [pystoi.stoi(target[:n], pred[:n], rate, extended) for n in lengths]
    np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize(("rate", "shortest"), [(10_000, 4097), (16_000, 6554)])
def test_the_shortest_clip_is_pystois(rate, shortest):
    pred, target = np.random.default_rng(0).normal(size=(2, shortest)) + np.sin(np.arange(shortest))
    assert M.stoi(pred, target, sample_rate=rate) == pytest.approx(pystoi.stoi(target, pred, rate))
    with pytest.warns(RuntimeWarning, match="Not enough"):
        pystoi.stoi(target[1:], pred[1:], rate)
    with pytest.raises(ValueError, match=f"need at least {shortest}"):
        M.stoi(pred[1:], target[1:], sample_rate=rate)


def test_clips_that_are_too_short_or_too_silent_are_counted(backend):
    pred, target = (np.tile(clip, (3, 1)) for clip in babble(1.5, 8000))
    target[1, 2000:] = 0
    inputs, metric = (
        {"pred": pred, "target": target, "lengths": [12_000, 12_000, 300]},
        M.STOI(8000),
    )
    with pytest.raises(ValueError, match=r"^STOI: 2 clips are too short.*mask="):
        run(backend, metric, **inputs)
    expected = pystoi.stoi(target[0], pred[0], 8000)
    assert_same(run(backend, metric, **inputs, mask=[1, 0, 0]), expected)
    assert_same(M.stoi(**inputs, sample_rate=8000), np.array([expected, np.nan, np.nan]))
    with pytest.raises(ValueError, match=r"^SDR: 1 clips are shorter than filter_length=512"):
        run(backend, M.SDR(), **inputs)


def test_a_bad_rate_or_shape_is_refused_and_the_state_is_kept():
    with pytest.raises(TypeError, match="sample_rate"):
        M.STOI()
    with pytest.raises(ValueError, match="at most 4096"):
        M.SDR(100_000)
    for rate, message in [(None, "whole number"), (16, "at least 1000"), (16_001, "resample")]:
        with pytest.raises(ValueError, match=message):
            M.STOI(rate)
    evaluator, (pred, target) = (
        xu.Evaluator({"sdr": M.SDR(), "stoi": M.STOI(8000)}),
        babble(1, 8000),
    )
    evaluator.update(pred, target)
    before = evaluator.compute()
    with pytest.raises(ValueError, match="STOI 'stoi': clips have 999 samples"):
        evaluator.update(pred[:999], target[:999])
    assert evaluator.compute() == before
    with pytest.raises(ValueError, match=r"\(\.\.\., sources, time\)"):
        M.source_aggregated_sdr(pred, target)
    with pytest.raises(ValueError, match="For waveforms, use si_snr"):
        M.complex_si_snr(pred, target)


@pytest.mark.parametrize(
    "function", [M.sdr, partial(M.stoi, sample_rate=8000)], ids=["sdr", "stoi"]
)
def test_a_nan_is_never_dropped_and_reaches_no_other_clip(backend, function):
    pred, target = (np.tile(clip, (3, 1)) for clip in babble(1, 8000))
    pred[0, 10], target[1, -1] = np.nan, np.nan  # in a pause, and past the last frame
    assert np.isnan(call(backend, function, pred, target)).tolist() == [True, True, False]


def band_limited():
    """Upsampled 16-bit sound, which leaves two thirds of its band nearly empty."""
    rng = np.random.default_rng(0)
    clean = signal.resample_poly(rng.normal(size=4000), 3, 1) * signal.windows.tukey(12_000)
    clean = np.round(5000 * clean) / 2**15
    return np.float32(clean + 0.03 * rng.normal(size=12_000)).astype(float), clean


def test_sdr_of_band_limited_sound(lib):
    pred, target = band_limited()
    found = call(lib, M.sdr, pred.astype(np.float32), target.astype(np.float32))
    assert found == pytest.approx(bss_eval(pred, target)[0], abs=1e-4)


@pytest.mark.jax
def test_sdr_with_no_float64_at_all():
    lib, (noisy, clean) = Library("jax"), babble(1, 8000)
    filtered = signal.lfilter([0.5, 0.3, -0.2], 1, clean) + 1e-3 * noisy
    with lib.active(), as_on_an_accelerator(lib):
        for pair, within in [
            ((noisy, clean), 1e-4),
            ((filtered, clean), 1e-4),
            (band_limited(), 1e-4),
        ]:
            assert call(lib, M.sdr, *pair) == pytest.approx(bss_eval(*pair)[0], abs=within)


def faded_tones():
    """In 16 bits. Without that noise, mir_eval's equations are singular and rounding decides."""
    time, noise = np.arange(4000), np.random.default_rng(0).normal(size=4000)
    tone = np.sin(0.345 * time)
    faded = np.round(16_000 * tone * np.hanning(4000)) / 2**15
    pred = [faded + 0.01 * noise, faded + 1e-4 * noise, tone / 2, np.clip(faded, -0.3, 0.3)]
    return np.float32(pred), np.float32([faded] * 4)


def test_sdr_of_faded_tones_on_a_device_without_float64(lib):
    pred, target = faded_tones()
    expected = [bss_eval(*np.float64(pair))[0] for pair in zip(pred, target, strict=True)]
    kernels = type(arrays_for(lib(0.0))[0])
    with (
        as_on_an_accelerator(lib, lib.backend == "jax"),
        mock.patch.object(kernels, "widest_float", lambda ops, _: ops.xp.float32),
    ):
        np.testing.assert_allclose(call(lib, M.sdr, pred, target), expected, rtol=0, atol=0.01)


@pytest.mark.jax
def test_the_gradient_of_sdr_with_no_float64_at_all():
    import jax

    lib, (noisy, clean) = Library("jax"), babble(0.2, 8000)
    pairs = [(noisy, clean), (0 * noisy, clean), (noisy, 0 * clean), (clean, clean)]

    def gradients():
        total = jax.grad(lambda *x: M.sdr(*x, filter_length=32).sum(), argnums=(0, 1))
        return np.array(jax.jit(total)(*map(lib, zip(*pairs, strict=True))))

    with lib.active():
        expected = gradients()[:, 0]
        with as_on_an_accelerator(lib):
            found = gradients()
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[:, 0], expected, rtol=0, atol=1e-4 * abs(expected).max())


def test_sdr_of_a_faded_tone_is_the_same_on_every_backend(backend):
    time, rng = np.arange(8000), np.random.default_rng(0)
    target = np.sin(rng.random((6, 1)) * time) * np.hanning(8000) ** 2
    pred = target + 0.1 * rng.normal(size=target.shape)
    found = call(backend, M.sdr, pred, target)
    np.testing.assert_allclose(found, M.sdr(pred, target), atol=0.01)
    assert (found >= M.si_sdr(pred, target)).all()


@pytest.mark.parametrize("taps", [1, 2, 3, 4])
def test_short_filters(backend, taps):
    pair = babble(0.1, 8000)
    assert_same(call(backend, M.sdr, *pair, filter_length=taps), sdr(*pair, taps))


@pytest.mark.torch
def test_joint_ratios_against_torchmetrics(backend):
    theirs = pytest.importorskip("torchmetrics.functional.audio")
    import torch

    rng = np.random.default_rng(0)
    target = rng.normal(size=(3, 2, 50)) + 1j * rng.normal(size=(3, 2, 50))
    pred = np.complex64(0.7 * target + 0.3 * rng.normal(size=target.shape))
    target = np.complex64(target) * np.float32([[1], [0]])
    expected = theirs.complex_scale_invariant_signal_noise_ratio(*map(torch.tensor, (pred, target)))
    assert_same(call(backend, M.complex_si_snr, pred, target), expected)
    evaluator = xu.Evaluator({"": M.ComplexSISNR()})
    evaluator.update(backend(pred), target)
    assert_same(evaluator.compute()[""], expected.mean())
    for scaled in (False, True):
        waves = pred.real, target.real
        expected = theirs.source_aggregated_signal_distortion_ratio(
            *map(torch.tensor, waves), scaled
        )
        assert_same(
            call(backend, M.source_aggregated_sdr, *waves, scale_invariant=scaled), expected
        )


@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for complex")
def test_through_torchs_real_compiler():
    import torch

    pred, target = (np.stack(x) for x in zip(babble(1, 8000), babble(1, 8000, 1), strict=True))
    evaluator = xu.Evaluator({"sdr": M.SDR(), "stoi": M.STOI(8000)}, jit=True)
    evaluator.update(torch.tensor(pred).float(), torch.tensor(target).float())
    stoi = np.mean([pystoi.stoi(*pair, 8000) for pair in zip(target, pred, strict=True)])
    assert_same(dict(evaluator.compute()), {"sdr": bss_eval(pred, target).mean(), "stoi": stoi})
