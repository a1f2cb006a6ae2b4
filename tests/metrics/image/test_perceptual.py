"""LPIPS and DISTS on every backend. The tests that download VGG16 are slow ones."""

import json
import tracemalloc
from functools import partial

import numpy as np
import pytest
from PIL import Image

import xutils as xu
from tests.libraries import to_numpy
from tests.metrics.image import networks
from tests.metrics.image.networks import weights_file
from xutils import metrics as M
from xutils.metrics.image import _feature_distances

VGG, ALEX = weights_file("vgg"), weights_file("alex")
FUNCTIONS = {
    "vgg": partial(M.lpips, net="vgg", weights=VGG),
    "alex": partial(M.lpips, net="alex", weights=ALEX),
    "dists": partial(M.dists, weights=VGG),
}
REFERENCES = {
    "vgg": partial(networks.lpips, net="vgg"),
    "alex": partial(networks.lpips, net="alex"),
    "dists": networks.dists,
}
alex = FUNCTIONS["alex"]


def pair(*shape):
    rng = np.random.default_rng(0)
    target = rng.integers(0, 256, shape)
    pred = np.clip(target + rng.normal(0, 40, shape).round(), 0, 255)
    return np.float32(pred / 255), np.float32(target / 255)


PRED, TARGET = pair(2, 3, 35, 42)


def assert_close(found, expected, rtol=2e-5):
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(to_numpy(found), expected, rtol=rtol)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_padded_batch_scores_as_the_papers_define_each_image(backend, name):
    sizes = np.array([[53, 35], [35, 50], [38, 41]])
    pred, target = pair(3, 3, 53, 50)
    expected = []
    for x, y, (height, width), filler in zip(pred, target, sizes, (np.nan, np.inf, 9), strict=True):
        expected.extend(
            REFERENCES[name](*[z[None, :, 2 : height - 2, 2 : width - 2] for z in (x, y)])
        )
        x[:, height:] = x[:, :, width:] = y[:, height:] = y[:, :, width:] = filler
    found = FUNCTIONS[name](
        *map(backend, (pred, target)), data_range=1, crop=2, sizes=backend(sizes)
    )
    assert_close(found, expected)


@pytest.mark.slow
def test_set5_scores_as_with_the_authors_packages(backend, data):
    answers = json.loads((data / "set5/perceptual.json").read_text())["images"]
    for name in answers if backend.name == "torch" else ["005"]:
        small, target = (
            np.array(Image.open(data / f"set5/x4/{name}_{side}.png").convert("RGB"))
            for side in ("lr", "hr")
        )
        evaluator = xu.Evaluator(
            {"lpips_vgg": M.LPIPS("vgg", channel_axis=-1), "dists": M.DISTS(channel_axis=-1)}
        )
        evaluator.update(backend(small.repeat(4, 0).repeat(4, 1)), backend(target))
        assert dict(evaluator.compute()) == pytest.approx(answers[name], abs=2e-6)


def test_every_range_and_layout_of_the_same_images_scores_alike():
    expected = networks.lpips(PRED, TARGET, "alex")
    for change, options in [
        (lambda x: x, {"data_range": 1}),
        (lambda x: np.uint8((x * 255).round()), {}),
        (lambda x: np.uint16((x * 255).round()) * 257, {"data_range": 65535}),
        (lambda x: 2 * np.float64(x) - 1, {"data_range": (-1, 1)}),
        (lambda x: x + 0.001, {"data_range": 1, "quantize": True}),
        (lambda x: np.moveaxis(x, 1, -1), {"data_range": 1, "channel_axis": -1}),
        (lambda x: x, {"data_range": 1, "channel_axis": 1}),
    ]:
        assert_close(alex(change(PRED), change(TARGET), **options), expected)
    assert_close(alex(PRED[0], TARGET[0], data_range=1), expected[0])
    assert_close(alex(PRED[None], TARGET[None], data_range=1), expected[None])


@pytest.mark.parametrize("name", ["alex", "dists"])
def test_grey_is_three_equal_colours(name):
    expected = REFERENCES[name](PRED[:, [0] * 3], TARGET[:, [0] * 3])
    score = partial(FUNCTIONS[name], data_range=1)
    assert_close(score(PRED[:, :1], TARGET[:, :1]), expected)
    assert_close(score(PRED[:, 0], TARGET[:, 0], channel_axis=None), expected)


@pytest.mark.parametrize(("name", "side"), [("vgg", 16), ("alex", 31), ("dists", 1)])
def test_the_smallest_images_are_scored_and_equal_ones_are_zero(name, side):
    pred, target = PRED[..., :side, :side], TARGET[..., :side, :side]
    score = partial(FUNCTIONS[name], data_range=1, channel_axis=-3)
    assert_close(score(pred, target), REFERENCES[name](pred, target))
    assert score(target, target).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x[..., :30], {}, "35 x 30 after the crop, but need at least 31 x 31"),
        (lambda x: x[:, [0, 1, 2, 2]], {}, "RGB or grey .* 4 channels"),
        (lambda x: 2 * x - 1, {}, r"data_range=\(-1, 1\)"),
        (lambda x: 2 * x - 1, {"data_range": 2}, r"data_range=\(-1, 1\)"),
        (lambda x: 255 * x, {}, "far outside"),
        (lambda x: x, {"data_range": 255}, "data_range=1.0"),
        (lambda x: x, {"data_range": None}, "data_range is required"),
    ],
)
def test_images_that_would_score_wrongly_are_refused(change, options, message):
    options, images = {"data_range": 1, **options}, (change(PRED), change(TARGET))
    with pytest.raises(ValueError, match=message):
        alex(*images, **options)
    with pytest.raises(ValueError, match=message):
        metric = M.LPIPS("alex", weights=ALEX, **options)
        metric.compute(metric.update(metric.init(), *images))


def test_the_net_must_be_stated():
    with pytest.raises(TypeError, match="needs net: 'vgg' or 'alex'"):
        M.LPIPS()
    with pytest.raises(ValueError, match="net must be"):
        M.LPIPS("squeeze")


@pytest.mark.parametrize("name", ["alex", "dists"])
def test_a_nan_pixel_spoils_its_own_image_alone(backend, name):
    pred = PRED.copy()
    pred[0, 1, 20, 20] = np.nan
    found = to_numpy(FUNCTIONS[name](backend(pred), backend(TARGET), data_range=1))
    assert np.isnan(found).tolist() == [True, False]


def test_blocks_keep_the_order_of_the_images(backend):
    pred, target = pair(6, 3, 300, 280)  # three at a time
    pred *= np.float32(np.arange(1, 7) / 6)[:, None, None, None]
    expected = [alex(*own, data_range=1) for own in zip(pred, target, strict=True)]
    assert_close(alex(backend(pred), backend(target), data_range=1), expected)


def test_a_batch_takes_little_more_memory_than_an_image():
    def peak(count):
        pred, target = (np.uint8(255 * x) for x in pair(count, 3, 512, 512))
        tracemalloc.start()
        alex(pred, target)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    alex(PRED, TARGET, data_range=1)  # which reads the weights
    assert peak(8) < 1.05 * peak(1)


@pytest.mark.parametrize("jit", [False, True])
def test_several_views_of_one_score_run_the_network_once(monkeypatch, jit):
    calls, run = [], _feature_distances.compared_by_block
    monkeypatch.setattr(
        _feature_distances, "compared_by_block", lambda *x: calls.append(1) or run(*x)
    )
    metric = M.LPIPS("alex", weights=ALEX, data_range=1)
    other = M.LPIPS("alex", weights=weights_file("alex", 1), data_range=1)
    metrics = {
        "mean": metric,
        "each": M.PerSample(metric),
        "ci": M.Interval(metric),
        "other": other,
    }
    evaluator = xu.Evaluator(metrics, jit=jit)
    for _ in range(3):
        evaluator.update(PRED, TARGET)
    report = evaluator.compute()
    assert len(calls) == 3 * 2
    assert_close(report["each"], np.tile(networks.lpips(PRED, TARGET, "alex"), 3))
    assert report["mean"] == report["ci/mean"] != pytest.approx(report["other"], rel=1e-3)
