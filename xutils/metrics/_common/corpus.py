"""Metrics that are a formula of statistics summed over a corpus, and no mean over its samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xutils._engine import Batch, Metric
from xutils._util import tree_map
from xutils.backend import Array, Kernels
from xutils.metrics import kinds


@dataclass(frozen=True)
class CorpusMetric(Metric):
    """`PerSample` takes it as it takes a `SampleMean`, and `Interval` does not."""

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
            target: The truth.

        Returns:
            An array of the samples' scores, or a dict of them by `result_keys`.
        """
        return self._scores_alone(batch.xp, self._statistics(batch, pred, target))

    def result_keys(self) -> tuple[str, ...] | None:
        """Declare several scores.

        Returns:
            The keys of the result, or None if it is one array.
        """
        return None

    def _width(self) -> int:
        """How many statistics a sample has."""
        raise NotImplementedError

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        """A row for each sample."""
        raise NotImplementedError

    def _scores(self, xp: Any, statistics: Array, count: Array) -> Any:
        """Of `count` samples whose statistics, along the last axis, were summed."""
        raise NotImplementedError

    def _scores_alone(self, xp: Any, statistics: Array) -> Any:
        return self._scores(xp, statistics, xp.ones_like(statistics[..., 0]))
