"""The table's rows for operating points, clusters, distributions and their kin."""

import numpy as np
from scipy import integrate, optimize, spatial, special, stats
from sklearn import metrics as sk

from tests.metrics.adapters import by_column, by_group, of_decisions, of_top_class, sklearn
from tests.metrics.inputs import (
    CLASSES,
    binary,
    classes,
    coarse,
    grouped,
    multilabel,
    noisy,
    positives,
    probabilities,
    queries,
    soft_labels,
    tokens,
    values,
)
from tests.metrics.row import Row
from xutils import metrics as M

CLUSTERS = 3


def latencies(rng, n):
    return {"values": coarse(rng.exponential(size=n))}


def labellings(rng, n):
    target = rng.permutation(n) % CLASSES
    return {"pred": np.where(rng.random(n) < 0.3, 0, (target + 1) % CLUSTERS), "target": target}


def clustered(rng, n):
    pred = rng.permutation(n) % CLUSTERS
    return {"pred": pred, "features": coarse(0.6 * rng.normal(size=(n, 3)) + np.eye(3)[pred])}


def votes(rng, n):
    return {"values": rng.multinomial(5, rng.dirichlet(np.full(CLASSES, 0.3), n))}


def ensembles(rng, n):
    return {"pred": coarse(rng.normal(size=(n, 5))), "target": coarse(rng.normal(size=n))}


def two_distributions(rng, n):
    return {side: probabilities(rng, n)["pred"] for side in ("pred", "target")}


def sequences(rng, n):
    inputs = tokens(rng, n)
    return {**inputs, "pred": coarse(inputs["pred"] + 2 * np.eye(5)[inputs["target"]])}


def overlapping(rng, n):
    target = rng.permutation(n) % 2
    return {"pred": coarse(0.8 * rng.random(n) + 0.15 * target, 16), "target": target}


def rates(pred, target):
    """At each threshold, from infinity down."""
    fpr, tpr, thresholds = sk.roc_curve(target, pred, drop_intermediate=False)
    precision = [sk.precision_score(target, pred >= t, zero_division=1.0) for t in thresholds]
    found = {"recall": tpr, "sensitivity": tpr, "specificity": 1 - fpr, "threshold": thresholds}
    return {**found, "precision": np.array(precision)}


def best_point(name, constraint, least):
    def reference(pred, target):
        own = rates(pred, target)
        points = zip(own[name], own[constraint], own["threshold"], strict=True)
        value, _, threshold = max(point for point in points if point[1] >= least - 1e-12)
        return {name: value, "threshold": threshold}

    return reference


def equal_error_rate(pred, target):
    fpr, tpr, _ = sk.roc_curve(target, pred)
    return optimize.brentq(lambda x: 1 - x - np.interp(x, fpr, tpr), 0, 1)


def min_dcf(pred, target):
    fpr, tpr, _ = sk.roc_curve(target, pred)
    return np.min(2 * 0.3 * (1 - tpr) + 0.7 * fpr) / 0.6


def log_auc(pred, target, low=0.05, high=0.6):
    fpr, tpr, _ = sk.roc_curve(target, pred, drop_intermediate=False)
    inside = (fpr > low) & (fpr < high)
    first, last = np.interp([low + 1e-12, high - 1e-12], fpr, tpr)
    x, y = np.r_[low, fpr[inside], high], np.r_[first, tpr[inside], last]
    return integrate.trapezoid(y, np.log(x)) / np.log(high / low)


def counts(target, pred):
    matrices = sk.multilabel_confusion_matrix(target, pred).reshape(-1, 4)
    return dict(zip(("tn", "fp", "fn", "tp"), matrices.T, strict=True))


def disparity(**inputs):
    each = by_group(of_decisions(sk.recall_score))(**inputs)
    return {"ratio": each.min() / each.max(), "gap": np.ptp(each)}


def query_auroc(pred, target):
    pairs = zip(pred, target > 0, strict=True)
    return np.mean([sk.roc_auc_score(t, p) if 0 < t.sum() < len(t) else 0 for p, t in pairs])


def cluster_accuracy(target, pred):
    table = sk.cluster.contingency_matrix(target, pred)
    return table[optimize.linear_sum_assignment(-table)].sum() / len(pred)


def cramers_v(target, pred):
    return stats.contingency.association(stats.contingency.crosstab(target, pred).count)


def dunn_index(pred, features):
    centroids = np.array([features[pred == k].mean(0) for k in range(pred.max() + 1)])
    radius = np.linalg.norm(features - centroids[pred], axis=1).max()
    return spatial.distance.pdist(centroids).min() / radius


def of_features(function):
    return lambda pred, features: function(features, pred)


def fleiss_kappa(values):
    """From every pair of an item's raters."""
    labels = np.array([np.repeat(np.arange(len(row)), row) for row in values])
    others = ~np.eye(labels.shape[1], dtype=bool)
    seen = (labels[:, :, None] == labels[:, None, :])[:, others].mean()
    chance = np.sum((np.bincount(labels.ravel()) / labels.size) ** 2)
    return (seen - chance) / (1 - chance)


def concordance(pred, target):
    return 1 - np.mean((pred - target) ** 2) / np.mean((pred[:, None] - target) ** 2)


def crps(pred, target):
    pairs = zip(pred, target, strict=True)
    return np.mean([stats.energy_distance(members, [seen]) ** 2 / 2 for members, seen in pairs])


def rounded_quantile(values, q=0.3, bits=2):
    """Of each value's cell, as Python's own floats define those."""
    fraction, exponent = np.frexp(np.abs(values))
    low = np.floor(fraction * 2 ** (bits + 1))
    middle = np.ldexp(2 * low * (low + 1) / (2 * low + 1), exponent - bits - 1)
    return np.quantile(np.sign(values) * middle, q)


def _of_labels(name, metric, function):
    return Row(name, metric(CLUSTERS, CLASSES), labellings, sklearn(function))


def _point(metric, name, constraint, least):
    reference = best_point(name, constraint, least)
    own = metric(least, details=True)
    return Row(f"{name}_at_{constraint}", own, overlapping, reference, degree=None)


STATISTICS_TABLE = [
    # Aggregation
    Row(
        "quantile",
        M.Quantile((0.5, 0.93)),
        latencies,
        lambda values: {"p50": np.median(values), "p93": np.quantile(values, 0.93)},
        degree=1,
    ),
    Row(
        "quantile-histogram",
        M.Quantile(0.3, relative_error=0.125),
        values,
        rounded_quantile,
        degree=1,
    ),
    Row("running", M.Running(M.R2(), 7), noisy(()), sklearn(sk.r2_score)),
    # Classification
    Row("eer", M.EER(), overlapping, equal_error_rate),
    Row("min_dcf", M.MinDCF(0.3, miss_cost=2), overlapping, min_dcf),
    _point(M.RecallAtPrecision, "recall", "precision", 0.7),
    _point(M.PrecisionAtRecall, "precision", "recall", 0.5),
    _point(M.SensitivityAtSpecificity, "sensitivity", "specificity", 0.75),
    _point(M.SpecificityAtSensitivity, "specificity", "sensitivity", 0.8),
    Row("log_auc", M.LogAUC((0.05, 0.6)), overlapping, log_auc),
    Row("confusion_counts", M.ConfusionCounts(CLASSES), classes, of_top_class(counts)),
    Row(
        "negative_predictive_value",
        M.NegativePredictiveValue(CLASSES, threshold=0.5),
        multilabel,
        lambda pred, target: sk.precision_score(1 - target, pred <= 0.5, average="macro"),
        degree=None,
    ),
    Row(
        "exact_match",
        M.ExactMatch(),
        sequences,
        lambda pred, target: np.all(pred.argmax(-1) == target, axis=1).mean(),
    ),
    Row("hinge_loss", M.HingeLoss(), classes, sklearn(sk.hinge_loss), degree=None),
    Row("coverage_error", M.CoverageError(), multilabel, sklearn(sk.coverage_error)),
    Row(
        "label_ranking_average_precision",
        M.LabelRankingAveragePrecision(),
        multilabel,
        sklearn(sk.label_ranking_average_precision_score),
    ),
    Row("label_ranking_loss", M.LabelRankingLoss(), multilabel, sklearn(sk.label_ranking_loss)),
    Row(
        "disparity",
        M.Disparity(M.Recall(threshold=0.5), 2),
        grouped(binary),
        disparity,
        degree=None,
    ),
    Row("query_auroc", M.QueryAUROC(), queries, query_auroc),
    # Clusters and categories
    _of_labels("rand_index", M.RandIndex, sk.rand_score),
    _of_labels("adjusted_rand", M.AdjustedRand, sk.adjusted_rand_score),
    _of_labels("fowlkes_mallows", M.FowlkesMallows, sk.fowlkes_mallows_score),
    _of_labels("cluster_accuracy", M.ClusterAccuracy, cluster_accuracy),
    _of_labels("mutual_info", M.MutualInfo, sk.mutual_info_score),
    _of_labels("normalized_mutual_info", M.NormalizedMutualInfo, sk.normalized_mutual_info_score),
    _of_labels("adjusted_mutual_info", M.AdjustedMutualInfo, sk.adjusted_mutual_info_score),
    _of_labels("association", M.Association, cramers_v),
    Row(
        "calinski_harabasz",
        M.CalinskiHarabasz(CLUSTERS, 3),
        clustered,
        of_features(sk.calinski_harabasz_score),
    ),
    Row(
        "davies_bouldin",
        M.DaviesBouldin(CLUSTERS, 3),
        clustered,
        of_features(sk.davies_bouldin_score),
    ),
    Row("dunn_index", M.DunnIndex(CLUSTERS, 3), clustered, dunn_index),
    Row("fleiss_kappa", M.FleissKappa(CLASSES), votes, fleiss_kappa),
    # Regression and distributions
    Row("kendall", M.Kendall(3, None), noisy((3,)), by_column(stats.kendalltau)),
    Row("concordance", M.Concordance(), noisy(()), concordance),
    Row(
        "normalized_rmse",
        M.NormalizedRMSE(3, None, by="std"),
        noisy((3,)),
        lambda pred, target: (
            sk.root_mean_squared_error(target, pred, multioutput="raw_values") / target.std(0)
        ),
    ),
    Row("msle", M.MSLE(), positives, sklearn(sk.mean_squared_log_error), degree=None),
    Row(
        "smape",
        M.SMAPE(),
        noisy(()),
        lambda pred, target: 2 * spatial.distance.canberra(pred, target) / len(pred),
    ),
    Row(
        "weighted_mape",
        M.WeightedMAPE(),
        positives,
        lambda pred, target: sk.mean_absolute_percentage_error(target, pred, sample_weight=target),
    ),
    Row(
        "log_cosh",
        M.LogCosh(),
        noisy((3,)),
        lambda pred, target: np.log(np.cosh(pred - target)).mean(),
        degree=None,
    ),
    Row(
        "minkowski_distance",
        M.MinkowskiDistance(1.5),
        noisy(()),
        lambda pred, target: spatial.distance.minkowski(pred, target, 1.5),
        degree=1,
    ),
    Row(
        "tweedie_deviance",
        M.TweedieDeviance(1.5),
        positives,
        sklearn(sk.mean_tweedie_deviance, power=1.5),
        degree=0.5,
    ),
    Row("crps", M.CRPS(), ensembles, crps, degree=1),
    Row(
        "kl_divergence",
        M.KLDivergence(from_logits=True),
        soft_labels,
        lambda pred, target: stats.entropy(target, special.softmax(pred, -1), axis=-1).mean(),
        degree=None,
    ),
    Row(
        "js_divergence",
        M.JSDivergence(),
        two_distributions,
        lambda pred, target: np.mean(spatial.distance.jensenshannon(pred, target, axis=-1) ** 2),
        degree=None,
    ),
]
