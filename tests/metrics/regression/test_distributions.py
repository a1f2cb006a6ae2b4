"""CRPS and the divergences: against their references, and at their limits."""

import numpy as np
import pytest
from scipy import special

from tests.metrics.helpers import assert_same, run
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
