"""The functions of boxes."""

import itertools
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pycocotools import mask as rle

from tests.libraries import to_numpy
from tests.metrics.test_gradients import gradient_of
from xutils import metrics as M

FORMS = ("plain", "generalized", "distance", "complete")
SPELLINGS = {"xyxy": [10, 20, 40, 70], "xywh": [10, 20, 30, 50], "cxcywh": [25, 45, 30, 50]}


def corners(seed, count):
    return np.sort(np.random.default_rng(seed).random((count, 2, 2)), axis=1).reshape(-1, 4)


def test_each_format_becomes_each(lib):
    for source, goal in itertools.product(SPELLINGS, repeat=2):
        found = M.convert_boxes(lib(np.uint8([SPELLINGS[source]])), source, goal)
        assert to_numpy(found).tolist() == [SPELLINGS[goal]]


def test_iou_is_that_of_pycocotools(lib):
    first, second = (M.convert_boxes(corners(*own), "xyxy", "xywh") for own in ((0, 7), (1, 5)))
    expected = rle.iou(first, second, [0] * 5)
    iou = partial(M.box_iou, box_format="xywh")
    assert_allclose(to_numpy(iou(lib(first), lib(second))), expected, atol=1e-6)
    assert_allclose(
        to_numpy(iou(lib(first[:5]), lib(second), paired=True)), np.diag(expected), atol=1e-6
    )
    assert iou(lib(first[:0]), lib(second)).shape == (0, 5)


def test_the_forms_by_their_papers_formulas(lib):
    # They share 2 of a union of 14. Their hull is 5 x 4, and their centres are (2, 1) apart.
    first, second, iou = lib([[0, 0, 4, 2]]), lib([[3, 0, 5, 4]]), 1 / 7
    mismatch = 4 / np.pi**2 * (np.arctan(2) - np.arctan(1 / 2)) ** 2
    distance = iou - 5 / 41
    expected = [iou, iou - 6 / 20, distance, distance - mismatch**2 / (1 - iou + mismatch)]
    found = [to_numpy(M.box_iou(first, second, form=form)).item() for form in FORMS]
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.torch
def test_the_generalized_form_and_its_gradient_are_monais():
    torch, boxes = pytest.importorskip("torch"), pytest.importorskip("monai.data.box_utils")
    pred, target = (torch.tensor(corners(seed, 9), dtype=torch.float32) for seed in (0, 1))
    ours = M.box_iou(pred.requires_grad_(), target, form="generalized")
    theirs = boxes.box_giou(pred, target)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)  # it adds an epsilon
    gradients = [torch.autograd.grad(own.sum(), pred)[0] for own in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("form", FORMS)
def test_gradients_are_right_and_finite_on_points_and_on_a_match(framework, form):
    pred, target = corners(0, 9), corners(1, 9)
    iou = partial(M.box_iou, paired=True)
    compiled = gradient_of(framework, partial(iou, form=form))

    def gradient(*boxes):
        return to_numpy(compiled(*[framework(np.float32(own)) for own in boxes]))

    def mismatch(boxes):
        angles = [np.arctan2(*(own[:, 2:] - own[:, :2]).T) for own in (boxes, target)]
        return (2 / np.pi * (angles[0] - angles[1])) ** 2

    def score(boxes):
        if form != "complete":
            return iou(boxes, target, form=form)
        trade_off = mismatch(pred) / (1 - iou(pred, target) + mismatch(pred))  # held constant
        return iou(boxes, target, form="distance") - trade_off * mismatch(boxes)

    slopes = [(score(pred + step) - score(pred - step)) / 2e-7 for step in 1e-7 * np.eye(4)]
    assert_allclose(gradient(pred, target), np.transpose(slopes), rtol=1e-3, atol=1e-5)
    points = np.zeros_like(pred)
    for edge in ((points, target), (pred, points), (points, points), (target, target)):
        assert np.isfinite(gradient(*edge)).all()


@pytest.mark.parametrize("form", FORMS)
def test_reversed_corners_and_nan_give_no_number(form):
    found = M.box_iou([[2, 2, 0, 0], [0, 0, np.nan, 2], [0, 0, 2, 2]], [[0, 0, 2, 2]], form=form)
    np.testing.assert_equal(found, [[np.nan], [np.nan], [1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: M.convert_boxes(np.ones(4), "xyxy", "ltrb"), "to_format must be one of"),
        (lambda: M.convert_boxes(np.ones((2, 5)), "xyxy", "xywh"), "a box's 4 numbers"),
        (lambda: M.box_iou(np.ones(4), np.ones(4)), "paired=True"),
        (lambda: M.box_iou(np.ones((1, 4)), np.ones((2, 4)), paired=True), "must be equal"),
        (lambda: M.box_iou(np.ones((1, 4)), np.ones((1, 4)), form="giou"), "'generalized'"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()
