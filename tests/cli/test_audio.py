"""Audio scores as in the standard tools, at each file's own rate."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from pystoi import stoi

from tests.cli.command import refusal, rows_of, scores
from tests.metrics.references import si_sdr, stft_distance


def clips(seed, shape):
    """On the grid of 16 bits, so that every format holds them."""
    rng = np.random.default_rng(seed)
    target = rng.integers(-8000, 8000, shape)
    return (target + rng.integers(-3000, 3000 * (seed + 1), shape)) / 2**15, target / 2**15


def write(path, samples, rate=16_000, subtype=None):
    Path(path).parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, rate, subtype)


def test_each_file_counts_once_whatever_its_rate_length_and_channels():
    files = [("a", 16_000, (9000, 1), "PCM_24"), ("b", 8000, (5000, 2), "FLOAT")]
    expected = []
    for seed, (name, rate, shape, subtype) in enumerate(files):
        pred, target = clips(seed, shape)
        write(f"pred/{name}.WAV", pred, rate, subtype)
        write(f"target/{name}.flac", target, rate)
        channels = zip(pred.T, target.T, strict=True)
        expected.append(np.mean([(si_sdr(p, t), stoi(t, p, rate)) for p, t in channels], axis=0))
    found = scores("pred", "target", "-m", "si_sdr", "-m", "stoi", "--csv", "each.csv")
    each = [[float(row["si_sdr"]), float(row["stoi"])] for row in rows_of("each.csv")]
    np.testing.assert_allclose(each, expected, rtol=1e-6)
    np.testing.assert_allclose(list(found.values()), np.mean(expected, axis=0), rtol=1e-6)


def test_the_stft_distance_of_full_band_files():
    pair = clips(0, 9000)
    for name, clip in zip(("a.wav", "b.wav"), pair, strict=True):
        write(name, clip, 44100)
    found = scores(
        "a.wav", "b.wav", "-m", "stft_distance", "-m", "stft_distance(fft_sizes=(64, 200))"
    )
    resolutions = [(1024, 256), (2048, 512), (4096, 1024)], [(64, 16), (200, 50)]
    assert list(found.values()) == pytest.approx([stft_distance(*pair, x) for x in resolutions])


def test_channels_are_the_sources_of_a_separation():
    pred, target = clips(0, (4000, 2))
    write("pred.wav", pred[:, ::-1])
    write("target.wav", target)
    found = scores("pred.wav", "target.wav", "-m", "permutation_invariant")
    assert found["permutation_invariant"] == pytest.approx(np.mean(si_sdr(pred.T, target.T)))


@pytest.mark.parametrize("metric", ["permutation_invariant", "source_aggregated_sdr"])
def test_a_mono_file_is_no_mixture(metric):
    pred, target = clips(0, (4000, 2))
    for source in range(2):
        write(f"pred/s{source}.wav", pred[:, 1 - source])
        write(f"target/s{source}.wav", target[:, source])
    line = refusal("score", "pred", "target", "-m", "si_sdr", "-m", metric)
    assert "target/s0.wav has one channel" in line and "sources in one file" in line


def claim_length(path, samples):
    """Set the 36 bits of a FLAC's header that count its samples. 0 means unknown."""
    content = bytearray(Path(path).read_bytes())
    content[21:26] = ((content[21] >> 4 << 36) + samples).to_bytes(5)
    Path(path).write_bytes(content)


@pytest.mark.parametrize("length", [4000, 2**17, 300_000])
def test_a_flac_of_unknown_length_is_read_to_its_end(length):
    pred, target = clips(0, (length, 2))
    write("pred.flac", pred)
    write("target.wav", target)
    claim_length("pred.flac", 0)
    found = scores("pred.flac", "target.wav", "-m", "si_sdr")
    assert found["si_sdr"] == pytest.approx(np.mean(si_sdr(pred.T, target.T)))


def test_a_flac_that_lacks_samples_is_refused():
    write("a.flac", clips(0, 9000)[0])
    claim_length("a.flac", 9001)
    assert "cut short, with 9,000 of its 9,001" in refusal("score", "a.flac", "a.flac", "-m", "snr")
    claim_length("a.flac", 0)
    Path("a.flac").write_bytes(Path("a.flac").read_bytes()[:-3000])
    assert "damaged" in refusal("score", "a.flac", "a.flac", "-m", "snr")


# 16 constant samples in stereo, from the reference encoder.
ODD_DEPTHS = {
    12: "ZkxhQ4AAACIQABAAAAAAAAAAA+gCsAAAABAAAAAAAAAAAAAAAAAAAAAA//hlFAAPgAAAUAAFX58=",
    20: "ZkxhQ4AAACIQABAAAAAAAAAAA+gDMAAAABAAAAAAAAAAAAAAAAAAAAAA//hlGgAPrAAAAFAAAAWN4g==",
}


@pytest.mark.parametrize("bits", ODD_DEPTHS)
def test_a_flac_of_a_depth_that_libsndfile_lacks_is_not_called_damaged(bits):
    Path("a.flac").write_bytes(base64.b64decode(ODD_DEPTHS[bits]))
    line = refusal("score", "a.flac", "a.flac", "-m", "snr")
    assert "other than 8, 16 or 24 bits: convert it to WAV" in line and "damaged" not in line


FAULTS = {
    "8000 Hz, but target/a.wav has a sample rate of 16000": lambda x: write("pred/a.wav", x, 8000),
    "8999 samples, but target/a.wav has 9000": lambda x: write("pred/a.wav", x[1:]),
    "2 channels, but target/a.wav has 1": lambda x: write("pred/a.wav", np.c_[x, x]),
    "damaged, or not audio": lambda x: Path("pred/a.wav").write_text("no sound"),
    "no samples": lambda x: write("pred/a.wav", x[:0]),
    "NaN or infinite": lambda x: write("pred/a.wav", x * np.nan, subtype="FLOAT"),
    "0.41 seconds": lambda x: write("target/a.wav", np.r_[x[:1000], np.zeros(8000)]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_clip_is_named(cause):
    pred, target = clips(0, 9000)
    write("pred/a.wav", pred)
    write("target/a.wav", target)
    FAULTS[cause](pred)
    line = refusal("score", "pred", "target", "-m", "stoi")
    assert "pred/a.wav" in line and cause in line


@pytest.mark.parametrize(
    "metric,cause",
    [("stoi(8000)", "sample_rate is 16000"), ("segmental_snr(9001)", "at least 9001")],
)
def test_options_must_fit_the_file(metric, cause):
    write("a.wav", clips(0, 9000)[0])
    assert cause in refusal("score", "a.wav", "a.wav", "-m", metric)


def test_real_speech(data):
    answers = json.loads((data / "speech/answers.json").read_text())
    files = data / "speech/speech_bab_0dB.wav", data / "speech/speech.wav"
    found = scores(*files, "-m", "sdr", "-m", "stoi", "-m", "stoi(extended=true)")
    assert list(found.values()) == pytest.approx([answers[k] for k in ("sdr", "stoi", "estoi")])
