import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.coords.inputs import noise
from tests.libraries import to_numpy
from xutils.coords import resize

PAD_MODES = {"symmetric": "symmetric", "replicate": "edge"}


def pillow_resize(image, size, edge="symmetric"):
    """Pillow has MATLAB's kernel but not its edges, so it gets the middle of a padded plane."""
    height, width = image.shape[-2:]
    padding = ((2 * height, 2 * height), (2 * width, 2 * width))
    box = (2 * width, 2 * height, 3 * width, 3 * height)
    planes = [
        Image.fromarray(np.pad(plane, padding, PAD_MODES[edge])).resize(
            size[::-1], Image.Resampling.BICUBIC, box
        )
        for plane in image.reshape(-1, height, width).astype(np.float32)
    ]
    return np.reshape(planes, (*image.shape[:-2], *size))


@pytest.mark.parametrize("edge", PAD_MODES)
@pytest.mark.parametrize("size", [(31, 40), (5, 4), (20, 7)])
@pytest.mark.parametrize("channel_axis", [-3, -1])
def test_agrees_with_pillow(lib, edge, size, channel_axis):
    images = noise(2, 3, 12, 17)
    expected = np.moveaxis(pillow_resize(images, size, edge), -3, channel_axis)
    images = np.moveaxis(images, -3, channel_axis)
    result = resize(lib(images), size, edge=edge, channel_axis=channel_axis)
    assert_allclose(to_numpy(result), expected, atol=1e-6, strict=True)


sizes = st.tuples(st.integers(1, 40), st.integers(1, 40))


@given(old=sizes, new=sizes, edge=st.sampled_from(list(PAD_MODES)))
def test_any_sizes_agree_with_pillow(old, new, edge):
    image = noise(1, *old)
    assert_allclose(resize(image, new, edge=edge), pillow_resize(image, new, edge), atol=1e-6)


def test_float32_places_the_far_pixels_of_a_wide_image_right(lib):
    image = noise(1, 1, 3840)
    result = resize(lib(image), (1, 5003))
    assert_allclose(to_numpy(result), pillow_resize(image, (1, 5003)), atol=1e-6)


def test_an_image_without_a_channel_axis(lib):
    image = noise(12, 17)
    result = resize(lib(image), (5, 4), channel_axis=None)
    assert_allclose(to_numpy(result), pillow_resize(image, (5, 4)), atol=1e-6, strict=True)


def test_the_same_size_changes_nothing(lib):
    image = noise(3, 5, 6)
    assert_array_equal(to_numpy(resize(lib(image), scale=1)), image, strict=True)


def test_a_scale_rounds_the_size_up_and_is_kept_as_given():
    image = noise(1, 9, 13)
    padded = np.pad(image, ((0, 0), (0, 7), (0, 11)), "symmetric")  # halves without a remainder
    assert_allclose(resize(image, scale=0.5), pillow_resize(padded, (8, 12))[:, :5, :7], atol=1e-6)


@pytest.mark.parametrize(
    ("size", "halfway"), [((16, 24), (16, 12)), ((4, 24), (4, 12)), ((16, 6), (8, 6))]
)
def test_uint8_is_rounded_after_each_axis_and_the_smaller_scale_goes_first(lib, size, halfway):
    image = expected = noise(3, 8, 12, dtype=np.uint8)
    for step in (halfway, size):
        expected = np.floor(pillow_resize(expected, step) + 0.5).clip(0, 255).astype(np.uint8)
    assert_array_equal(to_numpy(resize(lib(image), size)), expected, strict=True)


def test_uint8_halves_round_up(lib):
    image = np.array([[[0, 1], [2, 3], [4, 5]]], np.uint8)
    assert to_numpy(resize(lib(image), (3, 1))).ravel().tolist() == [1, 3, 5]


@pytest.mark.parametrize("dtype", [np.bool, np.int16, np.float16])
def test_other_dtypes_give_float32_with_the_overshoot(backend, dtype):
    step = np.array([[[0, 0, 1, 1]]], dtype)
    result = to_numpy(resize(backend(step), (1, 8)))
    assert_allclose(result, pillow_resize(step, (1, 8)), atol=1e-6, strict=True)
    assert result.max() > 1


def test_float64_keeps_its_precision(lib):
    ramp = np.arange(30.0).reshape(1, 1, 30)
    result = to_numpy(resize(lib(ramp), (1, 70)))[0, 0]
    expected = (np.arange(70) + 0.5) * 30 / 70 - 0.5
    assert_allclose(result[5:-5], expected[5:-5], rtol=1e-13 if lib.has_float64 else 1e-6)


@pytest.mark.parametrize(
    ("old", "new"),
    [((2160, 3840), (540, 960)), ((2160, 3840), (2, 3)), ((8, 3840), (16, 7680))],
    ids=["4K", "4K to a few pixels", "a strip, which a dense matrix would dwarf"],
)
def test_memory_is_proportional_to_the_image(old, new):
    image = np.zeros((1, *old), np.float32)
    tracemalloc.start()
    try:
        result = resize(image, new)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * max(image.nbytes, result.nbytes)
