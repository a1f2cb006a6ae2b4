import re

import numpy as np
import pytest

from xutils import coords

IMAGE, BATCH, COORD = np.zeros((3, 4, 5)), np.zeros((2, 3, 4, 5)), np.zeros((6, 2))
CHANNELS_FIRST, CHANNELS_LAST = np.zeros((3, 20, 30)), np.zeros((20, 30, 3))

MISTAKES = [
    ("make_coord", [5], {}, "shape must be a sequence of positive integers"),
    ("make_coord", [()], {}, "shape must be a sequence of positive integers"),
    ("make_coord", [(2, 0)], {}, "got (2, 0)"),
    ("make_cell", [(2, 2.5)], {}, "got (2, 2.5)"),
    ("make_coord", [(2, 3), (0, 1)], {}, "as in [(0, 1), (0, 1)]"),
    ("make_cell", [(2, 3), [(0, 1)]], {}, "for each axis of (2, 3)"),
    ("to_pixel_samples", [np.zeros((4, 5))], {}, "channel_axis=None"),
    ("to_pixel_samples", [CHANNELS_LAST], {}, "pass channel_axis=-1"),
    ("from_pixel_samples", [np.zeros((3, 20)), (4, 5)], {}, "must be (..., 20, C), got (3, 20)"),
    ("from_pixel_samples", [np.zeros((20, 3)), (3, 4, 5)], {}, "must be (..., 60, C)"),
    ("from_pixel_samples", [np.zeros((20, 3)), (4, 5)], {"channel_axis": 1}, "must be -3 for"),
    ("from_pixel_samples", [np.zeros((20, 3)), (4, 5)], {"channel_axis": None}, "one channel"),
    ("sample_at", [IMAGE, COORD], {"mode": "cubic"}, "'bilinear' or 'nearest', got 'cubic'"),
    ("sample_at", [IMAGE, COORD], {"padding": "zero"}, "'border' or 'zeros', got 'zero'"),
    ("sample_at", [IMAGE, COORD.T], {}, "coord must be (Q, 2)"),
    ("sample_at", [IMAGE, COORD[:, 0]], {}, "(Q, 1) for a signal"),
    ("sample_at", [IMAGE[0], COORD], {}, "pass channel_axis=None"),
    ("sample_at", [np.zeros((20, 20, 20, 1)), np.zeros(3)], {}, "pass channel_axis=-1"),
    ("sample_at", [BATCH, np.zeros(3)], {"channel_axis": 1}, "must be -4 for (..., C, D, H, W)"),
    ("to_pixel_samples", [IMAGE], {"spatial_dims": 0}, "spatial_dims must be a whole number"),
    ("fourier_features", [COORD, 0], {}, "octaves from 1 to 64"),
    ("fourier_features", [COORD, 2.5], {}, "or a matrix of shape (F, 2)"),
    ("fourier_features", [COORD, np.zeros((2, 5))], {}, "or a matrix of shape (F, 2)"),
    ("fourier_features", [np.zeros(()), 3], {}, "coord must be (..., N)"),
    ("query_grid", [abs, (3, 0)], {}, "shape must be a sequence of positive integers"),
    ("query_grid", [abs, (3, 4)], {"chunk_size": 0}, "chunk_size must be a whole number"),
    ("query_grid", [np.transpose, (3, 4)], {}, "must give (..., 12, C) or (12,), got (2, 12)"),
    ("query_grid", [abs, (2**16, 2**15)], {}, "ranges="),
    ("sample_at", [BATCH, np.zeros((4, 5, 2))], {}, "grid[None]"),
    ("sample_at", [IMAGE + 1j, COORD], {}, "real numbers"),
    ("sample_at", [CHANNELS_LAST, COORD], {}, "pass channel_axis=-1"),
    ("local_ensemble", [BATCH, np.zeros((3, 6, 2))], {}, "coord must be (2, Q, 2)"),
    ("local_ensemble", [IMAGE, COORD + 1j], {}, "coord must hold real numbers"),
    ("resize", [IMAGE], {}, "either size=(height, width) or scale="),
    ("resize", [IMAGE, (2, 2)], {"scale": 2}, "not both"),
    ("resize", [IMAGE, 2], {}, "size must be a sequence"),
    ("resize", [IMAGE], {"scale": 0}, "positive"),
    ("resize", [IMAGE], {"scale": float("nan")}, "positive"),
    ("resize", [IMAGE], {"scale": (2, 2)}, "one positive"),
    ("resize", [IMAGE], {"scale": 2, "edge": "reflect"}, "'symmetric' or 'replicate'"),
    ("resize", [IMAGE[:, :0]], {"scale": 2}, "at least one pixel"),
    ("resize", [CHANNELS_LAST], {"scale": 2}, "pass channel_axis=-1"),
    ("resize", [CHANNELS_FIRST], {"scale": 2, "channel_axis": -1}, "pass channel_axis=-3"),
    ("resize", [BATCH], {"scale": 2, "channel_axis": 0}, "must be -3 for"),
]


@pytest.mark.parametrize(("name", "arguments", "options", "message"), MISTAKES)
def test_the_error_names_the_function_and_the_cure(backend, name, arguments, options, message):
    arguments = [backend(a) if isinstance(a, np.ndarray) else a for a in arguments]
    with pytest.raises(ValueError, match=f"^{name}: .*{re.escape(message)}"):
        getattr(coords, name)(*arguments, **options)


def test_an_axis_counted_from_the_front_is_taken_at_its_word():
    assert coords.resize(CHANNELS_LAST, scale=2, channel_axis=0).shape == (20, 60, 6)
    assert coords.resize(CHANNELS_FIRST, scale=2, channel_axis=2).shape == (6, 40, 30)
