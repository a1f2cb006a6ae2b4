"""The table of two labellings, from which all their scores follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xutils._engine import Batch, Metric, SparseCounts, UnitWeight, paired
from xutils._util import whole_number
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.labels import LabelReader, confusion_cells


@dataclass(frozen=True)
class Clusters(Metric):
    """A metric whose `pred` is the cluster of each sample.

    Args:
        num_clusters: `pred` holds labels from 0 to one less than this. Not all need occur.
    """

    num_clusters: int

    batch_ndim = 1

    def check_options(self) -> None:
        whole_number("num_clusters", self.num_clusters)

    def faults(self) -> Mapping[str, str | None]:
        return {"bad_clusters": _outside("pred", "num_clusters", self.num_clusters)}

    def _clusters(self, batch: Batch, pred: Array) -> Array:
        return LabelReader(batch, None, -1).indices(pred, self.num_clusters, fault="bad_clusters")


@dataclass(frozen=True)
class Contingency(Clusters):
    """A score of the counts of clusters, in rows, against classes.

    Args:
        num_classes: The same for `target`.
    """

    num_classes: int

    def check_options(self) -> None:
        super().check_options()
        whole_number("num_classes", self.num_classes)

    def faults(self) -> Mapping[str, str | None]:
        outside = _outside("target", "num_classes", self.num_classes)
        return {**super().faults(), "bad_labels": outside}

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"table": SparseCounts((self.num_clusters, self.num_classes)), "unit": UnitWeight()}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Array]:
        pred, target = paired(batch.ops, pred, target)
        classes = LabelReader(batch, None, -1).indices(target, self.num_classes)
        cells = confusion_cells(batch, classes, self._clusters(batch, pred), self.num_classes)
        return {"table": cells, "unit": cells}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return self._of_table(ops, totals["table"] / totals["unit"])

    def _of_table(self, ops: Kernels, table: Array) -> Array:
        """`table` counts samples, and is all NaN if there are none."""
        raise NotImplementedError


def margins(xp: Any, table: Array) -> tuple[Array, Array]:
    """The sums of the rows, as a column, and of the columns, as a row."""
    return xp.sum(table, axis=1, keepdims=True), xp.sum(table, axis=0, keepdims=True)


def occurring(xp: Any, counts: Array) -> Array:
    """How many are not zero, as a float."""
    return xp.sum(xp.astype(counts != 0, counts.dtype))


def _outside(name: str, option: str, size: int) -> str:
    return (
        f"labels of {name} are not whole numbers from 0 to {size - 1}: raise {option}, and mask "
        "noise labels such as -1, or give them a number of their own"
    )
