"""Precision, recall, density and coverage of features."""

import ml_dtypes
import numpy as np
import pytest
from prdc import compute_prdc

import xutils as xu
from tests.metrics.helpers import assert_same, fed, flat, on, reported, take
from tests.metrics.image.test_generative import features, in_turn, peak_of_compute
from tests.metrics.vision_table import neighbor_scores
from xutils import metrics as M
from xutils.metrics.image import _neighbors


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(_neighbors, "_BLOCK", 32)


def assert_scores(found, expected):
    assert_same(found, flat(expected), rtol=1e-12)


def of_authors(pred, target, k):
    return compute_prdc(np.float64(target), np.float64(pred), k)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("k", [1, 5, 40])
@pytest.mark.parametrize("counts", [(65, 130), (100, 45)], ids=str)
def test_equals_the_authors_package(backend, counts, k):
    inputs = features(*counts, 8)
    found = reported(M.PRDC(8, k), *in_turn(backend, inputs, 65))
    assert_scores(found, of_authors(**inputs, k=k))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_features_whose_squares_would_overflow(backend, dtype):
    inputs = {side: (300 * x).astype(dtype) for side, x in features(70, 70, 8).items()}
    assert_scores(reported(M.PRDC(8, 3), on(backend, inputs)), of_authors(**inputs, k=3))


@pytest.mark.usefixtures("small_blocks")
def test_ties_on_a_grid_are_those_of_the_authors_package():
    pred, target = np.random.default_rng(0).integers(6, size=(2, 150, 3))
    expected = of_authors(pred, target, 3)
    assert 0.1 < expected["precision"] < 0.9
    assert_scores(reported(M.PRDC(3, 3), {"pred": pred, "target": target}), expected)


def copies(size):
    pred, target = features(90, 70, size).values()
    drawn = np.random.default_rng(0).integers(20, size=(2, 80))
    flat_rows = np.float32(np.random.default_rng(0).random((70, 1))) * np.ones(size, np.float32)
    return {
        "the same set": (target[::-1], target),
        "memorised": (np.concatenate([target[:30], pred[:30]]), target),
        "repeated": (target[drawn[0]], target[drawn[1]]),
        "collapsed": (np.tile(target[:1], (50, 1)), target),
        "constant rows": (flat_rows[::-1], flat_rows),
    }


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("size", [5, 512])
@pytest.mark.parametrize("case", copies(1))
def test_rounding_never_decides_about_a_copy(case, size):
    pred, target = copies(size)[case]
    found = reported(M.PRDC(size, 3), {"pred": pred, "target": target})
    assert_scores(found, neighbor_scores(pred, target, 3))
    assert case != "the same set" or set(found.values()) == {1}


def test_features_far_from_zero_and_outliers_lose_nothing():
    inputs = {side: np.float64(x) + 1e9 for side, x in features(90, 70, 8).items()}
    inputs["pred"][0], inputs["target"][0] = 1e30, 0.9e9
    assert_scores(reported(M.PRDC(8, 3), inputs), neighbor_scores(**inputs, k=3))


@pytest.mark.usefixtures("small_blocks")
def test_each_side_has_its_own_mask(backend):
    inputs, kept = (
        features(80, 80, 8),
        {"pred": np.arange(80) % 3 > 0, "target": np.arange(80) > 40},
    )
    batches = [
        on(backend, {side: np.where(own[:, None], inputs[side], np.nan), "mask": own})
        for side, own in kept.items()
    ]
    expected = of_authors(**{side: inputs[side][own] for side, own in kept.items()}, k=3)
    for capacity in (None, 100):
        assert_scores(reported(M.PRDC(8, 3, capacity=capacity), *batches), expected)


@pytest.mark.jax
@pytest.mark.usefixtures("small_blocks")
def test_copies_far_from_zero_inside_jit_and_by_group():
    import jax

    inputs, group = features(40, 40, 8, 1e4), np.arange(40) % 2
    inputs["pred"][:20] = inputs["target"][:20]
    metric = M.Grouped(M.PRDC(8, 2, capacity=40), 2)
    found = jax.jit(lambda **x: metric.compute(metric.update(metric.init("jax"), **x)))
    each = [neighbor_scores(**take(inputs, group == own)) for own in (0, 1)]
    expected = {key: np.array([own[key] for own in each]) for key in each[0]}
    assert_same(found(**inputs, group=group), expected)


@pytest.mark.parametrize("side", ["pred", "target"])
def test_a_bad_feature_or_too_few_samples_give_nan(side):
    inputs, other = features(20, 20, 3), {"pred": "target", "target": "pred"}[side]
    spoilt = [np.where(np.arange(20)[:, None] == 7, x, inputs[side]) for x in (np.nan, np.inf)]
    batches = [{side: rows} for rows in (*spoilt, inputs[side][:3])]
    for batch in (*batches, {side: inputs[side], "mask": np.arange(20) < 3}):
        found = reported(M.PRDC(3, 3), batch, {other: inputs[other]})
        assert np.isnan(list(found.values())).all()
    assert np.isfinite(list(reported(M.PRDC(3, 3), take(inputs, slice(4))).values())).all()


def test_memory_does_not_grow_with_the_pairs():
    evaluator = fed(M.PRDC(16, 5), features(5000, 5000, 16))
    assert peak_of_compute(evaluator) < 5000**2 * 2


def test_weights_and_the_bootstrap_are_refused():
    inputs = features(20, 20, 3) | {"weights": np.ones(20)}
    with pytest.raises(ValueError, match=r"weights have no meaning.*on\(weights=None\)"):
        xu.Evaluator({"": M.Grouped(M.PRDC(3, 3), 1)}).update(**inputs, group=0)
    with pytest.raises(ValueError, match="weights have no meaning"):
        M.PRDC(3, 3).on(weights="sizes")
    for metric in (M.PRDC(3, 3), M.Grouped(M.PRDC(3, 3), 2)):
        with pytest.raises(ValueError, match="its own nearest neighbour"):
            M.Bootstrap(metric)
