"""The bases of the clustering metrics, and the contingency table of two labellings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xutils._engine import Batch, Metric, SparseCounts, UnitWeight, paired
from xutils._util import check_integer
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.labels import LabelReader, confusion_cells


@dataclass(frozen=True)
class ClusterMetric(Metric):
    """Base of the metrics whose `pred` is each sample's cluster label.

    Args:
        num_clusters: The labels in `pred` run from 0 to `num_clusters - 1`. Not all need occur.
    """

    num_clusters: int

    def check_options(self) -> None:
        check_integer("num_clusters", self.num_clusters)

    def faults(self) -> Mapping[str, str | None]:
        return {"bad_clusters": _bad_labels_message("pred", "num_clusters", self.num_clusters)}

    def _cluster_ids(self, batch: Batch, pred: Array) -> Array:
        return LabelReader(batch, None, -1).indices(pred, self.num_clusters, fault="bad_clusters")


@dataclass(frozen=True)
class ContingencyMetric(ClusterMetric):
    """Base of the scores of a table of counts, with a row per cluster and a column per class.

    Args:
        num_classes: The labels in `target` run from 0 to `num_classes - 1`. Not all need occur.
    """

    num_classes: int

    higher_is_better = True

    def check_options(self) -> None:
        super().check_options()
        check_integer("num_classes", self.num_classes)

    def faults(self) -> Mapping[str, str | None]:
        message = _bad_labels_message("target", "num_classes", self.num_classes)
        return {**super().faults(), "bad_labels": message}

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"table": SparseCounts((self.num_clusters, self.num_classes)), "unit": UnitWeight()}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Array]:
        pred, target = paired(batch.ops, pred, target)
        classes = LabelReader(batch, None, -1).indices(target, self.num_classes)
        cells = confusion_cells(batch, classes, self._cluster_ids(batch, pred), self.num_classes)
        return {"table": cells, "unit": cells}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return self._score(ops, totals["table"] / totals["unit"])

    def _score(self, ops: Kernels, table: Array) -> Array:
        """Score the contingency table, which is all NaN if there are no samples."""
        raise NotImplementedError


def margins(xp: Any, table: Array) -> tuple[Array, Array]:
    """Return the row sums, of shape `(rows, 1)`, and the column sums, of shape `(1, columns)`."""
    return xp.sum(table, axis=1, keepdims=True), xp.sum(table, axis=0, keepdims=True)


def count_nonzero(xp: Any, counts: Array) -> Array:
    """Count the nonzero entries, in the float dtype of `counts`."""
    return xp.sum(xp.astype(counts != 0, counts.dtype))


def _bad_labels_message(name: str, option: str, size: int) -> str:
    return (
        f"labels of {name} are not whole numbers from 0 to {size - 1} ({option}={size}): number "
        "the labels from 0, and mask or renumber noise labels such as -1"
    )
