"""Group fairness: how far a metric differs between the slices of the data."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from xutils._engine import built_in
from xutils._statistics import UNBOUNDED
from xutils._util import tree_map
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import FRACTION, ResultBounds
from xutils.metrics.wrappers.grouped import ByGroup


@built_in("disparity")
class Disparity(ByGroup):
    """How far a metric differs between the slices of the data, as a `ratio` and a `gap`.

    `ratio = min(results) / max(results)` and `gap = max(results) - min(results)`, over the results
    that `Grouped` gives for the keyword argument `group`. Both are NaN if a slice has no result.

    The disparity of recall measures equal opportunity. The disparity of the share of positive
    decisions measures demographic parity. Noise alone produces a gap, and a gap is never negative,
    so its bootstrap interval does not test whether the slices differ.

    Reference: Hardt, Price and Srebro, "Equality of Opportunity in Supervised Learning", 2016.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"recall": M.Disparity(M.Recall(threshold=0.5), num_groups=2)})
    >>> evaluator.update([0.9, 0.2, 0.8], [1, 1, 1], group=[0, 0, 1])
    >>> evaluator.compute()
    {'recall/ratio': 0.5, 'recall/gap': 0.5}
    """

    higher_is_better = MappingProxyType({"ratio": True, "gap": False})
    noise_inflates_result = True

    @property
    def result_bounds(self) -> ResultBounds:
        bounds = self.metric.result_bounds
        least, most = UNBOUNDED if isinstance(bounds, Mapping) else bounds
        return {"ratio": FRACTION if least >= 0 else UNBOUNDED, "gap": (0.0, most - least)}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        def compared(by_group: Array) -> dict[str, Array]:
            by_group = ops.xp.astype(by_group, ops.widest_float(by_group))
            lowest, highest = -ops.max_or_nan(-by_group, axis=0), ops.max_or_nan(by_group, axis=0)
            return {"ratio": lowest / highest, "gap": highest - lowest}

        return tree_map(compared, self._of_each_group(ops, totals))
