"""Errors and correlations of real values, and scores of predicted distributions."""

from xutils.metrics.regression.deviations import (
    MSLE,
    SMAPE,
    LogCosh,
    MinkowskiDistance,
    TweedieDeviance,
    WeightedMAPE,
)
from xutils.metrics.regression.distributions import CRPS, JSDivergence, KLDivergence
from xutils.metrics.regression.errors import (
    MAE,
    MAPE,
    MSE,
    R2,
    RMSE,
    Concordance,
    CosineSimilarity,
    ExplainedVariance,
    Kendall,
    NormalizedRMSE,
    Pearson,
    Spearman,
    cosine_similarity,
)

__all__ = [
    "CRPS",
    "MAE",
    "MAPE",
    "MSE",
    "MSLE",
    "R2",
    "RMSE",
    "SMAPE",
    "Concordance",
    "CosineSimilarity",
    "ExplainedVariance",
    "JSDivergence",
    "KLDivergence",
    "Kendall",
    "LogCosh",
    "MinkowskiDistance",
    "NormalizedRMSE",
    "Pearson",
    "Spearman",
    "TweedieDeviance",
    "WeightedMAPE",
    "cosine_similarity",
]
