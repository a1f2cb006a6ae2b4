"""Operating points, whole-sample matches, label ranking and fairness."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from tests.metrics import statistics_table as table
from tests.metrics.helpers import assert_same, reported, run
from tests.metrics.inputs import CLASSES, multilabel
from xutils import metrics as M

POINTS = {
    M.RecallAtPrecision: ("recall", "precision"),
    M.PrecisionAtRecall: ("precision", "recall"),
    M.SensitivityAtSpecificity: ("sensitivity", "specificity"),
    M.SpecificityAtSensitivity: ("specificity", "sensitivity"),
}
OF_CURVES = [M.EER, M.MinDCF, M.LogAUC, *[lambda own=own, **k: own(0.6, **k) for own in POINTS]]
RANKINGS = {
    M.CoverageError(): sk.coverage_error,
    M.LabelRankingAveragePrecision(): sk.label_ranking_average_precision_score,
    M.LabelRankingLoss(): sk.label_ranking_loss,
}


@given(
    st.lists(st.tuples(st.integers(0, 6), st.booleans()), max_size=20),
    st.sampled_from([0.1, 1 / 3, 0.5, 0.8, 1]),
)
def test_each_point_is_the_best_of_all_thresholds(samples, least):
    pred, target = np.array([(2, 0), (3, 1), *samples]).T
    for metric, names in POINTS.items():
        expected = table.best_point(*names, least)(pred, target)
        assert_same(run(np.asarray, metric(least, details=True), pred, target), expected)
    assert_same(run(np.asarray, M.EER(), pred, target), table.equal_error_rate(pred, target))
    assert_same(run(np.asarray, M.LogAUC((0.05, 0.6)), pred, target), table.log_auc(pred, target))


def test_a_threshold_gives_the_value_that_is_reported_with_it(backend):
    pred, target = table.overlapping(np.random.default_rng(0), 200).values()
    found = run(backend, M.MinDCF(0.2, details=True), pred, target)
    tn, fp, fn, tp = sk.confusion_matrix(target, pred >= found["threshold"]).ravel()
    assert_same(found["min_dcf"], fn / (tp + fn) + 4 * fp / (fp + tn))


def test_a_rate_that_is_met_exactly_is_enough():
    pred, target = np.arange(101.0), np.arange(101) == 93
    assert run(np.asarray, M.SensitivityAtSpecificity(0.93), pred, target) == 1


@pytest.mark.parametrize("metric", OF_CURVES)
def test_each_class_has_the_point_of_its_own_column_and_bins_tie_their_scores(metric):
    pred, target = multilabel(np.random.default_rng(0), 60).values()
    target[:, 3] = 0
    each = [run(np.asarray, metric(), *column) for column in zip(pred.T, target.T, strict=True)]
    assert np.isnan(each).tolist() == [False, False, False, True]
    assert_same(run(np.asarray, metric(num_classes=CLASSES), pred, target), np.array(each))
    assert_same(run(np.asarray, metric(num_classes=CLASSES, bins=64), pred, target), np.array(each))


@pytest.mark.parametrize("metric", OF_CURVES)
@pytest.mark.parametrize("pred", [[np.nan, 0.5, 0.2], [np.nan] * 3])
def test_a_nan_score_leaves_no_point(metric, pred):
    assert np.isnan(run(np.asarray, metric(), pred, [0, 1, 0]))


def test_padding_need_not_match(backend):
    pred, target = [[1, 2, 0], [1, 1, 1], [0, 0, 0]], [[1, 2, -100], [1, 2, 1], [-100] * 3]
    assert run(backend, M.ExactMatch(ignore_index=-100), pred, target) == 0.5
    assert run(backend, M.ExactMatch(), pred, target, mask=np.array(target) == 1) == 1
    with pytest.raises(ValueError, match="use Accuracy"):
        run(backend, M.ExactMatch(), np.eye(3), [0, 1, 2])


@pytest.mark.parametrize("labels", [5, 70], ids=["compared", "sorted"])
def test_label_ranking_with_ties_and_rows_that_have_no_label_or_all(backend, labels):
    rng = np.random.default_rng(0)
    pred, target = (
        np.float32(rng.integers(6, size=(12, labels))),
        rng.integers(2, size=(12, labels)),
    )
    target[0], target[1] = 0, 1
    known = np.broadcast_to(np.arange(labels) != 2, pred.shape)
    hidden = np.where(known, pred, np.nan)
    for metric, reference in RANKINGS.items():
        assert_same(run(backend, metric, pred, target), reference(target, pred))
        expected = reference(np.delete(target, 2, 1), np.delete(pred, 2, 1))
        assert_same(run(backend, metric, hidden, target, mask=known), expected)
        assert np.isnan(run(backend, metric, hidden, target))


def test_the_hinge_loss_of_one_score(backend):
    pred, target = np.float32([-2, 0.5, 0.25, 3]), np.array([0, 0, 1, 0])
    assert_same(run(backend, M.HingeLoss(), pred, target), sk.hinge_loss(target, pred))
    assert_same(run(backend, M.HingeLoss(squared=True), pred, target), (2.25 + 0.5625 + 16) / 4)


def test_demographic_parity_by_name_has_an_interval(backend):
    chosen = M.Mean().on(values=lambda pred: pred > 0.5)
    metric = M.Disparity(M.Bootstrap(chosen), names=("a", "b"))
    pred = np.repeat([0.9, 0.1, 0.9, 0.1], [40, 60, 80, 20])
    found = reported(metric, {"pred": backend(pred), "group": ["a"] * 100 + ["b"] * 100})
    assert [found["/ratio/value"], found["/gap/value"]] == pytest.approx([0.5, 0.4])
    assert found["/gap/std_error"] == pytest.approx(np.sqrt(0.0024 + 0.0016), rel=0.2)
