"""Statistics of values that a user has already computed, such as losses."""

# mypy: implicit-reexport

from xutils.metrics.aggregation.functions import MeanOf, MeanOfEach, mean_of, mean_of_each
from xutils.metrics.aggregation.loss import GradNorm, Loss
from xutils.metrics.aggregation.quantile import Quantile
from xutils.metrics.aggregation.reductions import Max, Mean, Min, Std, Sum
