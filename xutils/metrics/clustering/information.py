"""Scores of two labellings by the information that they share, in nats."""

from dataclasses import KW_ONLY, dataclass

from xutils._engine import built_in
from xutils._util import one_of
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import CORRELATION, FRACTION, NOT_NEGATIVE
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.entropies import entropy, relative_entropy
from xutils.metrics.clustering._chance import expected_information
from xutils.metrics.clustering._contingency import Contingency, margins, occurring


def _information(ops: Kernels, table: Array) -> Array:
    xp = ops.xp
    size, (rows, columns) = xp.sum(table), margins(xp, table)
    lifts = safe_divide(xp, table, rows) * safe_divide(xp, size, columns)
    logs = xp.log(xp.where(table == 0, 1.0, lifts))
    return relative_entropy(ops, xp.reshape(table / size, (-1,)), xp.reshape(logs, (-1,)))


@built_in("mutual_info")
@dataclass(frozen=True)
class MutualInfo(Contingency):
    """The mutual information of two labellings, in nats."""

    result_bounds = NOT_NEGATIVE

    def _of_table(self, ops: Kernels, table: Array) -> Array:
        return _information(ops, table)


@built_in("normalized_mutual_info")
@dataclass(frozen=True)
class NormalizedMutualInfo(Contingency):
    """The mutual information over an entropy, from 0 to 1. By default it is also the V-measure.

    Args:
        by: Which: the "arithmetic" or "geometric" mean, the "min" or the "max" of both sides'.
            That of "target" gives the homogeneity, and that of "pred" the completeness; each is
            also Theil's U of that side, given the other.
    """

    _: KW_ONLY
    by: str = "arithmetic"

    result_bounds = FRACTION

    def check_options(self) -> None:
        super().check_options()
        one_of("by", self.by, ("arithmetic", "geometric", "min", "max", "pred", "target"))

    def _of_table(self, ops: Kernels, table: Array) -> Array:
        xp = ops.xp
        rows, columns = (xp.reshape(sums, (-1,)) for sums in margins(xp, table))
        pred, target = (entropy(ops, sums / xp.sum(sums)) for sums in (rows, columns))
        most = {
            "arithmetic": (pred + target) / 2,
            "geometric": xp.sqrt(pred * target),
            "min": xp.minimum(pred, target),
            "max": xp.maximum(pred, target),
            "pred": pred,
            "target": target,
        }[self.by]
        chance = self._by_chance(ops, rows, columns)
        has_no_room = most - chance <= 64 * xp.finfo(most.dtype).eps * most
        score = xp.where(has_no_room, 0.0, (_information(ops, table) - chance) / (most - chance))

        # A perfect score is told from the table's form, as it may be 0 / 0.
        cells = occurring(xp, table)
        is_pure, is_whole = (cells == occurring(xp, x) for x in (rows, columns))
        is_perfect = {"target": is_pure, "pred": is_whole}.get(self.by, is_pure & is_whole)
        return xp.where(is_perfect & (xp.sum(rows) > 0), 1.0, xp.clip(score, max=1.0))

    def _by_chance(self, ops: Kernels, rows: Array, columns: Array) -> Array:
        return 0.0


@built_in("adjusted_mutual_info")
@dataclass(frozen=True)
class AdjustedMutualInfo(NormalizedMutualInfo):
    """`NormalizedMutualInfo` beyond that of shuffled labels: about 0 for a random partition."""

    result_bounds = CORRELATION

    def _by_chance(self, ops: Kernels, rows: Array, columns: Array) -> Array:
        return expected_information(ops, rows, columns)
