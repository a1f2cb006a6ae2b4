"""CRPS and the divergences: against their references, and at their limits."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from tests.libraries import to_numpy
from tests.metrics.helpers import assert_same, on, run, update
from xutils import metrics as M


def test_crps_of_one_member_is_the_absolute_error_even_of_timestamps(backend):
    seen = np.int32([1_700_000_000, 1_700_000_010])
    assert run(backend, M.CRPS(), seen[:, None] + 3, seen) == 3


@pytest.mark.parametrize("metric", [M.KLDivergence, M.JSDivergence])
def test_a_divergence_takes_logits_on_either_side(backend, metric):
    logits = np.float32(np.random.default_rng(0).normal(size=(2, 5, 4)))
    logits[:, 0, 0] = -np.inf
    expected = run(np.asarray, metric(), *special.softmax(logits, -1))
    assert_same(run(backend, metric(from_logits=True, log_target=True), *logits), expected)
    logits[0, 0, 0] = np.nan
    assert np.isnan(run(backend, metric(from_logits=True, log_target=True), *logits))


def test_the_least_probability_leaves_js_finite(backend):
    logits = np.float32([[0, -103], [0, -200]])
    assert run(backend, M.JSDivergence(from_logits=True, log_target=True), *logits) < 1e-7


def test_kl_is_finite_where_the_ratio_of_probabilities_overflows():
    pred, target = np.float32([[[1, 1e-42]], [[0.5, 0.5]]])
    expected = special.rel_entr(np.float64(target), np.float64(pred)).sum()
    assert_same(run(np.asarray, M.KLDivergence(), pred, target), expected)


@pytest.mark.torch
def test_kl_of_log_probabilities_is_torchs_loss():
    import torch

    pred, target = torch.randn(2, 9, 5, generator=torch.Generator().manual_seed(0)).log_softmax(-1)
    expected = torch.nn.KLDivLoss(reduction="batchmean")(pred, target.exp())
    assert_same(
        run(torch.as_tensor, M.KLDivergence(from_logits=True), pred, target.exp()), expected
    )


def test_kl_has_the_direction_of_the_loss(backend):
    sure, unsure = [[1.0, 0.0]], [[0.5, 0.5]]
    assert_same(run(backend, M.KLDivergence(), unsure, sure), np.log(2))
    assert run(backend, M.KLDivergence(), sure, unsure) == np.inf
    assert_same(run(backend, M.JSDivergence(), sure, [[0.0, 1.0]]), np.log(2))


def divergences(pred, target):
    """KL and JS of logits, for each row, by SciPy in float64."""
    q, p = (special.softmax(np.float64(x), -1) for x in (pred, target))
    js = (special.rel_entr(p, (p + q) / 2) + special.rel_entr(q, (p + q) / 2)) / 2
    return {M.KLDivergence: special.rel_entr(p, q).sum(-1), M.JSDivergence: js.sum(-1)}


@pytest.mark.parametrize("metric", [M.KLDivergence, M.JSDivergence])
def test_a_divergence_far_below_float32s_rounding_keeps_its_digits(backend, metric):
    rng = np.random.default_rng(0)
    target = np.float32(2 * rng.normal(size=(4, 50_000)) - 20)
    pred = np.float32(target + [[1], [1e-2], [1e-3], [1e-4]] * rng.normal(size=target.shape))
    expected = divergences(pred, target)[metric]
    assert expected[-1] < 1e-8

    def each(pred, target, **options):
        """On JAX it is compiled, and XLA treats rows as long as these in its own way."""
        own, batch = M.PerSample(metric(**options), capacity=4), {"pred": pred, "target": target}
        return to_numpy(
            own.compute(update(backend, own, own.init(backend(0.0)), on(backend, batch)))
        )

    of_logits = {"from_logits": True, "log_target": True}
    np.testing.assert_allclose(each(pred, target, **of_logits), expected, rtol=1e-3, atol=5e-11)
    chances = np.float32(special.softmax(np.float64([pred, target]), -1))
    np.testing.assert_allclose(each(*chances), expected, rtol=1e-3, atol=5e-11)
    assert each(target, target, **of_logits).max() < 1e-12


@pytest.mark.parametrize(
    ("metric", "dtype"), [(M.KLDivergence, ml_dtypes.bfloat16), (M.JSDivergence, np.float16)]
)
def test_a_model_in_half_precision_is_held_to_its_original_in_blocks(backend, metric, dtype):
    rng = np.random.default_rng(0)
    original = 3 * rng.standard_normal((2, 42, 50_257), np.float32)
    rounded, labels = original.astype(dtype), np.where(rng.random((2, 42)) < 0.3, -100, 7)
    expected = divergences(rounded, original)[metric][labels != -100].mean()
    rounded[labels == -100] = np.nan
    own = metric(from_logits=True, log_target=True, ignore_index=-100)
    np.testing.assert_allclose(run(backend, own, rounded, original, labels=labels), expected, 1e-3)


def test_the_labels_of_a_divergence_may_be_the_target_of_other_metrics():
    pred, original = np.random.default_rng(0).normal(size=(2, 3, 4, 5))
    labels = np.array([[1, 2, 3, 4], [1, 2, -100, -100], [1, -100, -100, -100]])
    options = {"from_logits": True, "log_target": True, "shift": True}
    metric = M.KLDivergence(**options, ignore_index=-100).on(target="original", labels="target")
    expected = divergences(pred, original)[M.KLDivergence][:, :-1][labels[:, 1:] >= 0].mean()
    assert_same(run(np.asarray, metric, pred, labels, original=original), expected)
    masked = run(np.asarray, M.KLDivergence(**options), pred, original, mask=labels >= 0)
    assert_same(masked, expected)


def test_labels_and_ignore_index_need_each_other():
    with pytest.raises(ValueError, match="ignore_index needs the extra labels"):
        run(np.asarray, M.KLDivergence(ignore_index=-100), np.eye(2), np.eye(2))
    with pytest.raises(ValueError, match="no metric reads labels"):
        run(np.asarray, M.KLDivergence(), np.eye(2), np.eye(2), labels=[0, -100])
