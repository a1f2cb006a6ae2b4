import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.coords.inputs import noise
from tests.libraries import to_numpy
from xutils.coords import from_pixel_samples, make_cell, make_coord, to_pixel_samples

GRIDS = [
    ((4,), None),
    ((2, 3), None),
    ((3, 2), [(0, 1), (-2, 6)]),
    ((2, 1, 5), [(1, -1), (0, 10), (-0.5, 0.25)]),
]


@pytest.mark.parametrize(("shape", "ranges"), GRIDS)
def test_coords_and_cells_are_the_middles_and_sides_of_an_even_split(lib, shape, ranges):
    spans = ranges or [(-1, 1)] * len(shape)
    edges = [np.linspace(*span, size + 1) for size, span in zip(shape, spans, strict=True)]
    middles = [(edge[1:] + edge[:-1]) / 2 for edge in edges]
    sides = [abs(np.diff(edge)) for edge in edges]
    like = lib(np.zeros(1, np.uint8))
    for make, axes in [(make_coord, middles), (make_cell, sides)]:
        expected = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).astype(np.float32)
        grid, flat = make(shape, ranges, False, like=like), make(shape, ranges, like=like)
        assert type(flat) is type(like)
        assert flat.device == like.device
        assert_allclose(to_numpy(grid), expected, atol=1e-7, rtol=2e-7, strict=True)
        assert_array_equal(to_numpy(flat), to_numpy(grid).reshape(-1, len(shape)), strict=True)


@pytest.mark.parametrize("make", [make_coord, make_cell])
def test_like_may_name_a_backend_and_is_numpy_by_default(backend, make):
    assert type(make((2, 3), like=backend.name)) is type(backend([0.0]))
    assert type(make(np.array([2, 3]))) is np.ndarray


@pytest.mark.parametrize("make", [make_coord, make_cell])
def test_rows_can_be_changed_in_place_one_by_one(make):
    rows = make((3, 1))
    rows[0] = 9
    assert_array_equal(rows[1:], make((3, 1))[1:])


@pytest.mark.parametrize("shape", [(1, 2, 3), (5, 2, 3), (2, 4, 3, 2, 3)])
@pytest.mark.parametrize("channel_axis", [-3, -1])
def test_pixel_samples_list_the_pixels_row_by_row_and_invert(lib, shape, channel_axis):
    planes = noise(*shape, dtype=np.uint8)
    image = np.moveaxis(planes, -3, channel_axis)
    coord, values = to_pixel_samples(lib(image), channel_axis=channel_axis)
    assert coord.device == values.device
    assert_allclose(to_numpy(coord), make_coord((2, 3)), atol=1e-7)
    listed = np.stack([planes[..., row, column] for row in (0, 1) for column in (0, 1, 2)], axis=-2)
    assert_array_equal(to_numpy(values), listed, strict=True)
    back = from_pixel_samples(values, (2, 3), channel_axis=channel_axis)
    assert_array_equal(to_numpy(back), image, strict=True)


def test_images_without_a_channel_axis_have_samples_of_one_channel(lib):
    images = noise(4, 2, 3)
    _, values = to_pixel_samples(lib(images), channel_axis=None)
    assert_array_equal(to_numpy(values), images.reshape(4, 6, 1), strict=True)
    back = from_pixel_samples(values, (2, 3), channel_axis=None)
    assert_array_equal(to_numpy(back), images, strict=True)


def test_unflattened_samples_are_the_grid_and_the_image(lib):
    image = lib(noise(3, 2, 4))
    coord, values = to_pixel_samples(image, flatten=False)
    assert_array_equal(to_numpy(coord), make_coord((2, 4), flatten=False))
    assert_array_equal(to_numpy(values), noise(3, 2, 4), strict=True)


def test_pixel_samples_of_a_strided_view(backend):
    image = noise(3, 4, 5)
    _, values = to_pixel_samples(backend(image).mT[:, ::2, :])
    assert_array_equal(to_numpy(values), image[:, :, ::2].T.reshape(-1, 3))
