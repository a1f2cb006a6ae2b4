"""The budgets of launches and traffic hold for shapes and layouts near those that set them."""

import pytest
import torch

from tests.accelerators.counting import on_device
from tests.accelerators.test_work_torch import (
    BUDGETS,
    IMAGES,
    TOKENS,
    inputs_seem_large,  # noqa: F401 (a fixture)
    second_update,
    values_seem_readable,  # noqa: F401 (a fixture)
)
from xutils import metrics as M

PICTURES = {
    "uneven": on_device(2, 3, 130, 126),
    "odd": on_device(3, 3, 127, 129),
    "one image": on_device(1, 3, 130, 126),
    "grey": on_device(2, 1, 130, 126),
    "one grey image": on_device(1, 1, 130, 126),
    "one large grey image": on_device(1, 1, 2160, 3840),
    "large": on_device(8, 3, 512, 512),
    "frames": on_device(2, 2, 3, 130, 126),
    "cropped": on_device(2, 3, 132, 132)[..., 1:-1, 3:-3],
    "transposed": on_device(2, 3, 126, 130).mT,
    "channels last in memory": on_device(2, 130, 126, 3).movedim(-1, 1),
    "one image, channels last in memory": on_device(1, 130, 126, 3).movedim(-1, 1),
}


def assert_within_budget(name, pred, target, metrics=None):
    own, given, launches, traffic = BUDGETS[name]
    work = second_update(metrics or own, {**given, "pred": pred, "target": target})
    assert len(work.launches) <= launches, work.launches
    assert round(work.traffic / (pred.nbytes + target.nbytes), 1) <= traffic


def budgets_of(inputs):
    return [name for name, (_, given, *_) in BUDGETS.items() if given is inputs]


@pytest.mark.parametrize("layout", PICTURES)
@pytest.mark.parametrize("name", budgets_of(IMAGES))
def test_images(name, layout):
    assert_within_budget(name, PICTURES[layout], PICTURES[layout])


@pytest.mark.parametrize("shape", [(2, 130, 126, 3), (1, 127, 129, 3)], ids=str)
@pytest.mark.parametrize("name", budgets_of(IMAGES))
def test_images_with_channels_last(name, shape):
    (metric,) = BUDGETS[name][0]
    metric = type(metric)(data_range=metric.data_range, channel_axis=-1)
    assert_within_budget(name, on_device(*shape), on_device(*shape), [metric])


def test_ssim_of_signed_images():
    images = PICTURES["uneven"]
    assert_within_budget("SSIM", images, images, [M.SSIM(data_range=(-1, 1))])


@pytest.mark.parametrize("rows", [255, 257, 1024])
@pytest.mark.parametrize("name", ["top-1", "suite", "loss", "loss as a number"])
def test_class_scores(name, rows):
    assert_within_budget(name, on_device(rows, 1000), on_device(rows, dtype=torch.int64))


@pytest.mark.parametrize(
    "shape", [(2, 100, 49_152), (199, 49_153), (257, 50_257), (511, 128_256)], ids=str
)
@pytest.mark.parametrize("name", budgets_of(TOKENS))
def test_tokens(name, shape):
    logits = on_device(*shape, dtype=torch.bfloat16)
    assert_within_budget(name, logits, on_device(*shape[:-1], dtype=torch.int64))
