"""What a report keeps of each metric: its result, and what `compare` needs to test it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xutils._statistics import Replicates, with_intervals
from xutils._util import Direction, flatten_names, tree_map
from xutils.backend import Array, host
from xutils.reports._results import Origin, Result
from xutils.reports._slices import Slicing


@dataclass(frozen=True)
class Pairing:
    """A bootstrap's options, and fingerprints that show whether two systems saw the same data."""

    contents: Array
    """A fingerprint of the metric's state in each block of the jackknife, for each slice."""
    rows: Array
    """The number of samples in each bucket of the bootstrap."""
    checksum: Array
    """The sum of the samples' hashes in each bucket."""
    has_positions: bool
    """Whether some samples had no `unit`, and so were identified by their position."""
    resamples: int
    level: float
    is_percentile: bool
    units: int | None
    """The number of units, which with `unit=` is an estimate. None if there are too many."""


@dataclass(frozen=True)
class Outcome:
    """One finished metric. It holds neither samples nor the metric, so it is small and pickles."""

    description: str
    result: Any
    """The result. Under a bootstrap, the inner metric's result with `Replicates` for each array."""
    pairing: Pairing | None
    """None unless the metric is a bootstrap."""
    slicing: Slicing
    has_own_rows: bool
    """Whether the rows may differ between systems, as retrieved documents do."""
    not_compared: str | None
    """The error message, if `compare` must refuse this metric."""
    higher_is_better: Direction = None
    level: float | None = None
    """The confidence of the result's intervals, if it has any."""

    def reported(self) -> Any:
        """Return the result as a report shows it, with confidence intervals under a bootstrap."""
        if (pairing := self.pairing) is None:
            return self.result
        with host().ignore_float_errors():
            result = with_intervals(host(), self.result, pairing.level, pairing.is_percentile)
        return tree_map(np.array, result)


def with_known_origins(results: list[Result], outcomes: Mapping[str, Outcome]) -> list[Result]:
    """Drop the origin of each result that no outcome gave, as users may add or change entries."""
    leaves = flatten_names({name: outcome.result for name, outcome in outcomes.items()})

    def is_known(result: Result, origin: Origin) -> bool:
        # A metric that gives its own interval has the value under a key.
        names = (origin.name + key for key in ("", "/value", "/mean"))
        if (leaf := next((leaves[x] for x in names if x in leaves), None)) is None:
            return False
        value = np.asarray(leaf.value if isinstance(leaf, Replicates) else leaf)
        value = value if origin.positions is None else np.ravel(value)[origin.positions]
        shown = np.asarray(result.value)
        return np.array_equal(value, shown, equal_nan=value.dtype.kind == shown.dtype.kind == "f")

    return [x if x.origin and is_known(x, x.origin) else replace(x, origin=None) for x in results]
