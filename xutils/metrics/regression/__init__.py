"""Errors and correlations of real values, and scores of predicted distributions."""

# mypy: implicit-reexport

from xutils.metrics.regression.correlation import Concordance, Kendall, Pearson, Spearman
from xutils.metrics.regression.cosine import CosineSimilarity, cosine_similarity
from xutils.metrics.regression.distributions import CRPS, JSDivergence, KLDivergence
from xutils.metrics.regression.errors import MAE, MSE, MSLE, RMSE, LogCosh, MinkowskiDistance
from xutils.metrics.regression.percentage_errors import MAPE, SMAPE, WeightedMAPE
from xutils.metrics.regression.tweedie import TweedieDeviance
from xutils.metrics.regression.variance_explained import R2, ExplainedVariance, NormalizedRMSE
