"""The base of metrics such as BLEU, which sum statistics over a corpus and score the sums."""

from collections.abc import Mapping
from typing import Any

from xutils._engine import Batch, Metric
from xutils._util import tree_map
from xutils.backend import Array, Kernels
from xutils.metrics import kinds


class CorpusMetric(Metric):
    """A score of summed statistics. `PerSample` accepts it, but `Interval` needs a true mean."""

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"count": kinds.Sum(), "statistics": kinds.Sum((self._width(),))}

    def measure(self, batch: Batch, pred: Any, target: Any) -> Mapping[str, Array]:
        statistics = self._statistics(batch, pred, target)
        return {"count": batch.xp.ones_like(statistics[:, 0]), "statistics": statistics}

    def result(self, ops: Kernels, totals: Mapping[str, Array]) -> Any:
        xp, count = ops.xp, totals["count"]
        scores = self._scores(xp, totals["statistics"], count)
        return tree_map(lambda score: xp.where(count > 0, score, xp.nan), scores)

    def per_sample(self, batch: Batch, pred: Any, target: Any) -> Any:
        """Score each sample as a corpus of its own.

        Args:
            batch: The batch's mask and operations.
            pred: The predictions.
            target: The references.

        Returns:
            An array of the samples' scores, or a dict of such arrays keyed by `result_keys`.
        """
        return self._scores_alone(batch.xp, self._statistics(batch, pred, target))

    def result_keys(self) -> tuple[str, ...] | None:
        """Declare the keys of a result that has several scores.

        Returns:
            The keys of the result, or None if it is one array.
        """
        return None

    def _width(self) -> int:
        """Return the number of statistics per sample."""
        raise NotImplementedError

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        """Return the statistics of each sample, with shape (samples, width)."""
        raise NotImplementedError

    def _scores(self, xp: Any, statistics: Array, count: Array) -> Any:
        """Score `statistics` of shape (..., width), which were summed over `count` samples."""
        raise NotImplementedError

    def _scores_alone(self, xp: Any, statistics: Array) -> Any:
        return self._scores(xp, statistics, xp.ones_like(statistics[..., 0]))
