"""Scores of two labellings that count pairs of samples, or that pair clusters with classes."""

from typing import Any

from xutils._engine import built_in
from xutils._util import require
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import CORRELATION, FRACTION
from xutils.metrics._common.division import safe_divide
from xutils.metrics.classification import StatScores
from xutils.metrics.clustering._contingency import ContingencyMetric, margins


def _pair_counts(xp: Any, table: Array) -> StatScores:
    """Count ordered pairs of samples, divided by n² so that the counts stay in float range.

    A pair is predicted positive if it shares a cluster, and truly positive if it shares a class.
    """
    size = xp.sum(table)
    rows, columns = margins(xp, table)
    partners = table - 1, rows - table, columns - table, (size - rows) - (columns - table)
    return StatScores(*[xp.sum(table / size * (count / size)) for count in partners])


@built_in("rand_index")
class RandIndex(ContingencyMetric):
    """The fraction of pairs of samples on which two labellings agree.

    `(pairs together in both + pairs apart in both) / all pairs`.

    Pairs are counted in float64, which is exact up to 90 million samples.

    Reference: Rand, "Objective criteria for the evaluation of clustering methods", 1971.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"rand": M.RandIndex(num_clusters=3, num_classes=2)})
    >>> evaluator.update([0, 0, 1, 2], [0, 0, 1, 1])
    >>> round(evaluator.compute()["rand"], 4)
    0.8333
    """

    result_bounds = FRACTION

    def _score(self, ops: Kernels, table: Array) -> Array:
        tp, fp, fn, tn = _pair_counts(ops.xp, table)
        return 1 - safe_divide(ops.xp, fp + fn, tp + fp + fn + tn)


@built_in("adjusted_rand")
class AdjustedRand(ContingencyMetric):
    """The Rand index adjusted for chance: 1 for equal partitions, and about 0 for random labels.

    `(rand - expected) / (1 - expected)`, where `expected` is the mean Rand index over all
    permutations of the labels.

    Pairs are counted in float64, which is exact up to 90 million samples.

    Reference: Hubert and Arabie, "Comparing partitions", 1985.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"ari": M.AdjustedRand(num_clusters=3, num_classes=2)})
    >>> evaluator.update([0, 0, 1, 2], [0, 0, 1, 1])
    >>> round(evaluator.compute()["ari"], 4)
    0.5714
    """

    result_bounds = CORRELATION

    def _score(self, ops: Kernels, table: Array) -> Array:
        tp, fp, fn, tn = _pair_counts(ops.xp, table)
        bound = (tp + fn) * (fn + tn) + (tp + fp) * (fp + tn)
        return ops.xp.where(fp + fn == 0, 1.0, 2 * safe_divide(ops.xp, tp * tn - fn * fp, bound))


@built_in("fowlkes_mallows")
class FowlkesMallows(ContingencyMetric):
    """The geometric mean of the precision and the recall of pairs of samples.

    `pairs together in both / sqrt(pairs that share a cluster * pairs that share a class)`. It is 0
    if no pair is together in both labellings.

    Pairs are counted in float64, which is exact up to 90 million samples.

    Reference: Fowlkes and Mallows, "A method for comparing two hierarchical clusterings", 1983.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"fm": M.FowlkesMallows(num_clusters=3, num_classes=2)})
    >>> evaluator.update([0, 0, 1, 2], [0, 0, 1, 1])
    >>> round(evaluator.compute()["fm"], 4)
    0.7071
    """

    result_bounds = FRACTION

    def _score(self, ops: Kernels, table: Array) -> Array:
        xp, (tp, fp, fn, _) = ops.xp, _pair_counts(ops.xp, table)
        return xp.sqrt(safe_divide(xp, tp, tp + fp) * safe_divide(xp, tp, tp + fn))


@built_in("cluster_accuracy")
class ClusterAccuracy(ContingencyMetric):
    """The accuracy under the best one-to-one matching of clusters to classes.

    `max over matchings of mean(matching[pred] == target)`. The samples of an unmatched cluster
    count as wrong. The matching needs SciPy, which the extra `clustering` installs, and runs on the
    host even if `compute` is compiled.

    Reference: torchmetrics' `ClusterAccuracy`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"accuracy": M.ClusterAccuracy(num_clusters=3, num_classes=2)})
    >>> evaluator.update([2, 2, 0, 1], [0, 0, 1, 1])
    >>> evaluator.compute()
    {'accuracy': 0.75}
    """

    result_bounds = FRACTION

    def check_options(self) -> None:
        super().check_options()
        require("scipy", "clustering")

    def _score(self, ops: Kernels, table: Array) -> Array:
        return ops.best_matching(table) / ops.xp.sum(table)
