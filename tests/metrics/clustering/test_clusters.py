"""Clustering and association: any partition, the degenerate ones, large sets and weights."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sk

from tests.metrics.helpers import assert_same, on, reported, run
from tests.metrics.statistics_table import cluster_accuracy, clustered, labellings
from xutils import metrics as M

SCORES = [
    (M.RandIndex(6, 5), sk.rand_score),
    (M.AdjustedRand(6, 5), sk.adjusted_rand_score),
    (M.FowlkesMallows(6, 5), sk.fowlkes_mallows_score),
    (M.ClusterAccuracy(6, 5), cluster_accuracy),
    (M.MutualInfo(6, 5), sk.mutual_info_score),
    (M.NormalizedMutualInfo(6, 5), sk.v_measure_score),
    (M.NormalizedMutualInfo(6, 5, by="target"), sk.homogeneity_score),
    (M.NormalizedMutualInfo(6, 5, by="pred"), sk.completeness_score),
    (M.AdjustedMutualInfo(6, 5), sk.adjusted_mutual_info_score),
]


def score(metric, pred, target, **extras):
    return reported(metric, {"pred": pred, "target": target, **extras})[""]


def assert_as_sklearn(pred, target):
    for metric, reference in SCORES:
        assert score(metric, pred, target) == pytest.approx(reference(target, pred), abs=1e-12), (
            metric
        )


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 4)), min_size=1, max_size=40))
def test_any_partition_scores_as_in_scikit_learn(pairs):
    assert_as_sklearn(*np.array(pairs).T)


@pytest.mark.parametrize("pred", [[0, 0, 0, 0], [0, 1, 2, 3], [4, 4, 1, 1]])
@pytest.mark.parametrize("target", [[2, 2, 2, 2], [3, 2, 1, 0], [0, 0, 1, 1]])
def test_one_cluster_and_singletons_score_as_in_scikit_learn(pred, target):
    assert_as_sklearn(pred, target)


@pytest.mark.parametrize("by", ["geometric", "min", "max"])
def test_each_normaliser(by):
    inputs = labellings(np.random.default_rng(0), 60)
    for metric, reference in [
        (M.NormalizedMutualInfo, sk.normalized_mutual_info_score),
        (M.AdjustedMutualInfo, sk.adjusted_mutual_info_score),
    ]:
        expected = reference(inputs["target"], inputs["pred"], average_method=by)
        assert score(metric(3, 4, by=by), **inputs) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("size", [500, 3000, 9000, 100_000])
def test_the_information_by_chance_is_right_for_narrow_and_wide_cells(size):
    rng = np.random.default_rng(size)
    pred, target = (rng.choice(3, size, p=p) for p in ([0.5, 0.49, 0.01], [0.9, 0.09, 0.01]))
    expected = sk.adjusted_mutual_info_score(target, pred)
    assert score(M.AdjustedMutualInfo(3, 3), pred, target) == pytest.approx(expected, abs=2e-10)


@pytest.mark.parametrize("method", ["cramer", "tschuprow", "pearson"])
def test_association_counts_only_the_categories_that_occur(method):
    inputs = labellings(np.random.default_rng(0), 60)
    expected = stats.contingency.association(
        stats.contingency.crosstab(*inputs.values()).count, method
    )
    assert score(M.Association(9, 7, method), **inputs) == pytest.approx(expected, abs=1e-12)


def test_pairs_of_ten_million_samples_are_counted_exactly(backend):
    rng = np.random.default_rng(0)
    pred, target = rng.integers(2, size=(2, 10**7), dtype=np.int8)
    table = np.bincount(2 * pred + target).reshape(2, 2)
    both, rows, columns, every = (
        sum(math.comb(int(n), 2) for n in np.ravel(counts))
        for counts in (table, table.sum(1), table.sum(0), table.sum())
    )
    chance = Fraction(rows * columns, every)
    exact = (both - chance) / (Fraction(rows + columns, 2) - chance)  # about 1e-7
    found = score(M.AdjustedRand(2, 2), backend(pred), backend(target))
    assert found == pytest.approx(float(exact), abs=1e-15)  # one pair more would add 8e-14


@pytest.mark.parametrize("weight", [1 / 60, 0.5])
def test_weights_up_to_1_count_only_in_proportion(weight):
    rng, weights = np.random.default_rng(0), np.full(60, weight)
    of_labels, of_features = labellings(rng, 60), clustered(rng, 60)
    for metric, inputs in [
        *[(metric, of_labels) for metric, _ in SCORES],
        (M.Association(3, 4, bias_correction=True), of_labels),
        (M.CalinskiHarabasz(3, 3), of_features),
    ]:
        assert_same(
            reported(metric, {**inputs, "weights": weights}), reported(metric, inputs), 1e-9
        )


@pytest.mark.parametrize("metric", [M.CalinskiHarabasz, M.DaviesBouldin, M.DunnIndex])
def test_empty_clusters_and_offsets_change_nothing_but_a_nan_does(metric):
    pred, features = clustered(np.random.default_rng(0), 60).values()
    expected = run(np.asarray, metric(3, 3), pred, features=features)
    moved = features.astype(float) + 1e7
    assert_same(run(np.asarray, metric(7, 3), 2 * pred + 1, features=moved), expected, 1e-7)
    assert np.isnan(run(np.asarray, metric(3, 3), 0 * pred, features=features))
    features[0, 0] = np.nan
    assert np.isnan(run(np.asarray, metric(3, 3), pred, features=features))


@pytest.mark.parametrize(
    "metric,reference",
    [(M.CalinskiHarabasz, sk.calinski_harabasz_score), (M.DaviesBouldin, sk.davies_bouldin_score)],
)
def test_wide_features_far_from_the_origin_with_padding_of_nan(backend, metric, reference):
    rng = np.random.default_rng(0)
    pred, mask = rng.integers(3, size=900), rng.random(900) < 0.9
    features = np.float32(rng.normal(size=(900, 384)) + pred[:, None] + 1e4)
    expected = reference(np.float64(features[mask]) - 1e4, pred[mask])
    features[~mask] = np.nan
    inputs = on(backend, {"pred": pred, "features": features, "mask": mask})
    assert reported(metric(4, 384), inputs)[""] == pytest.approx(expected, rel=1e-9)


def test_fleiss_kappa_takes_items_with_different_numbers_of_raters():
    # The items agree in 1 and 1/3 of their pairs; the classes have shares of 3/4 and 1/4.
    expected = 1 - (1 - 2 / 3) / (2 * 3 / 16)
    assert run(np.asarray, M.FleissKappa(2), [[2, 0], [2, 2]]) == pytest.approx(expected)
