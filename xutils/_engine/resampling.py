"""A bootstrap as the engine runs it: which replicates each metric gets."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from xutils._engine.buckets import ROWS, Buckets
from xutils._engine.draws import Draws
from xutils._engine.study import Study
from xutils._statistics import Bounds, Replicates
from xutils._util import tree_items, tree_leaves, tree_map
from xutils.backend import Array, Kernels, host

if TYPE_CHECKING:
    from xutils._engine.metric import Metric
    from xutils._engine.plan import Plan

_FEWEST_BLOCKS = 32


@dataclass(frozen=True)
class Resampling:
    """A bootstrap of the `inner` metric. Its `totals` hold the bucketed fields as they are."""

    inner: "Plan"
    buckets: Buckets
    resamples: int
    level: float
    is_percentile: bool
    strict: "Metric"
    """The inner metric, without what no samples bear out.

    It is NaN where only a convention gives 0 / 0 a score, or in a tail that few samples reach. In
    an average, it takes no class for perfect or hopeless: such a class shows no spread.
    """
    mean_field: str | None
    """If the result is one mean over all samples: the `Mean` or the histogram that holds it."""
    bounds: Callable[[Kernels, Mapping[str, Any], Any], Bounds]
    """From the totals, those of the result that has this last key."""

    @property
    def most_blocks(self) -> int:
        """Those of the jackknife, which takes about as long as the resamples would."""
        return min(self.buckets.count, max(_FEWEST_BLOCKS, self.resamples * 5 // 4))

    def replicates(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        """The result, with `Replicates` in place of each array."""
        study = Study(self, ops, totals)
        paths = [path for path, _ in tree_items(study.result)]
        bounds = [self.bounds(ops, totals, path[-1] if path else None) for path in paths]
        spans = [high - low for low, high in bounds]
        nothing: list[Any] = [None] * len(paths)
        if self.is_percentile:
            jackknives, resampled, biases, support = nothing, study.resampled(), nothing, nothing
        elif not self.inner.metric.result_is_smooth:
            jackknives, resampled, biases = nothing, study.resampled(), study.biases()
            support = study.support_in_tails()
        else:
            jackknives, resampled, biases = study.jackknives(), nothing, study.biases()
            # Finding it takes time, and is of use only to a score within bounds.
            is_bounded = any([not isinstance(x, float) or x < math.inf for x in spans])  # noqa: C419
            is_known = self.mean_field is not None or not is_bounded
            support = study.all_units() if is_known else study.support_beside(jackknives)
        columns = (tree_leaves(study.result), bounds, jackknives, resampled, biases, support)
        each = [
            Replicates(value=v, bounds=e, jackknife=j, resampled=r, bias=b, support=s)
            for v, e, j, r, b, s in zip(*columns, strict=True)
        ]
        return tree_map(lambda _: each.pop(0), study.result)

    def contents(self, totals: Mapping[str, Any]) -> Array:
        """On the host, a number for each block of the jackknife that tells its state from others.

        It is NaN if samples are kept.
        """
        ops, kinds = host(), self.inner.schema.items()
        draws = Draws(ops, totals[ROWS], self.buckets.seed)
        blocks = draws.blocks(min(self.most_blocks, draws.width))
        fields = [totals[name] for name, kind in kinds if kind.is_measured]
        if any(isinstance(field, dict) for field in fields):
            return np.full(len(blocks), np.nan)
        tables = [field.reshape(self.buckets.count, -1) for field in fields]
        return blocks @ sum(
            x @ np.sin(place + 0.5 + len(tables) * np.arange(x.shape[1]))
            for place, x in enumerate(tables)
        )
