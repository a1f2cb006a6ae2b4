"""Gradients for equal images and on flat patches, which both frameworks must get right."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.libraries import to_numpy
from tests.metrics.test_gradients import gradient_of
from xutils import metrics as M

SHAPE = (3, 22, 23)
RNG = np.random.default_rng(0)
NOISE, OTHER = RNG.random((2, *SHAPE))
FLAT, BLACK = np.full(SHAPE, 0.5), np.zeros(SHAPE)
PATCH = np.where(np.arange(23) < 14, 1.0, NOISE)
EQUAL = [(NOISE, NOISE), (FLAT, FLAT), (BLACK, BLACK), (PATCH, PATCH)]
UNEQUAL = [
    (0.8 * NOISE + 0.2 * OTHER, NOISE),
    (FLAT, FLAT / 2),
    (BLACK, FLAT),
    (FLAT, NOISE),
    (0.7 * PATCH, PATCH),
    (1 - NOISE, NOISE),
]
PRED, TARGET = np.float32([*zip(*EQUAL, *UNEQUAL, strict=True)])
EXTRAS = {"region": RNG.random(PRED[:, 0].shape) < 0.7, "sizes": np.array([(21, 22)] * len(PRED))}
FUNCTIONS = {
    "psnr": M.psnr,
    "psnr of padded luma in a region": partial(M.psnr, luma=True, **EXTRAS),
    "ssim": M.ssim,
    "ssim of padded luma in a region": partial(M.ssim, luma=True, **EXTRAS),
    "ms_ssim": partial(M.ms_ssim, scales=2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_equal_images_get_no_gradient_and_the_others_their_slope(framework, name):
    function, equal = partial(FUNCTIONS[name], data_range=1), len(EQUAL)
    found = to_numpy(gradient_of(framework, function)(framework(PRED), framework(TARGET)))
    assert_allclose(found[:equal], 0, atol=1e-7, equal_nan=False)
    pred, target = np.float64(PRED), np.float64(TARGET)
    norms = np.sqrt(np.sum(found**2, axis=(1, 2, 3), keepdims=True)) + 1e-30
    for direction in (found / norms, np.random.default_rng(1).normal(size=pred.shape)):
        ahead, behind = (function(pred + h * direction, target)[equal:] for h in (1e-7, -1e-7))
        errors = np.sum(found * direction, axis=(1, 2, 3))[equal:] - (ahead - behind) / 2e-7
        assert np.all(np.abs(errors) <= 1e-3 * norms.ravel()[equal:] + 1e-6), errors


@pytest.mark.parametrize("function", [M.psnr, M.ssim])
def test_rounding_to_8_bits_passes_no_gradient(framework, function):
    gradient = gradient_of(framework, partial(function, data_range=1, quantize=True))
    assert not to_numpy(gradient(framework(PRED), framework(TARGET))).any()


def test_the_gradient_of_luma_is_its_weights(framework):
    gradient = gradient_of(framework, lambda image, _: M.luma(image, data_range=1))
    weights = np.reshape([65.481, 128.553, 24.966], (3, 1, 1)) / 255
    found = to_numpy(gradient(framework(PRED), None))
    assert_allclose(found, np.broadcast_to(weights, PRED.shape), rtol=1e-6)
