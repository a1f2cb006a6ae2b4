"""Eval mode for modules that several evaluations use at once, as in threads."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

Undo = Callable[[], None]

_LOCK = threading.RLock()
_ORDER = count()


@dataclass(eq=False)
class _Lease:
    modules: set[int]
    undos: dict[int, Undo] = field(default_factory=dict)
    """The functions that undo each switch, keyed by the order in which the switches were made."""


_LEASES: list[_Lease] = []


@contextmanager
def shared_mode_switch(modules: Iterable[object], switch: Callable[[], Undo]) -> Iterator[None]:
    """Call `switch` now, and call the undo function that it returns when the modules are free.

    If another open context shares one of `modules`, that context takes over the undoing.
    """
    lease = _Lease({id(module) for module in modules})
    with _LOCK:
        lease.undos[next(_ORDER)] = switch()
        _LEASES.append(lease)
    try:
        yield
    finally:
        with _LOCK:
            _LEASES.remove(lease)
            sharing = (other for other in _LEASES if other.modules & lease.modules)
            if successor := next(sharing, None):
                successor.modules |= lease.modules
                successor.undos |= lease.undos
            else:
                for order in sorted(lease.undos, reverse=True):
                    lease.undos[order]()
