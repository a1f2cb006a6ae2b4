"""An accelerator's branches, run on the device at hand, give the references' values."""

import ml_dtypes
import numpy as np
import pytest
from scipy.special import logsumexp

import xutils as xu
from tests.libraries import Library, as_on_an_accelerator, to_numpy
from tests.metrics.every_metric import assert_reports, extras_of, metrics_of, padded_to
from tests.metrics.helpers import on
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils.backend import arrays_for

RNG = np.random.default_rng(0)


@pytest.fixture(params=["own device", "as on an accelerator"])
def anywhere(request, backend):
    with as_on_an_accelerator(backend, request.param != "own device"):
        yield backend


@pytest.mark.slow
def test_every_metric(framework):
    with as_on_an_accelerator(framework):
        evaluator = xu.Evaluator(metrics_of(TABLE))
        evaluator.update(**on(framework, extras_of(TABLE, padded_to(2))))
        report = evaluator.compute()
    for row in TABLE:
        assert_reports(report, row)


@pytest.mark.parametrize("at_once", [100, 700, 5000])
def test_blocks_of_half_logits_give_the_values_of_the_whole(anywhere, at_once, monkeypatch):
    ops, _ = arrays_for(anywhere(0.0))
    monkeypatch.setattr(type(ops), "_scores_at_once", lambda self, scores: at_once)
    logits = RNG.integers(-3, 4, (5, 8, 200)).astype(ml_dtypes.bfloat16)
    wide, labels = np.float64(logits[:, :-1]), RNG.integers(0, 40, (5, 7))
    places = (np.argsort(-wide, kind="stable") == labels[..., None]).argmax(-1)
    loss = logsumexp(wide, -1) - np.take_along_axis(wide, labels[..., None], -1)[..., 0]
    pair = anywhere(logits)[:, :-1], anywhere(labels)
    for k in (1, 20):
        np.testing.assert_array_equal(to_numpy(M.accuracy(*pair, top_k=k)), places < k)
    np.testing.assert_allclose(to_numpy(M.cross_entropy(*pair)), loss, rtol=1e-6)


def test_a_confident_models_tail_is_not_rounded_away(backend):
    logits = np.full((2, 128_256), -17.0, np.float32)
    logits[:, 0] = 0
    loss = to_numpy(M.cross_entropy(backend(logits), backend([0, 0])))
    np.testing.assert_allclose(loss, np.log1p(128_255 * np.exp(-17)), rtol=0, atol=1e-5)


@pytest.mark.parametrize("offset", [0, -100, 10_000])
@pytest.mark.parametrize("behind", [0, 3, 87, 89, 200])
def test_a_loss_is_as_exact_at_any_offset_and_however_wrong(backend, offset, behind):
    logits = np.float32(RNG.normal(size=(3, 1001)) + offset)
    logits[:, 0] -= behind
    expected = logsumexp(np.float64(logits), -1) - logits[:, 0]
    loss = to_numpy(M.cross_entropy(backend(logits), backend([0, 0, 0])))
    np.testing.assert_allclose(loss, expected, rtol=1e-6)


@pytest.mark.parametrize("classes", [2, 19])
@pytest.mark.parametrize("weighted", [False, True])
def test_crowded_histograms_lose_no_sample(anywhere, classes, weighted):
    pred, target = RNG.integers(0, classes, (2, 70_001))
    weights = np.float32(RNG.integers(0, 4, 70_001)) if weighted else None
    evaluator = xu.Evaluator({"matrix": M.ConfusionMatrix(classes)})
    evaluator.update(anywhere(pred), anywhere(target), weights=weights)
    expected = np.bincount(target * classes + pred, weights).reshape(classes, classes)
    np.testing.assert_array_equal(evaluator.compute()["matrix"], expected)


@pytest.mark.torch
def test_the_convolutions_ignore_autocast(request):
    import torch

    device = request.config.getoption("device")
    pair = torch.rand(2, 1, 3, 40, 40, device=device)
    expected = M.ssim(*pair.double(), data_range=1.0).float()
    with as_on_an_accelerator(Library("torch")), torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(M.ssim(*pair, data_range=1.0), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("masked", [False, True])
def test_a_compiled_step_tells_probabilities_from_logits(anywhere, masked):
    logits, labels = np.float32(RNG.normal(size=(3, 7, 50))), RNG.integers(1, 50, (3, 7))
    logits[..., 0] = -np.inf
    mask = np.broadcast_to(np.arange(7) > 3 * masked - 1, (3, 7))
    chances = np.where(
        mask[..., None], np.exp(logits - logsumexp(logits, -1, keepdims=True)), np.nan
    )

    def result_of(scores):
        evaluator = xu.Evaluator({"": M.CrossEntropy().on(pred=lambda pred: pred)})
        extras = {"mask": mask.copy()} if masked else {}
        evaluator.update(anywhere(np.float32(scores)), anywhere(labels), **extras)
        return evaluator.compute()[""]

    own = np.take_along_axis(logits, labels[..., None], -1)[..., 0]
    assert result_of(logits) == pytest.approx((logsumexp(logits, -1) - own)[mask].mean(), 1e-5)
    with pytest.raises(ValueError, match="from_logits=False"):
        result_of(chances)
