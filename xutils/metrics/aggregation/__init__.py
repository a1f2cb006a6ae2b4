"""Statistics of values that a user has already computed, such as losses."""

from xutils.metrics.aggregation.functions import MeanOf, MeanOfEach, mean_of, mean_of_each
from xutils.metrics.aggregation.loss import GradNorm, Loss
from xutils.metrics.aggregation.quantile import Quantile
from xutils.metrics.aggregation.reductions import Max, Mean, Min, Std, Sum

__all__ = [
    "GradNorm",
    "Loss",
    "Max",
    "Mean",
    "MeanOf",
    "MeanOfEach",
    "Min",
    "Quantile",
    "Std",
    "Sum",
    "mean_of",
    "mean_of_each",
]
