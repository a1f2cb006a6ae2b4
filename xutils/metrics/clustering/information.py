"""The mutual information of two labellings: plain, normalized, and adjusted for chance."""

from dataclasses import KW_ONLY, dataclass

from xutils._engine import built_in
from xutils._util import check_choice
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import CORRELATION, FRACTION, NOT_NEGATIVE
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.entropies import entropy, relative_entropy
from xutils.metrics.clustering._contingency import ContingencyMetric, count_nonzero, margins
from xutils.metrics.clustering._expected_mutual_info import expected_mutual_info


def _mutual_info(ops: Kernels, table: Array) -> Array:
    xp = ops.xp
    size, (rows, columns) = xp.sum(table), margins(xp, table)
    ratios = safe_divide(xp, table, rows) * safe_divide(xp, size, columns)
    logs = xp.log(xp.where(table == 0, 1.0, ratios))
    return relative_entropy(ops, xp.reshape(table / size, (-1,)), xp.reshape(logs, (-1,)))


@built_in("mutual_info")
class MutualInfo(ContingencyMetric):
    """The mutual information of two labellings, in nats.

    `sum(p[i, j] * log(p[i, j] / (p[i] * p[j])))`, where `p[i, j]` is the fraction of samples in
    cluster `i` and class `j`, and `p[i]` and `p[j]` are the margins.

    The value describes the samples, as in scikit-learn, and is biased upward in small samples. A
    `Bootstrap` interval describes the population, so it reaches further below the value than above
    it.

    Reference: scikit-learn's `mutual_info_score`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"mi": M.MutualInfo(num_clusters=3, num_classes=2)})
    >>> evaluator.update([0, 0, 1, 2], [0, 0, 1, 1])
    >>> round(evaluator.compute()["mi"], 4)
    0.6931
    """

    result_bounds = NOT_NEGATIVE

    def _score(self, ops: Kernels, table: Array) -> Array:
        return _mutual_info(ops, table)


@dataclass(frozen=True)
class _NormalizedInfo(ContingencyMetric):
    """Base of the scores `(mutual information - chance level) / (entropy - chance level)`.

    Args:
        by: The entropy to normalize by: the "arithmetic" mean, "geometric" mean, "min" or "max" of
            the two labellings' entropies, or the entropy of "pred" or of "target" alone.
    """

    _: KW_ONLY
    by: str = "arithmetic"

    def check_options(self) -> None:
        super().check_options()
        check_choice("by", self.by, ("arithmetic", "geometric", "min", "max", "pred", "target"))

    def _score(self, ops: Kernels, table: Array) -> Array:
        xp = ops.xp
        rows, columns = (xp.reshape(sums, (-1,)) for sums in margins(xp, table))
        pred, target = (entropy(ops, sums / xp.sum(sums)) for sums in (rows, columns))
        bound = {
            "arithmetic": (pred + target) / 2,
            "geometric": xp.sqrt(pred * target),
            "min": xp.minimum(pred, target),
            "max": xp.maximum(pred, target),
            "pred": pred,
            "target": target,
        }[self.by]
        chance = self._chance_level(ops, rows, columns)
        is_degenerate = bound - chance <= 64 * xp.finfo(bound.dtype).eps * bound
        score = xp.where(is_degenerate, 0.0, (_mutual_info(ops, table) - chance) / (bound - chance))

        # The formula may give 0 / 0 for a perfect score, so detect that from the nonzero cells.
        cells = count_nonzero(xp, table)
        homogeneous, complete = (cells == count_nonzero(xp, x) for x in (rows, columns))
        is_perfect = {"target": homogeneous, "pred": complete}.get(self.by, homogeneous & complete)
        return xp.where(is_perfect & (xp.sum(rows) > 0), 1.0, xp.clip(score, max=1.0))

    def _chance_level(self, ops: Kernels, rows: Array, columns: Array) -> Array:
        return 0.0


@built_in("normalized_mutual_info")
class NormalizedMutualInfo(_NormalizedInfo):
    """The mutual information of two labellings, scaled to run from 0 to 1.

    `mutual_info / entropy`, where `by` chooses the entropy. The default equals the V-measure.
    `by="target"` gives the homogeneity and `by="pred"` the completeness; each is also Theil's U of
    the named input, given the other input.

    For a V-measure with another `beta`, combine the homogeneity `h` and the completeness `c` as
    `(1+beta)/(1/h+beta/c)`.

    Reference: Vinh, Epps and Bailey, "Information theoretic measures for clusterings comparison:
    variants, properties, normalization and correction for chance", 2010.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"nmi": M.NormalizedMutualInfo(num_clusters=3, num_classes=2)})
    >>> evaluator.update([0, 0, 1, 2], [0, 0, 1, 1])
    >>> round(evaluator.compute()["nmi"], 4)
    0.8
    """

    result_bounds = FRACTION


@built_in("adjusted_mutual_info")
class AdjustedMutualInfo(_NormalizedInfo):
    """The normalized mutual information, adjusted so that a random partition scores about 0.

    `(mutual_info - expected) / (entropy - expected)`, where `expected` is the mean mutual
    information over all permutations of the labels, and `by` chooses the entropy.

    `expected` is summed term by term. For a cell of the table whose count has a standard deviation
    above 24, a series replaces the sum, which changes `expected` by less than 1e-9.

    Reference: Vinh, Epps and Bailey, "Information theoretic measures for clusterings comparison:
    variants, properties, normalization and correction for chance", 2010.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"ami": M.AdjustedMutualInfo(num_clusters=3, num_classes=2)})
    >>> evaluator.update([0, 0, 1, 2], [0, 0, 1, 1])
    >>> round(evaluator.compute()["ami"], 4)
    0.5714
    """

    result_bounds = CORRELATION

    def _chance_level(self, ops: Kernels, rows: Array, columns: Array) -> Array:
        return expected_mutual_info(ops, rows, columns)
