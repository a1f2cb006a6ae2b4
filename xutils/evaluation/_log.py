"""The deltas of a field that no step holds: kept samples, a large histogram, or a key of a dict."""

import math
from typing import Any, NamedTuple

from xutils._engine import Entries, Kind, SparseCounts
from xutils.backend import Array, Kernels, host

_COMPACT_AFTER, _LEAST_COST_OF_A_DELTA = 2**16, 2**10


class Log(NamedTuple):
    """An immutable list of deltas, which grows in constant time."""

    ops: Kernels
    newest: Any
    earlier: Any = None
    entries: int = 0
    """About how many entries of a histogram wait to be added."""


def logged(kind: Kind, log: Log | None, ops: Kernels, like: Array, delta: Any) -> Log:
    """Append a delta. Samples and a histogram's entries wait, and the rest merge at once."""
    if isinstance(kind, SparseCounts):
        # Adding entries copies the whole histogram, so wait until there are enough of them.
        if log and log.entries > max(_COMPACT_AFTER, math.prod(kind.saved_shape) // 4):
            log = Log(host(), saved(kind, log))
        size = delta.cells.shape[0] if isinstance(delta, Entries) else math.prod(delta.shape)
        return Log(ops, delta, log, (log.entries if log else 0) + max(size, _LEAST_COST_OF_A_DELTA))
    if kind.grows or (kind.adds_up and log is None):
        return Log(ops, delta, log)
    return Log(ops, kind.merge(ops, log.newest if log else kind.empty(ops, like), delta))


def saved(kind: Kind, log: Log | None) -> Any:
    """Merge a log into a field in NumPy."""
    if log is None:
        return kind.empty(host(), None)
    parts = []
    while log is not None:
        parts.append(kind.save(log.ops, log.newest))
        log = log.earlier
    if kind.grows:  # the empty field sets the least dtypes
        parts.append(kind.empty(host(), None))
    if len(parts) == 1 and not isinstance(parts[0], Entries):
        return parts[0]
    with host().ignore_float_errors():
        return kind.merge_all(host(), parts[::-1])
