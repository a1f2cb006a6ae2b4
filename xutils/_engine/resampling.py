"""The interface through which the engine and the evaluator run a `Bootstrap`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from xutils._engine.batch import Batch
from xutils._engine.inputs import Inputs
from xutils._engine.kinds.base import Kind
from xutils._engine.schema import Fields, Schema
from xutils.backend import Array, Kernels

ROWS, CHECKSUM, POSITIONS = "bootstrap_rows", "bootstrap_checksum", "bootstrap_positions"
"""The fields that a bootstrap adds to a state.

`ROWS` counts the samples in each bucket, and `CHECKSUM` sums their hashes. `POSITIONS` counts the
samples that came without `unit=`, which are identified by their position.
"""


class Bucketing(Protocol):
    """Assigns samples to buckets. `Buckets`, among the wrappers, documents the methods."""

    def assign(
        self, batch: Batch, measured: Any, inputs: Inputs, masks: list[Array], held: Fields
    ) -> tuple[Array, Fields]: ...
    def batch_for(self, kind: Kind, batch: Batch, bucket: Array) -> Batch: ...
    def after_positions(self, schema: Schema, saved: Fields, positions: int) -> Fields: ...
    def for_rank(self, schema: Schema, saved: Fields, rank: int, size: int) -> Fields: ...
    def fault_count(self, ops: Kernels, totals: Mapping[str, Any]) -> tuple[Array, str]: ...


@dataclass(frozen=True)
class Resampling:
    """The abstract base of a bootstrap's method. Its `totals` hold the bucketed fields unread."""

    buckets: Bucketing
    resamples: int
    level: float
    is_percentile: bool

    def replicates(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        """Compute the metric's result, with `Replicates` in place of each array."""
        raise NotImplementedError

    def block_fingerprints(self, totals: Mapping[str, Any]) -> Array:
        """Compute, on the host, a number for each jackknife block that identifies its state.

        The numbers are NaN if the metric collects samples.
        """
        raise NotImplementedError
