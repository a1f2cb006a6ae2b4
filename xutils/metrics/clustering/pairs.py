"""Scores of two labellings by the pairs of samples that they put together, or by their labels."""

from dataclasses import dataclass
from typing import Any

from xutils._engine import built_in
from xutils._util import require
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import CORRELATION, FRACTION
from xutils.metrics._common.division import safe_divide
from xutils.metrics.classification import StatScores
from xutils.metrics.clustering._contingency import Contingency, margins


def _pairs(xp: Any, table: Array) -> StatScores:
    """A pair is positive if it shares a label. Each count is over n², and so stays in range."""
    size = xp.sum(table)
    rows, columns = margins(xp, table)
    partners = table - 1, rows - table, columns - table, (size - rows) - (columns - table)
    return StatScores(*[xp.sum(table / size * (each / size)) for each in partners])


@built_in("rand_index")
@dataclass(frozen=True)
class RandIndex(Contingency):
    """The share of the pairs of samples that both labellings put together, or both apart."""

    result_bounds = FRACTION

    def _of_table(self, ops: Kernels, table: Array) -> Array:
        tp, fp, fn, tn = _pairs(ops.xp, table)
        return 1 - safe_divide(ops.xp, fp + fn, tp + fp + fn + tn)


@built_in("adjusted_rand")
@dataclass(frozen=True)
class AdjustedRand(Contingency):
    """The Rand index beyond chance: 1 for the same partition, and about 0 for a random one.

    >>> metric = AdjustedRand(num_clusters=3, num_classes=2)
    >>> float(metric.compute(metric.update(metric.init(), [2, 2, 0, 0], [0, 0, 1, 1])))
    1.0
    """

    result_bounds = CORRELATION

    def _of_table(self, ops: Kernels, table: Array) -> Array:
        tp, fp, fn, tn = _pairs(ops.xp, table)
        most = (tp + fn) * (fn + tn) + (tp + fp) * (fp + tn)
        return ops.xp.where(fp + fn == 0, 1.0, 2 * safe_divide(ops.xp, tp * tn - fn * fp, most))


@built_in("fowlkes_mallows")
@dataclass(frozen=True)
class FowlkesMallows(Contingency):
    """The geometric mean of the precision and the recall of the pairs that share a class."""

    result_bounds = FRACTION

    def _of_table(self, ops: Kernels, table: Array) -> Array:
        xp, (tp, fp, fn, _) = ops.xp, _pairs(ops.xp, table)
        return xp.sqrt(safe_divide(xp, tp, tp + fp) * safe_divide(xp, tp, tp + fn))


@built_in("cluster_accuracy")
@dataclass(frozen=True)
class ClusterAccuracy(Contingency):
    """The accuracy under the best one-to-one matching of clusters to classes."""

    result_bounds = FRACTION

    def check_options(self) -> None:
        super().check_options()
        require("scipy", "clustering")

    def _of_table(self, ops: Kernels, table: Array) -> Array:
        return ops.best_matching(table) / ops.xp.sum(table)
