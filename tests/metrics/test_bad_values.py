"""Metrics of several families refuse values and options outside their domain."""

import numpy as np
import pytest

from tests.metrics.helpers import fed, on
from xutils import metrics as M


@pytest.mark.parametrize(
    ("metric", "inputs", "message"),
    [
        (M.MSLE(), {"pred": [-1, 0, 1], "target": [0, -2, 1]}, "2 values of pred or target"),
        (M.TweedieDeviance(1), {"pred": [0, 1, 1], "target": [1, 0, -1]}, "2 values are out"),
        (M.TweedieDeviance(2), {"pred": [0, 1, 1], "target": [1, 0, -1]}, "3 values are out"),
        (M.TweedieDeviance(-1), {"pred": [0, 1, 1], "target": [1, 0, -1]}, "1 values are out"),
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
        ("bootstrap(quantile(1))", "exceeds the extremes"),
        ("bootstrap(grouped(dunn_index(2, 2), 2))", "exceeds the extremes"),
        ("running(auroc(), 5)", "bins="),
        ("running(running(mean(), 2), 5)", "wrap it once"),
        ("running(confusion_matrix(1000), 100)", "shorter window"),
        ("by_query(running(map(), 2))", "takes a ranking metric"),
    ],
)
def test_bad_options_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        M.create(text)
