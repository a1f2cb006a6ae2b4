"""The bicubic baselines of Set5, from xutils alone."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.libraries import to_numpy
from xutils import metrics as M
from xutils.coords import resize

pytestmark = pytest.mark.parametrize(
    "scale", [pytest.param(scale, marks=pytest.mark.slow) for scale in (2, 3)] + [4]
)

PAPERS_ROW = {2: ("33.66", "0.9299"), 3: ("30.39", "0.8682"), 4: ("28.42", "0.8104")}
# The means of `calculate_psnr` and `calculate_ssim` in BasicSR 1.4.2, with `crop_border=scale` and
# `test_y_channel=True`.
BASICSR = {2: (33.674147, 0.930287), 3: (30.404746, 0.868907), 4: (28.430235, 0.811136)}
IMAGES = ["001", "002", "003", "004", "005"]


@pytest.fixture
def read(data, backend, scale):
    """Reads an image as (H, W, 3) uint8."""

    def read(image, kind):
        with Image.open(data / "set5" / f"x{scale}" / f"{image}_{kind}.png") as file:
            return backend(file)

    return read


@pytest.mark.slow
def test_the_papers_row_to_its_last_digit(read, scale):
    options = {"data_range": 255, "channel_axis": -1}
    scoring = {**options, **M.benchmark_options("set5", scale), "quantize": True}
    scores = []
    for image in IMAGES:
        original = M.luma(read(image, "hr"), **options).round()
        low = resize(original, scale=1 / scale, channel_axis=-1)
        enlarged = resize(low, scale=scale, channel_axis=-1)
        scores.append([float(f(enlarged, original, **scoring)) for f in (M.psnr, M.ssim)])
    psnr, ssim = np.mean(scores, axis=0)
    assert (f"{psnr:.2f}", f"{ssim:.4f}") == PAPERS_ROW[scale]


def test_each_image_scores_as_in_matlab(data, backend, read, scale):
    with (data / "set5" / "bicubic.csv").open() as file:
        rows = {row["image"]: row for row in csv.DictReader(file) if int(row["scale"]) == scale}
    psnr_error, ssim_error = (0.001, 0.00002) if backend.has_float64 else (0.005, 0.0001)
    options = {"channel_axis": -1, **M.benchmark_options("set5", scale, protocol="matlab")}
    for image in IMAGES:
        original = read(image, "hr")
        enlarged = resize(read(image, "lr"), scale=scale, channel_axis=-1, edge="replicate")
        psnr, ssim = (float(f(enlarged, original, **options)) for f in (M.psnr, M.ssim))
        assert psnr == pytest.approx(float(rows[image]["psnr"]), abs=psnr_error)
        assert ssim == pytest.approx(float(rows[image]["ssim"]), abs=ssim_error)


def test_the_default_protocol_scores_as_basicsr(backend, read, scale):
    psnr_error, ssim_error = (0.00001, 0.000002) if backend.has_float64 else (0.005, 0.0001)
    options = {"channel_axis": -1, **M.benchmark_options("set5", scale)}
    scores = []
    for image in IMAGES:
        enlarged = resize(read(image, "lr"), scale=scale, channel_axis=-1, edge="replicate")
        scores.append([float(f(enlarged, read(image, "hr"), **options)) for f in (M.psnr, M.ssim)])
    psnr, ssim = np.mean(scores, axis=0)
    assert psnr == pytest.approx(BASICSR[scale][0], abs=psnr_error)
    assert ssim == pytest.approx(BASICSR[scale][1], abs=ssim_error)


def test_shrinking_gives_the_small_images_bit_for_bit(read, scale):
    for image in IMAGES:
        low = resize(read(image, "hr"), scale=1 / scale, channel_axis=-1, edge="replicate")
        assert_array_equal(to_numpy(low), to_numpy(read(image, "lr")), strict=True)
