"""Quantiles, rank correlation and deviances: against their references, and at their limits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk

from tests.metrics.helpers import assert_same, fed, on, reported, run
from xutils import metrics as M

FLOATS = st.floats(-(2.0**100), 2.0**100, width=32, allow_subnormal=False)


@given(st.lists(FLOATS, min_size=1), st.floats(0, 1))
def test_a_quantile_is_numpys(values, q):
    slack = 1e-13 * np.abs(values).max()
    assert run(np.asarray, M.Quantile(q), values) == pytest.approx(
        np.quantile(values, q), abs=slack
    )


@given(st.lists(FLOATS, min_size=1), st.floats(0, 1), st.sampled_from([0.5, 0.01, 2**-7, 0.001]))
def test_the_histogram_keeps_to_its_stated_error(values, q, error):
    found = run(np.asarray, M.Quantile(q, relative_error=error), values)
    beside = [np.quantile(values, q, method=method) for method in ("lower", "higher")]
    slack = error * np.abs(beside).max() + 1e-13 * np.abs(values).max()
    assert abs(found - np.quantile(values, q)) <= slack


def test_the_histogram_is_the_same_on_every_backend_and_does_not_grow(backend):
    metric = M.Quantile((0.5, 0.999), relative_error=0.01)
    values = np.float32(np.random.default_rng(0).lognormal(3, 2, 100_000))
    few, many = (fed(metric, {"values": backend(own)}) for own in (values[:5], values))
    assert dict(many.compute()) == reported(metric, {"values": values})
    assert many.compute()["/p99.9"] == pytest.approx(np.quantile(values, 0.999), rel=0.01)
    sizes = [own.state_dict()["fields"][""]["histogram"].size for own in (few, many)]
    assert sizes == [2**15] * 2


@pytest.mark.parametrize("error", [None, 0.01])
def test_timeouts_zeros_and_nan_in_a_quantile(backend, error):
    metric = M.Quantile((0, 0.5, 1), relative_error=error)
    found = run(backend, metric, [0.0, 2.0, np.inf])
    assert found == {"p0": 0, "p50": pytest.approx(2, rel=0.01), "p100": np.inf}
    assert np.isnan([*run(backend, metric, [1.0, 2.0, np.nan]).values()]).all()


def test_weights_that_sum_to_1_leave_a_quantile_as_it_is():
    values = np.random.default_rng(0).normal(size=30)
    found = run(np.asarray, M.Quantile(0.9), values, weights=np.full(30, 1 / 30))
    assert found == pytest.approx(np.quantile(values, 0.9))


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9)), min_size=2, max_size=70))
def test_kendall_is_scipys_with_any_ties(pairs):
    x, y = np.array(pairs).T
    assert_same(run(np.asarray, M.Kendall(), x, y), stats.kendalltau(x, y)[0], 1e-12)


@pytest.mark.slow
@pytest.mark.jax
def test_kendall_counts_the_pairs_of_ten_million_samples_exactly():
    import jax.numpy as jnp

    size = 10**7
    shift, x = size // 2 - 1, np.arange(size, dtype=np.float32)
    exact = 1 - 4 * shift * (size - shift) / (size * (size - 1))  # a rotation's
    found = reported(M.Kendall(), {"pred": jnp.asarray(x), "target": jnp.roll(x, shift)})[""]
    assert found == pytest.approx(exact, abs=1e-15)  # one pair more would add 4e-14


@pytest.mark.parametrize("metric", [M.Kendall(), M.Concordance(), M.NormalizedRMSE()], ids=repr)
def test_a_nan_leaves_no_correlation(metric):
    assert np.isnan(run(np.asarray, metric, [1, 2, np.nan, 3], [1, 2, 3, 4]))


@pytest.mark.parametrize("by", ["mean", "range", "std", "l2"])
def test_each_scale_of_the_rmse(backend, by):
    pred, target = np.float32([-1, -4, -2]), np.float32([-2, -5, -1])
    scale = {"mean": 8 / 3, "range": 4, "std": target.std(), "l2": 30**0.5}[by]
    assert_same(run(backend, M.NormalizedRMSE(by=by), pred, target), 1 / scale)


@pytest.mark.parametrize("power", [-1, 0, 1, 1.2, 2, 3])
def test_each_tweedie_deviance_with_targets_at_the_edge_of_its_domain(backend, power):
    pred = np.float32([0.5, 2, 3, 1e-3, 7])
    target = np.float32([-2 if power <= 0 else 0 if power < 2 else 1e-3, 2, 1, 40, 9])
    expected = sk.mean_tweedie_deviance(target.astype(float), pred.astype(float), power=power)
    assert_same(run(backend, M.TweedieDeviance(power), pred, target), expected)


@pytest.mark.parametrize(
    ("metric", "pred", "target", "expected"),
    [
        (M.TweedieDeviance(1), 1e6, 1.001e6, 2 * (1.001e6 * np.log1p(1e-3) - 1e3)),
        (M.MSLE(), 1e7, 1e7 + 1, np.log1p(1 / (1e7 + 1)) ** 2),
        (M.MSLE(), 0, 1e12, np.log1p(1e12) ** 2),
        (M.LogCosh(), 1e-5, 0, 5e-11),
        (M.LogCosh(), 0, 1e30, 1e30),
        (M.SMAPE(), 0, 0, 0),
    ],
)
def test_float32_keeps_the_digits_of_very_small_and_large_errors(
    backend, metric, pred, target, expected
):
    found = run(backend, metric, np.float32([pred]), np.float32([target]))
    assert found == pytest.approx(expected, rel=3e-4, abs=0)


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


@pytest.mark.parametrize(
    ("metric", "inputs", "message"),
    [
        (M.MSLE(), {"pred": [-1, 0, 1], "target": [0, -2, 1]}, "2 values of pred or target"),
        (M.TweedieDeviance(1), {"pred": [0, 1, 1], "target": [1, 0, -1]}, "2 values have"),
        (M.TweedieDeviance(2), {"pred": [0, 1, 1], "target": [1, 0, -1]}, "3 values have"),
        (M.TweedieDeviance(-1), {"pred": [0, 1, 1], "target": [1, 0, -1]}, "1 values have"),
        (M.KLDivergence(), {"pred": [[-1, 2], [1, 1]], "target": np.eye(2)}, "2 .*from_logits"),
        (M.JSDivergence(), {"pred": np.eye(2), "target": [[0, 1], [0, 0]]}, "1 .*log_target"),
        (M.FleissKappa(2), {"values": [[1, 0], [-1, 4], [1.5, 2], [2, 0]]}, "3 items are not"),
        (M.RandIndex(2, 2), {"pred": [-1, 2, 0], "target": [0, 0, 1]}, "2 labels of pred"),
        (M.MutualInfo(2, 2), {"pred": [0, 1, 0], "target": [0, 0.5, 1]}, "1 labels of target"),
        (M.ClusterAccuracy(1, 1), {"pred": [0], "target": [0], "weights": [np.nan]}, "1 weights"),
        (M.DunnIndex(2, 1), {"pred": [0, 2], "features": [[1], [2]]}, "1 labels of pred"),
        (M.HingeLoss(), {"pred": [0.5, 0.5], "target": [-1, 1]}, "1 labels are not valid"),
        (M.CoverageError(), {"pred": np.eye(2), "target": 2 * np.eye(2)}, "2 labels are not"),
    ],
)
def test_values_outside_the_domain_are_counted(backend, metric, inputs, message):
    evaluator = fed(metric, on(backend, inputs))
    with pytest.raises(ValueError, match=f"{type(metric).__name__}: {message}"):
        evaluator.compute()


def test_the_histogram_refuses_what_no_float32_holds():
    with pytest.raises(ValueError, match="1 values lie beyond"):
        run(np.asarray, M.Quantile(0.5, relative_error=0.1), [1.0, 1e60])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("quantile(95)", "q must be a finite number from 0 to 1"),
        ("quantile((0.5, 0.5))", "distinct"),
        ("quantile(0.5, relative_error=1e-9)", "relative_error must be"),
        ("tweedie_deviance(0.5)", "no distribution has power=0.5"),
        ("minkowski_distance(0.5)", "p must be"),
        ("recall_at_precision(90)", "precision must be"),
        ("min_dcf(1)", "p_target must lie"),
        ("log_auc((0, 0.1))", "fpr_range must be"),
        ("association(2, 2, pearson, bias_correction=true)", "no bias_correction"),
        ("bootstrap(quantile(1))", "beyond the extremes"),
        ("bootstrap(grouped(dunn_index(2, 2), 2))", "beyond the extremes"),
        ("running(auroc(), 5)", "bins="),
        ("running(running(mean(), 2), 5)", "wrap it once"),
        ("running(confusion_matrix(1000), 100)", "shorter window"),
        ("by_query(running(map(), 2))", "takes a ranking metric"),
    ],
)
def test_bad_options_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        M.create(text)
