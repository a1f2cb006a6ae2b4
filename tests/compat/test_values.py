"""The original helpers' outputs, and their defects that are not reproduced."""

import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from tests.libraries import environment, to_numpy
from xutils import compat as utils
from xutils._util import is_array

RNG = np.random.default_rng(0)
HR = RNG.random((2, 3, 24, 24), np.float32)
SR = HR + np.float32([0.1, 0.01])[:, None, None, None] * RNG.random(HR.shape, np.float32)


def assert_same(got, expected, backend, name):
    if isinstance(got, (list, tuple)):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, backend, name)
    elif isinstance(got, str):
        assert got == expected
    else:
        if is_array(got):
            assert type(got[...]) is type(backend(0)), name
            got = to_numpy(got)
        assert np.shape(got) == np.shape(expected), name
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-7, err_msg=name)


def test_every_output_of_the_originals(backend, data):
    values = json.loads((data / "compat-values.json").read_text())
    arrays = {
        f"@{k}": backend(np.array(v["values"], v["dtype"])) for k, v in values["arrays"].items()
    }
    assert values["cases"]
    for case in values["cases"]:
        args = [arrays[arg] if str(arg).startswith("@") else arg for arg in case["args"]]
        like = {"like": backend.name} if case["call"] == "make_coord" else {}
        got = getattr(utils, case["call"])(*args, **case["kwargs"], **like)
        assert_same(got, case["expected"], backend, case["call"])


def test_snr_takes_the_reference_first_and_has_a_floor(backend):
    snr = utils.cal_snr(lbl=backend([[2.0, 0], [0, 0]]), est=backend([[2.0, 0.2], [1, 1]]))
    np.testing.assert_allclose(to_numpy(snr), [20, -80], rtol=1e-6)


def test_psnr_pools_the_batch(backend):
    errors = np.float32([0.1, 0.01])[:, None] * np.ones((2, 5), np.float32)
    assert float(utils.calc_psnr(backend(errors), backend(0 * errors))) == pytest.approx(22.96709)
    assert float(utils.calc_psnr(backend(errors), backend(errors))) == np.inf


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize(
    ("dataset", "scale", "luma", "crop"),
    [
        ("Set14", 4.0, True, 4),
        ("B100", 2.5, True, 3),
        ("benchmark", 2, True, 2),
        ("SCI1K", 4, True, 1),
        ("siqad", 4, True, 1),
        ("DIV2K", 1.5, False, 8),
    ],
)
def test_psnr_on_benchmarks(backend, channels, dataset, scale, luma, crop):
    sr, hr = 255 * SR[:, :channels], 255 * HR[:, :channels]
    error = (np.float64(sr) - hr)[..., crop:-crop, crop:-crop] / 255
    if luma and channels == 3:
        error = np.einsum("nchw,c->nhw", error, [65.738, 129.057, 25.064]) / 256
    psnr = utils.calc_psnr(backend(sr), backend(hr), dataset, scale, rgb_range=255)
    assert float(psnr) == pytest.approx(-10 * np.log10(np.mean(error**2)), abs=4e-5)


def test_psnr_says_what_it_cannot_score():
    with pytest.raises(ValueError, match=r"'set6'.*set5, set14"):
        utils.calc_psnr(SR, HR, "set6")
    with pytest.raises(ValueError, match=r"calc_psnr: set5 needs NCHW .*\(2, 24, 24, 3\)"):
        utils.calc_psnr(np.moveaxis(SR, 1, -1), np.moveaxis(HR, 1, -1), "set5")
    with pytest.raises(ValueError, match="crop of 12"):
        utils.calc_psnr(SR, HR, "div2k", 6)


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_accuracy_beyond_the_first_place(backend, shape):
    scores, labels = np.tile([3.0, 2, 1], (4, 1)), np.reshape([0, 1, 1, 2], shape)
    percentages = utils.accuracy(backend(scores), backend(labels), topk=[2, 1, 3])
    assert [to_numpy(each).tolist() for each in percentages] == [75, 25, 100]


def test_tied_scores_do_not_depend_on_their_order(backend):
    for labels in ([1, 0], [0, 1]):
        assert utils.average_precision(backend([0.3, 0.3]), backend(labels)) == 0.5


def test_only_a_target_of_one_is_positive_and_an_empty_class_counts_as_zero(backend):
    rng = np.random.default_rng(1)
    scores, targets = rng.integers(5, size=(30, 2)) / 4, rng.choice([-1, 0, 0.5, 1, 2], (30, 2))
    targets[:, 1] = 2
    expected = 100 * average_precision_score(targets[:, 0] == 1, scores[:, 0]) / 2
    assert utils.mAP(backend(targets), backend(scores)) == pytest.approx(expected)
    assert utils.mAP(backend(targets[:0]), backend(scores[:0])) == utils.mAP([], []) == 0
    with pytest.raises(ValueError, match=r"both must be \(N, K\)"):
        utils.mAP(targets[:, :1], scores)


@pytest.mark.parametrize("channels", [1, 5])
def test_pixel_samples_of_any_channels(backend, channels):
    pixels = np.arange(6.0 * channels).reshape(2, 3, channels)
    image = backend(pixels).swapaxes(0, 2).swapaxes(1, 2)  # not contiguous
    coord, values = utils.to_pixel_samples(img=image)
    assert type(coord) is type(image)
    np.testing.assert_array_equal(to_numpy(values), pixels.reshape(6, channels))


@pytest.mark.torch
def test_coordinates_are_on_the_images_device():
    import torch

    assert utils.to_pixel_samples(torch.ones(3, 2, 2, device="meta"))[0].is_meta


@pytest.mark.parametrize(
    "imports",
    [
        pytest.param(["torch"], marks=pytest.mark.torch),
        pytest.param(["jax", "torch"], marks=[pytest.mark.torch, pytest.mark.jax]),
        pytest.param(["jax"], marks=pytest.mark.jax),
        [],
    ],
    ids=str,
)
def test_make_coord_follows_the_imported_framework(imports):
    script = f"""
from xutils.compat import make_coord
for name in ["numpy", *{imports}]:
    __import__(name)
    assert type(make_coord((2, 2))).__module__.startswith(name), name
"""
    subprocess.run([sys.executable, "-c", script], env=environment(), check=True)


def test_make_coord_is_within_the_stated_bound_of_the_originals_float32_arithmetic():
    gaps = []
    for size in range(1, 600):
        original = np.float32(-1 + 1 / size) + np.float32(2 / size) * np.arange(size, dtype="f")
        gaps.append(np.abs(utils.make_coord((size,), like="numpy")[:, 0] - original).max())
    assert max(gaps) <= 1.8e-7
