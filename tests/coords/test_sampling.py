import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates

from tests.coords.inputs import noise, queries
from tests.libraries import to_numpy
from xutils.coords import local_ensemble, make_coord, sample_at

OPTIONS = [
    pytest.param({"mode": mode, "padding": padding}, id=f"{mode}-{padding}")
    for mode in ("bilinear", "nearest")
    for padding in ("border", "zeros")
]


def scipy_sample(image, coord, mode="bilinear", padding="border"):
    """For one (C, H, W) image and (..., 2) coordinates."""
    position = np.moveaxis((coord.astype(float) + 1) / 2 * image.shape[1:] - 0.5, -1, 0)
    order = {"nearest": 0, "bilinear": 1}[mode]
    outside = {"border": "nearest", "zeros": "grid-constant"}[padding]
    planes = [map_coordinates(plane, position, float, order, outside) for plane in image]
    return np.stack(planes, axis=-1)


def liif_ensemble(features, query):
    """The paper's construction, for one (C, H, W) map and one query, by searching the centres."""
    size = np.array(features.shape[1:])
    centres = [(2 * np.arange(n) + 1) / n - 1 for n in size]
    vectors, offsets = [], []
    for direction in itertools.product((-1, 1), repeat=2):
        shifted = query + np.array(direction) / size
        row, column = (abs(centres[axis] - shifted[axis]).argmin() for axis in (0, 1))
        vectors.append(features[:, row, column])
        offsets.append((query - [centres[0][row], centres[1][column]]) * size)
    areas = abs(np.prod(offsets, axis=-1))
    return vectors, offsets, areas[::-1] / areas.sum()


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("channel_axis", [-3, -1])
def test_sample_at_agrees_with_scipy(lib, options, channel_axis):
    images, coord = noise(2, 3, 5, 7), queries(2, 6, 9)
    expected = [scipy_sample(*pair, **options) for pair in zip(images, coord, strict=True)]
    images = np.moveaxis(images, -3, channel_axis)
    values = to_numpy(sample_at(lib(images), lib(coord), channel_axis=channel_axis, **options))
    assert values.dtype == np.float32
    assert_allclose(values, expected, atol=2e-6)


@pytest.mark.parametrize("options", OPTIONS)
def test_an_image_at_its_own_coordinates_is_itself_exactly(lib, options):
    image = lib(noise(2, 7, 3833))
    values = sample_at(image, make_coord((7, 3833), flatten=False, like=image), **options)
    assert_array_equal(to_numpy(values), np.moveaxis(to_numpy(image), 0, -1), strict=True)


def test_own_coordinates_are_exact_at_every_width():
    for width in [*range(1, 300), *range(300, 8200, 97)]:
        image = noise(1, 1, width)
        assert_array_equal(sample_at(image, make_coord((1, width)))[:, 0], image[0, 0])


def test_nearest_takes_the_even_pixel_on_a_tie(lib):
    image = noise(1, 6, 202)
    coord = make_coord((3, 101), flatten=False, like=lib(image))
    values = sample_at(lib(image), coord, mode="nearest")
    assert_array_equal(to_numpy(values)[..., 0], image[0, ::2, ::2])


def test_dtypes(lib):
    labels = np.array([[[2**24 + 1, 3]]], np.int32)
    coord = lib(np.array([[0, -1], [0, 2]], np.int32))
    nearest = sample_at(lib(labels), coord, mode="nearest", padding="zeros")
    assert_array_equal(to_numpy(nearest), np.array([[2**24 + 1], [0]], np.int32), strict=True)
    mask = sample_at(lib(labels > 0), coord, mode="nearest", padding="zeros")
    assert_array_equal(to_numpy(mask), np.array([[True], [False]]), strict=True)
    blend = sample_at(lib(np.array([[[255, 0]]], np.uint8)), lib([[0.0, 0.0]]))
    assert_array_equal(to_numpy(blend), np.array([[127.5]], np.float32), strict=True)


def test_half_precision_is_sampled_in_float32(backend):
    image, coord = noise(1, 3, 900, dtype=np.float16), queries(20).astype(np.float16)
    values = to_numpy(sample_at(backend(image), backend(coord)))
    assert values.dtype == np.float32
    assert_allclose(values, scipy_sample(image.astype(float), coord), atol=2e-4)


def test_a_batch_shares_plain_coordinates_or_those_with_axes_of_one(lib):
    images, coord = noise(2, 2, 3, 4, 5), queries(2)
    expected = [[scipy_sample(image, coord) for image in clip] for clip in images]
    for shared in (coord, coord[None, None], np.stack([coord, coord])[None]):
        assert_allclose(to_numpy(sample_at(lib(images), lib(shared))), expected, atol=2e-6)


def test_numpy_coordinates_follow_the_image_in_library_and_dtype(backend):
    image, coord = noise(3, 4, 5), queries(6, dtype=np.float64)
    values = sample_at(backend(image), coord)
    for result in (values, *local_ensemble(backend(image), coord)):
        assert type(result) is type(backend(image))
        assert to_numpy(result).dtype == np.float32
    assert_allclose(to_numpy(values), scipy_sample(image, coord), atol=2e-6)


@pytest.mark.parametrize(("images", "count"), [(2, 0), (0, 6)])
def test_no_queries_or_no_images_give_no_values(lib, images, count):
    image, coord = lib(noise(images, 3, 4, 5)), lib(queries(count))
    assert sample_at(image, coord).shape == (images, count, 3)
    assert local_ensemble(image, coord)[0].shape == (images, count, 4, 3)


@pytest.mark.parametrize("options", OPTIONS)
def test_far_coordinates_read_the_padding_and_nan_reads_nan(lib, options):
    image = np.array([[[1, 2]]], np.float32)
    coord = np.array([[0, -np.inf], [1e30, 1e30], [np.nan, 0], [0, np.nan]], np.float32)
    padded = [1, 2] if options["padding"] == "border" else [0, 0]
    values = sample_at(lib(image), lib(coord), **options)
    assert_array_equal(to_numpy(values)[:, 0], [*padded, np.nan, np.nan])


def test_zero_padding_hides_a_nan_on_the_border(lib):
    values = sample_at(lib(np.full((1, 2, 2), np.nan)), lib([[0.0, 2.0]]), padding="zeros")
    assert_array_equal(to_numpy(values), [[0]])


@pytest.mark.parametrize("size", [(5, 7), (1, 2)])
@pytest.mark.parametrize("channel_axis", [-3, -1])
def test_local_ensemble_is_the_one_of_liif(lib, size, channel_axis):
    maps, coord = noise(2, 6, *size), queries(2, 40)
    results = local_ensemble(
        lib(np.moveaxis(maps, -3, channel_axis)), lib(coord), channel_axis=channel_axis
    )
    results = [to_numpy(result) for result in results]
    for image, query in np.ndindex(2, 40):
        expected = liif_ensemble(maps[image], coord[image, query])
        for result, wanted in zip(results, expected, strict=True):
            assert_allclose(result[image, query], wanted, atol=2e-6)


def test_ensemble_weights_interpolate_also_on_centres_and_corners(lib):
    features = noise(6, 5, 7)
    corners = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]], np.float32)
    coord = np.concatenate([make_coord((15, 21)), corners])  # every third is on a centre
    vectors, _, weights = map(to_numpy, local_ensemble(lib(features), lib(coord)))
    assert weights.min() >= 0
    assert_allclose(weights.sum(-1), 1, atol=2e-7)
    blend = (vectors * weights[..., None]).sum(-2)
    assert_allclose(blend, scipy_sample(features, coord), atol=2e-6)


def test_a_nan_query_has_nan_weights(lib):
    _, _, weights = local_ensemble(lib(noise(1, 2, 2)), lib([[np.nan, 0.0]]))
    assert np.isnan(to_numpy(weights)).all()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint32", "uint64", "float16"])
def test_the_nearest_pixel_comes_back_in_any_dtype(backend, dtype):
    image = backend(
        np.array([[[0, 2**16 - 1]]]).astype(dtype) if "u" in dtype else np.array([[[0, 1]]], dtype)
    )
    coord = backend([[0.0, 0.5]])
    for pixel in (
        sample_at(image, coord, mode="nearest"),
        local_ensemble(image, coord)[0],
    ):
        assert pixel.dtype == image.dtype
        assert (to_numpy(pixel) == to_numpy(image)[0, 0, 1]).all()
