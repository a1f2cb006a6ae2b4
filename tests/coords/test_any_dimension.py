"""Signals, volumes and single points."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.coords.inputs import noise
from tests.coords.test_sampling import OPTIONS, scipy_sample
from tests.libraries import to_numpy
from xutils import coords

on_signals_and_volumes = pytest.mark.parametrize("sides", [(7,), (4, 5, 6)], ids=str)


def points(*shape):
    return 2.8 * noise(*shape) - 1.4


@on_signals_and_volumes
@pytest.mark.parametrize("options", OPTIONS)
def test_sampling_agrees_with_scipy_in_every_layout(lib, sides, options):
    images, coord = noise(2, 3, *sides), points(2, 30, len(sides))
    expected = np.stack([scipy_sample(*own, **options) for own in zip(images, coord, strict=True)])
    for axis, given, channels in [
        (-3, images, 3),
        (-len(sides) - 1, images, 3),
        (1, images, 3),
        (-1, np.moveaxis(images, 1, -1), 3),
        (None, images[:, 0], 1),
    ]:
        found = coords.sample_at(lib(given), lib(coord), channel_axis=axis, **options)
        assert_allclose(to_numpy(found), expected[..., :channels], atol=2e-6)


@pytest.mark.torch
@on_signals_and_volumes
@pytest.mark.parametrize("padding", ["border", "zeros"])
def test_values_and_gradients_are_those_of_grid_sample(sides, padding):
    import torch

    def theirs(images, coord):
        if len(sides) == 1:  # as an image of one row
            images, coord = images[:, :, None], torch.cat([0 * coord, coord], -1)
        grid = coord.flip(-1)[(slice(None), *[None] * (images.ndim - 3))]
        values = torch.nn.functional.grid_sample(images, grid, "bilinear", padding, False)
        return values.flatten(2).mT

    inputs = [noise(2, 3, *sides), points(2, 30, len(sides))]
    inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in inputs]
    mode = "linear" if len(sides) == 1 else "trilinear"
    found, expected = coords.sample_at(*inputs, mode=mode, padding=padding), theirs(*inputs)
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad((x**2).sum(), inputs) for x in (found, expected)]
    torch.testing.assert_close(*gradients)


@on_signals_and_volumes
def test_the_ensemble_blends_into_linear_interpolation(lib, sides):
    image, coord = noise(3, *sides), points(30, len(sides))
    vectors, offsets, weights = map(to_numpy, coords.local_ensemble(lib(image), lib(coord)))
    assert vectors.shape == (30, 2 ** len(sides), 3)
    assert_allclose((vectors * weights[..., None]).sum(1), scipy_sample(image, coord), atol=2e-6)
    centres = coord[:, None] - offsets / sides
    assert_array_equal(vectors, scipy_sample(image, centres, "nearest"))


@pytest.mark.parametrize("sides", [(7,), (5, 6), (4, 5, 6)], ids=str)
@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
def test_a_single_point_is_a_list_of_one_without_that_axis(backend, sides, batch):
    image, point = backend(noise(*batch, 3, *sides)), backend(points(len(sides)))
    one, listed = (
        [coords.sample_at(image, coord), *coords.local_ensemble(image, coord)]
        for coord in (point, point[None])
    )
    for found, expected in zip(one, listed, strict=True):
        assert_allclose(to_numpy(found), to_numpy(expected).squeeze(len(batch)), atol=1e-6)


@on_signals_and_volumes
def test_pixel_samples_are_what_sampling_gives_and_go_back(lib, sides):
    images = noise(2, 3, *sides)
    coord, values = coords.to_pixel_samples(lib(images), spatial_dims=len(sides))
    assert_array_equal(to_numpy(coords.sample_at(lib(images), coord)), to_numpy(values))
    assert_array_equal(to_numpy(coords.from_pixel_samples(values, sides)), images)


def test_fourier_features_keep_their_phase_in_high_octaves(lib):
    coord = points(4, 5, 3)
    angles = (np.pi * 2.0 ** np.arange(20)[:, None] * coord[..., None, :]).reshape(4, 5, -1)
    found = to_numpy(coords.fourier_features(lib(coord), 20))
    assert found.dtype == np.float32
    assert_allclose(found, np.concat([np.sin(angles), np.cos(angles)], -1), atol=5e-7)


def test_fourier_features_of_a_matrix(lib):
    coord, matrix = points(4, 5, 3), 2 * noise(6, 3, dtype=np.float64)
    angles = 2 * np.pi * coord @ matrix.T
    found = to_numpy(coords.fourier_features(lib(coord), matrix))
    assert_allclose(found, np.concat([np.sin(angles), np.cos(angles)], -1), atol=5e-6)
