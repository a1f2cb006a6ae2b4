"""What a report keeps of each metric: its result, and what `compare` needs to test it."""

from dataclasses import dataclass
from typing import Any

from xutils.backend import Array
from xutils.reports._slices import Slicing


@dataclass(frozen=True)
class Pairing:
    """How the units of a bootstrap were kept, and how it is to be read."""

    contents: Array
    """See `Resampling.contents`."""
    rows: Array
    checksum: Array
    has_positions: bool
    resamples: int
    level: float
    is_percentile: bool


@dataclass(frozen=True)
class Outcome:
    """Of one metric. It holds neither the samples nor the metric, so it is small and pickles."""

    description: str
    result: Any
    """Under a bootstrap, that of the inner metric, with `Replicates` in place of each array."""
    pairing: Pairing | None
    slicing: Slicing
    has_own_rows: bool
    """Whether each system may have other rows, as of the documents that it retrieved."""
    not_compared: str | None
