"""A metric with inputs and an outside reference."""

import dataclasses
import zlib
from collections.abc import Callable

import numpy as np

from xutils import metrics as M

SAMPLES = 25  # divides by neither 2 nor 3


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    metric: M.Metric
    make: Callable
    reference: Callable
    samples: int = SAMPLES
    ordered: bool = False
    """Whether the result lists the samples, in their order and without repeats."""
    degree: int | None = 0
    """Floats k times as large make the result k ** degree times as large. None if there is none."""

    @property
    def stands_for_its_kind(self):
        """Whether it is one of a few rows that have every kind of state between them."""
        kinds = ("sum", "max", "std", "f1", "auroc", "average_precision-capacity", "per_sample")
        return self.name in kinds

    def inputs(self):
        rng = np.random.default_rng(zlib.crc32(self.make.__name__.encode()))
        return self.make(rng, self.samples)

    def expected(self, inputs):
        wide = {k: v.astype(np.float64) if v.dtype.kind == "f" else v for k, v in inputs.items()}
        return self.reference(**wide)
