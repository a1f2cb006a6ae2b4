"""Confidence intervals and paired tests from a result's replicates, independent of any metric."""

# mypy: implicit-reexport

from xutils._statistics.corrections import CORRECTIONS, corrected
from xutils._statistics.intervals import UNBOUNDED, Bounds, Uncertainty, confidence_interval, within
from xutils._statistics.paired import Agreement, paired_percentiles, paired_test
from xutils._statistics.power import Variance
from xutils._statistics.replicates import (
    Jackknife,
    Replicates,
    as_mean_of,
    rounding,
    with_intervals,
)
from xutils._statistics.seeds import over_runs
